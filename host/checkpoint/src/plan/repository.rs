//! The parts of a plan that leave a repository whole.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::state::{ChangeSet, UndoPlan};
use crate::git::reftable::Reftable;
use crate::git::{GitPart, STASH, refs};
use crate::tree::{Change, Files, Node, below, is_folder, is_same};

impl UndoPlan<'_> {
    /// The folder that must be taken back whole or not at all: half of one repository and half of
    /// another is of no use.
    pub(super) fn unit_around<'c>(&self, change: &'c Change) -> Option<&'c Path> {
        let is_made_or_removed =
            is_folder(change.before.as_ref()) != is_folder(change.after.as_ref());
        match change.part()? {
            GitPart::Root if is_made_or_removed && is_folder(self.wanted.get(&change.path)) => {
                Some(&change.path)
            }
            GitPart::RefTable => change
                .path
                .ancestors()
                .find(|folder| folder.parent() == change.git_folder()),
            _ => None,
        }
    }

    pub(super) fn revert_whole(&mut self, unit: &Path, change_set: &ChangeSet) {
        let ChangeSet { before, after, .. } = change_set;
        if self.others.share(unit) && !before.contains_key(unit) {
            self.left
                .insert((unit.into(), "in use by another worktree".into()));
            return;
        }
        if self.has_changed(unit, before)
            && (!self.has_changed(unit, after) || self.overrides(unit))
        {
            self.remove_below(unit);
            self.set(unit, before.get(unit));
            for (path, node) in below(before, unit) {
                self.set(path, Some(node));
            }
        }
    }

    /// Whether anything that matters in a folder differs from `state`. A git folder's refs count by
    /// their values.
    fn has_changed(&self, folder: &Path, state: &Files) -> bool {
        let nodes = || below(&self.wanted, folder).chain(below(state, folder));
        let is_root = [&self.wanted, state].iter().any(|files| {
            files
                .get(folder)
                .is_some_and(|node| node.git_depth == Some(0))
        });
        let file_differs =
            nodes()
                .filter(|(_, node)| node.listing().is_none())
                .any(|(path, node)| {
                    let part = GitPart::of(path, node.git_depth);
                    let is_ref = is_root && matches!(part, Some(GitPart::Ref | GitPart::RefTable));
                    !is_ref
                        && !part.is_some_and(GitPart::never_conflicts)
                        && !self.is_alike(path, part, self.wanted.get(path), state.get(path))
                });
        let inner = nodes()
            .filter(|(_, node)| node.git_depth == Some(0))
            .map(|(path, _)| &**path);
        let values = |files, git| {
            refs::read(self.store, files, git)
                .into_iter()
                .filter(|(name, _)| is_lasting(name))
        };
        let refs_differ = |git| !values(&self.wanted, git).eq(values(state, git));
        file_differs
            || (is_root && inner.chain([folder]).any(refs_differ))
            || self.wanted.contains_key(folder) != state.contains_key(folder)
    }

    /// The present state stands in for one that nobody saw. Git may have moved a ref since, into
    /// `packed-refs` or into other `tables`.
    pub(super) fn state_after_kill(
        &self,
        change: &Change,
        tables: &mut Files,
    ) -> Result<Option<Node>> {
        let path = &change.path;
        let present = self.wanted.get(&change.path).cloned();
        // A new file that has gone again has no node that would tell its git folder.
        let is_git = |folder: &&Path| {
            self.wanted
                .get(*folder)
                .is_some_and(|node| node.git_depth == Some(0))
        };
        let Some(git) = path.ancestors().find(is_git) else {
            return Ok(present);
        };
        let name = path.strip_prefix(git)?;
        if name.starts_with("reftable") {
            tables.extend(
                below(&self.wanted, &git.join("reftable"))
                    .map(|(path, node)| (path.clone(), node.clone())),
            );
        }
        if present.is_some() || !name.starts_with("refs") {
            return Ok(present);
        }
        let as_loose = |value| {
            self.store.put_file(
                format!("{value}\n").as_bytes(),
                name.iter().count().try_into().ok(),
            )
        };
        refs::read(self.store, &self.wanted, git)
            .remove(name)
            .map(as_loose)
            .transpose()
    }

    /// The git folders whose refs cannot be taken back file by file: somebody else has used them
    /// too, or they are in tables, which hold the logs as well.
    pub(super) fn with_refs_by_value(&self, change_set: &ChangeSet) -> BTreeSet<PathBuf> {
        let ChangeSet {
            before,
            after,
            changes,
            ..
        } = change_set;
        let is_about_refs = |change: &&Change| {
            matches!(change.part(), Some(GitPart::Ref | GitPart::RefTable))
                || change.path.ends_with(STASH)
        };
        let touched: BTreeSet<_> = changes
            .iter()
            .filter(is_about_refs)
            .filter_map(Change::git_folder)
            .collect();
        let is_by_value = |git: &&Path| {
            let states = [before, after, &self.wanted];
            if states
                .iter()
                .any(|files| files.contains_key(&git.join("reftable")))
            {
                return states
                    .iter()
                    .all(|files| Reftable::read(self.store, files, git).is_some());
            }
            let packed = git.join("packed-refs");
            (self.others.share(git) && !change_set.is_announced)
                || self.has_changed(&git.join("refs"), after)
                || !is_same(self.wanted.get(&packed), after.get(&packed))
                || refs::checked_out(self.store, &self.wanted, git)
                    != refs::checked_out(self.store, after, git)
        };
        let is_made_or_removed = |git: &&Path| {
            changes
                .iter()
                .any(|change| self.unit_around(change) == Some(git))
        };
        touched
            .into_iter()
            .filter(is_by_value)
            .filter(|git| !is_made_or_removed(git))
            .map(Into::into)
            .collect()
    }

    pub(super) fn revert_refs(&mut self, git: &Path, change_set: &ChangeSet) -> Result<()> {
        // In a reftable, `HEAD` must go back first, or it would keep its branch in use.
        for are_branches in [false, true] {
            let wanted = self.wanted_refs(git, change_set, |name| {
                name.starts_with("refs") == are_branches
            });
            let states = [&self.wanted, &change_set.before, &change_set.after];
            match states.map(|files| Reftable::read(self.store, files, git)) {
                [Some(current), Some(old), Some(new)] => {
                    let addition = current.revert(wanted.keys(), &old, &new);
                    addition.add_to(self.store, &mut self.wanted, git)?;
                }
                _ => {
                    refs::write(self.store, &mut self.wanted, git, &wanted)?;
                    self.touched
                        .extend(wanted.keys().map(|name| git.join(name)));
                }
            }
        }
        Ok(())
    }

    fn wanted_refs(
        &mut self,
        git: &Path,
        change_set: &ChangeSet,
        is_meant: impl Fn(&Path) -> bool,
    ) -> BTreeMap<PathBuf, Option<String>> {
        let ChangeSet {
            before,
            after,
            is_announced,
            ..
        } = change_set;
        let [old, new, current] =
            [before, after, &self.wanted].map(|files| refs::read(self.store, files, git));
        let in_use = refs::checked_out(self.store, &self.wanted, git);
        let mut ours = &refs::checked_out(self.store, before, git)
            | &refs::checked_out(self.store, after, git);
        ours.retain(|(_, worktree)| !self.others.has(worktree));
        let stash_list = git.join("logs").join(STASH);

        let mut wanted = BTreeMap::new();
        for name in old.keys().chain(new.keys()).filter(|name| is_meant(name)) {
            let path = git.join(name);
            let [old, new, current] = [&old, &new, &current].map(|refs| refs.get(name));
            // The stash's ref must agree with its list.
            let is_with_list = name == Path::new(STASH)
                && !is_same(before.get(&stash_list), after.get(&stash_list));
            if (old == new && !is_with_list) || current == old {
                continue;
            }
            let is_shared = !is_announced && self.others.share(git) && name.starts_with("refs");
            if is_shared && current.is_some() && ours.iter().all(|(branch, _)| branch != name) {
                self.left
                    .insert((path, "perhaps another worktree's doing".into()));
            } else if old.is_none()
                && in_use.iter().any(|(branch, _)| branch == name)
                && !self.is_unborn(name, before, git)
            {
                self.left.insert((path, "checked out".into()));
            } else if current == new || (is_lasting(name) && self.overrides(&path)) {
                wanted.insert(name.clone(), old.cloned());
            }
        }
        self.remove_clashing_refs(git, &current, &mut wanted);
        wanted
    }

    /// Removes the refs that are in the way of restored ones, as no ref can have the name of
    /// another's folder.
    fn remove_clashing_refs(
        &mut self,
        git: &Path,
        current: &BTreeMap<PathBuf, String>,
        wanted: &mut BTreeMap<PathBuf, Option<String>>,
    ) {
        let restored: Vec<_> = wanted
            .iter()
            .filter(|(_, value)| value.is_some())
            .map(|(name, _)| name.clone())
            .collect();
        for name in restored.iter().filter(|name| !current.contains_key(*name)) {
            for other in current
                .keys()
                .filter(|other| other.starts_with(name) || name.starts_with(other))
            {
                if !wanted.contains_key(other) && self.overrides(&git.join(other)) {
                    wanted.insert(other.clone(), None);
                }
            }
        }
    }

    /// Whether the branch was checked out before it had a commit.
    fn is_unborn(&self, name: &Path, before: &Files, git: &Path) -> bool {
        refs::checked_out(self.store, before, git)
            .iter()
            .any(|(branch, _)| branch == name)
    }

    /// A ref, a log or an index that goes back may need objects that git has pruned since.
    pub(super) fn provide_objects(&mut self, change_set: &ChangeSet) {
        let ChangeSet {
            before, changes, ..
        } = change_set;
        let goes_back = |change: &Change| {
            let matters = change.part().is_some_and(|part| {
                !matches!(part, GitPart::Object | GitPart::Lock | GitPart::Note)
            });
            matters
                && !self.is_alike(
                    &change.path,
                    change.part(),
                    change.before.as_ref(),
                    change.after.as_ref(),
                )
        };
        if !changes.iter().any(goes_back) {
            return;
        }
        for (path, node) in before {
            let git = node
                .git_depth
                .and_then(|depth| path.ancestors().nth(depth.into()));
            let is_object = node.listing().is_none()
                && GitPart::of(path, node.git_depth) == Some(GitPart::Object);
            if is_object
                && !self.wanted.contains_key(path)
                && git.is_some_and(|git| self.wanted.contains_key(git))
            {
                self.set(path, Some(node));
            }
        }
    }

    /// The refs that the plan moves, makes or removes.
    pub fn changed_refs(&self, steps: &[Change]) -> Vec<String> {
        let is_about_refs =
            |step: &&Change| matches!(step.part(), Some(GitPart::Ref | GitPart::RefTable));
        let folders: BTreeSet<_> = steps
            .iter()
            .filter(is_about_refs)
            .filter_map(Change::git_folder)
            .collect();
        let mut changed = BTreeSet::new();
        for git in folders {
            let old = refs::read(self.store, &self.now, git);
            let new = refs::read(self.store, &self.wanted, git);
            let names = old
                .keys()
                .chain(new.keys())
                .filter(|name| old.get(*name) != new.get(*name));
            changed.extend(
                names
                    .filter(|name| name.starts_with("refs"))
                    .map(|name| name.display().to_string()),
            );
        }
        changed.into_iter().collect()
    }
}

/// Not one that a fetch moves, or that git notes in passing.
fn is_lasting(name: &Path) -> bool {
    name == Path::new("HEAD") || (name.starts_with("refs") && !name.starts_with("refs/remotes"))
}
