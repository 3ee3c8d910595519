//! A private temporary folder that is deleted however this process ends, even by SIGKILL.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use crate::sync::lock;

/// Deletes the folder once its input ends. The `chmod` is for read-only folders, such as Go's
/// module cache.
const CLEANER: &str = r#"read -r _; rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }"#;

pub struct TempFolder {
    /// Free of symbolic links.
    path: PathBuf,
    handle: File,
    cleaner: Option<Child>,
}

impl TempFolder {
    pub fn new() -> io::Result<Self> {
        let parent = std::env::temp_dir();
        std::fs::create_dir_all(&parent)?;
        Self::at(parent.canonicalize()?.join(Self::fresh_name()))
    }

    pub fn fresh_name() -> String {
        format!("tidecell-{:016x}", fastrand::u64(..))
    }

    /// At a path that is free of symbolic links, and where nothing is yet.
    pub fn at(path: PathBuf) -> io::Result<Self> {
        if let Some(parent) = path.parent() {
            std::fs::create_dir_all(parent)?;
        }
        // The cleaner starts first, so that the folder never exists without it.
        let mut cleaner = Command::new("/bin/sh")
            .args(["-c", CLEANER])
            .arg(&path)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let created = DirBuilder::new().mode(0o700).create(&path);
        match created.and_then(|()| File::open(&path)) {
            Ok(handle) => Ok(Self {
                path,
                handle,
                cleaner: Some(cleaner),
            }),
            Err(error) => {
                // Whatever is at that path is not ours to delete.
                cleaner.kill()?;
                cleaner.wait()?;
                Err(error)
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Stops the cleaner, so that it does not delete the next folder at this path.
    fn dismiss_cleaner(mut self) {
        if let Some(mut cleaner) = self.cleaner.take() {
            let _ = cleaner.kill();
            let _ = cleaner.wait();
        }
    }

    /// Whether it is still there. Systems clear their temporary folder under running programs.
    pub fn exists(&self) -> bool {
        match (self.handle.metadata(), self.path.symlink_metadata()) {
            (Ok(held), Ok(found)) => (held.dev(), held.ino()) == (found.dev(), found.ino()),
            _ => false,
        }
    }
}

/// A temporary folder whose path is known before anything needs it to exist.
pub struct LazyTempFolder {
    path: PathBuf,
    folder: Mutex<Option<TempFolder>>,
}

impl Default for LazyTempFolder {
    fn default() -> Self {
        let parent = std::env::temp_dir();
        let path = parent
            .canonicalize()
            .unwrap_or(parent)
            .join(TempFolder::fresh_name());
        Self {
            path,
            folder: Mutex::default(),
        }
    }
}

impl LazyTempFolder {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes it, or makes it again after a cleaner of old files has taken it.
    pub fn ensure(&self) -> io::Result<&Path> {
        let mut folder = lock(&self.folder);
        if !folder.as_ref().is_some_and(TempFolder::exists) {
            if let Some(gone) = folder.take() {
                gone.dismiss_cleaner();
            }
            *folder = Some(TempFolder::at(self.path.clone())?);
        }
        Ok(&self.path)
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        // Waiting closes the cleaner's input. Deleting much takes long, so it gets a thread.
        if let Some(mut cleaner) = self.cleaner.take() {
            let _ = std::thread::Builder::new().spawn(move || cleaner.wait());
        }
    }
}
