//! Real paths: absolute, and free of `..` and symbolic links.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cap_primitives::fs as beneath;
use rustix::fs::{Mode, OFlags};

/// As in Linux.
const MAX_LINKS: usize = 40;
const MAX_PATH_BYTES: usize = 4096;
const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;

/// A granted folder or file, by its real path.
#[derive(Clone)]
pub struct GrantedPath {
    pub path: PathBuf,
    pub writable: bool,
    pub is_folder: bool,
    /// Whether it is a folder of Tidecell's, such as the built-in tools' `/tmp`, which no user
    /// granted.
    pub is_private: bool,
}

impl GrantedPath {
    pub(super) fn new(path: PathBuf, writable: bool) -> Self {
        Self {
            is_folder: path.is_dir(),
            path,
            writable,
            is_private: false,
        }
    }

    /// The folder itself, or the one that holds the granted file.
    pub fn folder(&self) -> &Path {
        match self.path.parent() {
            Some(parent) if !self.is_folder => parent,
            _ => &self.path,
        }
    }

    /// The rest of `path`, if it is spelled as inside this folder.
    pub fn rest_of<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if !self.is_folder {
            return None;
        }
        let rest = path.strip_prefix(&self.path).ok()?;
        Some(if rest.as_os_str().is_empty() {
            ".".as_ref()
        } else {
            rest
        })
    }
}

/// An absolute path without `..` or links. Unlike `canonicalize`, it does not need the path to
/// exist, and so tells a guest nothing about what does.
pub fn resolve(path: &Path, follow_last: bool) -> io::Result<PathBuf> {
    if path.as_os_str().len() > MAX_PATH_BYTES {
        return Err(rustix::io::Errno::NAMETOOLONG.into());
    }
    resolve_from("/".into(), path, follow_last, &read_link)
}

/// As [`resolve`], from a real folder, and with the links that `read_link` finds.
pub fn resolve_from(
    mut real: PathBuf,
    path: &Path,
    follow_last: bool,
    read_link: ReadLink,
) -> io::Result<PathBuf> {
    follow(&mut real, path, follow_last, read_link, &mut Vec::new())?;
    Ok(real)
}

type ReadLink<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

fn read_link(path: &Path) -> Option<PathBuf> {
    path.read_link().ok()
}

/// Each link that is passed on the way to `path`, by its own real path and with what it says.
pub fn links_on(path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mut links = Vec::new();
    if follow(&mut "/".into(), path, true, &read_link, &mut links).is_err() {
        links.clear();
    }
    links
}

/// A folder, reached by no link. It serves as a parent, and may not be readable itself.
pub fn open_real_folder(real: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{CWD, ResolveFlags, openat2};

        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        // It cannot take a very long path, and some containers forbid it.
        if let Ok(folder) = openat2(CWD, real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            return Ok(folder.into());
        }
    }
    let mut folder =
        beneath::open_ambient_dir(Path::new("/"), cap_primitives::ambient_authority())?;
    for name in real.iter().skip(1) {
        folder = beneath::open_dir_nofollow(&folder, name.as_ref())?;
    }
    Ok(folder)
}

/// To read, and reached by no link.
pub fn open_real_file(real: &Path) -> io::Result<File> {
    let folder = open_real_folder(real.parent().unwrap_or(real))?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let name = real.file_name().unwrap_or_default();
    let file = rustix::fs::openat(folder, name, flags, Mode::empty())?;
    Ok(file.into())
}

/// A small regular file in a folder that others can change, reached by no link.
pub fn read_real(real: &Path) -> io::Result<Vec<u8>> {
    let file = open_real_file(real)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_SMALL_FILE_BYTES {
        return Err(io::Error::other("it is not a file of at most 1 MiB"));
    }
    let mut contents = Vec::new();
    file.take(MAX_SMALL_FILE_BYTES).read_to_end(&mut contents)?;
    Ok(contents)
}

fn follow(
    real: &mut PathBuf,
    path: &Path,
    follow_last: bool,
    read_link: ReadLink,
    links: &mut Vec<(PathBuf, PathBuf)>,
) -> io::Result<()> {
    let mut parts = path.components().peekable();
    while let Some(part) = parts.next() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => {
                real.pop();
            }
            part => real.push(part),
        }
        if matches!(part, Component::Normal(_))
            && (follow_last || parts.peek().is_some())
            && let Some(target) = read_link(real)
        {
            links.push((real.clone(), target.clone()));
            if links.len() > MAX_LINKS {
                return Err(rustix::io::Errno::LOOP.into());
            }
            real.pop();
            follow(real, &target, true, read_link, links)?;
        }
    }
    Ok(())
}

/// Sorts paths, and drops each that lies in another.
pub fn keep_outermost(paths: &mut Vec<PathBuf>) {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
}
