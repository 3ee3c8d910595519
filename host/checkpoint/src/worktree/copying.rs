//! Copies files with their modes and times, sharing their blocks where the file system can.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};
use tidecell_policy::open_real_file;

use super::entry::{Entry, Kind, is_absent};
use super::listing::Listing;

/// Copies what a listing holds into a folder that no tool can reach yet. `copy` is given each path
/// below the roots, and deals with its entry. A file that has gone or cannot be read is passed over.
pub(super) fn copy_tree(
    listing: &Listing,
    to: &Path,
    copy: impl Fn(&Path, &Entry) -> io::Result<()> + Sync,
) -> Result<()> {
    std::fs::create_dir_all(to)?;
    let (folders, others): (Vec<_>, Vec<_>) = listing
        .files
        .iter()
        .partition(|(_, entry)| entry.is_folder());
    let copy_one = |(path, entry): &(&std::path::PathBuf, &Entry)| match copy(path, entry) {
        Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::PermissionDenied => {
            Ok(())
        }
        copied => {
            copied.with_context(|| format!("cannot copy {}", listing.root.join(path).display()))
        }
    };
    folders.iter().try_for_each(copy_one)?;
    others.par_iter().try_for_each(copy_one)?;
    // Cargo, for one, builds again if a folder that it watches is newer than its last build.
    for (path, entry) in folders {
        let _ = set_time(&to.join(path), entry);
    }
    Ok(())
}

/// `from` is a real path.
pub(super) fn copy_entry(from: &Path, to: &Path, entry: &Entry) -> io::Result<()> {
    match &entry.kind {
        Kind::Folder => return DirBuilder::new().mode(entry.mode | 0o700).create(to),
        Kind::Link(target) => symlink(target, to)?,
        Kind::File => {
            let source = open_real_file(from)?;
            if share_blocks(&source, to).is_err() {
                io::copy(&mut &source, &mut File::create(to)?)?;
            }
            std::fs::set_permissions(to, Permissions::from_mode(entry.mode))?;
        }
    }
    set_time(to, entry)
}

/// Makes a file like `entry`, with these contents.
pub(super) fn write_entry(to: &Path, entry: &Entry, contents: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(to)?;
    file.write_all(contents)?;
    file.set_permissions(Permissions::from_mode(entry.mode))?;
    crate::disk::set_modified(&file, entry.modified)
}

fn set_time(path: &Path, entry: &Entry) -> io::Result<()> {
    let time = Timespec {
        tv_sec: entry.modified.0,
        tv_nsec: entry.modified.1.into(),
    };
    let times = Timestamps {
        last_access: time,
        last_modification: time,
    };
    Ok(utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Makes `to` a copy-on-write clone.
#[cfg(target_os = "linux")]
pub(super) fn share_blocks(source: &File, to: &Path) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(File::create(to)?, source)?)
}

/// Makes `to` a copy-on-write clone.
#[cfg(not(target_os = "linux"))]
pub(super) fn share_blocks(source: &File, to: &Path) -> io::Result<()> {
    let flags = rustix::fs::CloneFlags::empty();
    Ok(rustix::fs::fclonefileat(source, CWD, to, flags)?)
}
