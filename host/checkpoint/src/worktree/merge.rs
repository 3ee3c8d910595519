//! Brings a worktree's changes back. The copy goes only once all of them have arrived, and a merge
//! that was killed is finished by running it again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use tidecell_core::event::FileChange;

use super::apply::{Journaling, carry_out, put_below};
use super::base::{Base, Version};
use super::commits::Commits;
use super::git::Git;
use super::listing::Listing;
use super::plan::{Labels, MergeConflict, MergePlan, is_unresolved, named};
use super::store::{Changes, Worktree};
use super::update::FROM_PROJECT;
use super::{resets, saved};
use crate::disk;

pub(super) const FROM_WORKTREE: Labels = Labels {
    ours: "project",
    theirs: "worktree",
};
const UNFINISHED: &str =
    "the merge stopped halfway, and the worktree is kept. Mend the cause, and merge again";

/// The copy's state of each path that the work has changed. `None` means that it is deleted.
pub(super) type Work = BTreeMap<PathBuf, Option<Version>>;

/// What a merge did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Merged {
    /// The files that it changed, without their hunks.
    pub files: Vec<FileChange>,
    /// How many commits it brought back.
    pub commits: usize,
    /// What it left out, kept aside or left to be resolved, and why the copy stays, if it does.
    pub notes: Vec<String>,
}

pub struct MergeOptions<'a> {
    /// Whether conflicts are left in the files.
    pub marks_conflicts: bool,
    /// Gets the ignored files that conflict.
    pub aside: &'a Path,
    /// Gets what it takes to have the work in a worktree again.
    pub saved: Option<&'a Path>,
}

impl Worktree {
    /// `begin` is called once nothing stands in the way, and before the first change.
    #[doc(hidden)]
    pub fn merge<'a>(
        &mut self,
        options: MergeOptions,
        begin: impl FnOnce() -> Result<Journaling<'a>>,
    ) -> Result<Merged> {
        let _alone = self.exclusive()?;
        let target = self.target().to_owned();
        let root = self.root().to_owned();
        ensure!(
            target.is_dir(),
            "{} is gone. The work is in {}",
            target.display(),
            root.display()
        );
        self.check_resolved()?;
        let start = self.record.start.clone();
        let commits = start
            .as_ref()
            .map(|start| Commits::find(&root, &target, start));
        let commits = commits.transpose()?.flatten();

        let Changes {
            base,
            listing,
            paths,
        } = self.changes()?;
        let read = |path: PathBuf| Ok((path.clone(), Version::at(&root.join(path))?));
        let work: Work = paths.into_iter().map(read).collect::<Result<_>>()?;
        let mut merged = Merged::default();
        let mut plan = self.plan(&target, &base, &work, &mut merged.notes)?;
        self.settle_conflicts(&mut plan, &options, &mut merged.notes)?;
        merged.notes.extend(new_packages(&listing, &target));
        let tip = commits.as_ref().map(|commits| commits.tip.clone());
        if let Some(folder) = options.saved {
            saved::save(folder, &self.record, &base, &work, tip.clone())?;
        }

        let journaling = begin()?;
        merged.files = carry_out(&plan, Some(journaling)).context(UNFINISHED)?;
        if let Some(commits) = &commits {
            let settled = |path: &Path| match plan.steps.get(path) {
                _ if options.marks_conflicts => Ok((None, Version::at(&root.join(path))?)),
                Some(step) => Ok((step.before.clone(), step.after.clone())),
                None => Ok((None, Version::at(&target.join(path))?)),
            };
            merged.commits = commits
                .bring_back(&settled, journaling)
                .context(UNFINISHED)?;
        }

        let mut left = self.unmerged_commits(tip.as_deref())?;
        if self.list(&base)?.files != listing.files {
            left.push("changes that were made during the merge".into());
        }
        if left.is_empty() {
            self.remove()?;
        } else {
            self.move_base(&work, tip)?;
            let left = left.join(", ");
            merged.notes.push(format!(
                "The worktree stays in {}, as it also holds {left}",
                root.display()
            ));
        }
        Ok(merged)
    }

    fn check_resolved(&self) -> Result<()> {
        let paths = self.record.unresolved.iter().map(PathBuf::from);
        let paths: Vec<_> = paths
            .filter(|path| is_unresolved(&self.root().join(path), FROM_PROJECT))
            .collect();
        ensure!(paths.is_empty(), MergeConflict { paths });
        Ok(())
    }

    fn plan<'a>(
        &self,
        target: &'a Path,
        base: &Base,
        work: &Work,
        notes: &mut Vec<String>,
    ) -> Result<MergePlan<'a>> {
        let resets = match &self.record.start {
            Some(start) => resets::find(self.root(), target, start, base, work)?,
            None => BTreeSet::new(),
        };
        let mut plan = MergePlan::new(target, FROM_WORKTREE);
        for (path, version) in work.iter().filter(|(path, _)| !resets.contains(*path)) {
            plan.add(path, base.version(path)?, version.clone())?;
        }
        plan.check_shapes()?;
        self.check_checkouts(&plan, work)?;
        if !resets.is_empty() {
            notes.push(format!(
                "The work had reset, stashed or cleaned away what was not committed. The project keeps its own: {}",
                named(&Vec::from_iter(resets))
            ));
        }
        Ok(plan)
    }

    /// The copy had no guard for the hooks and settings of a checkout that it did not hold.
    fn check_checkouts(&self, plan: &MergePlan, work: &Work) -> Result<()> {
        let paths = plan.steps.keys().chain(plan.conflicts.keys());
        let folders: BTreeSet<_> = paths.flat_map(|path| path.ancestors().skip(1)).collect();
        for folder in folders
            .into_iter()
            .filter(|folder| *folder != Path::new(""))
        {
            let git = folder.join(".git");
            let is_known = self.record.repositories.contains(&git) || work.contains_key(&git);
            ensure!(
                is_known || plan.root.join(&git).symlink_metadata().is_err(),
                "nothing was merged, as the work has files in {}, which in the project is another checkout. Move them in {}",
                folder.display(),
                self.root().display()
            );
        }
        Ok(())
    }

    /// Leaves the plan without conflicts, or fails.
    fn settle_conflicts(
        &self,
        plan: &mut MergePlan,
        options: &MergeOptions,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        // Both sides' builds and tests write such files, and nobody would resolve them.
        let mut ignored = Git::new(plan.root).ignored(plan.conflicts.keys())?;
        let gone = plan
            .conflicts
            .keys()
            .filter(|path| !plan.root.join(path).exists());
        ignored.extend(Git::new(self.root()).ignored(gone)?);
        let ignored: Vec<_> = plan
            .conflicts
            .extract_if(.., |path, _| ignored.contains(path))
            .collect();
        if !plan.conflicts.is_empty() && !options.marks_conflicts {
            let paths = plan.conflicts.keys().cloned().collect();
            bail!(MergeConflict { paths });
        }
        notes.extend(plan.mark_conflicts()?.0);
        for (path, conflict) in ignored {
            if let Some(version) = conflict.theirs.filter(|version| !version.entry.is_folder()) {
                notes.push(format!(
                    "The project keeps its own {}, which git ignores, and the other is in {}",
                    path.display(),
                    put_below(options.aside, &path, &version)?.display()
                ));
            }
        }
        Ok(())
    }
}

/// A note for each folder of dependencies that has packages which the project's lacks.
fn new_packages(copy: &Listing, target: &Path) -> Vec<String> {
    let has_new = |cache: &&PathBuf| {
        let pythons = disk::entries(&copy.root.join(cache).join("lib")).into_iter();
        let mut folders: Vec<_> = pythons.map(|python| python.join("site-packages")).collect();
        folders.extend(
            cache
                .ends_with("node_modules")
                .then(|| copy.root.join(cache)),
        );
        let mut packages = folders.iter().flat_map(|folder| disk::entries(folder));
        packages.any(|package| {
            let is_package = package.file_name().is_some_and(|name| {
                !name.as_encoded_bytes().starts_with(b".") && name != "__pycache__"
            });
            is_package && !tidecell_core::worktree::moved(&package, &copy.root, target).exists()
        })
    };
    let note = |cache: &PathBuf| {
        format!(
            "The copy's {} had packages that the project's lacks. Install again",
            cache.display()
        )
    };
    copy.caches.iter().filter(has_new).map(note).collect()
}
