//! Reads a whole file, and replaces one atomically, losing no other process's change.

use std::fs::{File, Metadata, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cap_primitives::fs::{self as beneath, FollowSymlinks, OpenOptionsExt};
use rustix::fs::{Access, AtFlags, accessat};
use rustix::io::Errno;
use tidecell_core::clock::Stopwatch;
use tidecell_core::event::AccessKind;
use tidecell_core::limit::Limit;
use tidecell_core::sync::lock;
use tidecell_policy::autorun::Change;
use tidecell_policy::files::Intent;
use tidecell_policy::{Monitor, Touch};

use super::access::FileAccess;
use super::folders::{FolderEntry, create_folder, open_options};

/// The host holds a copy meanwhile. A larger file can be streamed through WASI.
pub(super) const MAX_READ_BYTES: u64 = 64 << 20;
/// Reading a smaller file takes less time than waking another thread.
const INLINE_READ_BYTES: u64 = 1 << 20;
/// Only the holder of a folder's lock uses this name, so it can remove what a killed process left.
const DRAFT: &str = ".tidecell-draft.tmp";
/// Another Tidecell holds the lock for one write. What holds it for longer is some other program.
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// The folder whose lock was last waited for in vain, by device and inode. The next write there
/// does not wait.
static HELD_ELSEWHERE: Mutex<Option<(u64, u64)>> = Mutex::new(None);

pub(crate) struct WholeFile {
    pub contents: Vec<u8>,
    /// Identifies this state of the file.
    pub stamp: String,
}

fn stamp_of(file: &Metadata) -> String {
    format!(
        "{}-{}-{}.{}-{}",
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec(),
        file.mtime_nsec()
    )
}

pub(super) async fn read_whole(files: &Arc<FileAccess>, path: &Path) -> io::Result<WholeFile> {
    let (file, metadata) = files.asking(|files| files.open(path, true)).await?;
    let length = metadata.len();
    if length > MAX_READ_BYTES {
        return Err(io::Error::other(format!(
            "it is over {} MiB, too large to read at once",
            MAX_READ_BYTES >> 20
        )));
    }
    let read = move |_: &FileAccess| {
        let mut contents = Vec::with_capacity(length as usize + 1);
        // A folder can claim a length of zero, and must still fail.
        file.take(length + 1).read_to_end(&mut contents)?;
        Ok(WholeFile {
            contents,
            stamp: stamp_of(&metadata),
        })
    };
    if length <= INLINE_READ_BYTES {
        read(files)
    } else {
        files.in_background(read).await
    }
}

/// Replaces a file, or creates it and its folders. It blocks, and fails if the file no longer has
/// `stamp`.
pub(super) fn replace(
    files: &FileAccess,
    path: &Path,
    contents: &[u8],
    stamp: Option<&str>,
) -> io::Result<()> {
    let monitor = &files.monitor;
    let real = monitor.policy.base.resolve(path, true)?;
    let entry = files.reach(&real, Intent::Write, |parent, folder| {
        // So that a refusal leaves no empty folder.
        monitor
            .guard()
            .check_autorun(Change::Replace(&real, contents))?;
        monitor
            .meter
            .charge(Limit::FilesWritten, 1)
            .map_err(io::Error::other)?;
        let _turn = files.prepare_now(&Touch::Create(folder.into()), None)?;
        create_folder(parent, folder)
    })?;
    if monitor.policy.is_data(&real) {
        let old = check_replaceable(files, &entry, stamp)?;
        let growth = (contents.len() as u64).saturating_sub(old.map_or(0, |old| old.len()));
        monitor
            .meter
            .charge_data(growth)
            .map_err(io::Error::other)?;
    }
    let folder_lock = lock_folder(&entry.folder, monitor);
    let draft = match folder_lock {
        Some(_) => DRAFT.to_owned(),
        None => format!(".tidecell-{:016x}.tmp", fastrand::u64(..)),
    };
    discard_draft(&entry.folder, &draft);
    if let Err(error) = replace_through_draft(files, &entry, &draft, contents, stamp) {
        discard_draft(&entry.folder, &draft);
        return Err(error);
    }
    monitor.audit.accessed_file(AccessKind::Change, &real);
    Ok(())
}

fn replace_through_draft(
    files: &FileAccess,
    entry: &FolderEntry,
    draft: &str,
    contents: &[u8],
    stamp: Option<&str>,
) -> io::Result<()> {
    let monitor = &files.monitor;
    let old = check_replaceable(files, entry, stamp)?;
    monitor
        .recording()
        .record(&Touch::Replace(entry.real.clone()))?;
    // Keeping a large file gives it a second name, and so a new stamp.
    let kept = existing(files, entry)?;
    let renewed = match (&old, &kept) {
        (Some(old), Some(kept)) if stamp.is_some() && is_same(old, kept) => Some(stamp_of(kept)),
        _ => None,
    };
    write_draft(&entry.folder, draft, contents, old.as_ref())?;
    let _turn = monitor
        .guard()
        .check_autorun(Change::Replace(&entry.real, contents))?;
    entry.check_in_place()?;
    // Editors take no lock, so look again.
    check_replaceable(files, entry, renewed.as_deref().or(stamp))?;
    monitor.check_running().map_err(io::Error::other)?;
    beneath::rename(
        &entry.folder,
        draft.as_ref(),
        &entry.folder,
        entry.name.as_ref(),
    )
}

/// Fails if the file is read-only or no longer has `stamp`. Gives its metadata, if it exists.
fn check_replaceable(
    files: &FileAccess,
    entry: &FolderEntry,
    stamp: Option<&str>,
) -> io::Result<Option<Metadata>> {
    let old = existing(files, entry)?;
    // A rename would get past the file's own mode.
    if old.is_some() && is_read_only(entry) {
        return Err(io::Error::other(
            "it is read-only. If it is meant to change, first run `chmod u+w` on it",
        ));
    }
    if stamp.is_some() && stamp != old.as_ref().map(stamp_of).as_deref() {
        return Err(io::Error::other(
            "it changed after it was read. Read it again, and repeat the change",
        ));
    }
    Ok(old)
}

fn is_read_only(entry: &FolderEntry) -> bool {
    accessat(
        &entry.folder,
        &entry.name,
        Access::WRITE_OK,
        AtFlags::empty(),
    ) == Err(Errno::ACCESS)
}

fn discard_draft(folder: &File, name: &str) {
    let _ = beneath::remove_file(folder, name.as_ref());
}

fn is_same(a: &Metadata, b: &Metadata) -> bool {
    a.ino() == b.ino() && a.len() == b.len() && a.modified().ok() == b.modified().ok()
}

fn existing(files: &FileAccess, entry: &FolderEntry) -> io::Result<Option<Metadata>> {
    match entry.open(open_options(FollowSymlinks::No).read(true)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => Ok(Some(files.refuse_special(&entry.real, opened)?.1)),
    }
}

/// Unlocks on drop. Closing the file does not unlock it while a forked child still shares it.
struct FolderLock(File);

impl Drop for FolderLock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Keeps other Tidecell processes from writing in a folder. Without it, only the stamp guards the
/// change.
fn lock_folder(folder: &File, monitor: &Monitor) -> Option<FolderLock> {
    let handle = beneath::open(
        folder,
        ".".as_ref(),
        open_options(FollowSymlinks::No).read(true),
    )
    .ok()?;
    let identity = handle
        .metadata()
        .ok()
        .map(|folder| (folder.dev(), folder.ino()));
    let waiting = Stopwatch::start();
    while waiting.elapsed() < LOCK_TIMEOUT && monitor.check_running().is_ok() {
        match handle.try_lock() {
            Ok(()) => {
                lock(&HELD_ELSEWHERE).take_if(|held| Some(*held) == identity);
                return Some(FolderLock(handle));
            }
            Err(TryLockError::WouldBlock) if *lock(&HELD_ELSEWHERE) == identity => break,
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(Duration::from_micros(fastrand::u64(100..1000)))
            }
            Err(TryLockError::Error(_)) => break,
        }
    }
    if waiting.elapsed() >= LOCK_TIMEOUT {
        *lock(&HELD_ELSEWHERE) = identity;
    }
    None
}

fn write_draft(
    folder: &File,
    name: &str,
    contents: &[u8],
    old: Option<&Metadata>,
) -> io::Result<()> {
    let mode = old.map_or(0o666, |old| old.mode() & 0o777);
    // Where the file system can, the draft gets its name only once it is whole, so that a killed
    // process leaves no draft behind.
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;

        use rustix::fs::{CWD, Mode, OFlags, linkat, openat};

        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        if let Ok(file) = openat(folder, ".", flags, Mode::from_raw_mode(mode)).map(File::from) {
            fill(&file, contents, old)?;
            let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
            if linkat(CWD, unnamed, folder, name, AtFlags::SYMLINK_FOLLOW).is_ok() {
                return Ok(());
            }
        }
    }
    let mut options = open_options(FollowSymlinks::No);
    options.write(true).create_new(true).mode(mode);
    let file = beneath::open(folder, name.as_ref(), &options)?;
    fill(&file, contents, old)
}

fn fill(mut file: &File, contents: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    file.write_all(contents)?;
    if let Some(old) = old {
        // Inodes are reused and file times are coarse, so two quick changes could otherwise bring a
        // stamp back.
        let before = old.modified()?;
        let now = file.metadata()?.modified()?;
        if before
            .duration_since(now)
            .is_ok_and(|ahead| ahead < Duration::from_secs(1))
        {
            let _ = file.set_modified(before + Duration::from_nanos(1));
        }
        // Only root can give a file away, and only root would otherwise take one over.
        let _ = std::os::unix::fs::fchown(file, Some(old.uid()), Some(old.gid()));
        // Set-user-ID does not survive new contents, here as in the kernel.
        file.set_permissions(Permissions::from_mode(old.mode() & 0o777))?;
    }
    file.sync_data()
}
