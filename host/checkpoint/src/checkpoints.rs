//! The way to one project's store.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tidecell_core::home::Home;

use super::caches::Caches;
use super::read::{Budget, Reader};
use super::store::{LockWait, Store};

/// The checkpoints of one project. Every method blocks.
#[derive(Clone)]
pub struct Checkpoints {
    pub(super) folder: PathBuf,
    project: PathBuf,
}

impl Checkpoints {
    pub fn new(home: &Home, project: &Path) -> Self {
        Self {
            folder: home.checkpoints(),
            project: project.into(),
        }
    }

    pub fn project(&self) -> &Path {
        &self.project
    }

    pub(super) fn open(&self, lock_wait: &LockWait) -> Result<Store> {
        let file = self.folder.join(format!(
            "{:.16x}.sqlite",
            Sha256::digest(self.project.as_os_str().as_bytes())
        ));
        let opened = Store::open(&file, lock_wait);
        opened.with_context(|| {
            format!(
                "cannot open {}. If it is damaged, delete it",
                file.display()
            )
        })
    }

    /// Looks at the files as they are now, in one transaction.
    pub(super) fn reading<T>(
        &self,
        store: &Store,
        lock_wait: &LockWait,
        work: impl FnOnce(Reader) -> Result<T>,
    ) -> Result<T> {
        let budget = &Budget::new(store);
        let caches = &Caches::new(store, &self.project)?;
        store.write(lock_wait, || {
            work(Reader {
                store,
                budget,
                caches,
                lock_wait,
            })
        })
    }
}
