//! Git's files to which an undo only adds: the reflogs, and the list of shallow commits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::state::Plan;
use crate::git::reftable::Reftable;
use crate::git::{GitPart, STASH, UNDONE, common_folder, reflog, refs};
use crate::tree::{Change, Node, is_folder};

impl Plan<'_> {
    /// Brings back what a change has removed from such a file. Says whether it is one.
    pub(super) fn merge(
        &mut self,
        change @ Change {
            path,
            before,
            after,
        }: &Change,
    ) -> Result<bool> {
        let states = [self.wanted.get(path), before.as_ref(), after.as_ref()];
        let part = change.part().filter(|_| !states.into_iter().any(is_folder));
        if !matches!(part, Some(GitPart::Reflog | GitPart::Shallow)) {
            return Ok(false);
        }
        let [current, old, new] = states.map(|node| self.store.bytes(node));
        let merged = if part == Some(GitPart::Reflog) {
            reflog::with_lost_entries(&current, &old, &new)
        } else {
            let lines = [&current, &old]
                .into_iter()
                .flat_map(|list| list.split_inclusive(|byte| *byte == b'\n'));
            let is_commit = |line: &&[u8]| line.trim_ascii_end().iter().all(u8::is_ascii_hexdigit);
            lines
                .filter(is_commit)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .flatten()
                .copied()
                .collect()
        };
        if merged == old && before.is_some() {
            self.set(path, before.as_ref());
        } else if merged != current {
            self.set(
                path,
                Some(&self.store.put_file(&merged, change.git_depth())?),
            );
        }
        Ok(true)
    }

    /// Logs the move of each ref, and keeps the entries of the logs that go.
    pub(super) fn keep_log_entries(&mut self) -> Result<()> {
        let is_root =
            |(path, node): (&PathBuf, &Node)| (node.git_depth == Some(0)).then(|| path.clone());
        for git in self.wanted.iter().filter_map(is_root).collect::<Vec<_>>() {
            let [old, new] =
                [&self.now, &self.wanted].map(|files| refs::read(self.store, files, &git));
            let mut moved: BTreeMap<_, _> = new
                .clone()
                .into_iter()
                .filter(|(name, value)| old.get(name) != Some(value))
                .collect();
            moved.retain(|name, _| name.starts_with("refs") && name != Path::new(STASH));
            moved.extend(self.moved_head(&git).map(|value| ("HEAD".into(), value)));
            if let Some(table) = Reftable::read(self.store, &self.wanted, &git) {
                table
                    .log_moves(&moved)
                    .add_to(self.store, &mut self.wanted, &git)?;
                continue;
            }
            for (name, value) in moved {
                let entry = reflog::entry_to(
                    &self
                        .store
                        .bytes(self.wanted.get(&git.join("logs").join(&name))),
                    &value,
                );
                self.append_to_log(&git, &name, entry.unwrap_or_default().as_bytes())?;
            }
            for name in old.keys().filter(|name| !new.contains_key(*name)) {
                self.set(&git.join("logs").join(name), None);
            }
            for name in old
                .keys()
                .filter(|name| !new.contains_key(*name) || *name == Path::new(STASH))
            {
                let log = git.join("logs").join(name);
                let gone = reflog::missing_from(
                    &self.store.bytes(self.now.get(&log)),
                    &self.store.bytes(self.wanted.get(&log)),
                );
                self.append_to_log(&git, Path::new(UNDONE), &gone)?;
            }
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
            self.set(
                &path,
                Some(
                    &self
                        .store
                        .put_file(&log, (name.iter().count() + 1).try_into().ok())?,
                ),
            );
        }
        Ok(())
    }
}
