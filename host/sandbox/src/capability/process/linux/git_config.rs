//! Git saves its config by a move of `config.lock`. The supervisor saves the very text that it has
//! judged.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};
use tidecell_policy::autorun::{AutorunFiles, Guarded, Kind};
use tidecell_policy::{open_real_folder, read_real};

use super::syscalls::FileOperation;

const HUSKY_SETTING: &str = "\n[core]\nhooksPath = .husky/_\n";

pub(super) struct ConfigChange {
    pub path: PathBuf,
    /// What a grant must cover, if there is a risk.
    pub guarded: Guarded,
    /// Why it may run code, if it may.
    pub risk: Option<String>,
    draft: PathBuf,
    text: Vec<u8>,
}

impl ConfigChange {
    pub fn of(operation: &FileOperation, files: &mut AutorunFiles) -> Option<Self> {
        let FileOperation::Rename { from, to, flags: 0 } = operation else {
            return None;
        };
        let draft = to.real.with_added_extension("lock");
        if draft != from.real {
            return None;
        }
        let mut guarded = files
            .find(&to.real)
            .filter(|guarded| guarded.kind == Kind::GitConfig)?;
        let old = if to.real.symlink_metadata().is_ok() {
            read_real(&to.real).ok()?
        } else {
            Vec::new()
        };
        let text = read_real(&draft).ok()?;
        let risk = files.risky_change(&to.real, &old, &text);
        // That runs what lies in `.husky` and nothing else, so one grant does for Husky's whole
        // install.
        let with_husky = [&old, HUSKY_SETTING.as_bytes()].concat();
        let only_sets_husky =
            risk.is_some() && files.risky_change(&to.real, &with_husky, &text).is_none();
        if only_sets_husky
            && let Some(git) = to.real.parent()
            && git.ends_with(".git")
            && let Some(tree) = git.parent()
            && let Some(husky) = files.find(&tree.join(".husky"))
        {
            guarded = husky;
        }
        Some(Self {
            path: to.real.clone(),
            risk,
            guarded,
            draft,
            text,
        })
    }

    /// The file is rewritten in place. A new one would not be the one that is read-only for running
    /// commands.
    pub fn save(&self) -> io::Result<()> {
        let path = &self.path;
        let folder = open_real_folder(path.parent().unwrap_or(path))?;
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let name = path.file_name().unwrap_or_default();
        let file = File::from(openat(&folder, name, flags, Mode::from_raw_mode(0o666))?);
        // One write covers all of the old text, so that a reader never sees the end of that after
        // the new.
        let mut padded = self.text.clone();
        padded.resize(self.text.len().max(file.metadata()?.len() as usize), b'\n');
        file.write_all_at(&padded, 0)?;
        file.set_len(self.text.len() as u64)?;
        let draft_name = self.draft.file_name().unwrap_or_default();
        unlinkat(folder, draft_name, AtFlags::empty())?;
        Ok(())
    }
}
