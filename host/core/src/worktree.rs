//! Where a worktree lies: a copy of a project, in which a session works on its own.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::home::Home;

/// Lies beside the copy, out of its tools' reach. A copy without one is unfinished, or being
/// deleted.
pub const RECORD_FILE: &str = ".worktree.json";

/// All of these paths are real.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorktreePaths {
    /// The copy.
    pub root: PathBuf,
    /// The user's own project, at whose path confined commands see the copy.
    pub project: PathBuf,
}

impl WorktreePaths {
    /// Those of the worktree that holds a real path, if one does.
    pub fn around(home: &Home, real: &Path) -> Option<Self> {
        let folder = home.worktrees().join(id_of(home, real)?);
        let record = std::fs::read(folder.join(RECORD_FILE)).ok()?;
        let paths: Self = serde_json::from_slice(&record).ok()?;
        real.starts_with(&paths.root).then_some(paths)
    }

    /// The copy's counterpart of a path in the project. Any other path stays as it is.
    pub fn in_copy(&self, path: &Path) -> PathBuf {
        moved(path, &self.project, &self.root)
    }

    /// The project's counterpart of a path in the copy. Any other path stays as it is.
    pub fn in_project(&self, path: &Path) -> PathBuf {
        moved(path, &self.root, &self.project)
    }

    /// What a tool or a grant means by a path. The copy stands in the project's place, so a path
    /// that climbs out of it arrives beside the project.
    pub fn meant_by(&self, spelled: &Path) -> PathBuf {
        let shown = self.in_project(spelled);
        let Ok(rest) = shown.strip_prefix(&self.project) else {
            return shown;
        };
        let mut depth = 0;
        for part in rest.components() {
            depth += if part == Component::ParentDir { -1 } else { 1 };
            if depth < 0 {
                return self.in_copy(&without_parents(&shown));
            }
        }
        self.in_copy(&shown)
    }
}

/// The id of the worktree that a real path is in, or was in before that was deleted.
pub fn id_of(home: &Home, real: &Path) -> Option<String> {
    let store = home.worktrees().canonicalize().ok()?;
    let id = real.strip_prefix(store).ok()?.iter().next()?;
    id.to_str().map(String::from)
}

/// `path` with `to` in the place of `from`, if it starts with that.
pub fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    match path.strip_prefix(from) {
        Ok(rest) => to.iter().chain(rest).collect(),
        Err(_) => path.into(),
    }
}

/// By its text alone, following no link.
pub fn without_parents(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(part);
        }
    }
    plain
}
