//! Husky writes its hooks again at each `npm install`, mostly as they were, and fails if it cannot.
//!
//! So the command writes into memory. Only if that differs from the file in the end is there a
//! refusal to report.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tidecell_core::sync::lock;
use tidecell_policy::autorun::Guarded;
use tidecell_policy::read_real;

use super::perform::{Reply, file_in_memory};
use super::syscalls::Operation;
use super::thread::Obstacle;
use crate::capability::process::lifeline::Report;

/// What the command believes of each file. `None` stands for one that it has removed.
#[derive(Default)]
pub(super) struct HuskyDrafts(Mutex<BTreeMap<PathBuf, (Guarded, Option<File>)>>);

/// The file of Husky's own that an operation would change.
pub(super) fn rewritten_by_husky(operation: &Operation) -> Option<&Path> {
    let (Operation::Open { place, .. }
    | Operation::Remove { place, .. }
    | Operation::Chmod { place, .. }) = operation
    else {
        return None;
    };
    let is_made = matches!(operation, Operation::Open { flags, .. } if flags & libc::O_CREAT != 0);
    (place.real.parent()?.ends_with(".husky/_") && (is_made || place.real.is_file()))
        .then_some(&place.real)
}

impl HuskyDrafts {
    pub fn pretend(&self, operation: &Operation, guarded: Guarded) -> Result<Reply, Obstacle> {
        let (draft, reply) = match operation {
            Operation::Open { flags, .. } => {
                let old = if flags & libc::O_TRUNC == 0 {
                    read_real(&guarded.path).unwrap_or_default()
                } else {
                    Vec::new()
                };
                let draft = file_in_memory(&old)?;
                (
                    Some(draft.try_clone()?),
                    Reply::opened(draft.into(), *flags),
                )
            }
            Operation::Remove { .. } => (None, Reply::Done),
            _ => return Ok(Reply::Done),
        };
        lock(&self.0).insert(guarded.path.clone(), (guarded, draft));
        Ok(reply)
    }

    /// Once nothing of the command is left.
    pub fn compare(&self) {
        for (guarded, draft) in lock(&self.0).values() {
            let kept = read_real(&guarded.path).unwrap_or_default();
            let mut written = vec![0; kept.len() + 1];
            let length = draft
                .as_ref()
                .and_then(|draft| draft.read_at(&mut written, 0).ok());
            if length.is_none_or(|length| written[..length] != kept) {
                Report::refused(guarded).send();
            }
        }
    }
}
