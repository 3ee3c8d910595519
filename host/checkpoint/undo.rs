//! Takes work back, in two steps: a plan is stored, and then carried out. A session's log notes it in between.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::git::GitPart;
use super::history::{History, Work};
use super::plan::{Mode, Plan, Stretch, present};
use super::project::Checkpoints;
use super::read::{Need, Reader};
use super::restore::{Restorer, remove_drafts};
use super::store::{Patience, Pruned, RowKind, Signature, Store};
use super::tree::{Change, Files, Id, Listing, Node, has_same_contents};
use super::{database, summary};
use crate::event::FileChange;
use crate::event::text::one_line;

/// In one line.
const MAX_NAMED: usize = 20;
const MAX_COMPARED: usize = 200;
/// For a busy store, before anything has begun. The user is waiting.
const PATIENCE: Duration = Duration::from_secs(10);
const UNANNOUNCED: &str =
    "Some of the work could not be followed, so all that changed while it ran counted as its doing";

/// What an undo or a redo did to the files.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Restored {
    /// The files that it changed, without their hunks.
    pub files: Vec<FileChange>,
    /// Whether it changed the repository's branches, tags or config.
    pub repository: bool,
    /// The refs that it moved, made or removed.
    pub refs: Vec<String>,
    /// What it could not restore, and where it has put what it removed or overwrote.
    pub notes: Vec<String>,
}

/// The [`Error`](crate::Error) of an undo or a redo that has changed nothing, and would go ahead if it were forced.
#[derive(Debug, thiserror::Error)]
#[error("nothing was done, as {why}. --force goes ahead, and keeps a copy of all that it removes or overwrites")]
#[non_exhaustive]
pub struct NeedsForce {
    /// Names the files, and what is the matter with them.
    pub why: String,
}

/// What is to be taken back.
#[derive(Clone, Copy)]
pub(crate) enum Reversal<'a> {
    Work(&'a [Work]),
    /// An earlier undo, by the name of its plan.
    Undo(&'a str),
}

#[derive(Serialize, Deserialize)]
struct StoredPlan {
    steps: Vec<Change>,
    /// The first is the snapshot of the state before it.
    snapshots: Vec<Id>,
}

/// A plan that is stored, and not yet carried out.
pub(crate) struct Prepared {
    id: Id,
    project: PathBuf,
    store: Store,
    steps: Vec<Change>,
    restored: Restored,
}

impl Checkpoints {
    /// Fails where [`prepare`](Self::prepare) would refuse once the session's calls have stopped.
    pub fn check(&self, reversal: Reversal) -> Result<()> {
        let patience = &Patience::at_most(PATIENCE);
        self.reading(&self.open(patience)?, patience, |reader| self.plan(reader, reversal, Mode::Preview).map(drop))
    }

    pub fn prepare(&self, reversal: Reversal, force: bool) -> Result<Prepared> {
        let patience = &Patience::at_most(PATIENCE);
        let store = self.open(patience)?;
        let (id, steps, restored) = self.reading(&store, patience, |reader| {
            let (plan, mut steps, restored) =
                self.plan(reader, reversal, if force { Mode::Forced } else { Mode::Careful })?;
            let mut now = plan.now;
            keep_what_goes(reader, &mut steps, &mut now)?;
            let stored = StoredPlan { steps, snapshots: vec![store.save(&flat(now))?] };
            let id = store.save(&stored)?;
            store.keep(stored.snapshots[0], true)?;
            store.keep(id, false)?;
            Ok((id, stored.steps, restored))
        })?;
        store.syncer().map_or(Ok(()), |sync| sync())?;
        Ok(Prepared { id, project: self.project().into(), store, steps, restored })
    }

    /// The rest of a plan whose process was killed. What has been changed since stays.
    pub fn prepare_rest(&self, name: &str) -> Result<Prepared> {
        let patience = &Patience::long();
        let store = self.open(patience)?;
        let (steps, restored) = self.reading(&store, patience, |reader| {
            let all = load(&store, name)?.steps;
            remove_drafts(&all);
            let mut plan = Plan::new(&store, self.project(), present(reader, all.iter())?, Mode::Careful);
            plan.finish(&all);
            let mut steps = plan.steps();
            drop_damaged(&store, &mut plan, &mut steps);
            let restored = self.report(&store, &plan, &steps)?;
            keep_what_goes(reader, &mut steps, &mut plan.now)?;
            Ok((steps, restored))
        })?;
        Ok(Prepared { id: store.find(name)?, project: self.project().into(), store, steps, restored })
    }

    fn plan<'a>(
        &self,
        reader: Reader<'a>,
        reversal: Reversal,
        mode: Mode,
    ) -> Result<(Plan<'a>, Vec<Change>, Restored)> {
        let (store, mut notes) = (reader.store, Vec::new());
        let mut plan = match reversal {
            Reversal::Work(work) => {
                let episodes = History { store, reader: Some(reader) }.episodes(work)?;
                notes.extend(episodes.iter().any(|episode| !episode.is_announced).then(|| UNANNOUNCED.into()));
                let changes = || episodes.iter().flat_map(|episode| &episode.changes);
                let mut plan = Plan::new(store, self.project(), present(reader, changes())?, mode);
                plan.note_unstored(changes());
                episodes.into_iter().rev().try_for_each(|episode| plan.revert_episode(episode))?;
                plan
            }
            Reversal::Undo(name) => {
                let StoredPlan { steps, snapshots } = load(store, name)?;
                let mut plan = Plan::new(store, self.project(), present(reader, steps.iter())?, mode);
                plan.revert(&Stretch::new(store.files(&store.listing(snapshots.first().copied())?)?, steps, true))?;
                plan
            }
        };
        plan.complete()?;
        let mut steps = plan.steps();
        let damaged = drop_damaged(store, &mut plan, &mut steps);
        let objections = [
            ("these have been changed again since", &(&plan.conflicts - &plan.doubts)),
            ("a program has these databases open", &plan.in_use),
            (
                "these may be somebody else's doing, since the run was cut short or another session was at work",
                &plan.doubts,
            ),
            ("the stored copies of these are damaged", &damaged),
        ];
        let named = objections.iter().filter(|(_, paths)| !paths.is_empty());
        let why: Vec<_> = named.map(|(what, paths)| format!("{what}: {}", self.named(paths))).collect();
        ensure!(why.is_empty() || mode == Mode::Forced, NeedsForce { why: why.join("; and ") });
        let mut restored = self.report(store, &plan, &steps)?;
        restored.notes.extend(notes);
        Ok((plan, steps, restored))
    }

    fn report(&self, store: &Store, plan: &Plan, steps: &[Change]) -> Result<Restored> {
        let mut files = summary::describe(store, steps.into(), MAX_COMPARED)?;
        files.iter_mut().for_each(|file| file.hunks.clear());
        let left = plan.left.iter().map(|(path, why)| format!("Not restored: {}, which is {why}", self.shown(path)));
        let mut notes: Vec<_> = left.collect();
        if !plan.caches.is_empty() {
            notes.push(format!(
                "These caches stay as they are, for a build or an install to renew: {}",
                self.named(&plan.caches)
            ));
        }
        Ok(Restored { files, repository: summary::touches_repository(steps), refs: plan.changed_refs(steps), notes })
    }

    fn shown(&self, path: &Path) -> String {
        one_line(&path.strip_prefix(self.project()).unwrap_or(path).to_string_lossy(), 500)
    }

    /// The user's own files come before git's.
    fn named(&self, paths: &BTreeSet<PathBuf>) -> String {
        let mut paths: Vec<_> = paths.iter().collect();
        paths.sort_by_key(|path| path.iter().any(|name| name == ".git"));
        let mut names: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| self.shown(path)).collect();
        if paths.len() > MAX_NAMED {
            names.push(format!("{} more", paths.len() - MAX_NAMED));
        }
        names.join(", ")
    }
}

fn load(store: &Store, name: &str) -> Result<StoredPlan> {
    let plan: StoredPlan = store.load(store.find(name)?)?;
    ensure!(plan.snapshots.first().map_or(Ok(false), |id| store.has(*id))?, Pruned);
    Ok(plan)
}

/// Checks all that the steps would write, and drops those that would write wrong bytes. Gives their paths.
fn drop_damaged(store: &Store, plan: &mut Plan, steps: &mut Vec<Change>) -> BTreeSet<PathBuf> {
    let is_damaged = |step: &&Change| match (&step.before, &step.after) {
        (Some(old), Some(new)) if has_same_contents(old, new) => false,
        (_, Some(new)) if new.kept().is_some() => !store.kept.is_intact(new, step.part() == Some(GitPart::Object)),
        (_, Some(new)) => new.chunks().unwrap_or_default().iter().any(|id| store.get(*id).is_err()),
        (_, None) => false,
    };
    let damaged: BTreeSet<_> = steps.iter().filter(is_damaged).map(|step| step.path.clone()).collect();
    let groups: BTreeSet<_> = damaged.iter().map(|path| database::main_file(path)).collect();
    steps.retain(|step| !groups.contains(database::main_file(&step.path)));
    plan.left.extend(damaged.iter().map(|path| (path.clone(), "damaged in the checkpoints".into())));
    damaged
}

/// So far, a large file has only been compared. A redo needs its bytes.
fn keep_what_goes(reader: Reader, steps: &mut [Change], now: &mut Files) -> Result<()> {
    for Change { path, before, after } in steps {
        let Some(old) = before.as_mut().filter(|old| old.size().is_some() && old.why_not_stored().is_some()) else {
            continue;
        };
        if !after.as_ref().is_some_and(|new| has_same_contents(old, new))
            && let Some(kept) = reader.look(path, old.git_depth, Need::Removal, None)?
            && has_same_contents(old, &kept)
        {
            *old = kept.clone();
            now.insert(path.clone(), kept);
        }
    }
    Ok(())
}

/// As a snapshot whose roots are all of its paths.
fn flat(files: Files) -> Listing {
    let alone = |node: Node| {
        if node.listing().is_some() { Node { git_depth: node.git_depth, ..Node::folder(node.mode) } } else { node }
    };
    let mut listing: Listing = files.into_iter().map(|(path, node)| (path.into(), alone(node))).collect();
    listing.sort_by(|a, b| a.0.cmp(&b.0));
    listing
}

impl Prepared {
    pub fn name(&self) -> String {
        hex::encode(self.id)
    }

    /// All that it removes or overwrites goes into the folder `displaced`.
    pub fn carry_out(self, displaced: &Path) -> Result<Restored> {
        let Self { id, project, store, steps, mut restored } = self;
        let notes = store.write(&Patience::long(), || {
            // Other sessions must not take these changes for theirs.
            let signature = Signature { work: id, run: fastrand::i64(..) };
            for Change { path, before, after } in &steps {
                store.close_row(
                    store.open_row(signature, None, RowKind::Path, path, before.as_ref())?,
                    after.as_ref(),
                )?;
            }
            Restorer::new(&store, &project, displaced).apply(&steps)
        })?;
        restored.notes.extend(notes);
        Ok(restored)
    }
}
