//! Brings a worktree's changes back. The copy goes only once all of them have arrived, and a merge
//! that was killed is finished by running it again.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, symlinkat, unlinkat};
use serde::Serialize;
use tidecell_core::event::FileChange;
use tidecell_core::home::create_private_dir;
use tidecell_policy::{Author, Irreversible, Journal, Policy, Touch, open_real_file};

use super::base::Version;
use super::commits::Commits;
use super::entry::{Entry, Kind};
use super::git::Git;
use super::listing::Listing;
use super::plan::{Labels, MergeConflict, MergePlan, Step, is_unresolved};
use super::store::{Changes, Worktree, describe};
use super::update::FROM_PROJECT;
use crate::disk;

const FROM_WORKTREE: Labels = Labels {
    ours: "project",
    theirs: "worktree",
};
/// It is always the same, so that another try takes away what a kill has left.
const DRAFT: &str = ".tidecell-merge.tmp";

/// What a merge did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Merged {
    /// The files that it changed, without their hunks.
    pub files: Vec<FileChange>,
    /// How many commits it brought back.
    pub commits: usize,
    /// What it left to be resolved or kept aside, and why the copy stays, if it does.
    pub notes: Vec<String>,
}

/// Where a merge announces its changes, so that they can be undone.
#[derive(Clone, Copy)]
pub struct Journaling<'a> {
    pub journal: Option<&'a dyn Journal>,
    pub policy: &'a Policy,
}

impl Journaling<'_> {
    /// Before a change to a file in `folder`.
    pub(super) fn announce(&self, folder: &Path, touch: &Touch) -> Result<()> {
        let Some(journal) = self.journal else {
            return Ok(());
        };
        let recorded = journal.record(touch, self.author(&[folder.into()]));
        recorded.map(drop).map_err(refused)
    }

    /// Before changes to files in `folder` whose names are not known.
    pub(super) fn announce_all(&self, folder: &Path) -> Result<()> {
        let Some(journal) = self.journal else {
            return Ok(());
        };
        let recorded = journal.record_all(self.author(&[folder.into()]), true);
        recorded.map_err(refused)
    }

    fn author<'a>(&'a self, folders: &'a [PathBuf]) -> Author<'a> {
        Author {
            policy: self.policy,
            folders,
            is_command: false,
            is_swept: false,
            system_call: None,
        }
    }
}

fn refused(Irreversible { path, why }: Irreversible) -> anyhow::Error {
    anyhow!(
        "a change to {} could not be undone, as {why}",
        path.display()
    )
}

impl Worktree {
    /// `begin` is called once nothing stands in the way, and before the first change. With
    /// `marks_conflicts`, conflicts are left in the files. An ignored file that conflicts is put
    /// into the folder `aside`.
    #[doc(hidden)]
    pub fn merge<'a>(
        &self,
        marks_conflicts: bool,
        aside: &Path,
        begin: impl FnOnce() -> Result<Journaling<'a>>,
    ) -> Result<Merged> {
        let _alone = self.exclusive()?;
        let target = self.target();
        ensure!(
            target.is_dir(),
            "{} is gone. The work is in {}",
            target.display(),
            self.root().display()
        );
        self.check_resolved()?;
        let Changes {
            base,
            entries,
            paths,
        } = self.changes()?;
        let mut plan = MergePlan::new(target, FROM_WORKTREE);
        for path in &paths {
            plan.add(
                path,
                base.version(path)?,
                Version::at(&self.root().join(path))?,
            )?;
        }
        plan.check_shapes()?;
        let commits = match &self.record.start {
            Some(start) => Commits::find(self.root(), target, start)?,
            None => None,
        };

        // Both sides' builds and tests write such files, and nobody would resolve them.
        let mut ignored = Git::new(target).ignored(plan.conflicts.keys())?;
        let gone = plan
            .conflicts
            .keys()
            .filter(|path| !target.join(path).exists());
        ignored.extend(Git::new(self.root()).ignored(gone)?);
        let ignored: Vec<_> = plan
            .conflicts
            .extract_if(.., |path, _| ignored.contains(path))
            .collect();
        if !plan.conflicts.is_empty() && !marks_conflicts {
            bail!(MergeConflict {
                paths: plan.conflicts.into_keys().collect()
            });
        }
        let mut merged = Merged::default();
        (merged.notes, _) = plan.mark_conflicts()?;
        for (path, conflict) in ignored {
            merged
                .notes
                .extend(keep_aside(&path, conflict.theirs, aside)?);
        }

        let journaling = begin()?;
        let unfinished = "the merge stopped halfway, and the worktree is kept. Mend the cause, and \
                          merge again";
        merged.files = carry_out(&plan, Some(journaling)).context(unfinished)?;
        if let Some(commits) = &commits {
            let settled = if marks_conflicts { self.root() } else { target };
            merged.commits = commits
                .bring_back(settled, journaling)
                .context(unfinished)?;
        }

        let mut left = self.unmerged_commits(commits.as_ref().map(|commits| &*commits.tip))?;
        let repositories = &self.record.repositories;
        if Listing::of_copy(&self.home, self.root(), &base.entries, repositories)?.files != entries
        {
            left.push("changes that were made during the merge".into());
        }
        if left.is_empty() {
            self.remove()?;
        } else {
            merged.notes.push(format!(
                "The worktree stays in {}, as it also holds {}",
                self.root().display(),
                left.join(", ")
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
}

/// Gives the note that tells of it.
fn keep_aside(path: &Path, version: Option<Version>, aside: &Path) -> Result<Option<String>> {
    let Some(version) = version.filter(|version| !version.entry.is_folder()) else {
        return Ok(None);
    };
    create_private_dir(aside.join(path).parent().unwrap_or(aside))?;
    let place = aside.canonicalize()?.join(path);
    put(&place, &version)?;
    Ok(Some(format!(
        "Both sides have changed {}, which git ignores. The project's stays, and the other is in {}",
        path.display(),
        place.display()
    )))
}

/// Gives the files that it has changed.
pub(super) fn carry_out(
    plan: &MergePlan,
    journaling: Option<Journaling>,
) -> Result<Vec<FileChange>> {
    let announce = |touch| match &journaling {
        Some(journaling) => journaling.announce(plan.root, &touch),
        None => Ok(()),
    };
    let is_folder =
        |side: &Option<Version>| side.as_ref().is_some_and(|side| side.entry.is_folder());
    for (path, step) in plan.steps.iter().rev() {
        let goes = step.after.is_none() || is_folder(&step.before) != is_folder(&step.after);
        if goes && let Some(before) = &step.before {
            let place = plan.root.join(path);
            announce(Touch::Remove(place.clone()))?;
            check_untouched(&place, before)?;
            remove(&place, before).with_context(|| format!("cannot remove {}", place.display()))?;
        }
    }
    let mut files = Vec::new();
    for (path, Step { before, after }) in &plan.steps {
        let place = plan.root.join(path);
        let [old, new] = [before, after].map(|side| side.as_ref().filter(|_| !is_folder(side)));
        if after.is_some() {
            let folders = place.ancestors().skip(new.is_some().into());
            let missing: Vec<_> = folders
                .take_while(|folder| !disk::is_real_folder(folder))
                .collect();
            for folder in missing.into_iter().rev() {
                announce(Touch::Create(folder.into()))?;
                make_folder(folder).with_context(|| format!("cannot make {}", folder.display()))?;
            }
        }
        if let Some(new) = new {
            announce(Touch::Replace(place.clone()))?;
            match old {
                Some(old) => check_untouched(&place, old)?,
                None => ensure!(Entry::at(&place)?.is_none(), changed_meanwhile(&place)),
            }
            put(&place, new).with_context(|| format!("cannot write {}", place.display()))?;
        }
        if old.is_some() || new.is_some() {
            let mut change = describe(&place, old, new);
            change.hunks.clear();
            files.push(change);
        }
    }
    Ok(files)
}

fn check_untouched(place: &Path, planned: &Version) -> Result<()> {
    ensure!(
        planned.entry.is_folder() || Entry::at(place)?.as_ref() == Some(&planned.entry),
        changed_meanwhile(place)
    );
    Ok(())
}

fn changed_meanwhile(place: &Path) -> String {
    format!("somebody has just changed {}", place.display())
}

fn make_folder(place: &Path) -> io::Result<()> {
    let (folder, name) = disk::parent(place)?;
    Ok(mkdirat(folder, name, Mode::from_raw_mode(0o777))?)
}

/// A folder stays if it holds anything else, such as a cache or a new file of the user's.
fn remove(place: &Path, version: &Version) -> io::Result<()> {
    let (folder, name) = disk::parent(place)?;
    if version.entry.is_folder() {
        let _ = unlinkat(folder, name, AtFlags::REMOVEDIR);
        return Ok(());
    }
    Ok(unlinkat(folder, name, AtFlags::empty())?)
}

/// Replaces a file in one step. It gets the present time, so that builds notice it.
fn put(place: &Path, version: &Version) -> io::Result<()> {
    let (folder, name) = disk::parent(place)?;
    let _ = unlinkat(&folder, DRAFT, AtFlags::empty());
    let write = || {
        if let Kind::Link(target) = &version.entry.kind {
            return Ok(symlinkat(target, &folder, DRAFT)?);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut draft = File::from(openat(&folder, DRAFT, flags, Mode::RUSR | Mode::WUSR)?);
        match version
            .place
            .as_ref()
            .filter(|_| !version.entry.is_small_file())
        {
            Some(source) => drop(io::copy(&mut open_real_file(source)?, &mut draft)?),
            None => draft.write_all(&version.contents)?,
        }
        draft.set_permissions(Permissions::from_mode(version.entry.mode))?;
        // The copy, which is the only other one, is about to be deleted.
        draft.sync_data()
    };
    let replaced = write().and_then(|()| Ok(renameat(&folder, DRAFT, &folder, name)?));
    if replaced.is_err() {
        let _ = unlinkat(&folder, DRAFT, AtFlags::empty());
    }
    replaced
}
