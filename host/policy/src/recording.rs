//! Tells the journal of a call's changes, and refuses those that could not be undone.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tidecell_core::sync::lock;

use super::files::refused;
use super::journal::{Author, Irreversible, Journal, Touch};
use super::monitor::Monitor;
use super::writers::is_being_written;

/// One call's way to the journal, from [`Monitor::recording`].
#[derive(Clone, Copy)]
pub struct Recording<'a> {
    pub(crate) monitor: &'a Monitor,
    pub(crate) state: &'a Mutex<RecordingState>,
}

/// What a monitor knows of its journal. A server's monitor outlives many, one for each of its
/// calls.
#[derive(Default)]
pub(crate) struct RecordingState {
    journal: Option<Arc<dyn Journal>>,
    unseen: Option<UnseenCommand>,
    /// The files that a server has opened to write, and may hold open from one call to the next.
    opened: BTreeSet<PathBuf>,
}

/// A command whose changes are not seen.
#[derive(Clone)]
struct UnseenCommand {
    /// What it can write.
    folders: Vec<PathBuf>,
    is_confined: bool,
}

impl<'a> Recording<'a> {
    pub fn journal(self) -> Option<Arc<dyn Journal>> {
        lock(self.state).journal.clone()
    }

    pub fn set_journal(self, journal: Option<Arc<dyn Journal>>) {
        lock(self.state).journal = journal;
    }

    /// Before a guest's change. It blocks.
    pub fn record(self, touch: &Touch) -> io::Result<()> {
        let Some(journal) = self.journal() else {
            return Ok(());
        };
        let folders = self.monitor.writable_folders();
        let author = Author {
            is_command: false,
            ..self.command_in(&folders)
        };
        journal
            .record(touch, author)
            .map(drop)
            .map_err(|refusal| self.refuse(&refusal))
    }

    /// Before a command's change. It blocks.
    pub fn record_for_command(self, touch: &Touch, author: Author) -> io::Result<Option<PathBuf>> {
        if let Touch::Write(path) = touch
            && self.monitor.policy.server.is_some()
        {
            lock(self.state).opened.insert(path.clone());
        }
        let Some(journal) = self.journal() else {
            return Ok(None);
        };
        journal
            .record(touch, author)
            .map_err(|refusal| self.refuse(&refusal))
    }

    /// Whether one of a file's names is the journal's. It blocks.
    pub fn is_kept_by_name(self, real: &Path) -> bool {
        self.journal().is_some_and(|journal| {
            journal.has_name_for(real, self.command_in(&self.monitor.writable_folders()))
        })
    }

    /// Before work whose changes nobody sees. It blocks.
    pub fn record_all(self, folders: &[PathBuf], is_confined: bool) -> io::Result<()> {
        lock(self.state).unseen = Some(UnseenCommand {
            folders: folders.into(),
            is_confined,
        });
        let Some(journal) = self.journal() else {
            return Ok(());
        };
        journal
            .record_all(self.command_in(folders), is_confined)
            .map_err(|refusal| self.refuse(&refusal))
    }

    /// Before another call of a server that is running: records what that can change with no
    /// further word. It blocks.
    pub fn record_again(self) -> io::Result<()> {
        let unseen = lock(self.state).unseen.clone();
        if let Some(command) = unseen {
            return self.record_all(&command.folders, command.is_confined);
        }
        let mut opened = lock(self.state).opened.clone();
        opened.retain(|path| is_being_written(path) != Some(false));
        lock(self.state).opened.clone_from(&opened);
        let folders = self.monitor.writable_folders();
        for path in opened {
            self.record_for_command(&Touch::Write(path), self.command_in(&folders))?;
        }
        Ok(())
    }

    /// A command of the call's that can write `folders`.
    pub fn command_in(self, folders: &'a [PathBuf]) -> Author<'a> {
        Author {
            policy: self.monitor.policy.latest(),
            folders,
            is_command: true,
            is_swept: false,
            system_call: None,
        }
    }

    fn refuse(self, refusal: &Irreversible) -> io::Error {
        if self.monitor.check_running().is_ok() {
            let (what, remedy) = refusal.denial(self.monitor.policy.latest());
            self.monitor
                .guard()
                .deny_file(self.monitor.refusals.denial(&what, remedy));
        }
        refused()
    }
}
