//! Keeps a write from reaching a file's other names, such as those in a package manager's store.

use std::collections::{BTreeSet, HashMap};
use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, openat, renameat, unlinkat};
use tidecell_policy::survey::walk;
use tidecell_policy::{is_being_written, open_real_file, open_real_folder};

type ByInode = HashMap<u64, BTreeSet<PathBuf>>;

/// Only a walk finds a file's names, so that is done once, and only when a file with several is to
/// change.
#[derive(Default)]
pub(crate) struct HardLinks {
    by_inode: Option<ByInode>,
}

impl HardLinks {
    /// Puts a copy in the place of a file that has a name outside `folders`, or a guarded one.
    /// `is_kept` tells whether one of its names is the journal's, which looks after itself. It
    /// blocks.
    pub fn separate(
        &mut self,
        real: &Path,
        folders: &[PathBuf],
        mut is_guarded: impl FnMut(&Path) -> bool,
        is_kept: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        // A file that is granted by its own name is meant under all of them.
        let is_inside = folders
            .iter()
            .any(|folder| real.starts_with(folder) && real != folder);
        let Ok(file) = real.symlink_metadata() else {
            return Ok(());
        };
        if !is_inside || !file.is_file() || file.nlink() <= 1 {
            return Ok(());
        }
        let count = file.nlink() - u64::from(is_kept());
        if count == 1 {
            return Ok(());
        }
        // Through a link, one name would count twice.
        let is_same = |name: &Path| {
            let found = open_real_file(name).and_then(|opened| opened.metadata());
            found.is_ok_and(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
        };
        let names = self.names(folders).get(&file.ino()).into_iter().flatten();
        let free = names
            .filter(|name| is_same(name) && (*name == real || !is_guarded(name)))
            .count();
        if free as u64 >= count {
            return Ok(());
        }
        // A process that has it open would go on writing to the original, and not to the copy.
        if is_being_written(real) == Some(true) {
            return Err(rustix::io::Errno::TXTBSY.into());
        }
        replace_by_copy(real, &file)
    }

    /// The files below `folders` that may have several names.
    #[cfg(target_os = "linux")]
    pub fn all(&mut self, folders: &[PathBuf]) -> Vec<PathBuf> {
        self.by_inode = None;
        self.names(folders).values().flatten().cloned().collect()
    }

    /// There may be new names at this path or below it.
    #[cfg(target_os = "linux")]
    pub fn add(&mut self, real: &Path) {
        if let Some(by_inode) = &mut self.by_inode {
            add_names(by_inode, real);
        }
    }

    fn names(&mut self, folders: &[PathBuf]) -> &ByInode {
        self.by_inode.get_or_insert_with(|| {
            let mut by_inode = ByInode::new();
            for folder in folders {
                add_names(&mut by_inode, folder);
            }
            by_inode
        })
    }
}

fn add_names(by_inode: &mut ByInode, real: &Path) {
    let Ok(top) = real.symlink_metadata() else {
        return;
    };
    by_inode.entry(top.ino()).or_default().insert(real.into());
    if !top.is_dir() {
        return;
    }
    for entry in walk(real) {
        if let Some(inode) = entry.ino() {
            by_inode.entry(inode).or_default().insert(entry.into_path());
        }
    }
}

fn replace_by_copy(real: &Path, old: &Metadata) -> io::Result<()> {
    let folder = open_real_folder(real.parent().unwrap_or(real))?;
    let draft = format!(".tidecell-{:016x}.tmp", fastrand::u64(..));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut copy = File::from(openat(&folder, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    let mut fill_and_rename = || -> io::Result<()> {
        io::copy(&mut open_real_file(real)?, &mut copy)?;
        // Only root can give a file away, and only root would otherwise take one over.
        let _ = std::os::unix::fs::fchown(&copy, Some(old.uid()), Some(old.gid()));
        copy.set_permissions(old.permissions())?;
        copy.set_modified(old.modified()?)?;
        let name = real.file_name().unwrap_or_default();
        renameat(&folder, &draft, &folder, name)?;
        Ok(())
    };
    let result = fill_and_rename();
    if result.is_err() {
        let _ = unlinkat(&folder, &draft, AtFlags::empty());
    }
    result
}
