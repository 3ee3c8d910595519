//! The files below a folder, by name. Each is reached through its folder's handle, so no link is
//! ever followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use tidecell_policy::files::{Intent, authorize};

use super::ignore_rules::IgnoreRules;
use crate::capability::files::access::FileAccess;

/// Each level holds a descriptor.
const MAX_DEPTH: usize = 128;

pub(super) struct Folder {
    pub handle: File,
    pub real: PathBuf,
    /// From where the walk began.
    pub relative: PathBuf,
}

pub(super) struct Entry {
    pub folder: Arc<Folder>,
    pub name: OsString,
    pub kind: Kind,
}

pub(super) enum Kind {
    File,
    Link,
    /// A folder that could not be entered.
    Closed(io::Error),
}

pub(super) struct Walk<'a> {
    files: &'a FileAccess,
    levels: Vec<Level>,
    rules: Vec<IgnoreRules>,
}

struct Level {
    folder: Arc<Folder>,
    /// The last is next.
    names: Vec<(OsString, FileType)>,
    has_rules: bool,
}

impl Folder {
    pub fn open(&self, files: &FileAccess, name: &OsStr, flags: OFlags) -> io::Result<File> {
        if !files.may_read_all_below_grants() {
            authorize(&files.monitor, &self.real.join(name), Intent::Read)?;
        }
        let flags = flags
            | OFlags::RDONLY
            | OFlags::NOFOLLOW
            | OFlags::NONBLOCK
            | OFlags::NOCTTY
            | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.handle, name, flags, Mode::empty())?.into())
    }

    pub fn link_target(&self, name: &OsStr) -> io::Result<OsString> {
        let target = rustix::fs::readlinkat(&self.handle, name, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()))
    }

    fn names(&self) -> io::Result<Vec<(OsString, FileType)>> {
        let mut names = Vec::new();
        for entry in Dir::new(self.handle.try_clone()?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                FileType::Unknown => {
                    rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW)
                        .map_or(FileType::Unknown, |stat| {
                            FileType::from_raw_mode(stat.st_mode)
                        })
                }
                known => known,
            };
            names.push((name.to_owned(), kind));
        }
        names.sort_unstable_by(|a, b| b.0.cmp(&a.0));
        Ok(names)
    }
}

impl<'a> Walk<'a> {
    pub fn new(files: &'a FileAccess, handle: File, real: &Path) -> io::Result<Self> {
        let monitor = &files.monitor;
        let is_readable = |folder: &&Path| {
            folder.starts_with(monitor.policy.base.project())
                && monitor
                    .granted_paths()
                    .iter()
                    .any(|granted| folder.starts_with(&granted.path))
        };
        let read =
            |folder: &Path| IgnoreRules::read(files, folder, |name| folder.join(name).exists());
        let mut rules: Vec<_> = real
            .ancestors()
            .skip(1)
            .take_while(is_readable)
            .filter_map(read)
            .collect();
        rules.reverse();
        let mut walk = Self {
            files,
            levels: Vec::new(),
            rules,
        };
        walk.enter(Folder {
            handle,
            real: real.into(),
            relative: PathBuf::new(),
        })?;
        Ok(walk)
    }

    fn enter(&mut self, folder: Folder) -> io::Result<()> {
        let names = folder.names()?;
        let has = |name: &str| {
            names
                .binary_search_by(|(entry, _)| OsStr::new(name).cmp(entry))
                .is_ok()
        };
        let rules = IgnoreRules::read(self.files, &folder.real, has);
        self.levels.push(Level {
            folder: Arc::new(folder),
            names,
            has_rules: rules.is_some(),
        });
        self.rules.extend(rules);
        Ok(())
    }

    fn descend(&mut self, parent: &Folder, name: &OsStr) -> io::Result<()> {
        if self.levels.len() >= MAX_DEPTH {
            return Err(io::Error::other(format!(
                "it is over {MAX_DEPTH} folders deep. Give it as the path"
            )));
        }
        let handle = parent.open(self.files, name, OFlags::DIRECTORY)?;
        self.enter(Folder {
            handle,
            real: parent.real.join(name),
            relative: parent.relative.join(name),
        })
    }
}

impl Iterator for Walk<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            let level = self.levels.last_mut()?;
            let Some((name, kind)) = level.names.pop() else {
                if level.has_rules {
                    self.rules.pop();
                }
                self.levels.pop();
                self.files.monitor.check_running().ok()?;
                continue;
            };
            let folder = level.folder.clone();
            let is_folder = kind == FileType::Directory;
            let is_ignored =
                || IgnoreRules::ignore(&self.rules, &folder.real.join(&name), is_folder);
            if name == ".git" || (!self.rules.is_empty() && is_ignored()) {
                continue;
            }
            let kind = match kind {
                FileType::RegularFile => Kind::File,
                FileType::Symlink => Kind::Link,
                FileType::Directory if let Err(error) = self.descend(&folder, &name) => {
                    Kind::Closed(error)
                }
                _ => continue,
            };
            return Some(Entry { folder, name, kind });
        }
    }
}
