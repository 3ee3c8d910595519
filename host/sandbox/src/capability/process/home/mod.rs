//! The home folder that a plugin's commands get in place of the user's.

mod caches;
mod folder;
mod settings;

pub(super) use caches::cargo_home;
pub(super) use folder::HomeFolder;
pub(super) use settings::{HomeSettings, PYENV_HOOKS};
