//! Walks a project or its copy, and tells the user's files from caches and repositories.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tidecell_core::home::Home;
use tidecell_policy::BasePolicy;
use tidecell_policy::git::named_by;

use super::entry::{Entry, is_absent};
use super::git::Git;
use crate::caches::Caches;
use crate::checkpoints::Checkpoints;
use crate::disk;
use crate::store::{LockWait, Store};

/// A larger file that git ignores is most likely data or a build's output, and is not copied.
const MAX_IGNORED_BYTES: u64 = 10 << 20;

/// By their paths below a root. A folder comes before what it holds.
pub(super) type Entries = BTreeMap<PathBuf, Entry>;

/// All paths are below `root`.
pub(super) struct Listing {
    pub root: PathBuf,
    pub files: Entries,
    /// Dependencies and build caches.
    pub caches: Vec<PathBuf>,
    /// Each `.git`.
    pub repositories: Vec<PathBuf>,
    pub unreadable: Vec<PathBuf>,
}

impl Listing {
    /// What a new copy gets of a project, and the files that it leaves out.
    pub fn of_project(policy: &BasePolicy, root: &Path) -> Result<(Self, Vec<PathBuf>)> {
        let caches = Caches::new(&journal_of(&policy.home, root)?, root)?;
        let mut listing = Self::new(root);
        listing.walk(&|path, entry| {
            if path.ends_with(".git") {
                Class::Repository
            } else if !entry.is_folder() {
                Class::File
            } else if is_other_worktree(&root.join(path)) {
                Class::Skipped
            } else if caches.is_cache(&root.join(path)) {
                Class::Cache
            } else {
                Class::File
            }
        });

        let large = listing.files.iter();
        let large = large.filter(|(_, entry)| entry.bytes > MAX_IGNORED_BYTES);
        let mut left_out = Git::new(root).ignored(large.map(|(path, _)| path))?;
        // Nothing would tell that the copy of a hidden file's second name is to be hidden too.
        let is_alias = |path: &Path| policy.hidden.covers_only_by_inode(&root.join(path));
        listing
            .files
            .retain(|path, _| !left_out.contains(path) && !is_alias(path));
        left_out.extend(listing.unreadable.iter().cloned());
        Ok((listing, left_out.into_iter().collect()))
    }

    /// `base` holds what the copy started with, which stays the user's whatever it looks like now.
    /// A repository that the work has made is no other than its other files.
    pub fn of_copy(
        home: &Home,
        root: &Path,
        base: &Entries,
        repositories: &[PathBuf],
    ) -> Result<Self> {
        let journal = journal_of(home, root)?;
        let caches = Caches::new(&journal, root)?;
        let mut listing = Self::new(root);
        listing.walk(&|path, entry| {
            let is_known = || repositories.iter().any(|known| known == path);
            if path.ends_with(".git") && (!entry.is_folder() || is_known()) {
                Class::Repository
            } else if entry.is_folder()
                && !base.contains_key(path)
                && caches.is_cache(&root.join(path))
            {
                Class::Cache
            } else {
                Class::File
            }
        });
        // No install or build brings back what a file tool has written in a cache.
        for place in journal.changed_paths()? {
            if let Ok(path) = place.strip_prefix(root)
                && listing.caches.iter().any(|cache| path.starts_with(cache))
                && let Some(entry) = Entry::at(&place)?.filter(|entry| !entry.is_folder())
            {
                listing.files.insert(path.into(), entry);
            }
        }
        Ok(listing)
    }

    /// All that a folder holds.
    pub fn of_all(root: &Path) -> Self {
        let mut listing = Self::new(root);
        listing.walk(&|_, _| Class::File);
        listing
    }

    fn new(root: &Path) -> Self {
        Self {
            root: root.into(),
            files: Entries::new(),
            caches: Vec::new(),
            repositories: Vec::new(),
            unreadable: Vec::new(),
        }
    }

    fn walk(&mut self, classify: &dyn Fn(&Path, &Entry) -> Class) {
        let mut pending = vec![PathBuf::new()];
        while let Some(folder) = pending.pop() {
            let entries = match list(&self.root, &folder) {
                Ok(entries) => entries,
                Err(error) if is_absent(&error) => continue,
                Err(_) => {
                    self.unreadable.push(folder);
                    continue;
                }
            };
            for (path, entry) in entries {
                match classify(&path, &entry) {
                    Class::File => {
                        pending.extend(entry.is_folder().then(|| path.clone()));
                        self.files.insert(path, entry);
                    }
                    Class::Cache => self.caches.push(path),
                    Class::Repository => self.repositories.push(path),
                    Class::Skipped => {}
                }
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|entry| entry.bytes).sum()
    }
}

enum Class {
    File,
    Cache,
    Repository,
    Skipped,
}

fn list(root: &Path, folder: &Path) -> io::Result<Vec<(PathBuf, Entry)>> {
    let real: PathBuf = root.iter().chain(folder).collect();
    let (parent, name) = disk::parent(&real)?;
    let opened = disk::open_folder(parent.as_fd(), name)?;
    let mut entries = Vec::new();
    for name in disk::names(&opened)? {
        let found =
            disk::stat(opened.as_fd(), &name).and_then(|stat| Entry::of(&real.join(&name), &stat));
        match found {
            Ok(entry) => entries.extend(entry.map(|entry| (folder.join(name), entry))),
            Err(error) if is_absent(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

/// It knows the folders of the user's that work has made look like caches.
fn journal_of(home: &Home, root: &Path) -> Result<Store> {
    Checkpoints::new(home, root).open(&LockWait::long())
}

/// Whether a folder is a whole other checkout, as `git worktree add` makes it.
fn is_other_worktree(folder: &Path) -> bool {
    let pointer = folder.join(".git");
    pointer.is_file()
        && named_by(&pointer, "gitdir: ", folder).is_some_and(|git| git.join("commondir").exists())
}
