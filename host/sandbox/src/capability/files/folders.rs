//! Handles to granted folders, and the race-free way to what lies in them.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use cap_fs_ext::OpenOptionsFollowExt;
use cap_primitives::fs::{self as beneath, FollowSymlinks, OpenOptions, OpenOptionsExt};
use tidecell_core::event::Effect;
use tidecell_core::sync::lock;
use tidecell_policy::{Monitor, open_real_folder};

/// A device and an inode.
type Identity = (u64, u64);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino())
}

/// The handles that calls share, so that many calls need few descriptors.
#[derive(Default)]
pub(crate) struct FolderHandles(Mutex<HashMap<PathBuf, (Identity, Arc<File>)>>);

impl FolderHandles {
    /// The folder that is at a real path now. It may have been replaced, as by a fresh clone, but
    /// not by a link.
    pub(super) fn open(&self, real: &Path) -> io::Result<Arc<File>> {
        let current = identity(&real.symlink_metadata()?);
        if let Some((known, handle)) = lock(&self.0).get(real)
            && *known == current
        {
            return Ok(handle.clone());
        }
        let folder = open_real_folder(real)?;
        let opened = identity(&folder.metadata()?);
        let handle = Arc::new(folder);
        lock(&self.0).insert(real.into(), (opened, handle.clone()));
        Ok(handle)
    }
}

/// Makes the folders that a call may write and that are missing, following no link.
pub fn make_granted_folders(monitor: &Monitor) -> io::Result<()> {
    let policy = &monitor.policy;
    if policy.is_builtin || policy.base.read_only || monitor.scope.effect == Effect::Reads {
        return Ok(());
    }
    for granted in monitor.granted_paths() {
        if granted.writable && !granted.folder().exists() {
            make_folder(granted.folder())?;
        }
    }
    Ok(())
}

/// With every folder on the way, following no link.
pub(crate) fn make_folder(real: &Path) -> io::Result<()> {
    FolderEntry::reach_missing(&real.join("any"), create_folder).map(drop)
}

pub(super) fn create_folder(parent: &File, real: &Path) -> io::Result<()> {
    let name = real.file_name().unwrap_or_default();
    match beneath::create_dir(parent, name.as_ref(), &beneath::DirOptions::new()) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        created => created,
    }
}

pub(crate) fn open_options(follow: FollowSymlinks) -> OpenOptions {
    let mut options = OpenOptions::new();
    // Without this, opening a FIFO would block the thread for ever.
    options
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .follow(follow);
    options
}

/// A name in an open folder.
pub(crate) struct FolderEntry {
    pub folder: File,
    pub name: OsString,
    pub real: PathBuf,
}

impl FolderEntry {
    /// Goes from an open folder, with its path, to the folder of a real path, following no link.
    /// `create` may supply a missing folder.
    pub(super) fn reach(
        root: &File,
        root_path: &Path,
        real: &Path,
        create: impl Fn(&File, &Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut names = real
            .strip_prefix(root_path)
            .map_err(io::Error::other)?
            .iter();
        let name = names.next_back().unwrap_or(".".as_ref()).to_owned();
        let mut folder = root.try_clone()?;
        let mut reached = root_path.to_owned();
        for step in names {
            reached.push(step);
            folder = match beneath::open_dir_nofollow(&folder, step.as_ref()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    create(&folder, &reached)?;
                    beneath::open_dir_nofollow(&folder, step.as_ref())?
                }
                opened => opened?,
            };
        }
        Ok(Self {
            folder,
            name,
            real: real.into(),
        })
    }

    /// As [`reach`](Self::reach), from the nearest folder that exists.
    pub(super) fn reach_missing(
        real: &Path,
        create: impl Fn(&File, &Path) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut above = real.ancestors().skip(1);
        let start = above.find(|it| it.exists()).ok_or(ErrorKind::NotFound)?;
        Self::reach(&open_real_folder(start)?, start, real, create)
    }

    /// Fails if its folder has moved since it was reached, perhaps to where other rules hold.
    pub fn check_in_place(&self) -> io::Result<()> {
        let path = if self.name == "." {
            &self.real
        } else {
            self.real.parent().unwrap_or(&self.real)
        };
        if identity(&open_real_folder(path)?.metadata()?) == identity(&self.folder.metadata()?) {
            Ok(())
        } else {
            Err(ErrorKind::NotFound.into())
        }
    }

    pub fn open(&self, options: &OpenOptions) -> io::Result<File> {
        beneath::open(&self.folder, self.name.as_ref(), options)
    }
}
