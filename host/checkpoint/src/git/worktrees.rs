//! The other worktrees of a repository, which share its refs.

use std::path::{Path, PathBuf};

use super::common_folder;
use crate::store::Store;
use crate::tree::{Change, Files};

/// What all worktrees share. The rest of a git folder is its own worktree's.
const SHARED: [&str; 12] = [
    "objects",
    "refs",
    "packed-refs",
    "reftable",
    "logs",
    "config",
    "hooks",
    "info",
    "worktrees",
    "modules",
    "lfs",
    "shallow",
];

/// The git folders of the worktrees outside the project. Somebody else may be at work there.
pub(crate) struct OtherWorktrees(Vec<PathBuf>);

impl OtherWorktrees {
    pub fn find(store: &Store, files: &Files, project: &Path) -> Self {
        let mut others = Vec::new();
        for (link, _) in files
            .iter()
            .filter(|(path, node)| node.git_depth == Some(1) && path.ends_with("commondir"))
        {
            let [_, git, _, common, ..] = link.ancestors().collect::<Vec<_>>()[..] else {
                continue;
            };
            let pointer = git.join(store.text(files.get(&git.join("gitdir"))).trim_end());
            let real = pointer.canonicalize().unwrap_or(pointer);
            if !real.starts_with(project) {
                others.push(git.to_owned());
            }
            if !common.starts_with(project) {
                others.push(common.to_owned());
            }
        }
        Self(others)
    }

    pub fn has(&self, git: &Path) -> bool {
        self.0.iter().any(|other| other == git)
    }

    /// Whether any of them uses the refs of this git folder.
    pub fn share(&self, git: &Path) -> bool {
        self.0
            .iter()
            .any(|other| other == git || common_folder(other) == Some(git))
    }

    /// Whether a change is to a git file that one of them writes.
    pub fn owns(&self, change: &Change) -> bool {
        let Some(git) = change.git_folder() else {
            return false;
        };
        let inside = change.path.strip_prefix(git).unwrap_or(&change.path);
        let is_shared =
            inside != Path::new("logs/HEAD") && SHARED.iter().any(|name| inside.starts_with(name));
        let is_linked = common_folder(git).is_some();
        (self.has(git) && (is_linked || !is_shared))
            || (self.share(git) && inside.starts_with("logs/refs"))
    }
}
