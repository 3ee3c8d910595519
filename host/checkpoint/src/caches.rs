//! Which folders a build or an install makes again. Everything else is the user's data, whatever
//! git ignores.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use tidecell_core::sync::lock;
use tidecell_policy::git::work_tree_of;
use tidecell_policy::read_real;

use super::disk;
use super::git::index::TrackedFiles;
use super::store::Store;

const BY_NAME: [&str; 20] = [
    "node_modules",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".tox",
    ".nox",
    ".gradle",
    ".next",
    ".nuxt",
    ".svelte-kit",
    ".turbo",
    ".parcel-cache",
    ".angular",
    ".dart_tool",
    ".zig-cache",
    ".stack-work",
    ".pnpm-store",
    "dist-newstyle",
    "CMakeFiles",
];
/// Names that mean a cache only beside a build tool's file.
const BESIDE: [(&str, &str); 7] = [
    ("target", "Cargo.toml"),
    ("target", "pom.xml"),
    ("build", "build.gradle"),
    ("build", "build.gradle.kts"),
    (".build", "Package.swift"),
    ("_build", "mix.exs"),
    ("_build", "dune-project"),
];
const TAG: &str = "CACHEDIR.TAG";
const TAG_SIGNATURE: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";
/// Any folder can be tagged, so its name must hold one of these too.
const TAGGED_NAMES: [&str; 4] = ["target", "cache", "env", "build"];
const VENV: &str = "pyvenv.cfg";
/// A Python environment holds only these, beside names that start with a dot.
const IN_VENV: [&str; 9] = [
    VENV, TAG, "bin", "lib", "lib64", "include", "share", "etc", "man",
];

pub(super) struct Caches {
    /// Neither it nor a folder above it is a cache.
    workspace: PathBuf,
    covered: Mutex<BTreeSet<PathBuf>>,
    /// Those that have been found. One that is being removed loses its marks first.
    known: Mutex<HashSet<PathBuf>>,
    /// The covered ones that the store does not have yet.
    unsaved: Mutex<Vec<PathBuf>>,
    tracked: TrackedFiles,
}

impl Caches {
    pub fn new(store: &Store, workspace: &Path) -> Result<Self> {
        let covered = Mutex::new(store.covered()?);
        let known = Mutex::default();
        Ok(Self {
            workspace: workspace.into(),
            covered,
            known,
            unsaved: Mutex::default(),
            tracked: TrackedFiles::default(),
        })
    }

    pub fn is_cache(&self, folder: &Path) -> bool {
        if lock(&self.known).contains(folder) {
            return true;
        }
        let is_cache = self.would_be_cache(folder, &|name| folder.join(name).exists());
        if is_cache {
            lock(&self.known).insert(folder.into());
        }
        is_cache
    }

    /// `holds` tells whether the folder has an entry.
    pub fn would_be_cache(&self, folder: &Path, holds: &dyn Fn(&str) -> bool) -> bool {
        let is_tagged =
            || read_real(&folder.join(TAG)).is_ok_and(|text| text.starts_with(TAG_SIGNATURE));
        let has_name = has_cache_name(folder, &|name| holds(name) && is_tagged());
        // A branch can have any name.
        let is_exempt =
            || self.workspace.starts_with(folder) || folder.iter().any(|name| name == ".git");
        if !(has_name || holds(VENV)) || is_exempt() || lock(&self.covered).contains(folder) {
            return false;
        }
        let is_of_venv =
            |entry: &PathBuf| name_of(entry).starts_with('.') || IN_VENV.contains(&name_of(entry));
        let is_cache = (has_name || disk::entries(folder).iter().all(is_of_venv))
            && !self.tracked.has_any_in(folder);
        if !is_cache {
            // Otherwise the work could first remove what tells the folder from a cache.
            self.cover(folder);
        }
        is_cache
    }

    /// The outermost cache that a path lies in.
    pub fn around<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_covered = |path: &&Path| lock(&self.covered).contains(*path);
        let above: Vec<_> = path
            .ancestors()
            .take_while(|path| !is_covered(path))
            .skip(1)
            .collect();
        above
            .into_iter()
            .rev()
            .find(|folder| !self.workspace.starts_with(folder) && self.is_cache(folder))
    }

    /// Whether any of the user's files have been moved into a cache.
    pub fn has_cover_in(&self, cache: &Path) -> bool {
        lock(&self.covered)
            .range(cache.to_owned()..)
            .next()
            .is_some_and(|covered| covered.starts_with(cache))
    }

    /// It is no cache from now on, whatever it looks like.
    pub fn cover(&self, path: &Path) {
        if lock(&self.covered).insert(path.into()) {
            lock(&self.unsaved).push(path.into());
        }
        self.forget(path);
    }

    pub fn save(&self, store: &Store) -> Result<()> {
        lock(&self.unsaved)
            .drain(..)
            .try_for_each(|path| store.cover(&path))
    }

    /// Before work changes `path`: a folder of the user's that this could make a cache stays
    /// covered.
    pub fn expect_change(&self, path: &Path, may_create: bool) {
        let (Some(parent), name) = (path.parent(), name_of(path)) else {
            return;
        };
        let beside = BESIDE
            .iter()
            .filter(|(_, file)| name == *file)
            .map(|(folder, _)| parent.join(folder));
        let is_mark = name == TAG || name == VENV;
        for folder in beside.chain(is_mark.then(|| parent.into())) {
            // Asking also has a cache remembered while git writes its build tool's file anew.
            if !self.is_cache(&folder) && may_create && holds_data(&folder) {
                self.cover(&folder);
            }
        }
        if name == "index" && parent.join("HEAD").exists() {
            self.classify_tracked_folders(parent);
        }
    }

    /// Decides which tracked folders are caches, before the index of this git folder changes.
    fn classify_tracked_folders(&self, git: &Path) {
        let root = if git.ends_with(".git") {
            git.parent()
        } else {
            work_tree_of(&self.workspace)
        };
        let Some(root) = root else { return };
        let could_be_cache = |name: &str| {
            BY_NAME.contains(&name)
                || BESIDE.iter().any(|(cache, _)| name == *cache)
                || has_tagged_name(name)
        };
        for folder in self.tracked.folders_named(root, could_be_cache) {
            self.is_cache(&folder);
        }
    }

    /// Before work moves something that is in no cache: it stays covered wherever it goes.
    pub fn expect_move(&self, from: &Path, to: &Path) {
        let holds = |name: &str| from.join(name).exists();
        if self.around(to).is_some() || (disk::is_real_folder(from) && has_cache_name(to, &holds)) {
            self.cover(to);
        }
        let inside = |covered: &PathBuf| {
            let rest = covered.strip_prefix(from).ok()?;
            Some(to.join(rest).components().collect())
        };
        let moved: Vec<PathBuf> = lock(&self.covered).iter().filter_map(inside).collect();
        for path in &moved {
            self.cover(path);
        }
    }

    /// Another folder is about to take this one's place.
    pub fn forget(&self, folder: &Path) {
        lock(&self.known).remove(folder);
    }
}

fn has_tagged_name(name: &str) -> bool {
    TAGGED_NAMES.iter().any(|word| name.contains(word))
}

fn has_cache_name(folder: &Path, holds: &dyn Fn(&str) -> bool) -> bool {
    let name = name_of(folder);
    BY_NAME.contains(&name)
        || BESIDE.iter().any(|(cache, file)| name == *cache && folder.with_file_name(file).exists())
        || (has_tagged_name(name) && holds(TAG))
        // Pytest fills its cache under this name.
        || name.starts_with("pytest-cache-files-")
}

fn name_of(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}

/// Whether a folder has a file at any depth, beside what its makers write first.
fn holds_data(folder: &Path) -> bool {
    let mut left = disk::entries(folder);
    while let Some(path) = left.pop() {
        if disk::is_real_folder(&path) {
            left.extend(disk::entries(&path));
        } else if !path.is_symlink()
            && ![TAG, VENV, ".gitignore", ".lock"].contains(&name_of(&path))
        {
            return true;
        }
    }
    false
}
