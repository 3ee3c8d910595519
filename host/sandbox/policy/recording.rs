//! How a call's monitor tells the journal of changes, and refuses those that could not be undone.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::refused;
use super::journal::{Author, Irreversible, Journal, Touch};
use super::monitor::Monitor;
use super::paths::is_being_written;
use crate::sync::lock;

impl Monitor {
    pub fn journal(&self) -> Option<Arc<dyn Journal>> {
        lock(&self.recording).journal.clone()
    }

    pub fn set_journal(&self, journal: Option<Arc<dyn Journal>>) {
        lock(&self.recording).journal = journal;
    }

    /// The user's folders that the call can write.
    pub fn writable_folders(&self) -> Vec<PathBuf> {
        let writable = self.policy.latest().host_paths().filter(|granted| granted.writable);
        writable.map(|granted| granted.path.clone()).collect()
    }

    /// Before a guest's change. It blocks.
    pub fn record(&self, touch: &Touch) -> io::Result<()> {
        let Some(journal) = self.journal() else { return Ok(()) };
        let folders = self.writable_folders();
        let author = Author { is_command: false, ..self.command_in(&folders) };
        journal.record(touch, author).map(drop).map_err(|refusal| self.refuse(&refusal))
    }

    /// Before a command's change. It blocks.
    pub fn record_for_command(&self, touch: &Touch, author: Author) -> io::Result<Option<PathBuf>> {
        if let Touch::Write(path) = touch
            && self.policy.server.is_some()
        {
            lock(&self.recording).opened.insert(path.clone());
        }
        let Some(journal) = self.journal() else { return Ok(None) };
        journal.record(touch, author).map_err(|refusal| self.refuse(&refusal))
    }

    /// Whether one of a file's names is the journal's. It blocks.
    pub fn is_kept_by_name(&self, real: &Path) -> bool {
        self.journal().is_some_and(|journal| journal.has_name_for(real, self.command_in(&self.writable_folders())))
    }

    /// Before work whose changes nobody sees. It blocks.
    pub fn record_all(&self, folders: &[PathBuf], is_confined: bool) -> io::Result<()> {
        lock(&self.recording).unseen = Some((folders.into(), is_confined));
        let Some(journal) = self.journal() else { return Ok(()) };
        journal.record_all(self.command_in(folders), is_confined).map_err(|refusal| self.refuse(&refusal))
    }

    /// Before another call of a server that is running: records what that can change with no further word. It blocks.
    pub fn record_again(&self) -> io::Result<()> {
        let unseen = lock(&self.recording).unseen.clone();
        if let Some((folders, is_confined)) = unseen {
            return self.record_all(&folders, is_confined);
        }
        let mut opened = lock(&self.recording).opened.clone();
        opened.retain(|path| is_being_written(path) != Some(false));
        lock(&self.recording).opened.clone_from(&opened);
        let folders = self.writable_folders();
        opened
            .into_iter()
            .try_for_each(|path| self.record_for_command(&Touch::Write(path), self.command_in(&folders)).map(drop))
    }

    /// A command of the call's that can write `folders`.
    pub fn command_in<'a>(&'a self, folders: &'a [PathBuf]) -> Author<'a> {
        Author { policy: self.policy.latest(), folders, is_command: true, is_swept: false, system_call: None }
    }

    fn refuse(&self, refusal: &Irreversible) -> io::Error {
        if self.check_running().is_ok() {
            let (what, remedy) = refusal.denial(self.policy.latest());
            self.deny_file(self.denial(&what, remedy));
        }
        refused()
    }
}
