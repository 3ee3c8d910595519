//! Whether a path is guarded, and as what.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tidecell_core::home::create_private_dir;
use tidecell_core::installation;
use tidecell_core::worktree::WorktreePaths;

use super::names::{
    GIT_PLANS, IN_GIT_FOLDER, configured_by, is_in_dependency, is_named, is_of_hook_manager,
};
use crate::git::{Setting, is_harmless};
use crate::policy::Policy;

/// The user may set a repository up anew while a command runs.
const RELEARN_AFTER: Duration = Duration::from_secs(1);

/// What the judging depends on beside the files themselves. Its paths are real.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AutorunScope {
    pub git: Option<PathBuf>,
    /// The user's folders that the call can write.
    pub writable: Vec<PathBuf>,
    /// Those of them that a command finds empty, and may clone into. Nobody works there yet.
    empty: Vec<PathBuf>,
    pub(super) workspace: PathBuf,
    /// What is guarded in the project is guarded in its copy, as a merge would bring it there.
    pub(super) worktree: Option<WorktreePaths>,
    /// Tidecell's own, which holds the file on which changes take turns.
    state: PathBuf,
    pub(super) user_home: Option<PathBuf>,
    /// Tidecell's own files and its config file, and git's global ones. Any may be in a project, or
    /// a link into one.
    pub(super) user_files: Vec<PathBuf>,
    /// Those of git's global settings that can name a file or a program, each with its file.
    pub(super) user_settings: Vec<(PathBuf, Setting)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    GitConfig,
    /// A `.git` file or a `commondir`, which sends git to another folder for its config and hooks.
    GitPointer,
    /// What is left to do of a rebase.
    GitPlan,
    GitHook,
    /// A remote's branch, whose name is such that beside that remote's `HEAD` it would pass for a
    /// config or a hook.
    GitRef,
    /// Settings, a hook manager's file, or what one of git's settings names.
    Other,
}

#[derive(Clone)]
pub struct Guarded {
    pub path: PathBuf,
    pub kind: Kind,
    /// What a grant would name: the file, or a folder such as `.husky`.
    pub whole: PathBuf,
    /// The folder in which the user's program would run it.
    pub(super) tree: PathBuf,
    /// Whether the user works in that folder, rather than in one around it. Then the file may be
    /// read at any moment.
    pub is_in_use: bool,
}

pub struct AutorunFiles {
    pub scope: AutorunScope,
    /// What is guarded because a link or a setting leads there, each with the tree in which it
    /// runs.
    pub(super) named: BTreeMap<PathBuf, PathBuf>,
    /// The git folders of the trees that are in use, each with its tree.
    pub(super) git_folders: BTreeMap<PathBuf, PathBuf>,
    pub(super) trees_with_hooks: HashSet<PathBuf>,
    /// The included config files that have been read, each with its tree.
    pub(super) included: HashSet<(PathBuf, PathBuf)>,
    visited: HashSet<PathBuf>,
    visited_since: Option<Instant>,
}

/// Why a path is guarded. The fields are as in [`Guarded`].
struct Match<'a> {
    kind: Kind,
    whole: &'a Path,
    tree: &'a Path,
}

/// The files as they will be after a change.
#[derive(Clone, Copy)]
pub(super) enum FilesAfter<'a> {
    Now,
    Made(&'a Path),
    Moved { from: &'a Path, to: &'a Path },
}

impl FilesAfter<'_> {
    /// Where what will be at `path` is now.
    pub fn locate(self, path: &Path) -> PathBuf {
        match self {
            Self::Moved { from, to } if let Ok(rest) = path.strip_prefix(to) => {
                from.iter().chain(rest).collect()
            }
            _ => path.into(),
        }
    }

    fn has(self, path: &Path, is_wanted: fn(std::fs::Metadata) -> bool) -> bool {
        let is_made =
            matches!(self, Self::Made(made) if made.as_os_str().eq_ignore_ascii_case(path));
        is_made || self.locate(path).symlink_metadata().is_ok_and(is_wanted)
    }
}

impl AutorunScope {
    /// It blocks.
    pub fn new(policy: &Policy, writable: Vec<PathBuf>) -> Self {
        let base = &policy.base;
        let git = policy.base.user_git();
        let mut user_files: Vec<_> = git.settings.iter().map(|(file, _)| file.clone()).collect();
        user_files.dedup();
        user_files.extend(std::path::absolute(base.home.config_file()));
        user_files.extend(installation::files(&[&base.workspace, base.project()]));
        Self {
            git: git.program.clone(),
            writable,
            empty: Vec::new(),
            workspace: base.workspace.clone(),
            worktree: base.worktree.clone(),
            state: base.home.state().into(),
            user_home: base.user_home.clone(),
            user_files,
            user_settings: git
                .settings
                .iter()
                .filter(|(_, setting)| !is_harmless(setting))
                .cloned()
                .collect(),
        }
    }

    /// It blocks.
    pub fn for_command(policy: &Policy, writable: Vec<PathBuf>) -> Self {
        let is_empty = |folder: &&PathBuf| {
            **folder != policy.base.workspace
                && folder.read_dir().is_ok_and(|mut all| all.next().is_none())
        };
        Self {
            empty: writable.iter().filter(is_empty).cloned().collect(),
            ..Self::new(policy, writable)
        }
    }

    /// For [`Change::wait_for_turn`](super::Change::wait_for_turn).
    pub fn open_turns(&self) -> io::Result<File> {
        let open = || {
            File::options()
                .append(true)
                .create(true)
                .open(self.state.join("changes.lock"))
        };
        if let Ok(file) = open() {
            return Ok(file);
        }
        create_private_dir(&self.state).map_err(io::Error::other)?;
        open()
    }

    pub fn covers(&self, real: &Path) -> bool {
        self.writable.iter().any(|folder| real.starts_with(folder))
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = &PathBuf> {
        self.writable.iter().chain([&self.workspace])
    }

    pub(super) fn is_in_use(&self, tree: &Path) -> bool {
        let is_tree = |folder: &PathBuf| folder == tree;
        (self.roots().any(is_tree) && !self.empty.iter().any(is_tree)) || !self.covers(tree)
    }
}

impl AutorunFiles {
    pub fn new(scope: AutorunScope) -> Self {
        Self {
            scope,
            named: BTreeMap::new(),
            git_folders: BTreeMap::new(),
            trees_with_hooks: HashSet::new(),
            included: HashSet::new(),
            visited: HashSet::new(),
            visited_since: None,
        }
    }

    /// How a file or link at this real path is guarded, if it is.
    pub fn find(&mut self, real: &Path) -> Option<Guarded> {
        self.find_in(real, FilesAfter::Now)
    }

    pub(super) fn find_in(&mut self, real: &Path, after: FilesAfter) -> Option<Guarded> {
        if !self.scope.covers(real) {
            return None;
        }
        self.learn_above(real);
        let Match { kind, whole, tree } = self
            .match_git_file(real, after)
            .or_else(|| self.match_other_file(real))?;
        Some(self.guarded(real, kind, whole, tree))
    }

    pub(super) fn guarded(&self, path: &Path, kind: Kind, whole: &Path, tree: &Path) -> Guarded {
        let is_in_use = self.scope.is_in_use(tree);
        Guarded {
            path: path.into(),
            kind,
            whole: whole.into(),
            tree: tree.into(),
            is_in_use,
        }
    }

    /// The files and folders that are guarded whatever their names, as far as they are known.
    pub fn named(&mut self) -> Vec<PathBuf> {
        self.learn_above(&self.scope.workspace.clone());
        self.named
            .keys()
            .filter(|path| self.scope.covers(path))
            .cloned()
            .collect()
    }

    /// Where the trees that are in use have their settings and hook managers, or would have.
    #[cfg(not(target_os = "linux"))]
    pub fn settings_in_use(&mut self) -> Vec<PathBuf> {
        let mut places = self.named();
        for root in self.scope.roots() {
            places.extend(super::names::SETTINGS.map(|name| root.join(name)));
            places.extend(
                root.read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|entry| entry.path()),
            );
        }
        places.retain(|place| {
            self.find(place)
                .is_some_and(|guarded| guarded.is_in_use && guarded.kind == Kind::Other)
        });
        places
    }

    pub(super) fn learn_above(&mut self, real: &Path) {
        if self
            .visited_since
            .is_none_or(|since| since.elapsed() > RELEARN_AFTER)
        {
            self.visited.clear();
            self.included.clear();
            self.visited_since = Some(Instant::now());
            self.learn_user();
            for root in self.scope.roots().cloned().collect::<Vec<_>>() {
                self.learn_above(&root.join("*"));
            }
        }
        for folder in real.ancestors().skip(1) {
            if self.visited.contains(folder) {
                break;
            }
            self.visited.insert(folder.into());
            self.learn_folder(folder);
        }
    }

    /// A folder may have become a repository.
    pub(super) fn forget(&mut self, folder: &Path) {
        self.visited.retain(|visited| !visited.starts_with(folder));
    }

    fn match_git_file<'a>(&'a self, real: &'a Path, after: FilesAfter) -> Option<Match<'a>> {
        if is_named(real, ".git") {
            let tree = real.parent()?;
            return Some(Match {
                kind: Kind::GitPointer,
                whole: real,
                tree,
            });
        }
        if let Some(remotes) = remotes_folder_of(real) {
            return match_remote_ref(real, remotes);
        }
        let in_git_folder = |kind, whole: &'a Path, depth| {
            let git = whole
                .ancestors()
                .nth(depth)
                .filter(|git| self.is_git_folder(git, after))?;
            Some(Match {
                kind,
                whole,
                tree: self.tree_of(git),
            })
        };
        let by_name = if is_named(real, "config") || is_named(real, "config.worktree") {
            in_git_folder(Kind::GitConfig, real, 1)
        } else if is_named(real, "commondir") {
            in_git_folder(Kind::GitPointer, real, 1)
        } else if GIT_PLANS.iter().any(|plan| is_named(real, plan)) {
            in_git_folder(Kind::GitPlan, real, 2)
        } else {
            None
        };
        let is_sample = real
            .extension()
            .is_some_and(|extension| extension == "sample");
        let mut hooks = real
            .ancestors()
            .filter(|folder| !is_sample && is_named(folder, "hooks"));
        by_name.or_else(|| hooks.find_map(|hooks| in_git_folder(Kind::GitHook, hooks, 1)))
    }

    fn match_other_file<'a>(&'a self, real: &'a Path) -> Option<Match<'a>> {
        let tree_of = |part: &'a Path| {
            let runs_hooks =
                |tree: &&Path| self.scope.is_in_use(tree) || self.trees_with_hooks.contains(*tree);
            let managed = part
                .parent()
                .filter(|tree| is_of_hook_manager(part) && runs_hooks(tree));
            let configured = || configured_by(part).filter(|tree| !self.is_in_dependency(tree));
            self.named
                .get(part)
                .map(PathBuf::as_path)
                .or(managed)
                .or_else(configured)
        };
        // The outermost, so that one grant is enough.
        let below_workspace = real
            .ancestors()
            .take_while(|part| !self.scope.workspace.starts_with(part));
        below_workspace
            .filter_map(|whole| {
                let tree = tree_of(whole)?;
                Some(Match {
                    kind: Kind::Other,
                    whole,
                    tree,
                })
            })
            .last()
    }

    pub(super) fn is_in_dependency(&self, path: &Path) -> bool {
        let inside = self
            .scope
            .roots()
            .filter_map(|root| path.strip_prefix(root).ok());
        inside
            .min_by_key(|inside| inside.as_os_str().len())
            .is_some_and(is_in_dependency)
    }

    /// Git wants `objects` and `refs` too, but takes any file for those, even a socket, whose
    /// making nobody sees.
    pub(super) fn is_git_folder(&self, folder: &Path, after: FilesAfter) -> bool {
        if is_named(folder, ".git") || self.git_folders.contains_key(folder) {
            return true;
        }
        // A worktree needs no `HEAD` in its repository's folder.
        let is_module = folder
            .ancestors()
            .any(|above| is_named(above, ".git/modules"));
        after.has(&folder.join("HEAD"), |head| !head.is_dir())
            || (is_module && after.has(&folder.join("worktrees"), |_| true))
    }

    fn tree_of<'a>(&'a self, git: &'a Path) -> &'a Path {
        let around = git.parent().filter(|_| is_named(git, ".git"));
        self.git_folders
            .get(git)
            .map(PathBuf::as_path)
            .or(around)
            .unwrap_or(git)
    }
}

/// The `refs/remotes` of a repository that holds this path.
fn remotes_folder_of(real: &Path) -> Option<&Path> {
    let remotes = real
        .ancestors()
        .find(|above| above.ends_with("refs/remotes"))?;
    let is_in_git = remotes
        .iter()
        .any(|part| part.as_encoded_bytes().ends_with(b".git"));
    is_in_git.then_some(remotes)
}

/// A remote's branch is guarded if a part of its name is also that of a file in a git folder.
fn match_remote_ref<'a>(real: &'a Path, remotes: &'a Path) -> Option<Match<'a>> {
    let is_doubtful = real
        .ancestors()
        .take_while(|part| *part != remotes)
        .any(|part| IN_GIT_FOLDER.iter().any(|name| is_named(part, name)));
    if !is_doubtful {
        return None;
    }
    let kind = if is_named(real, "commondir") {
        Kind::GitPointer
    } else {
        Kind::GitRef
    };
    Some(Match {
        kind,
        whole: real,
        tree: remotes,
    })
}
