//! A plan while it is being made.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use crate::git::worktrees::OtherWorktrees;
use crate::git::{GitPart, common_folder, index};
use crate::store::Store;
use crate::tree::{Change, Files, Kind, Node, below, differences, has_same_contents, is_same, put};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ConflictMode {
    /// What others have changed since stays.
    Careful,
    /// Likewise, for a session whose calls are yet to be stopped.
    Preview,
    Forced,
}

/// Changes, with all that is known of the states around them.
pub(crate) struct ChangeSet {
    pub before: Files,
    pub after: Files,
    /// Each folder before what it holds.
    pub changes: Vec<Change>,
    /// Whether they are known to be the work's.
    pub is_announced: bool,
}

impl ChangeSet {
    pub fn new(before: Files, mut changes: Vec<Change>, is_announced: bool) -> Self {
        let mut after = before.clone();
        for change in &changes {
            put(&mut after, &change.path, change.after.as_ref());
        }
        changes.retain(|change| !is_same(change.before.as_ref(), change.after.as_ref()));
        Self {
            before,
            after,
            changes,
            is_announced,
        }
    }
}

pub(crate) struct UndoPlan<'a> {
    pub(super) store: &'a Store,
    pub(super) conflict_mode: ConflictMode,
    pub now: Files,
    pub(super) wanted: Files,
    pub(super) touched: BTreeSet<PathBuf>,
    pub(super) others: OtherWorktrees,
    /// The old names of what is gone and was not stored, by its identity.
    pub(super) unstored: HashMap<u64, PathBuf>,
    /// Likewise, of caches.
    pub(super) vanished_caches: HashMap<u64, PathBuf>,
    pub has_unannounced: bool,
    /// What somebody has changed again since.
    pub conflicts: BTreeSet<PathBuf>,
    /// The databases that a program has open.
    pub in_use: BTreeSet<PathBuf>,
    /// What may not be the work's.
    pub doubts: BTreeSet<PathBuf>,
    /// What stays as it is, and why.
    pub left: BTreeSet<(PathBuf, String)>,
    /// Those that have changed, and stay as they are.
    pub caches: BTreeSet<PathBuf>,
}

impl<'a> UndoPlan<'a> {
    pub fn new(store: &'a Store, project: &Path, now: Files, conflict_mode: ConflictMode) -> Self {
        Self {
            store,
            conflict_mode,
            others: OtherWorktrees::find(store, &now, project),
            wanted: now.clone(),
            now,
            touched: BTreeSet::new(),
            unstored: HashMap::new(),
            vanished_caches: HashMap::new(),
            has_unannounced: false,
            conflicts: BTreeSet::new(),
            in_use: BTreeSet::new(),
            doubts: BTreeSet::new(),
            left: BTreeSet::new(),
            caches: BTreeSet::new(),
        }
    }

    pub(super) fn set(&mut self, path: &Path, node: Option<&Node>) {
        if node.is_some_and(|node| GitPart::of(path, node.git_depth) == Some(GitPart::Lock)) {
            return;
        }
        let why_not = node.and_then(|node| self.why_not(path, node));
        match why_not {
            Some(why) => {
                self.left.insert((path.into(), why.into()));
            }
            None => put(&mut self.wanted, path, node),
        }
        self.touched.insert(path.into());
    }

    /// Why a path cannot get this state.
    pub(super) fn why_not(&self, path: &Path, node: &Node) -> Option<&'static str> {
        // Git writes one only in a worktree's folder. Anywhere else it would lead to another
        // config.
        let is_of_worktree = path.parent().and_then(common_folder).is_some();
        if node.git_depth == Some(1) && path.ends_with("commondir") && !is_of_worktree {
            return Some("a file that could make your git run code");
        }
        let needs_only_mode = self
            .now
            .get(path)
            .is_some_and(|now| has_same_contents(now, node));
        if needs_only_mode {
            return None;
        }
        node.why_not_stored().map(|reason| reason.explain())
    }

    /// Notes a conflict, and says whether the later change gives way.
    pub(super) fn overrides(&mut self, path: &Path) -> bool {
        self.conflicts.insert(path.into());
        self.conflict_mode == ConflictMode::Forced
    }

    /// Whether two states of a path mean the same.
    pub(super) fn is_alike(
        &self,
        path: &Path,
        part: Option<GitPart>,
        a: Option<&Node>,
        b: Option<&Node>,
    ) -> bool {
        if is_same(a, b) {
            return true;
        }
        let (Some(a), Some(b)) = (a, b) else {
            return false;
        };
        match part {
            Some(GitPart::Index) => {
                let beside = |name: &str| {
                    self.store
                        .contents(self.wanted.get(&path.with_file_name(name))?)
                        .ok()
                };
                index::stages_the_same(
                    &self.store.bytes(Some(a)),
                    &self.store.bytes(Some(b)),
                    beside,
                )
            }
            // Git sets the time of an object that it meets again.
            Some(GitPart::Object) => {
                [a, b]
                    .iter()
                    .any(|node| matches!(node.kind, Kind::Large { .. }))
                    && a.size() == b.size()
            }
            _ => false,
        }
    }

    pub(super) fn remove_below(&mut self, folder: &Path) {
        let paths: Vec<_> = below(&self.wanted, folder)
            .map(|(path, _)| path.clone())
            .collect();
        for path in paths {
            self.wanted.remove(&path);
        }
    }

    /// From the present state to the wanted one, each folder before what it holds.
    pub fn steps(&self) -> Vec<Change> {
        differences(&self.now, &self.wanted)
    }
}
