//! What a worktree copies and compares of one file, folder or link.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::{FileType, Stat, readlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::disk;
use crate::tree::Modified;

/// A larger file is known by its size and time, and is never merged line by line.
pub(super) const MAX_TEXT_BYTES: u64 = 4 << 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Folder,
    File,
    Link(OsString),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub kind: Kind,
    pub mode: u32,
    pub bytes: u64,
    pub modified: Modified,
}

impl Entry {
    /// `None` if nothing is at this real path, or only a socket, a pipe or a device.
    pub fn at(path: &Path) -> io::Result<Option<Self>> {
        let found = disk::stat_real(path).and_then(|stat| Self::of(path, &stat));
        match found {
            Err(error) if is_absent(&error) => Ok(None),
            found => found,
        }
    }

    pub fn of(path: &Path, stat: &Stat) -> io::Result<Option<Self>> {
        let kind = match disk::file_type(stat) {
            FileType::Directory => Kind::Folder,
            FileType::RegularFile => Kind::File,
            FileType::Symlink => {
                let (folder, name) = disk::parent(path)?;
                let target = readlinkat(folder, name, Vec::new())?;
                Kind::Link(OsString::from_vec(target.into_bytes()))
            }
            _ => return Ok(None),
        };
        let bytes = if kind == Kind::File { stat.st_size } else { 0 };
        Ok(Some(Self {
            kind,
            mode: disk::mode(stat) & 0o777,
            bytes: bytes.try_into().unwrap_or_default(),
            modified: disk::modified(stat),
        }))
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn is_small_file(&self) -> bool {
        self.kind == Kind::File && self.bytes <= MAX_TEXT_BYTES
    }
}

/// Whether a path names nothing, also because a file or a link stands where a folder above it was.
pub(super) fn is_absent(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}
