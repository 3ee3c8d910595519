//! Carries a merge's plan out, one whole file at a time.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{AtFlags, Mode, OFlags, mkdirat, openat, renameat, symlinkat, unlinkat};
use tidecell_core::event::FileChange;
use tidecell_core::home::create_private_dir;
use tidecell_policy::{Author, Irreversible, Journal, Policy, Touch, open_real_file};

use super::base::Version;
use super::entry::{Entry, Kind};
use super::plan::{MergePlan, Step};
use super::store::describe;
use crate::disk;

/// It is always the same, so that another try takes away what a kill has left.
const DRAFT: &str = ".tidecell-merge.tmp";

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
                let own = after.as_ref().filter(|_| folder == place);
                let mode = own.map_or(0o777, |own| own.entry.mode | 0o700);
                make_folder(folder, mode)
                    .with_context(|| format!("cannot make {}", folder.display()))?;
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

fn make_folder(place: &Path, mode: u32) -> io::Result<()> {
    let (folder, name) = disk::parent(place)?;
    Ok(mkdirat(folder, name, Mode::from_raw_mode(mode as _))?)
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

/// Writes a version below a folder of Tidecell's own, and gives its place.
pub(super) fn put_below(folder: &Path, path: &Path, version: &Version) -> Result<PathBuf> {
    create_private_dir(folder.join(path).parent().unwrap_or(folder))?;
    let place = folder.canonicalize()?.join(path);
    put(&place, version).with_context(|| format!("cannot write {}", place.display()))?;
    Ok(place)
}
