//! A database goes back together with its journal, or not at all.

use std::path::{Path, PathBuf};

use tidecell_policy::is_being_written;

use super::state::{ChangeSet, ConflictMode, UndoPlan};
use crate::database;
use crate::tree::{Change, Files, is_same, is_still};

impl UndoPlan<'_> {
    /// The main file of the database that a change is about, if that has other files at any time.
    pub(super) fn database_of<'c>(
        &self,
        change: &'c Change,
        change_set: &ChangeSet,
    ) -> Option<&'c Path> {
        let main = database::main_file(&change.path);
        let states = [&change_set.before, &change_set.after, &self.wanted];
        let files = database::files(main);
        let nodes = |path: &PathBuf| states.map(|files| files.get(path));
        let has_others = files[1..].iter().flat_map(nodes).any(|node| node.is_some());
        let has_folder = files
            .iter()
            .flat_map(nodes)
            .flatten()
            .any(|node| node.listing().is_some());
        let is_database = || {
            nodes(&files[0])
                .into_iter()
                .flatten()
                .any(|node| database::could_be(self.store, node))
        };
        (has_others && !has_folder && is_database()).then_some(main)
    }

    pub(super) fn revert_database(&mut self, main: &Path, change_set: &ChangeSet) {
        let ChangeSet { before, after, .. } = change_set;
        let files = database::files(main);
        let differ = |a: &Files, b: &Files| {
            files
                .iter()
                .any(|path| !database::is_index(path) && !is_same(a.get(path), b.get(path)))
        };
        if !differ(before, after) || !differ(before, &self.wanted) {
            return;
        }
        if let Some(why) = files
            .iter()
            .find_map(|path| self.why_not(path, before.get(path)?))
        {
            self.left.insert((main.into(), why.into()));
            return;
        }
        // A program that has it open would go on with some files of each state.
        if self.conflict_mode != ConflictMode::Preview && is_being_written(main) == Some(true) {
            self.in_use.insert(main.into());
        }
        let is_untouched = files.iter().all(|path| {
            database::is_index(path) || is_still(self.wanted.get(path), after.get(path))
        });
        if is_untouched || self.overrides(main) {
            for path in &files {
                self.set(path, before.get(path));
            }
        }
    }
}
