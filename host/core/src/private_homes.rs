//! The home folders that confined commands get in place of the user's: one for each plugin in each
//! workspace.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::home::{Home, create_private_dir};

/// Holds the workspace's path. It cannot clash with a plugin's folder, whose name has no dot.
const WORKSPACE_FILE: &str = "workspace.txt";
pub const HOME_FOLDER: &str = "home";

/// The private homes in one [`Home`]. They hold what commands have downloaded and cached.
pub struct PrivateHomes(PathBuf);

/// The home folder of one plugin's commands in one workspace.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PrivateHome {
    /// The workspace's real path.
    pub workspace: PathBuf,
    /// The plugin's name.
    pub plugin: String,
    /// Where it is on this machine.
    pub path: PathBuf,
}

impl PrivateHomes {
    /// Those that are kept in `home`.
    pub fn new(home: &Home) -> Self {
        Self(home.private_homes())
    }

    /// All of them, by workspace and plugin.
    pub fn list(&self) -> Vec<PrivateHome> {
        let mut homes = Vec::new();
        for folder in entries(&self.0) {
            let workspace_bytes = std::fs::read(folder.join(WORKSPACE_FILE)).unwrap_or_default();
            let workspace = PathBuf::from(OsString::from_vec(workspace_bytes));
            for plugin_folder in entries(&folder).filter(|entry| entry.is_dir()) {
                let plugin = plugin_folder
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into();
                homes.push(PrivateHome {
                    workspace: workspace.clone(),
                    plugin,
                    path: plugin_folder.join(HOME_FOLDER),
                });
            }
        }
        homes.sort_by(|a, b| (&a.workspace, &a.plugin).cmp(&(&b.workspace, &b.plugin)));
        homes
    }

    /// Makes the folder that holds a home and the records about it, and gives its real path.
    #[doc(hidden)]
    pub fn create(&self, workspace: &Path, plugin: &str) -> Result<PathBuf> {
        let name = workspace.as_os_str().as_bytes();
        let folder = self.0.join(format!("{:.16x}", Sha256::digest(name)));
        create_private_dir(&folder.join(plugin))?;
        if !folder.join(WORKSPACE_FILE).exists() {
            std::fs::write(folder.join(WORKSPACE_FILE), name)?;
        }
        Ok(folder.join(plugin).canonicalize()?)
    }
}

impl PrivateHome {
    /// The disk space that it takes.
    pub fn bytes(&self) -> u64 {
        folder_bytes(&self.path)
    }

    /// Deletes it. The next command starts with an empty one.
    pub fn remove(&self) -> Result<()> {
        let plugin_folder = self
            .path
            .parent()
            .context("a private home is in a folder")?;
        remove_folder(plugin_folder)?;
        if let Some(folder) = plugin_folder.parent()
            && !entries(folder).any(|other| other.is_dir())
        {
            let _ = std::fs::remove_file(folder.join(WORKSPACE_FILE));
            let _ = std::fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// The disk space that a folder takes. Blocks that it shares with other files count too.
pub fn folder_bytes(folder: &Path) -> u64 {
    let mut bytes = 0;
    walk(folder, |_, file| bytes += file.blocks() * 512);
    bytes
}

/// Removes a folder, even if commands have made it read-only, as Go does with its modules.
pub fn remove_folder(folder: &Path) -> Result<()> {
    walk(folder, |path, file| {
        if file.is_dir() && file.mode() & 0o700 != 0o700 {
            let _ = std::fs::set_permissions(path, PermissionsExt::from_mode(0o700));
        }
    });
    std::fs::remove_dir_all(folder).with_context(|| format!("cannot remove {}", folder.display()))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Visits a folder before what it holds, and follows no link.
fn walk(root: &Path, mut visit: impl FnMut(&Path, &std::fs::Metadata)) {
    let mut left = vec![root.to_owned()];
    while let Some(path) = left.pop() {
        let Ok(file) = path.symlink_metadata() else {
            continue;
        };
        visit(&path, &file);
        if file.is_dir() {
            left.extend(entries(&path));
        }
    }
}
