//! Carries out a command's system call in its place.
//!
//! If the call were let through, the kernel would read its path again, and another thread could have changed that.
//! The supervisor's thread has the command's user, mounts or Landlock rules, and no capability, so it can do no more.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use super::syscalls::Operation;
use super::thread::{Obstacle, Place, Thread};
use crate::sync::lock;

/// How a system call ends.
pub(super) enum Reply {
    /// The kernel carries it out.
    GoOn,
    Done,
    Opened {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    Failed(Errno),
}

impl Reply {
    pub fn opened(file: OwnedFd, flags: i32) -> Self {
        Self::Opened { file, closes_on_exec: flags & libc::O_CLOEXEC != 0 }
    }
}

pub(super) fn perform(operation: &Operation, thread: &Thread) -> Result<Reply, Obstacle> {
    match operation {
        Operation::Open { place, flags, mode } => return open(thread, place, *flags, *mode),
        Operation::Retime(_) => return Ok(Reply::GoOn),
        Operation::Truncate { place, length } => {
            let file = thread.pin(place)?;
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            fs::ftruncate(fs::open(&file.real, flags, Mode::empty())?, *length)?;
        }
        Operation::Chmod { place, mode } => {
            let file = thread.pin(place)?;
            if thread.metadata(&file).is_some_and(|found| found.is_symlink()) {
                return Err(Errno::OPNOTSUPP.into());
            }
            fs::chmod(&file.real, Mode::from_raw_mode(*mode))?;
        }
        Operation::MakeFolder { place, mode } => {
            let (folder, name) = thread.reach(place)?;
            with_umask(thread, || fs::mkdirat(folder, name, Mode::from_raw_mode(*mode)))?;
        }
        Operation::MakeNode { place, mode, device } => {
            let (folder, name) = thread.reach(place)?;
            let kind = if mode & libc::S_IFMT == 0 { FileType::RegularFile } else { FileType::from_raw_mode(*mode) };
            with_umask(thread, || fs::mknodat(folder, name, kind, Mode::from_raw_mode(*mode), *device))?;
        }
        Operation::Symlink { place, target } => {
            let (folder, name) = thread.reach(place)?;
            fs::symlinkat(target, folder, name)?;
        }
        Operation::Link { from, to } => {
            let (old_folder, old_name) = thread.reach(from)?;
            let (folder, name) = thread.reach(to)?;
            let flags = if from.pinned.is_some() { AtFlags::SYMLINK_FOLLOW } else { AtFlags::empty() };
            fs::linkat(old_folder, old_name, folder, name, flags)?;
        }
        Operation::Rename { from, to, flags } => {
            let (old_folder, old_name) = thread.reach(from)?;
            let (folder, name) = thread.reach(to)?;
            check_unmounted(&old_folder, &old_name).and(check_unmounted(&folder, &name))?;
            fs::renameat_with(old_folder, old_name, folder, name, RenameFlags::from_bits_retain(*flags))?;
        }
        Operation::Remove { place, flags } => {
            let (folder, name) = thread.reach(place)?;
            check_unmounted(&folder, &name)?;
            fs::unlinkat(folder, name, AtFlags::from_bits_retain(*flags))?;
        }
    }
    Ok(Reply::Done)
}

fn open(thread: &Thread, place: &Place, flags: i32, mode: u32) -> Result<Reply, Obstacle> {
    let (folder, name) = thread.reach(place)?;
    let mut own = OFlags::from_bits_retain(flags.cast_unsigned()) | OFlags::CLOEXEC | OFlags::NOCTTY;
    own.set(OFlags::NOFOLLOW, place.pinned.is_none());
    // Opening a pipe waits for its other end, which must not hold up the calls that make files.
    let makes_file = own.contains(OFlags::CREATE) && thread.metadata(place).is_none();
    let file = if makes_file {
        with_umask(thread, || fs::openat(folder, name, own, Mode::from_raw_mode(mode)))?
    } else {
        fs::openat(folder, name, own, Mode::from_raw_mode(mode & 0o600))?
    };
    Ok(Reply::opened(file, flags))
}

/// The kernel keeps a mount in its place only against those in its own namespace, and the supervisor is outside that.
pub(super) fn check_unmounted(folder: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
    let bare = Path::new(name).iter().next().unwrap_or_default();
    match fs::statx(folder, bare, AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT, StatxFlags::empty()) {
        Ok(found) if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => Err(Errno::BUSY),
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

fn with_umask<T>(thread: &Thread, make: impl FnOnce() -> rustix::io::Result<T>) -> Result<T, Obstacle> {
    /// The supervisor's threads share one.
    static UMASK: Mutex<()> = Mutex::new(());

    let mask = thread.status("Umask").and_then(|mask| u32::from_str_radix(&mask, 8).ok()).ok_or(Obstacle::Unseen)?;
    let _turn = lock(&UMASK);
    let own = rustix::process::umask(Mode::from_raw_mode(mask));
    let made = make();
    rustix::process::umask(own);
    Ok(made?)
}
