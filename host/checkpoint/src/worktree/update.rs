//! Moves a worktree's base on, so that its next merge starts from the project as it is now.

use std::collections::BTreeSet;

use anyhow::Result;

use super::apply::carry_out;
use super::base::{Base, NewBase, Version, is_same};
use super::git::Git;
use super::listing::Listing;
use super::merge::Work;
use super::plan::{Labels, MergePlan, is_unresolved};
use super::store::Worktree;

pub(super) const FROM_PROJECT: Labels = Labels {
    ours: "worktree",
    theirs: "project",
};

impl Worktree {
    /// Merges the project's files into the copy, and leaves the conflicts there to be resolved.
    /// Gives a line about each of those.
    #[doc(hidden)]
    pub fn take_in_project(&mut self) -> Result<Vec<String>> {
        let _alone = self.exclusive()?;
        let root = self.root().to_owned();
        let old = Base::open(&self.folder)?;
        let new = NewBase::new(&self.folder)?;
        let policy = self.record.policy_of_target(&self.home)?;
        let (listing, _) = Listing::of_project(&policy, self.target())?;
        let mut plan = MergePlan::new(&root, FROM_PROJECT);
        let all: BTreeSet<_> = old.entries.keys().chain(listing.files.keys()).collect();
        for path in all {
            let before = old.version(path)?;
            let now = Version::at(&listing.root.join(path))?;
            if let Some(now) = &now {
                new.add(path, now)?;
            }
            if !is_same(before.as_ref(), now.as_ref()) {
                plan.add(path, before, now)?;
            }
        }
        plan.check_shapes()?;
        // The project's version of these must not pass for the base of the copy's.
        let ignored = Git::new(&root).ignored(plan.conflicts.keys())?;
        for path in &ignored {
            plan.conflicts.remove(path);
            new.remove(path);
        }
        let (mut lines, marked) = plan.mark_conflicts()?;

        let unresolved = &mut self.record.unresolved;
        unresolved.retain(|path| is_unresolved(&root.join(path), FROM_PROJECT));
        lines.extend(
            unresolved
                .iter()
                .map(|path| format!("{path} is still unresolved")),
        );
        unresolved.extend(marked.iter().map(|path| path.to_string_lossy().into()));
        self.save_record()?;
        carry_out(&plan, None)?;
        new.save()?;
        Ok(lines)
    }

    /// Gives some paths another base, and with `head` the commits another start.
    pub(super) fn move_base(&mut self, versions: &Work, head: Option<String>) -> Result<()> {
        let old = Base::open(&self.folder)?;
        let new = NewBase::new(&self.folder)?;
        for path in old
            .entries
            .keys()
            .filter(|path| !versions.contains_key(*path))
        {
            if let Some(version) = old.version(path)? {
                new.add(path, &version)?;
            }
        }
        for (path, version) in versions {
            if let Some(version) = version {
                new.add(path, version)?;
            }
        }
        new.save()?;
        if let Some((start, head)) = self.record.start.as_mut().zip(head) {
            start.refs.insert("HEAD".into(), head);
        }
        self.save_record()
    }
}
