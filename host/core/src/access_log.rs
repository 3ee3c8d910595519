//! What each plugin's calls have touched, kept between runs in two files of bounded size.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::event::{Access, Time};
use crate::home::{Home, create_private_dir};
use crate::sync::lock;

/// A file of this size takes the place of the older one.
const FULL_BYTES: u64 = 1 << 20;

/// One line of what `tidecell plugin log` prints.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoggedAccess {
    /// When it happened.
    pub time: Time,
    /// The workspace of the call.
    pub workspace: String,
    /// What was touched.
    #[serde(flatten)]
    pub access: Access,
}

pub struct AccessLog {
    folder: PathBuf,
    /// By plugin.
    open: Mutex<HashMap<String, File>>,
}

impl AccessLog {
    pub fn new(home: &Home) -> Self {
        Self {
            folder: home.state().join("accesses"),
            open: Mutex::default(),
        }
    }

    /// The older one first.
    fn files(&self, plugin: &str) -> [PathBuf; 2] {
        ["old.jsonl", "jsonl"].map(|extension| self.folder.join(format!("{plugin}.{extension}")))
    }

    pub fn append(&self, plugin: &str, workspace: &Path, access: Access) -> Result<()> {
        let entry = LoggedAccess {
            time: Time::of_system(),
            workspace: workspace.to_string_lossy().into(),
            access,
        };
        // The line break comes first, so that a line which a crash has torn costs no other.
        let line = format!("\n{}", serde_json::to_string(&entry)?);
        let mut open = lock(&self.open);
        let has_room = |file: &File| {
            file.metadata()
                .is_ok_and(|file| file.len() < FULL_BYTES && file.nlink() > 0)
        };
        let mut file = match open.remove(plugin).filter(has_room) {
            Some(file) => file,
            None => self.open_newer(plugin)?,
        };
        file.write_all(line.as_bytes())?;
        open.insert(plugin.into(), file);
        Ok(())
    }

    fn open_newer(&self, plugin: &str) -> Result<File> {
        let [older, newer] = self.files(plugin);
        create_private_dir(&self.folder)?;
        // Other processes write the same files.
        let folder = File::open(&self.folder)?;
        folder.lock()?;
        if newer.metadata().is_ok_and(|file| file.len() >= FULL_BYTES) {
            std::fs::rename(&newer, older)?;
        }
        folder.unlock()?;
        Ok(File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(newer)?)
    }

    /// The oldest first.
    pub fn read(&self, plugin: &str) -> Result<Vec<LoggedAccess>> {
        let mut entries = Vec::new();
        for file in self.files(plugin) {
            let bytes = match std::fs::read(&file) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.with_context(|| format!("cannot read {}", file.display()))?,
            };
            entries.extend(
                bytes
                    .split(|byte| *byte == b'\n')
                    .filter_map(|line| serde_json::from_slice(line).ok()),
            );
        }
        Ok(entries)
    }

    pub fn remove(&self, plugin: &str) -> Result<()> {
        for file in self.files(plugin) {
            if file.exists() {
                std::fs::remove_file(file)?;
            }
        }
        Ok(())
    }
}
