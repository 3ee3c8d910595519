//! Carries out a command's system call in its place.
//!
//! If the call were let through, the kernel would read its path again, and another thread could
//! have changed that. The supervisor's thread has the command's user, mounts or Landlock rules, and
//! no capability, so it can do no more.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use tidecell_core::sync::lock;

use super::syscalls::FileOperation;
use super::thread::{CallError, Place, Thread};
use super::thread_pool::yield_leadership;

const PAUSE: Duration = Duration::from_millis(2);
const LEASE_PATIENCE: Duration = Duration::from_secs(1);
/// The kernel's own ERESTARTSYS. It handles the signal, and then makes the call again or fails it,
/// as the program chose.
const RESTART: Errno = Errno::from_raw_os_error(512);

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
        Self::Opened {
            file,
            closes_on_exec: flags & libc::O_CLOEXEC != 0,
        }
    }
}

pub(super) fn perform(operation: &FileOperation, thread: &Thread) -> Result<Reply, CallError> {
    match operation {
        FileOperation::Open { place, flags, mode } => {
            return Ok(Reply::opened(open(thread, place, *flags, *mode)?, *flags));
        }
        FileOperation::Retime(_) => return Ok(Reply::GoOn),
        FileOperation::Truncate { place, length } => {
            let file = thread.pin(place)?;
            let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
            fs::ftruncate(fs::open(&file.real, flags, Mode::empty())?, *length)?;
        }
        FileOperation::Chmod { place, mode } => {
            let file = thread.pin(place)?;
            if thread
                .metadata(&file)
                .is_some_and(|found| found.is_symlink())
            {
                return Err(Errno::OPNOTSUPP.into());
            }
            fs::chmod(&file.real, Mode::from_raw_mode(*mode))?;
        }
        FileOperation::MakeFolder { place, mode } => {
            let (folder, name) = thread.reach(place)?;
            with_umask(thread, || {
                fs::mkdirat(folder, name, Mode::from_raw_mode(*mode))
            })?;
        }
        FileOperation::MakeNode {
            place,
            mode,
            device,
        } => {
            let (folder, name) = thread.reach(place)?;
            let kind = if mode & libc::S_IFMT == 0 {
                FileType::RegularFile
            } else {
                FileType::from_raw_mode(*mode)
            };
            with_umask(thread, || {
                fs::mknodat(folder, name, kind, Mode::from_raw_mode(*mode), *device)
            })?;
        }
        FileOperation::Symlink { place, target } => {
            let (folder, name) = thread.reach(place)?;
            fs::symlinkat(target, folder, name)?;
        }
        FileOperation::Link { from, to } => {
            let (old_folder, old_name) = thread.reach(from)?;
            let (folder, name) = thread.reach(to)?;
            let flags = if from.pinned.is_some() {
                AtFlags::SYMLINK_FOLLOW
            } else {
                AtFlags::empty()
            };
            fs::linkat(old_folder, old_name, folder, name, flags)?;
        }
        FileOperation::Rename { from, to, flags } => {
            let (old_folder, old_name) = thread.reach(from)?;
            let (folder, name) = thread.reach(to)?;
            check_unmounted(&old_folder, &old_name).and(check_unmounted(&folder, &name))?;
            fs::renameat_with(
                old_folder,
                old_name,
                folder,
                name,
                RenameFlags::from_bits_retain(*flags),
            )?;
        }
        FileOperation::Remove { place, flags } => {
            let (folder, name) = thread.reach(place)?;
            check_unmounted(&folder, &name)?;
            fs::unlinkat(folder, name, AtFlags::from_bits_retain(*flags))?;
        }
    }
    Ok(Reply::Done)
}

/// It never waits, as it may hold up other calls.
fn open(thread: &Thread, place: &Place, flags: i32, mode: u32) -> Result<OwnedFd, CallError> {
    let (folder, name) = thread.reach(place)?;
    let wanted = OFlags::from_bits_retain(flags.cast_unsigned());
    let mut used = wanted | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
    used.set(OFlags::NOFOLLOW, place.pinned.is_none());
    let open_with = |flags| fs::openat(&folder, &name, flags, Mode::from_raw_mode(mode));
    let attempt = || {
        // Only a new file needs the thread's umask, which takes long to read.
        if !used.contains(OFlags::CREATE | OFlags::EXCL) {
            match open_with(used - OFlags::CREATE) {
                Err(Errno::NOENT) if used.contains(OFlags::CREATE) => {}
                opened => return Ok(opened?),
            }
        }
        with_umask(thread, || open_with(used))
    };
    let began = Instant::now();
    let file = loop {
        match attempt() {
            // The host takes a lease for an instant, to learn whether a file has a writer.
            Err(CallError::Failed(Errno::AGAIN)) if began.elapsed() < LEASE_PATIENCE => {
                std::thread::sleep(PAUSE)
            }
            opened => break opened?,
        }
    };
    if !wanted.contains(OFlags::NONBLOCK) {
        fs::fcntl_setfl(&file, wanted)?;
    }
    Ok(file)
}

/// Waits for the other end as the kernel would: until the caller has a signal to handle, or is
/// gone.
pub(super) fn open_pipe(thread: &Thread, place: &Place, flags: i32) -> Result<Reply, CallError> {
    let pipe = thread.pin(place)?;
    // By now a file may have taken its name.
    if !thread
        .metadata(&pipe)
        .is_some_and(|found| found.file_type().is_fifo())
    {
        return Err(Errno::AGAIN.into());
    }
    // Like the kernel's own, an open of a pipe that has no name waits for nobody.
    let waits = flags & libc::O_NONBLOCK == 0 && place.pinned.is_none();
    let mut had_signal = false;
    let mut pause = || {
        yield_leadership();
        std::thread::sleep(PAUSE);
        let has_signal = thread.has_signal()?;
        // If the signal were for another thread, that one would have taken it by now.
        let is_still_pending = had_signal && has_signal;
        had_signal = has_signal;
        if is_still_pending {
            Err(RESTART)
        } else {
            Ok(())
        }
    };
    let file = loop {
        match open(thread, &pipe, flags, 0) {
            Err(CallError::Failed(Errno::NXIO)) if waits => pause()?,
            opened => break opened?,
        }
    };
    // Of a writer, a reader can learn only that it has written or has left.
    if waits && flags & libc::O_ACCMODE == libc::O_RDONLY {
        while poll(
            &mut [PollFd::new(&file, PollFlags::IN)],
            Some(&Timespec::default()),
        )? == 0
        {
            pause()?;
        }
    }
    Ok(Reply::opened(file, flags))
}

pub(super) fn file_in_memory(contents: &[u8]) -> std::io::Result<File> {
    let file = File::from(fs::memfd_create("draft", fs::MemfdFlags::CLOEXEC)?);
    file.write_all_at(contents, 0)?;
    Ok(file)
}

/// The kernel keeps a mount in its place only against those in its own namespace, and the
/// supervisor is outside that.
pub(super) fn check_unmounted(folder: &OwnedFd, name: &OsStr) -> Result<(), Errno> {
    let bare = Path::new(name).iter().next().unwrap_or_default();
    match fs::statx(
        folder,
        bare,
        AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT,
        StatxFlags::empty(),
    ) {
        Ok(found) if found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) => Err(Errno::BUSY),
        Ok(_) | Err(Errno::NOENT) => Ok(()),
        Err(errno) => Err(errno),
    }
}

fn with_umask<T>(
    thread: &Thread,
    make: impl FnOnce() -> rustix::io::Result<T>,
) -> Result<T, CallError> {
    /// The supervisor's threads share one.
    static UMASK: Mutex<()> = Mutex::new(());

    let mask = thread
        .status("Umask")
        .and_then(|mask| u32::from_str_radix(&mask, 8).ok())
        .ok_or(CallError::Unseen)?;
    let _turn = lock(&UMASK);
    let previous = rustix::process::umask(Mode::from_raw_mode(mask));
    let made = make();
    rustix::process::umask(previous);
    Ok(made?)
}
