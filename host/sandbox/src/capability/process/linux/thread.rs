//! A command's thread that waits in a system call, and the files that its arguments name.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat, openat2, readlinkat};
use rustix::io::Errno;
use tidecell_core::grant::private_file;
use tidecell_core::worktree::WorktreePaths;
use tidecell_policy::{open_real_folder, resolve_from};

const PATH_MAX: usize = libc::PATH_MAX as usize;
/// A longer path could not be looked up by way of `/proc`.
const MAX_RESOLVED_BYTES: usize = PATH_MAX - 64;
/// The kernel takes these only from a process in the right user namespace.
const ID_MAPS: [&str; 4] = ["uid_map", "gid_map", "projid_map", "setgroups"];
const PTY_MAJOR: u32 = 136;

/// Why a call cannot be carried out for its thread.
pub(super) enum CallError {
    /// The kernel does not show what it would do, or the thread has a view of the files of its own.
    Unseen,
    /// It would fail so.
    Failed(Errno),
}

impl From<Errno> for CallError {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno)
    }
}

impl From<std::io::Error> for CallError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(Errno::from_io_error(&error).unwrap_or(Errno::PERM))
    }
}

/// The file that an argument names.
pub(super) struct Place {
    /// Its path outside the sandbox. Only a worktree has another one inside.
    pub real: PathBuf,
    /// `/` or `/.`, with which a path insists on a folder.
    ending: &'static str,
    /// For what has no name, such as the pipe behind `/dev/stdout`. `real` is then this
    /// descriptor's link in `/proc`.
    pub pinned: Option<OwnedFd>,
}

pub(super) struct Thread {
    /// Its folder in `/proc`.
    folder: PathBuf,
    /// Its `/`, if that is not the supervisor's.
    root: Option<Arc<OwnedFd>>,
    /// Set if it sees a worktree at the project's path.
    worktree: Option<WorktreePaths>,
}

impl Thread {
    pub fn new(id: u32) -> Self {
        Self {
            folder: format!("/proc/{id}").into(),
            root: None,
            worktree: None,
        }
    }

    pub fn open_root(&self) -> Result<OwnedFd, CallError> {
        let root = rustix::fs::open(
            self.folder.join("root"),
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        );
        root.map_err(|_| CallError::Unseen)
    }

    /// Sets the root of a thread that has bubblewrap's mounts.
    pub fn enter(&mut self, root: Arc<OwnedFd>, worktree: Option<WorktreePaths>) {
        self.root = Some(root);
        self.worktree = worktree;
    }

    /// The path under which the thread sees a file of the host's.
    fn inside(&self, real: &Path) -> PathBuf {
        match &self.worktree {
            Some(worktree) => worktree.in_project(real),
            None => real.into(),
        }
    }

    /// The host's name for a place that has the thread's.
    fn outside(&self, mut place: Place) -> Place {
        if let Some(worktree) = &self.worktree {
            place.real = worktree.in_copy(&place.real);
        }
        place
    }

    pub fn has_own_mounts(&self) -> bool {
        self.root.is_some()
    }

    pub fn link(&self, name: &str) -> Result<PathBuf, CallError> {
        self.folder
            .join(name)
            .read_link()
            .map_err(|_| CallError::Unseen)
    }

    /// The last word of a line of its `status`. For an id, that is the one in its own namespace.
    pub fn status(&self, field: &str) -> Option<String> {
        // Without room, it would be read in many small steps.
        let mut status = Vec::with_capacity(PATH_MAX);
        File::open(self.folder.join("status"))
            .ok()?
            .take(u64::MAX)
            .read_to_end(&mut status)
            .ok()?;
        let status = String::from_utf8_lossy(&status);
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        line.split_whitespace().next_back().map(Into::into)
    }

    /// Whether it has a signal to handle. It fails if the thread has ended.
    pub fn has_signal(&self) -> Result<bool, Errno> {
        let mask = |field| u64::from_str_radix(&self.status(field)?, 16).ok();
        let pending = || Some((mask("SigPnd")? | mask("ShdPnd")?) & !mask("SigBlk")?);
        let signals = pending().ok_or(Errno::INTR)?;
        // A thread that only waits to be reaped has no current folder.
        if self.link("cwd").is_err() {
            return Err(Errno::INTR);
        }
        Ok(signals != 0)
    }

    /// The path at an address, as it is spelled.
    pub fn spelled(&self, address: u64) -> Result<PathBuf, CallError> {
        let mut bytes = [0; PATH_MAX];
        let memory = File::open(self.folder.join("mem")).map_err(|_| CallError::Unseen)?;
        let length = memory
            .read_at(&mut bytes, address)
            .map_err(|_| Errno::FAULT)?;
        let if_unterminated = if length == PATH_MAX {
            Errno::NAMETOOLONG
        } else {
            Errno::FAULT
        };
        let path = CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| if_unterminated)?;
        Ok(OsStr::from_bytes(path.to_bytes()).into())
    }

    /// What the thread has open under a number.
    pub fn descriptor(&self, number: u64) -> Result<Place, CallError> {
        let name = if number as i32 == libc::AT_FDCWD {
            "cwd".into()
        } else {
            format!("fd/{}", number as i32)
        };
        match Place::behind(rustix::fs::CWD, &self.folder.join(name)) {
            Err(CallError::Failed(Errno::NOENT)) => Err(Errno::BADF.into()),
            Err(CallError::Failed(Errno::ACCESS | Errno::PERM)) => Err(CallError::Unseen),
            place => Ok(self.outside(place?)),
        }
    }

    /// What a path means to the thread, counted from the folder that it has open under a number.
    pub fn place(
        &self,
        folder: u64,
        spelled: &Path,
        follow_last: bool,
    ) -> Result<Place, CallError> {
        let bytes = spelled.as_os_str().as_bytes();
        if bytes.is_empty() {
            return Err(Errno::NOENT.into());
        }
        let start = if spelled.is_absolute() {
            None
        } else {
            Some(self.descriptor(folder)?)
        };
        if start.as_ref().is_some_and(|start| start.pinned.is_some()) {
            return Err(Errno::NOENT.into());
        }
        let start = start.map_or("/".into(), |start| self.inside(&start.real));
        let resolve = |path, follow_last| {
            resolve_from(start.clone(), path, follow_last, &|link| {
                self.read_link(link)
            })
        };
        // The kernel steps up only from a folder that exists.
        for folder in spelled
            .ancestors()
            .filter(|part| part.ends_with(".."))
            .filter_map(Path::parent)
        {
            let inside = resolve(folder, true)?.join("any");
            self.reach(&Place::named(inside))?;
        }
        let real = resolve(spelled, follow_last)?;
        let mut place = Place {
            real: self.terminal_for(real),
            ending: ending_of(bytes),
            pinned: None,
        };
        if place.real.starts_with("/proc") {
            place = self.in_proc(place, follow_last)?;
        }
        let place = self.outside(place);
        if place.real.as_os_str().len() > MAX_RESOLVED_BYTES {
            return Err(CallError::Unseen);
        }
        Ok(place)
    }

    /// Reads a link as the thread would.
    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        if path == Path::new("/proc/self") {
            return self.status("NStgid").map(Into::into);
        }
        if path == Path::new("/proc/thread-self") {
            return Some(
                format!("{}/task/{}", self.status("NStgid")?, self.status("NSpid")?).into(),
            );
        }
        let (folder, rest) = self.as_seen(path);
        let target = readlinkat(folder, rest, Vec::new()).ok()?;
        let target = PathBuf::from(OsString::from_vec(target.into_bytes()));
        if !path.starts_with("/proc") || target.starts_with("self") {
            return Some(target);
        }
        let place = Place::behind(folder, rest).ok()?;
        place.pinned.is_none().then_some(place.real)
    }

    /// The device of its controlling terminal, or 0.
    fn terminal(&self) -> Option<u64> {
        let stat = std::fs::read(self.folder.join("stat")).ok()?;
        // It is the fifth field after the name, which may hold anything.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
        fields.nth(4)?.parse().ok()
    }

    /// `/dev/tty` stands for the terminal of whoever opens it.
    fn terminal_for(&self, real: PathBuf) -> PathBuf {
        if real == Path::new("/dev/tty")
            && let Some(device) = self.terminal()
            && rustix::fs::major(device) == PTY_MAJOR
        {
            return format!("/dev/pts/{}", rustix::fs::minor(device)).into();
        }
        real
    }

    /// Whether opening this would make it the thread's controlling terminal, which only the thread
    /// itself can do.
    pub fn would_take_terminal(&self, place: &Place) -> bool {
        let is_pty = place.real.starts_with("/dev/pts") && !place.real.ends_with("ptmx");
        is_pty && self.status("NSsid") == self.status("NStgid") && self.terminal() == Some(0)
    }

    fn in_proc(&self, place: Place, follow_last: bool) -> Result<Place, CallError> {
        let process = place.real.iter().nth(2).unwrap_or("none".as_ref());
        // The kernel lets a process see all of itself.
        if self.root.is_none() && Path::new("/proc/self/task").join(process).exists() {
            return Err(Errno::ACCESS.into());
        }
        if self.root.is_some() && ID_MAPS.iter().any(|name| place.real.ends_with(name)) {
            return Err(CallError::Unseen);
        }
        if !follow_last
            || !self
                .metadata(&place)
                .is_some_and(|found| found.is_symlink())
        {
            return Ok(place);
        }
        let (folder, link) = self.as_seen(&place.real);
        Place::behind(folder, link)
    }

    fn as_seen<'a>(&self, path: &'a Path) -> (BorrowedFd<'_>, &'a Path) {
        match &self.root {
            Some(root) => (root.as_fd(), path.strip_prefix("/").unwrap_or(path)),
            None => (rustix::fs::CWD, path),
        }
    }

    /// It does not follow a link.
    pub fn metadata(&self, place: &Place) -> Option<Metadata> {
        if place.pinned.is_some() {
            return place.real.metadata().ok();
        }
        let inside = self.inside(&place.real);
        let (folder, rest) = self.as_seen(&inside);
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        File::from(openat(folder, rest, flags, Mode::empty()).ok()?)
            .metadata()
            .ok()
    }

    /// The same file, whatever becomes of its name.
    pub fn pin(&self, place: &Place) -> Result<Place, CallError> {
        let pinned = match &place.pinned {
            Some(pinned) => pinned.try_clone()?,
            None => {
                let (folder, name) = self.reach(place)?;
                // With an ending such as `/`, the kernel would follow a link after all.
                let name = Path::new(&name).iter().next().unwrap_or_default();
                openat(
                    folder,
                    name,
                    OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                    Mode::empty(),
                )?
            }
        };
        Ok(Place::pinning(pinned))
    }

    /// The folder and the last name of a place. No link is followed, so this is what has been
    /// judged.
    pub fn reach(&self, place: &Place) -> Result<(OwnedFd, OsString), CallError> {
        if place.pinned.is_some() {
            return Ok((
                open_real_folder("/".as_ref())?.into(),
                place.real.clone().into(),
            ));
        }
        let inside = self.inside(&place.real);
        let parent = inside.parent().unwrap_or(&inside);
        let mut name = inside.file_name().unwrap_or(".".as_ref()).to_owned();
        name.push(place.ending);
        let Some(root) = &self.root else {
            return Ok((open_real_folder(parent)?.into(), name));
        };
        let rules = ResolveFlags::NO_SYMLINKS | ResolveFlags::IN_ROOT;
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = openat2(root, parent, flags, Mode::empty(), rules)?;
        Ok((folder, name))
    }
}

impl Place {
    /// What a link in `/proc` leads to. It is known by its path, if it is a file or folder that has
    /// one.
    fn behind(folder: BorrowedFd, link: &Path) -> Result<Self, CallError> {
        let opened = openat(folder, link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let pinned = Self::pinning(opened);
        let real = pinned.real.read_link().map_err(|_| CallError::Unseen)?;
        let found = pinned.real.metadata()?;
        if !real.is_absolute() || !(found.is_file() || found.is_dir()) {
            return Ok(pinned);
        }
        let Some(former) = real.as_os_str().as_bytes().strip_suffix(b" (deleted)") else {
            return Ok(Self::named(real));
        };
        // An editor that saves a file with tokens leaves the old one to whoever holds it.
        let is_harmless =
            found.nlink() == 0 && private_file(OsStr::from_bytes(former).as_ref()).is_none();
        if is_harmless || is_open_to_write(folder, link, &found) {
            return Ok(pinned);
        }
        // Its other names cannot be told. Only a file that really has this one will do.
        let is_named_so = real
            .metadata()
            .is_ok_and(|named| (named.dev(), named.ino()) == (found.dev(), found.ino()));
        if is_named_so {
            Ok(Self::named(real))
        } else {
            Err(Errno::STALE.into())
        }
    }

    fn named(real: PathBuf) -> Self {
        Self {
            real,
            ending: "",
            pinned: None,
        }
    }

    fn pinning(opened: OwnedFd) -> Self {
        Self {
            real: format!("/proc/self/fd/{}", opened.as_raw_fd()).into(),
            ending: "",
            pinned: Some(opened),
        }
    }
}

/// The ending with which a path insists on a folder, if any.
fn ending_of(path: &[u8]) -> &'static str {
    let last_name = path
        .rsplit(|byte| *byte == b'/')
        .find(|name| !name.is_empty());
    match last_name {
        Some(b"." | b"..") => "/.",
        _ if path.ends_with(b"/") => "/",
        _ => "",
    }
}

/// Whether the descriptor behind a link can write, so that its file has been judged already.
fn is_open_to_write(folder: BorrowedFd, link: &Path, file: &Metadata) -> bool {
    // One text gives both, as the number could stand for another file a moment later.
    let read = || {
        let info = link
            .parent()?
            .with_file_name("fdinfo")
            .join(link.file_name()?);
        let opened = openat(folder, info, OFlags::CLOEXEC, Mode::empty()).ok()?;
        let text = std::io::read_to_string(File::from(opened)).ok()?;
        let field = |name| {
            text.lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        let flags = i32::from_str_radix(field("flags:")?, 8).ok()?;
        Some(flags & libc::O_ACCMODE != libc::O_RDONLY && field("ino:")?.parse() == Ok(file.ino()))
    };
    read().unwrap_or(false)
}
