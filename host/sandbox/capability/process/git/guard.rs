//! What protects the repositories that one command can reach.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::config::parse;
use super::folders::{is_git_folder, is_real, linked_folder, modules, named_by, subfolders, submodule_tree};
use crate::sandbox::policy::{Policy, read_real};

/// The files of a rebase or cherry-pick in progress that can name a program.
pub(super) const PLANS: [&str; 3] = ["rebase-merge/git-rebase-todo", "rebase-merge/strategy", "sequencer/opts"];
/// Husky writes this folder again at each `npm install`. It only calls the project's own scripts.
const HUSKY: &str = ".husky/_";
const MAX_INCLUDES: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Guard {
    /// The user's git.
    pub program: Option<PathBuf>,
    /// Real paths, with whether each is writable. None can be renamed.
    pub paths: Vec<(PathBuf, bool)>,
    /// The read-only files that take harmless changes.
    pub configs: BTreeSet<PathBuf>,
    /// The git folders that the command can write.
    pub(super) folders: BTreeSet<PathBuf>,
    /// The folders in which it can make new ones.
    pub(super) writable: Vec<PathBuf>,
    /// The `.git` files of worktrees that it may remove but not redirect, with their text.
    pub(super) pointers: Vec<(PathBuf, Vec<u8>)>,
    /// Links that no mount can protect, with what each says.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    /// Files that git would read if they existed.
    pub(super) absent: Vec<PathBuf>,
    /// The lines of [`PLANS`] before the command, which are the user's own.
    pub(super) planned: BTreeSet<String>,
}

impl Guard {
    pub(super) fn new(program: Option<PathBuf>, policy: &Policy) -> Self {
        let writable = policy.host_paths().filter(|granted| granted.writable && !policy.base.read_only);
        Self { program, writable: writable.map(|granted| granted.path.clone()).collect(), ..Self::default() }
    }

    pub(super) fn can_write(&self, path: &Path) -> bool {
        self.writable.iter().chain(&self.folders).any(|folder| path.starts_with(folder))
    }

    /// Whether the sweep looks at this path, or at what it holds.
    #[cfg(target_os = "linux")]
    pub fn sweeps(&self, path: &Path) -> bool {
        const NAMES: [&str; 4] = ["commondir", "config.worktree", "rebase-merge", "sequencer"];

        let has_name = |git: &PathBuf| {
            path.strip_prefix(git).is_ok_and(|inside| inside.iter().any(|own| NAMES.iter().any(|name| own == *name)))
        };
        self.folders.iter().any(has_name)
            || self.absent.iter().any(|absent| path.starts_with(absent))
            || self.links.iter().any(|(link, _)| path.starts_with(link))
            || self.pointers.iter().any(|(pointer, _)| path == pointer)
    }

    /// Git LFS installs it in passing, and says nothing if it cannot.
    pub fn lacks_lfs_hook(&self) -> bool {
        let has_objects = |git: &PathBuf| !subfolders(&git.join("lfs/objects")).is_empty();
        self.folders.iter().any(|git| has_objects(git) && !git.join("hooks/pre-push").exists())
    }

    #[cfg(target_os = "linux")]
    pub fn can_write_index(&self, tree: &Path) -> bool {
        self.can_write(&tree.join(".git")) || linked_folder(tree).is_some_and(|common| self.can_write(&common))
    }

    /// Takes in a work tree or a bare repository. `writable` is about its git folder.
    pub(super) fn add_tree(&mut self, tree: &Path, writable: bool, policy: &Policy) {
        let dot_git = tree.join(".git");
        let common = match dot_git.symlink_metadata() {
            Ok(kind) if kind.is_dir() => Some(dot_git),
            Ok(kind) if kind.is_symlink() => {
                self.keep_link(&dot_git);
                dot_git.canonicalize().ok().filter(|real| self.can_write(real))
            }
            Ok(_) => {
                self.freeze(&dot_git);
                linked_folder(tree).filter(|common| policy.base.check_grantable(common).is_ok())
            }
            Err(_) => Some(tree.to_owned()).filter(|tree| is_git_folder(tree)),
        };
        match common {
            Some(common) if writable => self.add_folder(&common, Some(tree)),
            Some(common) if !common.starts_with(tree) && !self.can_write(&common) => self.paths.push((common, false)),
            _ => {}
        }
    }

    fn add_folder(&mut self, git: &Path, tree: Option<&Path>) {
        if !self.folders.insert(git.into()) {
            return;
        }
        // Only what exists can be made read-only.
        let _ = std::fs::create_dir(git.join("hooks"));
        let _ = std::fs::File::create_new(git.join("config"));
        self.paths.push((git.into(), true));
        self.freeze(&git.join("hooks"));
        self.add_config(&git.join("config"), tree.unwrap_or(git), 0);
        self.absent.push(git.join("commondir"));
        for own in subfolders(&git.join("worktrees")) {
            self.add_worktree(&own);
            self.add_state(&own, tree.unwrap_or(git));
        }
        self.add_state(git, tree.unwrap_or(git));
        for module in modules(git) {
            let tree = submodule_tree(&module);
            if let Some(tree) = &tree {
                self.freeze(&tree.join(".git"));
            }
            self.pin_folders_above(&module);
            self.add_folder(&module, tree.as_deref());
        }
    }

    /// What each worktree has of its own.
    fn add_state(&mut self, own: &Path, tree: &Path) {
        if own.join("config.worktree").symlink_metadata().is_ok() {
            self.add_config(&own.join("config.worktree"), tree, 0);
        }
        for plan in PLANS.iter().map(|plan| own.join(plan)).filter(|plan| plan.exists()) {
            self.planned.extend(String::from_utf8_lossy(&read_real(&plan).unwrap_or_default()).lines().map(Into::into));
        }
    }

    fn add_worktree(&mut self, own: &Path) {
        let pointer = named_by(&own.join("gitdir"), "", own).filter(|pointer| pointer.ends_with(".git"));
        let Some(pointer) = pointer.filter(|pointer| named_by(pointer, "gitdir: ", own).as_deref() == Some(own)) else {
            return;
        };
        let is_root = self.writable.iter().any(|granted| pointer.parent() == Some(granted));
        if self.can_write(&pointer) && !is_root {
            self.pointers.push((pointer.clone(), read_real(&pointer).unwrap_or_default()));
        } else {
            self.freeze(&own.join("commondir"));
            // `git worktree prune` would forget any work tree whose pointer it cannot see.
            self.paths.push((pointer, false));
        }
    }

    fn add_config(&mut self, config: &Path, tree: &Path, depth: usize) {
        self.freeze(config);
        let Ok(real) = config.canonicalize() else { return };
        if !self.configs.insert(real.clone()) || depth > MAX_INCLUDES {
            return;
        }
        let contents = read_real(&real).unwrap_or_default();
        let lower = String::from_utf8_lossy(&contents).to_lowercase();
        // Most files name no other, and that spares a process.
        let Some(git) = self.program.clone().filter(|_| lower.contains("include") || lower.contains("hookspath"))
        else {
            return;
        };
        for setting in parse(&git, &contents).unwrap_or_default() {
            let Some(value) = setting.value.filter(|value| !value.starts_with('~')) else { continue };
            if setting.key == "core.hookspath" && !value.ends_with(HUSKY) {
                self.freeze_or_forbid(&tree.join(value));
            } else if setting.key.starts_with("include") && setting.key.ends_with(".path") {
                let included = config.with_file_name("").join(value);
                self.freeze_or_forbid(&included);
                if included.canonicalize().is_ok_and(|real| self.can_write(&real)) {
                    self.add_config(&included, tree, depth + 1);
                }
            }
        }
    }

    fn freeze_or_forbid(&mut self, path: &Path) {
        match crate::sandbox::policy::resolve(path, false) {
            Ok(path) if path.symlink_metadata().is_ok() => self.freeze(&path),
            Ok(path) if self.can_write(&path) => self.absent.push(path),
            _ => {}
        }
    }

    /// Makes it read-only, and what it leads to if it is a link.
    fn freeze(&mut self, path: &Path) {
        if !is_real(path) {
            self.keep_link(path);
        }
        if let Ok(real) = path.canonicalize()
            && self.can_write(&real)
            && !self.writable.iter().any(|granted| granted.starts_with(&real) && granted.is_dir())
            && !self.paths.contains(&(real.clone(), false))
        {
            // Git moves a submodule's folder, and a repository in its place is reported as new.
            if !real.ends_with(".git") {
                self.pin_folders_above(&real);
            }
            self.paths.push((real, false));
        }
    }

    /// Or a command could move them away, and make others in their place.
    fn pin_folders_above(&mut self, path: &Path) {
        for folder in path.ancestors().skip(1) {
            let is_pinned =
                self.paths.iter().any(|(own, _)| own == folder) || self.writable.iter().any(|own| own == folder);
            if is_pinned || !self.can_write(folder) {
                break;
            }
            self.paths.push((folder.into(), true));
        }
    }

    fn keep_link(&mut self, path: &Path) {
        if let Ok(target) = path.read_link()
            && self.can_write(path)
        {
            self.links.push((path.into(), target));
        }
    }
}
