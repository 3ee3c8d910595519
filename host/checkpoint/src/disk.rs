//! Reaches files by their folder's handle, and by no link.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, openat, statat};
use tidecell_core::event::Time;
use tidecell_policy::open_real_folder;

use super::tree::{Kind, Modified, Node};

/// How the name of a file starts while it is being restored.
pub(super) const DRAFT: &str = ".tidecell-restore";
/// A file is stored in pieces of this size.
pub(super) const CHUNK_BYTES: u64 = 1 << 20;

const TO_READ: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK);

pub(super) fn open_folder(parent: BorrowedFd, name: &OsStr) -> io::Result<File> {
    Ok(openat(parent, name, TO_READ | OFlags::DIRECTORY, Mode::empty())?.into())
}

pub(super) fn open_file(parent: BorrowedFd, name: &OsStr) -> io::Result<File> {
    Ok(openat(parent, name, TO_READ, Mode::empty())?.into())
}

pub(super) fn stat(parent: BorrowedFd, name: &OsStr) -> io::Result<Stat> {
    Ok(statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// A real path's folder, and its name in there.
pub(super) fn parent(path: &Path) -> io::Result<(File, &OsStr)> {
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::NotFound)?;
    Ok((open_real_folder(folder)?, name))
}

pub(super) fn stat_real(path: &Path) -> io::Result<Stat> {
    let (folder, name) = parent(path)?;
    stat(folder.as_fd(), name)
}

pub(super) fn file_type(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub(super) fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

/// What a folder holds. Empty if that cannot be read.
pub(super) fn entries(path: &Path) -> Vec<PathBuf> {
    let listed = parent(path).and_then(|(folder, name)| names(&open_folder(folder.as_fd(), name)?));
    listed
        .unwrap_or_default()
        .into_iter()
        .map(|name| path.join(name))
        .collect()
}

/// In order.
pub(super) fn names(folder: &File) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        names.push(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned());
    }
    names.retain(|name| name != "." && name != "..");
    names.sort_unstable();
    Ok(names)
}

pub(super) fn node(kind: Kind, stat: &Stat) -> Node {
    let stamp = stamp(stat);
    let identity = identity(stat);
    Node {
        kind,
        mode: mode(stat),
        stamp,
        is_settled: is_settled(stat),
        identity,
        git_depth: None,
    }
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(super) fn modified(stat: &Stat) -> Modified {
    (stat.st_mtime as i64, stat.st_mtime_nsec as u32)
}

pub(super) fn set_modified(file: &File, (seconds, nanos): Modified) -> io::Result<()> {
    let times = rustix::fs::Timestamps {
        last_access: rustix::fs::Timespec {
            tv_sec: 0,
            tv_nsec: rustix::fs::UTIME_OMIT,
        },
        last_modification: rustix::fs::Timespec {
            tv_sec: seconds,
            tv_nsec: nanos.into(),
        },
    };
    Ok(rustix::fs::futimens(file, &times)?)
}

#[allow(
    clippy::useless_conversion,
    reason = "the type differs between systems"
)]
pub(super) fn mode(stat: &Stat) -> u32 {
    u32::from(stat.st_mode) & 0o7777
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(super) fn stamp(stat: &Stat) -> u64 {
    mix(&[
        identity(stat),
        stat.st_ctime as u64,
        stat.st_ctime_nsec as u64,
        stat.st_mode.into(),
    ])
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub(super) fn identity(stat: &Stat) -> u64 {
    mix(&[
        stat.st_ino as u64,
        stat.st_size as u64,
        stat.st_mtime as u64,
        stat.st_mtime_nsec as u64,
    ])
}

/// It is stored, so it cannot come from the standard hasher, which may change.
fn mix(fields: &[u64]) -> u64 {
    fields.iter().fold(0, |sum: u64, field| {
        (sum.rotate_left(29) ^ field).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn is_settled(stat: &Stat) -> bool {
    let changed = (stat.st_ctime as u64)
        .saturating_mul(1_000)
        .saturating_add(stat.st_ctime_nsec as u64 / 1_000_000);
    // Some file systems keep only every other second.
    let tick = if stat.st_ctime_nsec == 0 { 2_000 } else { 20 };
    Time::of_system().as_millis().saturating_sub(changed) > tick
}
