//! Advisory locks that native programs see.
//!
//! They are locks of an open file description. Those hold against the usual locks of a process, and
//! unlike those, against other calls of this process too.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use cap_primitives::fs::FollowSymlinks;
use tidecell_core::event::Effect;
use tidecell_policy::files::Intent;
use tidecell_policy::resolve;

use super::access::FileAccess;
use super::folders::open_options;

const SQLITE_HEADER: &[u8; 16] = b"SQLite format 3\0";
/// The bytes that SQLite locks.
const SQLITE_LOCKS: ByteRange = ByteRange {
    start: 1 << 30,
    length: 512,
};

/// With a `length` of 0 it has no end.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct ByteRange {
    pub start: u64,
    pub length: u64,
}

/// Unlocks on drop. Closing the file does not unlock it while a forked child still shares it.
pub struct FileLock(Arc<File>);

impl FileLock {
    /// Gives none if another lock is in the way.
    pub(crate) fn try_take(
        file: Arc<File>,
        range: ByteRange,
        is_exclusive: bool,
    ) -> io::Result<Option<Self>> {
        let kind = if is_exclusive {
            libc::F_WRLCK
        } else {
            libc::F_RDLCK
        };
        match control(&file, libc::F_OFD_SETLK, kind as _, range) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        };
        let lock = Self(file);
        // Linux keeps the locks of `flock` apart from the others.
        if cfg!(target_os = "linux") && range == ByteRange::default() {
            let taken = if is_exclusive {
                lock.0.try_lock()
            } else {
                lock.0.try_lock_shared()
            };
            match taken {
                Err(TryLockError::WouldBlock) => return Ok(None),
                other => other?,
            }
        }
        Ok(Some(lock))
    }

    pub(crate) fn file(&self) -> &Arc<File> {
        &self.0
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let whole = ByteRange::default();
        let _ = control(&self.0, libc::F_OFD_SETLK, libc::F_UNLCK as _, whole);
        let _ = self.0.unlock();
    }
}

/// Whether there is an exclusive lock on any of the bytes.
pub(crate) fn is_locked(file: &File, range: ByteRange) -> io::Result<bool> {
    let found = control(file, libc::F_OFD_GETLK, libc::F_RDLCK as _, range)?;
    Ok(found != libc::F_UNLCK as libc::c_short)
}

/// Gives the kind of lock that the kernel answers with.
fn control(
    file: &File,
    command: libc::c_int,
    kind: libc::c_short,
    range: ByteRange,
) -> io::Result<libc::c_short> {
    // SAFETY: it is a plain C structure, for which zeros are valid.
    let mut request: libc::flock = unsafe { std::mem::zeroed() };
    request.l_type = kind;
    request.l_start = range.start.try_into().map_err(io::Error::other)?;
    request.l_len = range.length.try_into().map_err(io::Error::other)?;
    // SAFETY: the descriptor is open, and these commands take a pointer to such a structure.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(request.l_type),
    }
}

/// An exclusive lock needs a file that is open to write. Nothing is ever written through it.
pub(crate) fn open_to_lock(files: &FileAccess, path: &Path, writes: bool) -> io::Result<File> {
    let intent = if writes { Intent::Write } else { Intent::Read };
    let entry = files.locate(path, true, intent)?;
    let opened = entry.open(open_options(FollowSymlinks::No).read(true).write(writes));
    Ok(files.refuse_special(path, opened)?.0)
}

/// SQLite for WASI locks a database by making the folder `NAME.lock`, which native programs ignore.
/// If `folder` is one of those, this takes the lock that they do see in its place.
pub(crate) fn lock_database(files: &FileAccess, folder: &Path) -> io::Result<Option<FileLock>> {
    if folder.extension().is_none_or(|ending| ending != "lock") {
        return Ok(None);
    }
    let monitor = &files.monitor;
    let database = resolve(&folder.with_extension(""), true)?;
    let mut grants = monitor.granted_paths().iter();
    if !grants.any(|granted| database.starts_with(&granted.path)) || !database.is_file() {
        return Ok(None);
    }
    let writes = files.is_in_writable_grant(&database)
        && monitor.scope.effect != Effect::Reads
        && !monitor.policy.base.read_only;
    let file = open_to_lock(files, &database, writes)?;
    let mut header = [0; SQLITE_HEADER.len()];
    if file.read_exact_at(&mut header, 0).is_err() || header != *SQLITE_HEADER {
        return Ok(None);
    }
    let lock = FileLock::try_take(file.into(), SQLITE_LOCKS, writes)?;
    lock.map(Some).ok_or(rustix::io::Errno::EXIST.into())
}
