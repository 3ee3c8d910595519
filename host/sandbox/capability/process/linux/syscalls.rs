//! What a command's system call is about to do to files.

use std::ffi::{CStr, OsStr};
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, O_CREAT, O_EXCL, O_NOFOLLOW, O_RDWR, O_TMPFILE, O_TRUNC, O_WRONLY, c_long};

use crate::sandbox::policy::{SMALL_FILE_BYTES, Touch, resolve_from};

/// An `open` with any of these can change a file.
pub(super) const WRITING_FLAGS: [i32; 4] = [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC];

/// The calls that open a file, with the place of their flags.
pub(super) const OPENING: &[(c_long, u8)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// The other calls that change a file by its name, or its mode or times.
pub(super) const CHANGING: &[c_long] = &[
    libc::SYS_openat2,
    libc::SYS_truncate,
    libc::SYS_unlinkat,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    RENAMEAT,
    libc::SYS_renameat2,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_utimensat,
];

/// Older forms of those, which count a path from the current folder.
#[cfg(target_arch = "x86_64")]
pub(super) const OLDER: &[c_long] = &[
    libc::SYS_creat,
    libc::SYS_unlink,
    libc::SYS_rmdir,
    libc::SYS_mkdir,
    libc::SYS_mknod,
    libc::SYS_symlink,
    libc::SYS_link,
    libc::SYS_rename,
    libc::SYS_chmod,
];
#[cfg(not(target_arch = "x86_64"))]
pub(super) const OLDER: &[c_long] = &[];

// `libc` does not name these two on every machine.
pub(super) const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
const FCHMODAT2: c_long = 452;

const CWD: u64 = AT_FDCWD as u64;
const PATH_MAX: usize = libc::PATH_MAX as usize;
/// A longer path could not be looked up by way of `/proc`.
const MAX_RESOLVED_BYTES: usize = PATH_MAX - 64;

/// Why a call's effect cannot be told.
pub(super) enum Unknown {
    /// The kernel does not show it, or the thread has a view of the files of its own.
    Unseen,
    /// Its path is in no memory that can be read.
    BadAddress,
}

/// A thread that waits in a system call.
pub(super) struct Thread {
    /// Its folder in `/proc`.
    folder: PathBuf,
}

impl Thread {
    pub fn new(id: u32) -> Self {
        Self { folder: format!("/proc/{id}").into() }
    }

    pub fn link(&self, name: &str) -> Result<PathBuf, Unknown> {
        self.folder.join(name).read_link().map_err(|_| Unknown::Unseen)
    }

    pub fn touches(&self, call: c_long, [a, b, c, d, e, _]: [u64; 6]) -> Result<Vec<Touch>, Unknown> {
        let name = |folder, address| self.path(folder, address, false);
        let file = |folder, address| self.path(folder, address, true);
        let has = |flags: u64, flag: i32| flags as i32 & flag != 0;
        let touch = match call {
            libc::SYS_openat => return self.opens(a, b, c as i32),
            libc::SYS_openat2 => return self.opens_as_told(a, b, c),
            libc::SYS_renameat2 => return self.renames(name(a, b)?, name(c, d)?, e as u32),
            RENAMEAT => Touch::Move(name(a, b)?, name(c, d)?),
            libc::SYS_truncate => Touch::Write(file(CWD, a)?),
            libc::SYS_unlinkat => Touch::Remove(name(a, b)?),
            libc::SYS_mkdirat | libc::SYS_mknodat => Touch::Create(name(a, b)?),
            libc::SYS_symlinkat => Touch::Create(name(b, c)?),
            libc::SYS_linkat => Touch::Link(self.path(a, b, has(e, libc::AT_SYMLINK_FOLLOW))?, name(c, d)?),
            libc::SYS_fchmod => Touch::Chmod(self.descriptor(a)?),
            libc::SYS_fchmodat => Touch::Chmod(file(a, b)?),
            FCHMODAT2 => Touch::Chmod(self.path(a, b, !has(d, libc::AT_SYMLINK_NOFOLLOW))?),
            libc::SYS_utimensat if b == 0 => return Ok(self.retimes(self.descriptor(a)?)),
            libc::SYS_utimensat => return Ok(self.retimes(self.path(a, b, !has(d, libc::AT_SYMLINK_NOFOLLOW))?)),
            _ => return self.touches_of_older(call, a, b),
        };
        Ok(vec![touch])
    }

    #[cfg(target_arch = "x86_64")]
    fn touches_of_older(&self, call: c_long, a: u64, b: u64) -> Result<Vec<Touch>, Unknown> {
        let name = |address| self.path(CWD, address, false);
        let touch = match call {
            libc::SYS_open => return self.opens(CWD, a, b as i32),
            libc::SYS_creat => Touch::Write(self.path(CWD, a, true)?),
            libc::SYS_unlink | libc::SYS_rmdir => Touch::Remove(name(a)?),
            libc::SYS_mkdir | libc::SYS_mknod => Touch::Create(name(a)?),
            libc::SYS_symlink => Touch::Create(name(b)?),
            libc::SYS_link => Touch::Link(name(a)?, name(b)?),
            libc::SYS_rename => Touch::Move(name(a)?, name(b)?),
            libc::SYS_chmod => Touch::Chmod(self.path(CWD, a, true)?),
            _ => return Err(Unknown::Unseen),
        };
        Ok(vec![touch])
    }

    #[cfg(not(target_arch = "x86_64"))]
    fn touches_of_older(&self, _: c_long, _: u64, _: u64) -> Result<Vec<Touch>, Unknown> {
        Err(Unknown::Unseen)
    }

    fn opens(&self, folder: u64, address: u64, flags: i32) -> Result<Vec<Touch>, Unknown> {
        // A file with no name matters only once it is linked.
        if flags & O_TMPFILE == O_TMPFILE || WRITING_FLAGS.iter().all(|flag| flags & flag == 0) {
            return Ok(Vec::new());
        }
        if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL {
            return Ok(vec![Touch::Create(self.path(folder, address, false)?)]);
        }
        Ok(vec![Touch::Write(self.path(folder, address, flags & O_NOFOLLOW == 0)?)])
    }

    /// `how` points to the flags, the mode, and the rules for finding the file.
    fn opens_as_told(&self, folder: u64, address: u64, how: u64) -> Result<Vec<Touch>, Unknown> {
        let mut fields = [[0; 8]; 3];
        self.memory()?.read_exact_at(fields.as_flattened_mut(), how).map_err(|_| Unknown::BadAddress)?;
        let [flags, _, rules] = fields.map(u64::from_ne_bytes);
        let touches = self.opens(folder, address, flags as i32)?;
        if rules & libc::RESOLVE_IN_ROOT != 0 && !touches.is_empty() {
            return Err(Unknown::Unseen);
        }
        Ok(touches)
    }

    fn renames(&self, from: PathBuf, to: PathBuf, flags: u32) -> Result<Vec<Touch>, Unknown> {
        if flags & libc::RENAME_EXCHANGE != 0 {
            return Ok(vec![Touch::Move(from.clone(), to.clone()), Touch::Move(to, from)]);
        }
        // `mv` tries this first, to learn whether it is to move into a folder.
        let will_fail = flags & libc::RENAME_NOREPLACE != 0 && self.as_seen(&to).symlink_metadata().is_ok();
        Ok(if will_fail { Vec::new() } else { vec![Touch::Move(from, to)] })
    }

    /// It matters only for a large file, or one of which the store may have a second name.
    fn retimes(&self, path: PathBuf) -> Vec<Touch> {
        let matters = |file: Metadata| file.is_file() && (file.nlink() > 1 || file.len() > SMALL_FILE_BYTES);
        if self.as_seen(&path).symlink_metadata().is_ok_and(matters) { vec![Touch::Retime(path)] } else { Vec::new() }
    }

    fn memory(&self) -> Result<File, Unknown> {
        File::open(self.folder.join("mem")).map_err(|_| Unknown::Unseen)
    }

    /// The path at an address, as it is spelled.
    pub fn spelled(&self, address: u64) -> Result<PathBuf, Unknown> {
        let mut bytes = [0; PATH_MAX];
        let length = self.memory()?.read_at(&mut bytes, address).map_err(|_| Unknown::BadAddress)?;
        let text = CStr::from_bytes_until_nul(&bytes[..length]).map_err(|_| Unknown::BadAddress)?;
        Ok(OsStr::from_bytes(text.to_bytes()).into())
    }

    /// One that is not open gives a path that leads nowhere, as the call will fail.
    fn descriptor(&self, number: u64) -> Result<PathBuf, Unknown> {
        if number as i32 == AT_FDCWD {
            return self.link("cwd");
        }
        let link = self.folder.join(format!("fd/{}", number as i32));
        match link.read_link() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(link),
            target => target.map_err(|_| Unknown::Unseen),
        }
    }

    /// The real path that the thread means. Granted folders have the same paths in the sandbox as outside.
    fn path(&self, folder: u64, address: u64, follow_last: bool) -> Result<PathBuf, Unknown> {
        let spelled = self.spelled(address)?;
        let start = if spelled.is_absolute() { "/".into() } else { self.descriptor(folder)? };
        let real = match resolve_from(start, &spelled, follow_last, &|path| self.as_seen(path).read_link().ok()) {
            Ok(real) => real,
            // The links run in a circle, so the call will fail.
            Err(_) => self.folder.clone(),
        };
        if real.as_os_str().len() > MAX_RESOLVED_BYTES { Err(Unknown::Unseen) } else { Ok(real) }
    }

    /// How this process reaches what the thread finds at `path`.
    fn as_seen(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/proc/self").or(path.strip_prefix("/proc/thread-self")) {
            Ok(own) => self.folder.join(own),
            Err(_) => self.folder.join("root").join(path.strip_prefix("/").unwrap_or(path)),
        }
    }
}
