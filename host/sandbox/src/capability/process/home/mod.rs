//! The home folder that a plugin's commands get in place of the user's.

mod caches;
mod downloads;
mod folder;
mod settings;
mod versions;

pub(super) use caches::cargo_home;
pub(super) use downloads::{Download, entries, find_downloads, users_own};
pub(super) use folder::HomeFolder;
pub(super) use settings::{HomeSettings, PYENV_HOOKS};
pub(super) use versions::{VERSION_FILES, folders_above, mise_files};
