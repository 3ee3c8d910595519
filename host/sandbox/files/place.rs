//! A granted folder or file, and the race-free way to what lies in it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use cap_primitives::fs::{self as beneath, FollowSymlinks, OpenOptions};

/// As in Linux.
const MAX_LINKS: u32 = 40;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone)]
pub(crate) struct Place {
    /// Absolute, and free of symbolic links.
    pub path: PathBuf,
    pub writable: bool,
    /// The folder itself, or the one that holds the granted file.
    base: PathBuf,
    handle: Arc<File>,
}

/// A name in an open folder.
pub(super) struct Spot {
    pub folder: File,
    pub name: OsString,
}

impl Spot {
    pub fn open(&self, options: &OpenOptions) -> io::Result<File> {
        beneath::open(&self.folder, self.name.as_ref(), options)
    }
}

impl Place {
    pub fn open(path: PathBuf, writable: bool) -> io::Result<Self> {
        let base = path.parent().filter(|_| !path.is_dir()).unwrap_or(&path).to_owned();
        let handle = Arc::new(beneath::open_ambient_dir(&base, cap_primitives::ambient_authority())?);
        Ok(Self { path, writable, base, handle })
    }

    pub fn is_folder(&self) -> bool {
        self.path == self.base
    }

    /// The rest of `path`, if it is spelled as inside this folder.
    fn inside<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let rest = path.strip_prefix(&self.path).ok().filter(|_| self.is_folder())?;
        Some(if rest.as_os_str().is_empty() { ".".as_ref() } else { rest })
    }

    /// Opens a path inside this folder. One that leads out fails as permission denied.
    pub(super) fn open_beneath(&self, path: &Path, options: &OpenOptions) -> Option<io::Result<File>> {
        Some(beneath::open(&self.handle, self.inside(path)?, options))
    }

    /// Whether a path comes to nothing without ever leaving this folder.
    pub(super) fn lacks(&self, path: &Path) -> bool {
        self.inside(path).is_some_and(|rest| {
            beneath::stat(&self.handle, rest, FollowSymlinks::No)
                .is_err_and(|error| error.kind() == ErrorKind::NotFound)
        })
    }

    /// Goes to the folder of a resolved path, following no link. `create` may supply a missing folder.
    pub(super) fn walk(
        &self,
        real: &Path,
        create: &mut dyn FnMut(&File, &OsStr) -> io::Result<()>,
    ) -> io::Result<Spot> {
        let mut names = real.strip_prefix(&self.base).map_err(io::Error::other)?.iter();
        let name = names.next_back().unwrap_or(".".as_ref()).to_owned();
        let mut folder = self.handle.try_clone()?;
        for step in names {
            folder = match beneath::open_dir_nofollow(&folder, step.as_ref()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    create(&folder, step)?;
                    beneath::open_dir_nofollow(&folder, step.as_ref())?
                }
                opened => opened?,
            };
        }
        Ok(Spot { folder, name })
    }
}

/// An absolute path without `..` or links. Unlike `canonicalize`, it does not need the path to exist,
/// and so tells a guest nothing about what does.
pub(crate) fn resolve(path: &Path, follow_last: bool) -> io::Result<PathBuf> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(rustix::io::Errno::NAMETOOLONG.into());
    }
    let mut real = PathBuf::from("/");
    follow(&mut real, path, follow_last, &mut 0)?;
    Ok(real)
}

fn follow(real: &mut PathBuf, path: &Path, follow_last: bool, links: &mut u32) -> io::Result<()> {
    let mut parts = path.components().peekable();
    while let Some(part) = parts.next() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = real.pop(),
            part => real.push(part),
        }
        if matches!(part, Component::Normal(_))
            && (follow_last || parts.peek().is_some())
            && let Ok(target) = real.read_link()
        {
            *links += 1;
            if *links > MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            real.pop();
            follow(real, &target, true, links)?;
        }
    }
    Ok(())
}
