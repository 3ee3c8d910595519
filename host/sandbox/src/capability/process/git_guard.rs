//! The parts of the granted folders' repositories that a command sees, and those that are read-only
//! for it.
//!
//! The policy's list of files that run unasked covers far more. These few are the ones that a mount
//! can also keep from a process whose system calls cannot be read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tidecell_policy::Policy;
use tidecell_policy::git::{is_git_folder, linked_folder, named_by, subfolders};

#[derive(Default)]
pub(super) struct GitGuard {
    /// Real paths, with whether each is writable. None can be renamed.
    pub paths: Vec<(PathBuf, bool)>,
    /// The git folders that the command can write.
    folders: BTreeSet<PathBuf>,
    /// The granted paths that it can write.
    writable: Vec<PathBuf>,
}

impl GitGuard {
    pub fn new(policy: &Policy) -> Self {
        let base = &policy.base;
        let writable = policy
            .host_paths()
            .filter(|granted| granted.writable && !base.read_only);
        let mut guard = Self {
            writable: writable.map(|granted| granted.path.clone()).collect(),
            ..Self::default()
        };
        let mut trees: Vec<_> = policy
            .host_paths()
            .map(|granted| (granted.path.clone(), guard.can_write(&granted.path)))
            .collect();
        if policy.is_builtin
            && let Some(root) = &base.repository
        {
            trees.push((root.clone(), guard.can_write(&base.workspace)));
        }
        trees.sort_by_key(|(_, writable)| !writable);
        for (tree, writable) in trees {
            guard.add_tree(&tree, writable, policy);
        }
        guard
    }

    fn can_write(&self, path: &Path) -> bool {
        self.writable
            .iter()
            .chain(&self.folders)
            .any(|folder| path.starts_with(folder))
    }

    /// Git LFS installs its hook as a side effect, and says nothing if it cannot.
    pub fn lacks_lfs_hook(&self) -> bool {
        let has_objects = |git: &PathBuf| !subfolders(&git.join("lfs/objects")).is_empty();
        self.folders
            .iter()
            .any(|git| has_objects(git) && !git.join("hooks/pre-push").exists())
    }

    /// Takes in a work tree or a bare repository. `writable` is about its git folder.
    fn add_tree(&mut self, tree: &Path, writable: bool, policy: &Policy) {
        let dot_git = tree.join(".git");
        let common = match dot_git.symlink_metadata() {
            Ok(kind) if kind.is_dir() => Some(dot_git),
            Ok(kind) if kind.is_symlink() => dot_git
                .canonicalize()
                .ok()
                .filter(|real| self.can_write(real)),
            Ok(_) => {
                self.freeze(&dot_git, policy);
                linked_folder(tree).filter(|common| policy.base.check_grantable(common).is_ok())
            }
            Err(_) => Some(tree.to_owned()).filter(|tree| is_git_folder(tree)),
        };
        match common {
            Some(common) if writable => self.add_folder(&common, policy),
            Some(common) if !common.starts_with(tree) && !self.can_write(&common) => {
                self.paths.push((common, false))
            }
            _ => {}
        }
    }

    fn add_folder(&mut self, git: &Path, policy: &Policy) {
        if !self.folders.insert(git.into()) {
            return;
        }
        // Only what exists can be made read-only.
        let _ = std::fs::create_dir(git.join("hooks"));
        let _ = std::fs::File::create_new(git.join("config"));
        self.paths.push((git.into(), true));
        self.freeze(&git.join("hooks"), policy);
        self.freeze(&git.join("config"), policy);
        for admin_folder in subfolders(&git.join("worktrees")) {
            self.add_worktree(&admin_folder, policy);
        }
    }

    fn add_worktree(&mut self, admin_folder: &Path, policy: &Policy) {
        let Some(pointer) = named_by(&admin_folder.join("gitdir"), "", admin_folder) else {
            return;
        };
        if !pointer.ends_with(".git") {
            return;
        }
        let Some(tree) = pointer.parent() else {
            return;
        };
        let is_inside = self.can_write(tree) && self.writable.iter().all(|granted| granted != tree);
        if !is_inside && named_by(&pointer, "gitdir: ", tree).as_deref() == Some(admin_folder) {
            self.freeze(&admin_folder.join("commondir"), policy);
            // `git worktree prune` would forget any work tree whose pointer it cannot see.
            self.paths.push((pointer, false));
        }
    }

    fn freeze(&mut self, path: &Path, policy: &Policy) {
        let is_allowed = policy.may_change_autorun(path)
            || policy
                .autorun
                .iter()
                .any(|allowed| allowed.starts_with(path));
        if path.canonicalize().is_ok_and(|real| real == path) && self.can_write(path) && !is_allowed
        {
            self.paths.push((path.into(), false));
        }
    }
}
