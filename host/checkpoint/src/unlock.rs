//! The way past a mode that keeps a file's own owner out, as `chmod 0` does.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use cap_primitives::fs::{Permissions, set_permissions};
use rustix::fs::FileType;

use super::disk;

/// The modes that files get when it is dropped.
#[derive(Default)]
pub(super) struct Unlocked(BTreeMap<PathBuf, u32>);

impl Unlocked {
    /// Makes a file or folder readable, and the folders above it.
    pub fn to_read(path: &Path) -> Self {
        let mut unlocked = Self::default();
        unlocked.open_way_to(path);
        unlocked.add(path, 0o500, 0o400);
        unlocked
    }

    /// Makes a folder writable.
    pub fn open_to_write(&mut self, folder: &Path) {
        if !self.add(folder, 0o700, 0) {
            self.open_way_to(folder);
            self.add(folder, 0o700, 0);
        }
    }

    fn open_way_to(&mut self, path: &Path) {
        let folders: Vec<_> = path.ancestors().skip(1).collect();
        for folder in folders.into_iter().rev() {
            self.add(folder, 0o500, 0);
        }
    }

    /// Whether the path was found.
    fn add(&mut self, path: &Path, folder_bits: u32, file_bits: u32) -> bool {
        let Ok(stat) = disk::stat_real(path) else {
            return false;
        };
        let bits = match disk::file_type(&stat) {
            FileType::Directory => folder_bits,
            FileType::RegularFile => file_bits,
            _ => 0,
        };
        let mode = disk::mode(&stat);
        if mode & bits != bits && set_mode(path, mode | bits).is_ok() {
            self.0.entry(path.into()).or_insert(mode);
        }
        true
    }

    /// The mode that it really has.
    pub fn mode_of(&self, path: &Path) -> Option<u32> {
        self.0.get(path).copied()
    }

    pub fn set_mode_at_end(&mut self, path: &Path, mode: u32) {
        self.0.insert(path.into(), mode);
    }

    pub fn forget(&mut self, path: &Path) {
        self.0.remove(path);
    }
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        for (path, mode) in self.0.iter().rev() {
            let _ = set_mode(path, *mode);
        }
    }
}

pub(super) fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    let (folder, name) = disk::parent(path)?;
    set_permissions(
        &folder,
        name.as_ref(),
        Permissions::from_std(PermissionsExt::from_mode(mode)),
    )
}
