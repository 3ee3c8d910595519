//! The files that the user hides from every guest and command.

use std::collections::{BTreeSet, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use globset::{GlobBuilder, GlobSet};
use tidecell_core::sync::lock;
use tidecell_core::worktree::WorktreePaths;

use super::base::BasePolicy;
use super::paths::{links_on, resolve};

#[derive(Default)]
pub struct Hidden {
    pub patterns: Vec<String>,
    users: Globs,
    /// They need no consent, so they hide nothing outside the project, such as a hook's programs.
    projects: Globs,
    project: PathBuf,
    workspace: PathBuf,
    /// The patterns are about the project, and hide the same files in its copy.
    worktree: Option<WorktreePaths>,
    aliases: Mutex<Aliases>,
}

#[derive(Default)]
struct Globs {
    /// Patterns without a slash, which match a name at any depth.
    names: GlobSet,
    /// The others, made absolute.
    paths: GlobSet,
    /// The part of each of those before its first wildcard.
    stems: Vec<PathBuf>,
}

/// The other ways to what the patterns match.
#[derive(Default)]
struct Aliases {
    /// Where matching links lead.
    targets: BTreeSet<PathBuf>,
    /// The device and inode of matching files that have more than one name.
    shared: HashSet<(u64, u64)>,
}

/// A file or folder that a walk has yet to look at.
struct Unvisited {
    path: PathBuf,
    is_folder: bool,
    is_in_hidden: bool,
}

impl Globs {
    fn new(patterns: &[String], workspace: &Path, base: &BasePolicy) -> Result<Self> {
        let original = &match &base.worktree {
            Some(worktree) => worktree.in_project(workspace),
            None => workspace.into(),
        };
        let mut names = GlobSet::builder();
        let mut paths = GlobSet::builder();
        let mut stems = Vec::new();
        for given in patterns {
            let shown = given.escape_debug();
            let glob = |pattern: &str| {
                let built = GlobBuilder::new(pattern).literal_separator(true).build();
                built.with_context(|| {
                    format!("`{shown}` cannot be hidden. Give a glob such as *.pem or secrets/")
                })
            };
            let pattern = given.trim_end_matches("/**").trim_end_matches('/');
            let pattern = pattern
                .strip_prefix("**/")
                .filter(|name| !name.contains('/'))
                .unwrap_or(pattern);
            ensure!(
                !["", ".", "..", "~"].contains(&pattern),
                "`{shown}` would hide everything. Name files in it"
            );
            if !pattern.contains('/') {
                names.add(glob(pattern)?);
                continue;
            }
            let (start, rest) = match (pattern.strip_prefix("~/"), &base.user_home) {
                (Some(rest), Some(home)) => (home, rest),
                _ => (original, pattern),
            };
            let wildcard = rest.find(['*', '?', '[', '{', '\\']).unwrap_or(rest.len());
            let (folder, wild) =
                rest.split_at(rest[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
            let folder = resolve(&start.join(folder), true)?;
            let escaped = globset::escape(folder.to_string_lossy().trim_end_matches('/'));
            paths.add(glob(&format!("{escaped}/{wild}"))?);
            stems.push(base.meant_by(if wildcard == rest.len() {
                folder.join(wild)
            } else {
                folder
            }));
        }
        Ok(Self {
            names: names.build()?,
            paths: paths.build()?,
            stems,
        })
    }
}

impl Hidden {
    pub fn new(patterns: &[String], workspace: &Path, base: &BasePolicy) -> Result<Self> {
        Ok(Self {
            patterns: patterns.into(),
            users: Globs::new(patterns, workspace, base)?,
            workspace: workspace.into(),
            worktree: base.worktree.clone(),
            ..Self::default()
        })
    }

    /// Adds the patterns of the project's own files. `root` is its real path.
    pub fn and_of_project(
        mut self,
        patterns: &[String],
        root: &Path,
        base: &BasePolicy,
    ) -> Result<Self> {
        self.patterns.extend_from_slice(patterns);
        self.projects = Globs::new(patterns, &self.workspace, base)?;
        self.project = root.into();
        Ok(self)
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    /// Where the patterns with a slash can match.
    pub fn stems(&self) -> impl Iterator<Item = &PathBuf> {
        let of_project = self.projects.stems.iter();
        let inside = of_project.filter(|stem| self.is_in_project(stem));
        self.users.stems.iter().chain(inside)
    }

    fn is_in_project(&self, path: &Path) -> bool {
        match &self.worktree {
            Some(worktree) => worktree.in_project(path).starts_with(&self.project),
            None => path.starts_with(&self.project),
        }
    }

    fn matches(&self, path: &Path) -> bool {
        self.is_matched_by(&self.users, path)
            || (self.is_matched_by(&self.projects, path) && self.is_in_project(path))
    }

    fn is_matched_by(&self, globs: &Globs, path: &Path) -> bool {
        // The name of a folder that holds the workspace hides nothing.
        let is_named = path
            .file_name()
            .is_some_and(|name| globs.names.is_match(name));
        let is_matched = match &self.worktree {
            Some(worktree) => globs.paths.is_match(worktree.in_project(path)),
            None => globs.paths.is_match(path),
        };
        (is_named && !self.workspace.starts_with(path)) || is_matched
    }

    /// Whether a real path is hidden, or lies in a hidden folder.
    pub fn covers(&self, real: &Path) -> bool {
        !self.is_empty() && (self.covers_by_name(real) || self.covers_by_inode(real))
    }

    /// Whether a file is hidden only because it is a second name of one that is.
    pub fn covers_only_by_inode(&self, real: &Path) -> bool {
        self.covers_by_inode(real) && !self.covers_by_name(real)
    }

    fn covers_by_name(&self, real: &Path) -> bool {
        let aliases = lock(&self.aliases);
        real.ancestors()
            .any(|path| self.matches(path) || aliases.targets.contains(path))
    }

    fn covers_by_inode(&self, real: &Path) -> bool {
        let shared = &lock(&self.aliases).shared;
        !shared.is_empty()
            && real
                .metadata()
                .is_ok_and(|file| shared.contains(&device_and_inode(&file)))
    }

    /// Whether a path leads to a hidden file, or through a hidden link. It may be newer than the
    /// last search.
    pub fn covers_any_name(&self, path: &Path) -> std::io::Result<bool> {
        if self.is_empty() {
            return Ok(false);
        }
        Ok(self.covers(&resolve(path, true)?)
            || links_on(path).iter().any(|(link, _)| self.covers(link)))
    }

    /// The outermost hidden files and folders below `roots`, by real path. It learns their other
    /// names too.
    pub fn find(&self, roots: &[PathBuf]) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        // If the first walk learns of links, a second one finds the other names.
        for _ in 0..2 {
            let known = self.count_aliases();
            for root in roots {
                self.walk(root, root.is_dir(), self.covers(root), &mut found);
            }
            if self.count_aliases() == known {
                break;
            }
        }
        found.extend(
            lock(&self.aliases)
                .targets
                .iter()
                .filter(|target| target.exists())
                .cloned(),
        );
        let is_inner = |path: &PathBuf| path.ancestors().skip(1).any(|outer| found.contains(outer));
        found
            .iter()
            .filter(|path| !is_inner(path))
            .cloned()
            .collect()
    }

    fn count_aliases(&self) -> usize {
        let aliases = lock(&self.aliases);
        aliases.targets.len() + aliases.shared.len()
    }

    fn walk(&self, root: &Path, is_folder: bool, is_hidden: bool, found: &mut BTreeSet<PathBuf>) {
        let shared = lock(&self.aliases).shared.clone();
        let mut pending = vec![Unvisited {
            path: root.to_owned(),
            is_folder: is_folder && !root.is_symlink(),
            is_in_hidden: is_hidden,
        }];
        while let Some(next) = pending.pop() {
            let Unvisited {
                path,
                is_folder,
                is_in_hidden,
            } = next;
            let is_hidden = is_in_hidden || self.matches(&path);
            if (is_hidden || !shared.is_empty())
                && let Ok(file) = path.symlink_metadata()
            {
                if file.is_symlink() {
                    // A link inside a hidden folder is out of sight already.
                    if is_hidden && (!is_in_hidden || path == root) {
                        self.learn_link(&path);
                    }
                } else if is_hidden || shared.contains(&device_and_inode(&file)) {
                    if file.is_file() && file.nlink() > 1 {
                        lock(&self.aliases).shared.insert(device_and_inode(&file));
                    }
                    found.insert(path.clone());
                }
            }
            if !is_folder {
                continue;
            }
            match std::fs::read_dir(&path) {
                Ok(entries) => {
                    for entry in entries.flatten() {
                        pending.push(Unvisited {
                            path: entry.path(),
                            is_folder: entry.file_type().is_ok_and(|kind| kind.is_dir()),
                            is_in_hidden: is_hidden,
                        });
                    }
                }
                // A command could take away the right to list a folder, and give it back later.
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    found.insert(path);
                }
                Err(_) => {}
            }
        }
    }

    fn learn_link(&self, link: &Path) {
        // In a worktree, a link that climbs out of the project leads on from the original's place.
        let original = self
            .worktree
            .as_ref()
            .map(|worktree| worktree.in_project(link));
        let targets = original.iter().map(PathBuf::as_path).chain([link]);
        let targets = targets.filter_map(|link| link.canonicalize().ok());
        let is_users = link
            .ancestors()
            .any(|it| self.is_matched_by(&self.users, it));
        for target in targets.filter(|target| is_users || self.is_in_project(target)) {
            let in_copy = self
                .worktree
                .as_ref()
                .map(|worktree| worktree.in_copy(&target));
            let all = in_copy.into_iter().chain([target]);
            let others = all.filter(|target| !self.workspace.starts_with(target));
            lock(&self.aliases).targets.extend(others);
        }
    }

    /// Whether renaming this folder would move a hidden file.
    pub fn is_held_by(&self, folder: &Path) -> bool {
        !self.is_empty()
            && folder.is_dir()
            && self
                .find(&[folder.into()])
                .iter()
                .any(|path| path.starts_with(folder))
    }
}

fn device_and_inode(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}
