//! Takes back what a command has written to a guarded file. Another command may be swapping folders
//! meanwhile.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use tidecell_policy::autorun::AutorunScope;
use tidecell_policy::{open_real_file, open_real_folder, read_real};

use super::lifeline::Report;

const ASIDE: &str = "disarmed";

#[derive(Clone, Default, PartialEq)]
pub(super) enum Contents {
    #[default]
    Missing,
    Link(PathBuf),
    /// With its mode.
    File(Vec<u8>, u32),
    /// Too large, or no file. It is known by its inode and time.
    Other(u64, i64, i64),
}

impl Contents {
    pub fn of(path: &Path) -> Self {
        let Some(found) = path.symlink_metadata().ok().filter(|found| !found.is_dir()) else {
            return Self::Missing;
        };
        if let Ok(target) = path.read_link() {
            return Self::Link(target);
        }
        match read_real(path) {
            Ok(bytes) => Self::File(bytes, found.mode() & 0o777),
            Err(_) => Self::Other(found.ino(), found.ctime(), found.ctime_nsec()),
        }
    }

    pub fn bytes(&self) -> &[u8] {
        if let Self::File(bytes, _) = self {
            bytes
        } else {
            &[]
        }
    }
}

/// Where a disarmed file is kept.
pub(super) fn aside(path: &Path) -> PathBuf {
    path.with_added_extension(ASIDE)
}

pub(super) fn is_aside(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == ASIDE)
}

/// Renames the file instead of removing it, as it may be someone's work.
pub(super) fn set_aside(scope: &AutorunScope, path: &Path) -> io::Result<()> {
    let folder = parent_of(scope, path)?;
    let name = name_of(path);
    let mut kept = aside(name);
    if folder.symlink_metadata(&kept).is_ok() {
        kept = aside(&name.with_added_extension(format!("{:08x}", fastrand::u32(..))));
    }
    folder.rename(name, &folder, &kept)?;
    // Some hooks run all that lies in a folder.
    if let Ok(file) = open_real_file(&path.with_file_name(kept)) {
        let _ = file.set_permissions(Permissions::from_mode(0o600));
    }
    Ok(())
}

/// Makes the file anew.
pub(super) fn put(scope: &AutorunScope, path: &Path, contents: &Contents) -> io::Result<()> {
    let folder = parent_of(scope, path)?;
    let name = name_of(path);
    if folder.symlink_metadata(name).is_ok() {
        folder.remove_file(name)?;
    }
    match contents {
        Contents::Link(target) => folder.symlink_contents(target, name),
        Contents::File(bytes, mode) => folder
            .open_with(
                name,
                OpenOptions::new().write(true).create_new(true).mode(*mode),
            )?
            .write_all(bytes),
        Contents::Missing | Contents::Other(..) => Ok(()),
    }
}

/// Opens the folder that holds `path`, without following a link.
fn parent_of(scope: &AutorunScope, path: &Path) -> io::Result<Dir> {
    open_folders_above(scope, path);
    open_real_folder(path.parent().unwrap_or(path)).map(Dir::from_std_file)
}

/// Gives the owner access to each folder above `path`. A command could take that away, and a later
/// one give it back.
pub(super) fn open_folders_above(scope: &AutorunScope, path: &Path) {
    let folders: Vec<_> = path
        .ancestors()
        .skip(1)
        .take_while(|folder| scope.covers(folder))
        .collect();
    for folder in folders.into_iter().rev() {
        let Ok(parent) =
            open_real_folder(folder.parent().unwrap_or(folder)).map(Dir::from_std_file)
        else {
            return;
        };
        let Some(found) = folder
            .symlink_metadata()
            .ok()
            .filter(|found| found.is_dir())
        else {
            return;
        };
        if found.mode() & 0o700 != 0o700 {
            let open =
                cap_std::fs::Permissions::from_std(Permissions::from_mode(found.mode() | 0o700));
            let _ = parent.set_permissions(name_of(folder), open);
        }
    }
}

pub(super) fn warn(path: &Path, how: &str, done: io::Result<()>) {
    let path = path.display();
    let warning = match done {
        Ok(()) => format!(
            "{path} was {how}, as a command's change to it could make your own programs run code"
        ),
        Err(error) => {
            format!(
                "a command changed {path}, which can make your own programs run code. Check it \
                 ({error})"
            )
        }
    };
    Report::Warning(warning).send();
}

fn name_of(path: &Path) -> &Path {
    Path::new(path.file_name().unwrap_or_default())
}
