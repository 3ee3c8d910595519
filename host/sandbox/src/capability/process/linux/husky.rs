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
use super::syscalls::FileOperation;
use super::thread::CallError;
use crate::capability::process::lifeline::Report;

/// What the command believes of each file. `None` stands for one that it has removed.
#[derive(Default)]
pub(super) struct HuskyDrafts(Mutex<BTreeMap<PathBuf, (Guarded, Option<File>)>>);

/// The file of Husky's own that an operation would change.
pub(super) fn rewritten_by_husky(operation: &FileOperation) -> Option<&Path> {
    let (FileOperation::Open { place, .. }
    | FileOperation::Remove { place, .. }
    | FileOperation::Chmod { place, .. }) = operation
    else {
        return None;
    };
    let is_made =
        matches!(operation, FileOperation::Open { flags, .. } if flags & libc::O_CREAT != 0);
    let folder = place.real.parent()?;
    let is_rewritten = folder.ends_with(".husky/_") && (is_made || place.real.is_file());
    is_rewritten.then_some(&place.real)
}

impl HuskyDrafts {
    pub fn pretend(&self, operation: &FileOperation, guarded: Guarded) -> Result<Reply, CallError> {
        let (draft, reply) = match operation {
            FileOperation::Open { flags, .. } => {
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
            FileOperation::Remove { .. } => (None, Reply::Done),
            _ => return Ok(Reply::Done),
        };
        lock(&self.0).insert(guarded.path.clone(), (guarded, draft));
        Ok(reply)
    }

    /// Reports each draft that differs from its file, once all of the command's processes have
    /// ended.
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
