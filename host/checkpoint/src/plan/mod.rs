//! Works out how to take changes back, while keeping those that others have made.

mod caches;
mod databases;
mod folders;
mod logs;
mod present;
mod repository;
mod state;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
pub(super) use present::present;
pub(super) use state::{ChangeSet, ConflictMode, UndoPlan};

use super::database;
use super::episodes::Episode;
use super::git::GitPart;
use super::tree::{Change, Files, Node, Reason, is_folder, is_same, is_still, put};

impl UndoPlan<'_> {
    /// Later episodes must come first.
    pub fn revert_episode(&mut self, mut episode: Episode) -> Result<()> {
        let is_in_doubt = !(episode.is_running && self.conflict_mode == ConflictMode::Preview);
        self.has_unannounced |= !episode.is_announced;
        let mut tables = Files::new();
        for change in &mut episode.changes {
            let is_unfinished = episode.unfinished.contains(&change.path);
            if is_unfinished && episode.is_announced {
                change.after = self.state_after_kill(change, &mut tables)?;
            }
            if episode.shared.contains(&change.path) || (is_unfinished && is_in_doubt) {
                self.note_doubt(change);
            }
        }
        let Episode {
            context,
            mut changes,
            is_announced,
            ..
        } = episode;
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        let mut before = self.store.files(&context)?;
        for change in &changes {
            put(&mut before, &change.path, change.before.as_ref());
        }
        let mut change_set = ChangeSet::new(before, changes, is_announced);
        change_set.after.extend(tables);
        self.revert(&change_set)
    }

    fn note_doubt(&mut self, change: &Change) {
        let Change {
            path,
            before,
            after,
        } = change;
        let is_cache = [before, after].into_iter().flatten().any(Node::is_cache);
        let is_harmless = is_cache || change.part().is_some_and(GitPart::never_conflicts);
        let is_as_before =
            |state: Option<&Node>| self.is_alike(path, change.part(), before.as_ref(), state);
        if !is_harmless && !is_as_before(after.as_ref()) && !is_as_before(self.wanted.get(path)) {
            self.doubts.insert(path.clone());
        }
    }

    pub fn revert(&mut self, change_set: &ChangeSet) -> Result<()> {
        let by_value = self.with_refs_by_value(change_set);
        let is_by_value = |change: &Change| {
            let is_file = !is_folder(change.before.as_ref()) && !is_folder(change.after.as_ref());
            let is_ref = matches!(change.part(), Some(GitPart::Ref | GitPart::RefTable));
            is_file
                && is_ref
                && change
                    .git_folder()
                    .is_some_and(|git| by_value.contains(git))
        };
        let mut done_whole: Option<&Path> = None;
        let mut databases = BTreeSet::new();
        for change in &change_set.changes {
            self.touched.insert(change.path.clone());
            if done_whole.is_some_and(|folder| change.path.starts_with(folder))
                || is_by_value(change)
            {
                continue;
            }
            if self.is_only_copy(change) {
                done_whole = Some(&change.path);
            } else if let Some(unit) = self.unit_around(change) {
                self.revert_whole(unit, change_set);
                done_whole = Some(unit);
            } else if let Some(main) = self.database_of(change, change_set) {
                databases.insert(main);
            } else if !self.merge(change)? && !self.note_cache(change) {
                self.revert_one(change, change_set);
            }
        }
        for main in databases {
            self.revert_database(main, change_set);
        }
        // A worktree's `HEAD` comes before the branches that it may keep in use.
        for git in by_value.iter().rev() {
            self.revert_refs(git, change_set)?;
        }
        self.provide_objects(change_set);
        Ok(())
    }

    /// Notes the files that are gone and were not stored. One that was only renamed keeps its new
    /// name.
    pub fn note_unstored<'c>(&mut self, changes: impl Iterator<Item = &'c Change>) {
        let vanished = changes.filter(|change| change.after.is_none());
        let unstored = vanished.filter_map(|change| {
            let node = change.before.as_ref().filter(|node| {
                node.why_not_stored()
                    .is_some_and(|why| why != Reason::Cache)
            })?;
            Some((node.identity, change.path.clone()))
        });
        self.unstored = unstored.collect::<HashMap<u64, PathBuf>>();
    }

    fn is_only_copy(&mut self, change: &Change) -> bool {
        let Some(old) = change
            .after
            .as_ref()
            .and_then(|node| self.unstored.get(&node.identity))
        else {
            return false;
        };
        let name = old.file_name().unwrap_or_default().display();
        self.left.insert((
            change.path.clone(),
            format!("the only copy of what was {name}"),
        ));
        true
    }

    /// Goes on with steps of which some have been taken.
    pub fn finish(&mut self, steps: &[Change]) {
        let is_changed = |step: &&Change| {
            let before = step.before.as_ref();
            let after = step.after.as_ref();
            let current = self.now.get(&step.path);
            // One kind of file gives way to another in two steps, and a folder gets its mode last.
            let is_halfway = match current {
                None => {
                    is_folder(before) != is_folder(after)
                        || before.and_then(Node::why_not_stored).is_some()
                }
                Some(_) => is_folder(current) && (is_folder(before) || is_folder(after)),
            };
            !is_halfway && !is_same(current, before) && !is_still(current, after)
        };
        let changed: BTreeSet<_> = steps
            .iter()
            .filter(is_changed)
            .map(|step| database::main_file(&step.path))
            .collect();
        self.left.extend(
            changed
                .iter()
                .map(|path| (path.into(), "changed since".into())),
        );
        for step in steps {
            if changed.contains(database::main_file(&step.path)) {
                continue;
            }
            let current = self.now.get(&step.path);
            let after = step.after.as_ref();
            if is_same(current, step.before.as_ref()) || !is_still(current, after) {
                self.set(&step.path, after);
            }
        }
        self.keep_folders_in_use();
    }

    /// After the last of the changes.
    pub fn complete(&mut self) -> Result<()> {
        self.keep_log_entries()?;
        self.move_caches_back();
        self.keep_folders_in_use();
        Ok(())
    }

    fn revert_one(&mut self, change: &Change, change_set: &ChangeSet) {
        let path = &change.path;
        let before = change.before.as_ref();
        let after = change.after.as_ref();
        let current = self.wanted.get(path);
        let part = change.part();
        let is_object = part == Some(GitPart::Object);
        let may_be_theirs =
            !change_set.is_announced && self.others.owns(change) && current.is_some();
        let is_alike = |a, b| self.is_alike(path, part, a, b);
        if (is_object && before.is_none())
            || may_be_theirs
            || is_alike(before, after)
            || is_alike(current, before)
        {
            return;
        }
        if let Some(reason) = before.or(after).and_then(Node::left_out) {
            self.left.insert((path.clone(), reason.explain().into()));
            return;
        }
        // Of a file that the work made unreadable, a snapshot knows only the mode.
        let is_as_locked = |(current, after): (&Node, &Node)| {
            after.left_out() == Some(Reason::Unreadable) && current.mode == after.mode
        };
        let is_untouched = is_alike(current, after)
            || is_still(current, after)
            || (is_folder(current) && is_folder(after))
            || current.zip(after).is_some_and(is_as_locked);
        // A folder's mode is not worth a conflict, and a folder that has gone since needs none.
        let is_moot =
            is_folder(before) && (is_folder(current) || (current.is_none() && is_folder(after)));
        if !is_untouched && self.is_in_changed_cache(path) {
            self.left
                .insert((path.clone(), "in a cache that has changed since".into()));
        } else if is_untouched
            || is_object
            || (!is_moot && !part.is_some_and(GitPart::never_conflicts) && self.overrides(path))
        {
            self.set(path, before);
        }
    }
}
