//! A call's scratch folder, which is closed to other plugins' calls and which goes when the call ends.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tidecell_core::home::create_private_dir;
use tidecell_core::temp::LazyTempFolder;

/// Holds the folders of all calls, so that one cleaner removes them if the process is killed.
static ROOT: LazyLock<LazyTempFolder> = LazyLock::new(LazyTempFolder::default);
static COUNT: AtomicU64 = AtomicU64::new(0);

/// It is made when it is first used.
pub struct Scratch {
    path: PathBuf,
    is_made: AtomicBool,
}

impl Scratch {
    pub(crate) fn new() -> Self {
        Self {
            path: ROOT.path().join(COUNT.fetch_add(1, SeqCst).to_string()),
            is_made: AtomicBool::new(false),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn holds(&self, real: &Path) -> bool {
        real.starts_with(&self.path)
    }

    /// Whether a path is in another call's folder, which a grant of `/tmp` would cover.
    pub(crate) fn is_anothers(&self, real: &Path) -> bool {
        real.starts_with(ROOT.path()) && !self.holds(real)
    }

    pub fn ensure(&self) -> io::Result<&Path> {
        if !self.is_made.swap(true, SeqCst) {
            ROOT.ensure()?;
            create_private_dir(&self.path).map_err(io::Error::other)?;
        }
        Ok(&self.path)
    }

    pub(crate) async fn remove(&self) {
        if self.is_made.swap(false, SeqCst) {
            let path = self.path.clone();
            // What is left goes with the root.
            let _ = tokio::task::spawn_blocking(|| std::fs::remove_dir_all(path)).await;
        }
    }
}
