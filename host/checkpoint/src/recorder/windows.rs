//! The journal's rows for work that announces nothing: a snapshot of a folder before it, and one
//! after it.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;

use crate::git::GitFolders;
use crate::read::{Need, Reader};
use crate::scan::Snapshot;
use crate::store::{RowKind, Signature};

/// By folder. Calls that run at the same time share one.
#[derive(Default)]
pub(super) struct Windows(HashMap<PathBuf, Window>);

struct Window {
    row: i64,
    calls: BTreeSet<u64>,
    at_risk: Vec<PathBuf>,
}

impl Windows {
    /// Gives the files that could not be kept.
    pub fn open(
        &mut self,
        reader: Reader,
        git: &GitFolders,
        by: Signature,
        call: u64,
        folder: &Path,
    ) -> Result<&[PathBuf]> {
        let mut window = match self.0.remove(folder) {
            Some(window) => window,
            None => Window::open(reader, git, by, folder)?,
        };
        window.calls.insert(call);
        Ok(&self.0.entry(folder.into()).or_insert(window).at_risk)
    }

    /// Gives the folders that no other call is at work in.
    pub fn release(&mut self, call: u64) -> Vec<PathBuf> {
        for window in self.0.values_mut() {
            window.calls.remove(&call);
        }
        self.unused()
    }

    pub fn unused(&self) -> Vec<PathBuf> {
        self.0
            .iter()
            .filter(|(_, window)| window.calls.is_empty())
            .map(|(folder, _)| folder.clone())
            .collect()
    }

    pub fn all_open(&self) -> Vec<PathBuf> {
        self.0.keys().cloned().collect()
    }

    pub fn close(&mut self, reader: Reader, git: &GitFolders, folders: &[PathBuf]) -> Result<()> {
        for folder in folders {
            if let Some(window) = self.0.remove(folder) {
                let after = snapshot(reader, git, folder, Need::Compare)?.root;
                reader.store.close_row(window.row, after.as_ref())?;
            }
        }
        Ok(())
    }

    /// Ends the open windows, and goes on with new ones for another message.
    pub fn reopen_for(&mut self, reader: Reader, git: &GitFolders, to: Signature) -> Result<()> {
        for (folder, window) in &mut self.0 {
            let Snapshot { root, at_risk } = snapshot(reader, git, folder, Need::ChangeInPlace)?;
            reader.store.close_row(window.row, root.as_ref())?;
            window.row = reader
                .store
                .open_row(to, None, RowKind::Window, folder, root.as_ref())?;
            window.at_risk = at_risk;
        }
        Ok(())
    }
}

impl Window {
    fn open(reader: Reader, git: &GitFolders, by: Signature, folder: &Path) -> Result<Self> {
        reader.store.close_rows_of_dead_processes()?;
        let Snapshot { root, at_risk } = snapshot(reader, git, folder, Need::ChangeInPlace)?;
        let row = reader
            .store
            .open_row(by, None, RowKind::Window, folder, root.as_ref())?;
        Ok(Self {
            row,
            calls: BTreeSet::new(),
            at_risk,
        })
    }
}

fn snapshot(reader: Reader, git: &GitFolders, folder: &Path, need: Need) -> Result<Snapshot> {
    let started = Instant::now();
    let snapshot = reader.snapshot(folder, git.depth(folder), need);
    tracing::debug!(micros = started.elapsed().as_micros(), "checkpoint");
    snapshot
}
