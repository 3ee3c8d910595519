//! What a command's system call is about to do to files.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use libc::{
    AT_FDCWD, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_PATH, O_RDWR, O_TRUNC, O_WRONLY, c_long,
};
use rustix::io::Errno;
use tidecell_policy::autorun::Change;
use tidecell_policy::{SMALL_FILE_BYTES, Touch};

use super::thread::{CallError, Place, Thread};

/// An `open` with any of these can change a file.
pub(super) const WRITING_FLAGS: [i32; 4] = [O_WRONLY, O_RDWR, O_CREAT, O_TRUNC];

/// The calls that open a file, with the place of their flags.
pub(super) const OPENING: &[(c_long, u8)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// The other calls that change a file by its name, or its mode or times, or the rules for those.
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
    libc::SYS_landlock_create_ruleset,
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
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};
const FCHMODAT2: c_long = 452;

const CWD: u64 = AT_FDCWD as u64;

pub(super) enum FileOperation {
    Open {
        place: Place,
        flags: i32,
        mode: u32,
    },
    Truncate {
        place: Place,
        length: u64,
    },
    MakeFolder {
        place: Place,
        mode: u32,
    },
    MakeNode {
        place: Place,
        mode: u32,
        device: u64,
    },
    Symlink {
        place: Place,
        target: PathBuf,
    },
    Link {
        from: Place,
        to: Place,
    },
    Rename {
        from: Place,
        to: Place,
        flags: u32,
    },
    Remove {
        place: Place,
        flags: u32,
    },
    Chmod {
        place: Place,
        mode: u32,
    },
    Retime(Place),
}

impl FileOperation {
    /// `None` if the call can neither read nor change a file, whichever it names.
    pub fn decode(
        thread: &Thread,
        call: c_long,
        [a, b, c, d, e, _]: [u64; 6],
    ) -> Result<Option<Self>, CallError> {
        let at = |folder, address, flags: u64| {
            let spelled = thread.spelled(address)?;
            if spelled.as_os_str().is_empty() && flags as i32 & libc::AT_EMPTY_PATH != 0 {
                return thread.descriptor(folder);
            }
            thread.place(
                folder,
                &spelled,
                flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0,
            )
        };
        let name = |folder, address| at(folder, address, libc::AT_SYMLINK_NOFOLLOW as u64);
        let file = |folder, address| at(folder, address, 0);
        Ok(Some(match call {
            libc::SYS_openat
                if c as i32 & O_PATH != 0 || c as i32 & (O_DIRECTORY | O_CREAT) == O_DIRECTORY =>
            {
                return Ok(None);
            }
            libc::SYS_openat => {
                let flags = c as i32;
                let follows = flags & O_NOFOLLOW == 0 && !is_exclusive(flags);
                let place = if follows { file(a, b)? } else { name(a, b)? };
                if flags & libc::O_NOCTTY == 0 && thread.would_take_terminal(&place) {
                    return Err(CallError::Unseen);
                }
                Self::Open {
                    place,
                    flags,
                    mode: d as u32,
                }
            }
            // Its flags lie in memory, where another thread could change them. Programs fall back
            // on `openat`.
            libc::SYS_openat2 => return Err(Errno::NOSYS.into()),
            // The supervisor would not be held to a program's own rules, so the program must not
            // rely on any.
            libc::SYS_landlock_create_ruleset => return Err(Errno::NOSYS.into()),
            libc::SYS_truncate => Self::Truncate {
                place: file(CWD, a)?,
                length: b,
            },
            libc::SYS_mkdirat => Self::MakeFolder {
                place: name(a, b)?,
                mode: c as u32,
            },
            libc::SYS_mknodat => Self::MakeNode {
                place: name(a, b)?,
                mode: c as u32,
                device: d,
            },
            libc::SYS_symlinkat => Self::Symlink {
                place: name(b, c)?,
                target: thread.spelled(a)?,
            },
            libc::SYS_linkat => {
                let no_follow = if e as i32 & libc::AT_SYMLINK_FOLLOW == 0 {
                    libc::AT_SYMLINK_NOFOLLOW
                } else {
                    0
                };
                Self::Link {
                    from: at(a, b, e | no_follow as u64)?,
                    to: name(c, d)?,
                }
            }
            RENAMEAT => Self::Rename {
                from: name(a, b)?,
                to: name(c, d)?,
                flags: 0,
            },
            libc::SYS_renameat2 => Self::Rename {
                from: name(a, b)?,
                to: name(c, d)?,
                flags: e as u32,
            },
            libc::SYS_unlinkat => Self::Remove {
                place: name(a, b)?,
                flags: c as u32,
            },
            libc::SYS_fchmod => Self::Chmod {
                place: thread.descriptor(a)?,
                mode: b as u32,
            },
            libc::SYS_fchmodat => Self::Chmod {
                place: file(a, b)?,
                mode: c as u32,
            },
            FCHMODAT2 => Self::Chmod {
                place: at(a, b, d)?,
                mode: c as u32,
            },
            libc::SYS_utimensat if b == 0 => Self::Retime(thread.descriptor(a)?),
            libc::SYS_utimensat => Self::Retime(at(a, b, d)?),
            _ => {
                let (newer, arguments) = as_newer(call, a, b, c).ok_or(Errno::NOSYS)?;
                return Self::decode(thread, newer, arguments);
            }
        }))
    }

    /// What it changes, for the journal.
    pub fn touches(&self, thread: &Thread) -> Vec<Touch> {
        let path = |place: &Place| place.real.clone();
        vec![match self {
            Self::Open { .. } if self.only_reads() => return Vec::new(),
            Self::Open { place, flags, .. } if is_exclusive(*flags) => Touch::Create(path(place)),
            Self::Open { place, .. } | Self::Truncate { place, .. } => Touch::Write(path(place)),
            Self::MakeFolder { place, .. }
            | Self::MakeNode { place, .. }
            | Self::Symlink { place, .. } => Touch::Create(path(place)),
            Self::Link { from, to } => Touch::Link(path(from), path(to)),
            Self::Rename { from, to, flags } if flags & libc::RENAME_EXCHANGE != 0 => {
                return vec![
                    Touch::Move(path(from), path(to)),
                    Touch::Move(path(to), path(from)),
                ];
            }
            Self::Rename { from, to, .. } => Touch::Move(path(from), path(to)),
            Self::Remove { place, .. } => Touch::Remove(path(place)),
            Self::Chmod { place, .. } => Touch::Chmod(path(place)),
            Self::Retime(place) => {
                // It matters only for a large file, or one of which the store may have a second
                // name.
                let file = thread.metadata(place).filter(|file| file.is_file());
                if !file.is_some_and(|file| file.nlink() > 1 || file.len() > SMALL_FILE_BYTES) {
                    return Vec::new();
                }
                Touch::Retime(path(place))
            }
        }]
    }

    /// What it changes, for the policy on files that run unasked.
    pub fn changes(&self) -> Vec<Change<'_>> {
        vec![match self {
            Self::Open { .. } if self.only_reads() => return Vec::new(),
            Self::Retime(_) => return Vec::new(),
            Self::Open { place, .. }
            | Self::Truncate { place, .. }
            | Self::MakeNode { place, .. }
            | Self::Chmod { place, .. } => Change::Write(&place.real),
            Self::MakeFolder { place, .. } => Change::MakeFolder(&place.real),
            Self::Symlink { place, target } => Change::Symlink {
                path: &place.real,
                target,
            },
            Self::Link { from, to } => Change::Link {
                from: &from.real,
                to: &to.real,
            },
            Self::Rename { from, to, flags } if flags & libc::RENAME_EXCHANGE != 0 => {
                let from = &from.real;
                let to = &to.real;
                return vec![
                    Change::Move { from, to },
                    Change::Move { from: to, to: from },
                ];
            }
            Self::Rename { from, to, .. } => Change::Move {
                from: &from.real,
                to: &to.real,
            },
            Self::Remove { place, .. } => Change::Remove(&place.real),
        }]
    }

    pub fn only_reads(&self) -> bool {
        let Self::Open { flags, .. } = self else {
            return false;
        };
        WRITING_FLAGS.iter().all(|flag| flags & flag == 0)
    }

    /// The file whose other names would show the change too.
    pub fn altered_in_place(&self) -> Option<&Place> {
        match self {
            Self::Open { place, .. } | Self::Truncate { place, .. } | Self::Chmod { place, .. } => {
                Some(place)
            }
            Self::Retime(place) => Some(place),
            _ => None,
        }
    }

    /// The place that it fails to make, if that is taken.
    pub fn must_be_new(&self) -> Option<&Place> {
        match self {
            Self::Open { place, flags, .. } if is_exclusive(*flags) => Some(place),
            Self::MakeFolder { place, .. }
            | Self::MakeNode { place, .. }
            | Self::Symlink { place, .. } => Some(place),
            Self::Link { to, .. } => Some(to),
            // `mv` tries this first, to learn whether it is to move into a folder.
            Self::Rename { to, flags, .. } if flags & libc::RENAME_NOREPLACE != 0 => Some(to),
            _ => None,
        }
    }

    /// Whether doing it twice comes to the same as doing it once.
    pub fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Open { .. } | Self::Truncate { .. } | Self::Chmod { .. }
        ) && self.must_be_new().is_none()
    }
}

fn is_exclusive(flags: i32) -> bool {
    flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL
}

/// The newer call that does the same as an older one.
#[cfg(target_arch = "x86_64")]
fn as_newer(call: c_long, a: u64, b: u64, c: u64) -> Option<(c_long, [u64; 6])> {
    Some(match call {
        libc::SYS_open => (libc::SYS_openat, [CWD, a, b, c, 0, 0]),
        libc::SYS_creat => (
            libc::SYS_openat,
            [CWD, a, (O_CREAT | O_WRONLY | O_TRUNC) as u64, b, 0, 0],
        ),
        libc::SYS_unlink => (libc::SYS_unlinkat, [CWD, a, 0, 0, 0, 0]),
        libc::SYS_rmdir => (
            libc::SYS_unlinkat,
            [CWD, a, libc::AT_REMOVEDIR as u64, 0, 0, 0],
        ),
        libc::SYS_mkdir => (libc::SYS_mkdirat, [CWD, a, b, 0, 0, 0]),
        libc::SYS_mknod => (libc::SYS_mknodat, [CWD, a, b, c, 0, 0]),
        libc::SYS_symlink => (libc::SYS_symlinkat, [a, CWD, b, 0, 0, 0]),
        libc::SYS_link => (libc::SYS_linkat, [CWD, a, CWD, b, 0, 0]),
        libc::SYS_rename => (RENAMEAT, [CWD, a, CWD, b, 0, 0]),
        libc::SYS_chmod => (libc::SYS_fchmodat, [CWD, a, b, 0, 0, 0]),
        _ => return None,
    })
}

#[cfg(not(target_arch = "x86_64"))]
fn as_newer(_: c_long, _: u64, _: u64, _: u64) -> Option<(c_long, [u64; 6])> {
    None
}
