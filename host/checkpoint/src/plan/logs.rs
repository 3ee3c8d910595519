//! Git's files to which an undo only adds: the reflogs, and the list of shallow commits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::state::UndoPlan;
use crate::git::reftable::Reftable;
use crate::git::{GitPart, STASH, UNDONE, common_folder, reflog, refs};
use crate::tree::{Change, Node, is_folder};

impl UndoPlan<'_> {
    /// Brings back what a change has removed from such a file. Says whether it is one.
    pub(super) fn merge(&mut self, change: &Change) -> Result<bool> {
        let Change {
            path,
            before,
            after,
        } = change;
        let states = [self.wanted.get(path), before.as_ref(), after.as_ref()];
        let part = change.part();
        let is_merged = matches!(part, Some(GitPart::Reflog | GitPart::Shallow));
        if !is_merged || states.into_iter().any(is_folder) {
            return Ok(false);
        }
        let [current, old, new] = states.map(|node| self.store.bytes(node));
        let merged = if part == Some(GitPart::Reflog) {
            reflog::with_lost_entries(&current, &old, &new)
        } else {
            merge_shallow_lists(&current, &old)
        };
        if merged == old && before.is_some() {
            self.set(path, before.as_ref());
        } else if merged != current {
            let node = self.store.put_file(&merged, change.git_depth())?;
            self.set(path, Some(&node));
        }
        Ok(true)
    }

    /// Logs the move of each ref, and keeps the entries of the logs that go.
    pub(super) fn keep_log_entries(&mut self) -> Result<()> {
        let is_root =
            |(path, node): (&PathBuf, &Node)| (node.git_depth == Some(0)).then(|| path.clone());
        for git in self.wanted.iter().filter_map(is_root).collect::<Vec<_>>() {
            self.keep_log_entries_in(&git)?;
        }
        Ok(())
    }

    fn keep_log_entries_in(&mut self, git: &Path) -> Result<()> {
        let old = refs::read(self.store, &self.now, git);
        let new = refs::read(self.store, &self.wanted, git);
        let mut moved = new.clone();
        moved.retain(|name, value| old.get(name) != Some(&*value));
        moved.retain(|name, _| name.starts_with("refs") && name != Path::new(STASH));
        if let Some(commit) = self.moved_head(git) {
            moved.insert("HEAD".into(), commit);
        }
        if let Some(table) = Reftable::read(self.store, &self.wanted, git) {
            let addition = table.log_moves(&moved);
            return addition.add_to(self.store, &mut self.wanted, git);
        }
        let logs = git.join("logs");
        for (name, value) in moved {
            let log = self.store.bytes(self.wanted.get(&logs.join(&name)));
            let entry = reflog::entry_to(&log, &value).unwrap_or_default();
            self.append_to_log(git, &name, entry.as_bytes())?;
        }
        for name in old.keys().filter(|name| !new.contains_key(*name)) {
            self.set(&logs.join(name), None);
        }
        for name in old
            .keys()
            .filter(|name| !new.contains_key(*name) || *name == Path::new(STASH))
        {
            let path = logs.join(name);
            let old_log = self.store.bytes(self.now.get(&path));
            let new_log = self.store.bytes(self.wanted.get(&path));
            let gone = reflog::missing_from(&old_log, &new_log);
            self.append_to_log(git, Path::new(UNDONE), &gone)?;
        }
        Ok(())
    }

    /// The commit that a worktree will be on, if that is another than now.
    fn moved_head(&self, git: &Path) -> Option<String> {
        let common = common_folder(git).unwrap_or(git);
        let [old, new] = [&self.now, &self.wanted].map(|files| {
            let head = refs::head(self.store, files, git);
            match head.strip_prefix("ref: ") {
                Some(branch) => refs::read(self.store, files, common).remove(Path::new(branch)),
                None => Some(head),
            }
        });
        new.filter(|new| Some(new) != old.as_ref())
    }

    fn append_to_log(&mut self, git: &Path, name: &Path, entries: &[u8]) -> Result<()> {
        if !entries.is_empty() {
            let path = git.join("logs").join(name);
            let log = [&self.store.bytes(self.wanted.get(&path)), entries].concat();
            let git_depth = (name.iter().count() + 1).try_into().ok();
            let node = self.store.put_file(&log, git_depth)?;
            self.set(&path, Some(&node));
        }
        Ok(())
    }
}

/// The commits of both lists, sorted.
fn merge_shallow_lists(current: &[u8], old: &[u8]) -> Vec<u8> {
    let lines = [current, old]
        .into_iter()
        .flat_map(|list| list.split_inclusive(|byte| *byte == b'\n'));
    let is_commit = |line: &&[u8]| line.trim_ascii_end().iter().all(u8::is_ascii_hexdigit);
    let commits: BTreeSet<_> = lines.filter(is_commit).collect();
    commits.into_iter().flatten().copied().collect()
}
