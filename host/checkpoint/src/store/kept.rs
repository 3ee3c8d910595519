//! Large files, kept whole beside the store: as second names, as clones that share their blocks, or
//! as copies.
//!
//! A second name costs nothing and outlasts a removal, but shares any change in place. Such a file
//! is called live.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Stat, linkat, lstat};

use crate::disk;
use crate::tree::{Kind, Node};

pub(crate) struct LargeFiles {
    pub(super) folder: PathBuf,
}

impl LargeFiles {
    pub fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:016x}"))
    }

    /// The number under which this state of a file is kept, if it is.
    pub fn find(&self, stat: &Stat) -> Option<u64> {
        let number = disk::identity(stat);
        let kept = lstat(self.path(number)).ok()?;
        (kept.st_size == stat.st_size && disk::modified(&kept) == disk::modified(stat))
            .then_some(number)
    }

    pub fn is_live(&self, stat: &Stat) -> bool {
        let is_same_file = |kept: Stat| kept.st_ino == stat.st_ino && kept.st_dev == stat.st_dev;
        stat.st_nlink > 1 && lstat(self.path(disk::identity(stat))).is_ok_and(is_same_file)
    }

    /// Whether it is the very file, and no clone or copy. Only that would be known as live if it
    /// were linked back.
    pub fn is_original(&self, number: u64) -> bool {
        lstat(self.path(number)).is_ok_and(|kept| disk::identity(&kept) == number)
    }

    /// Git sets the time of an object that it meets again, and never changes its bytes.
    pub fn is_intact(&self, node: &Node, is_object: bool) -> bool {
        let (Some(number), Kind::Large { size, modified, .. }) = (node.kept(), &node.kind) else {
            return false;
        };
        let is_unchanged = |kept: Stat| {
            kept.st_size.cast_unsigned() == *size
                && (is_object || disk::modified(&kept) == *modified)
        };
        lstat(self.path(number)).is_ok_and(is_unchanged)
    }

    pub fn link(&self, folder: BorrowedFd, name: &OsStr, stat: &Stat) -> Option<u64> {
        let path = self.path(disk::identity(stat));
        let _ = std::fs::remove_file(&path);
        linkat(folder, name, CWD, &path, AtFlags::empty()).ok()?;
        self.find(stat)
    }

    pub fn share_blocks(&self, file: &File, stat: &Stat) -> Option<u64> {
        self.add(stat, |draft| clone(file, draft)).ok()
    }

    pub fn copy(&self, file: &File, stat: &Stat, goes_on: impl Fn() -> bool) -> io::Result<u64> {
        self.add(stat, |draft| {
            let mut copy = File::create_new(draft)?;
            while io::copy(&mut file.take(64 * disk::CHUNK_BYTES), &mut copy)? > 0 {
                if !goes_on() {
                    return Err(io::ErrorKind::Interrupted.into());
                }
            }
            Ok(copy)
        })
    }

    /// Only the holder of the store's lock uses the draft's name.
    fn add(&self, stat: &Stat, make: impl FnOnce(&Path) -> io::Result<File>) -> io::Result<u64> {
        let draft = self.folder.join("draft");
        let number = disk::identity(stat);
        let _ = std::fs::remove_file(&draft);
        let added = make(&draft).and_then(|file| {
            disk::set_modified(&file, disk::modified(stat))?;
            file.sync_all()?;
            std::fs::rename(&draft, self.path(number))
        });
        if added.is_err() {
            let _ = std::fs::remove_file(&draft);
        }
        added.map(|()| number)
    }
}

#[cfg(target_os = "linux")]
fn clone(file: &File, to: &Path) -> io::Result<File> {
    let clone = File::create_new(to)?;
    rustix::fs::ioctl_ficlone(&clone, file)?;
    Ok(clone)
}

#[cfg(not(target_os = "linux"))]
fn clone(file: &File, to: &Path) -> io::Result<File> {
    rustix::fs::fclonefileat(file, CWD, to, rustix::fs::CloneFlags::empty())?;
    File::open(to)
}
