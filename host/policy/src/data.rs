//! A plugin's private folder, and the limit on its size.

use std::path::{Path, PathBuf};

use super::paths::{GrantedPath, resolve};
use super::policy::Policy;
use super::survey::walk;

pub const DATA_VARIABLE: &str = "TIDECELL_DATA";
/// What each name counts at least, or empty files would be free.
pub(super) const NAME_BYTES: u64 = 4096;

impl Policy {
    /// Gives it the folder, which is made when it is first used.
    pub fn add_data(&mut self, folder: PathBuf) {
        // The state's folder may be reached through a link, and a plugin sees only real paths.
        let path =
            resolve(&std::path::absolute(&folder).unwrap_or_default(), true).unwrap_or(folder);
        self.variables
            .push((DATA_VARIABLE.into(), path.to_string_lossy().into()));
        self.own_paths.push((path.clone(), true));
        self.paths.push(GrantedPath {
            path: path.clone(),
            writable: true,
            is_folder: true,
            is_private: true,
        });
        self.data = Some(path);
    }

    /// Whether a path is in that folder.
    pub fn is_data(&self, real: &Path) -> bool {
        self.data
            .as_ref()
            .is_some_and(|data| real.starts_with(data))
    }

    /// Fills in `${TIDECELL_DATA}`.
    pub fn expand(&self, text: &str) -> String {
        let Some(data) = &self.data else {
            return text.into();
        };
        text.replace(&format!("${{{DATA_VARIABLE}}}"), &data.to_string_lossy())
    }

    pub fn add_settings<'a>(
        &mut self,
        settings: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) {
        for (name, value) in settings {
            self.variables.retain(|(existing, _)| existing != name);
            self.variables.push((name.clone(), self.expand(value)));
        }
    }
}

pub(crate) fn folder_size(folder: &Path) -> u64 {
    walk(folder)
        .skip(1)
        .filter_map(|entry| entry.metadata().ok())
        .fold(0, |sum, file| {
            sum.saturating_add(file.len().max(NAME_BYTES))
        })
}
