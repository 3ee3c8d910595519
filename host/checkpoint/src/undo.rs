//! Takes work back, in two steps: a plan is stored, and then carried out. A session's log notes it
//! in between.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::event::FileChange;
use tidecell_core::event::text::{list_first, one_line};

use super::checkpoints::Checkpoints;
use super::episodes::{EpisodeReader, Work};
use super::plan::{ChangeSet, ConflictMode, UndoPlan, present};
use super::read::Reader;
use super::restore::{Restorer, remove_drafts};
use super::store::{LockWait, Pruned, RowKind, Signature, Store};
use super::tree::{Change, Files, Id, Listing, Node};
use super::verify::{drop_damaged, keep_what_goes};
use super::{disk, summary};

/// How many paths one line names.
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

impl Restored {
    /// No file was restored, for the reason in `note`.
    pub fn nothing(note: String) -> Self {
        Self {
            notes: vec![note],
            ..Self::default()
        }
    }
}

/// The error of an undo or a redo that has changed nothing, and would go ahead if it were forced.
#[derive(Debug, thiserror::Error)]
#[error(
    "nothing was done, as {why}. --force goes ahead, and keeps a copy of all that it removes or \
     overwrites"
)]
#[non_exhaustive]
pub struct NeedsForce {
    /// Names the files, and what is the matter with them.
    pub why: String,
}

/// What is to be taken back.
#[derive(Clone, Copy)]
pub enum Reversal<'a> {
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
pub struct Prepared {
    id: Id,
    project: PathBuf,
    store: Store,
    steps: Vec<Change>,
    restored: Restored,
}

impl Checkpoints {
    /// Fails where [`prepare`](Self::prepare) would refuse once the session's calls have stopped.
    pub fn check(&self, reversal: Reversal) -> Result<()> {
        let lock_wait = &LockWait::at_most(PATIENCE);
        self.reading(&self.open(lock_wait)?, lock_wait, |reader| {
            self.plan(reader, reversal, ConflictMode::Preview).map(drop)
        })
    }

    pub fn prepare(&self, reversal: Reversal, force: bool) -> Result<Prepared> {
        let lock_wait = &LockWait::at_most(PATIENCE);
        let store = self.open(lock_wait)?;
        let (id, steps, restored) = self.reading(&store, lock_wait, |reader| {
            let conflict_mode = if force {
                ConflictMode::Forced
            } else {
                ConflictMode::Careful
            };
            let (mut plan, mut steps) = self.plan(reader, reversal, conflict_mode)?;
            if let Reversal::Undo(name) = reversal {
                let undo = load(&store, name)?;
                relink_into_store(&store, &undo.steps);
            }
            keep_what_goes(reader, &mut plan, &mut steps)?;
            let restored = self.report(&store, &plan, &steps)?;
            let stored = StoredPlan {
                steps,
                snapshots: vec![store.save(&flat(plan.now))?],
            };
            let id = store.save(&stored)?;
            store.keep(stored.snapshots[0], true)?;
            store.keep(id, false)?;
            Ok((id, stored.steps, restored))
        })?;
        if let Some(sync) = store.syncer() {
            sync()?;
        }
        Ok(Prepared {
            id,
            project: self.project().into(),
            store,
            steps,
            restored,
        })
    }

    /// The rest of a plan whose process was killed. What has been changed since stays.
    pub fn prepare_unfinished(&self, name: &str) -> Result<Prepared> {
        let lock_wait = &LockWait::long();
        let store = self.open(lock_wait)?;
        let (steps, restored) = self.reading(&store, lock_wait, |reader| {
            let all = load(&store, name)?.steps;
            remove_drafts(&all);
            let now = present(reader, all.iter())?;
            let mut plan = UndoPlan::new(&store, self.project(), now, ConflictMode::Careful);
            plan.finish(&all);
            let mut steps = plan.steps();
            drop_damaged(&store, &mut plan, &mut steps);
            keep_what_goes(reader, &mut plan, &mut steps)?;
            let restored = self.report(&store, &plan, &steps)?;
            Ok((steps, restored))
        })?;
        Ok(Prepared {
            id: store.find(name)?,
            project: self.project().into(),
            store,
            steps,
            restored,
        })
    }

    fn plan<'a>(
        &self,
        reader: Reader<'a>,
        reversal: Reversal,
        conflict_mode: ConflictMode,
    ) -> Result<(UndoPlan<'a>, Vec<Change>)> {
        let mut plan = match reversal {
            Reversal::Work(work) => self.plan_undo(reader, work, conflict_mode)?,
            Reversal::Undo(name) => self.plan_redo(reader, name, conflict_mode)?,
        };
        plan.complete()?;
        let mut steps = plan.steps();
        let damaged = drop_damaged(reader.store, &mut plan, &mut steps);
        let objections = self.objections(&plan, &damaged);
        ensure!(
            objections.is_empty() || conflict_mode == ConflictMode::Forced,
            NeedsForce {
                why: objections.join("; and ")
            }
        );
        Ok((plan, steps))
    }

    fn plan_undo<'a>(
        &self,
        reader: Reader<'a>,
        work: &[Work],
        conflict_mode: ConflictMode,
    ) -> Result<UndoPlan<'a>> {
        let store = reader.store;
        let journal = EpisodeReader {
            store,
            reader: Some(reader),
        };
        let episodes = journal.episodes(work)?;
        let changes = || episodes.iter().flat_map(|episode| &episode.changes);
        let now = present(reader, changes())?;
        let mut plan = UndoPlan::new(store, self.project(), now, conflict_mode);
        plan.note_unstored(changes());
        for episode in episodes.into_iter().rev() {
            plan.revert_episode(episode)?;
        }
        Ok(plan)
    }

    /// `name` is that of the undo's plan.
    fn plan_redo<'a>(
        &self,
        reader: Reader<'a>,
        name: &str,
        conflict_mode: ConflictMode,
    ) -> Result<UndoPlan<'a>> {
        let store = reader.store;
        let StoredPlan { steps, snapshots } = load(store, name)?;
        let now = present(reader, steps.iter())?;
        let mut plan = UndoPlan::new(store, self.project(), now, conflict_mode);
        let snapshot = store.listing(snapshots.first().copied())?;
        let before = store.files(&snapshot)?;
        plan.revert(&ChangeSet::new(before, steps, true))?;
        Ok(plan)
    }

    /// The reasons for which a plan goes ahead only if it is forced.
    fn objections(&self, plan: &UndoPlan, damaged: &BTreeSet<PathBuf>) -> Vec<String> {
        let changed_again = &plan.conflicts - &plan.doubts;
        let objections = [
            ("these have been changed again since", &changed_again),
            ("a program has these databases open", &plan.in_use),
            (
                "these may be somebody else's doing, as the run was cut short or others were at \
                 work on them too",
                &plan.doubts,
            ),
            ("the stored copies of these are damaged", damaged),
        ];
        objections
            .iter()
            .filter(|(_, paths)| !paths.is_empty())
            .map(|(what, paths)| format!("{what}: {}", self.named(paths)))
            .collect()
    }

    fn report(&self, store: &Store, plan: &UndoPlan, steps: &[Change]) -> Result<Restored> {
        let mut files = summary::describe(store, steps.into(), MAX_COMPARED)?;
        for file in &mut files {
            file.hunks.clear();
        }
        let left = plan
            .left
            .iter()
            .map(|(path, why)| format!("Not restored: {}, which is {why}", self.shown(path)));
        let mut notes: Vec<_> = left.collect();
        if !plan.caches.is_empty() {
            notes.push(format!(
                "Not restored: these caches, for a build or an install to renew: {}",
                self.named(&plan.caches)
            ));
        }
        if plan.has_unannounced {
            notes.push(UNANNOUNCED.into());
        }
        Ok(Restored {
            files,
            repository: summary::touches_repository(steps),
            refs: plan.changed_refs(steps),
            notes,
        })
    }

    fn shown(&self, path: &Path) -> String {
        let relative = path.strip_prefix(self.project()).unwrap_or(path);
        one_line(&relative.to_string_lossy(), 500)
    }

    /// The user's own files come before git's.
    fn named(&self, paths: &BTreeSet<PathBuf>) -> String {
        let mut paths: Vec<_> = paths.iter().collect();
        paths.sort_by_key(|path| path.iter().any(|name| name == ".git"));
        list_first(paths.iter().map(|path| self.shown(path)), MAX_NAMED)
    }
}

fn load(store: &Store, name: &str) -> Result<StoredPlan> {
    let plan: StoredPlan = store.load(store.find(name)?)?;
    let has_snapshot = match plan.snapshots.first() {
        Some(id) => store.has(*id)?,
        None => false,
    };
    ensure!(has_snapshot, Pruned);
    Ok(plan)
}

/// The store gives up its name for a file that has come back, unless other work needs it: programs
/// such as `gzip` refuse a file that has two.
fn unlink_from_store(store: &Store, steps: &[Change], uses: &HashMap<u64, usize>) {
    for step in steps.iter().filter(|step| step.part().is_none()) {
        if let Some(number) = step.after.as_ref().and_then(Node::kept)
            && uses.get(&number) == Some(&1)
            && disk::stat_real(&step.path).is_ok_and(|stat| store.kept.is_live(&stat))
        {
            let _ = std::fs::remove_file(store.kept.path(number));
        }
    }
}

/// Before a redo, the store takes back the names that [`unlink_from_store`] gave up.
fn relink_into_store(store: &Store, steps: &[Change]) {
    for Change { path, after, .. } in steps {
        if let Ok((folder, name)) = disk::parent(path)
            && let Ok(stat) = disk::stat_real(path)
            && after.as_ref().and_then(Node::kept) == Some(disk::identity(&stat))
            && store.kept.find(&stat).is_none()
        {
            store.kept.link(folder.as_fd(), name, &stat);
        }
    }
}

/// As a snapshot whose roots are all of its paths.
fn flat(files: Files) -> Listing {
    let alone = |node: Node| {
        if node.listing().is_some() {
            Node {
                git_depth: node.git_depth,
                ..Node::folder(node.mode)
            }
        } else {
            node
        }
    };
    let mut listing: Listing = files
        .into_iter()
        .map(|(path, node)| (path.into(), alone(node)))
        .collect();
    listing.sort_by(|a, b| a.0.cmp(&b.0));
    listing
}

impl Prepared {
    pub fn name(&self) -> String {
        hex::encode(self.id)
    }

    /// All that it removes or overwrites goes into the folder `displaced`.
    pub fn carry_out(self, displaced: &Path) -> Result<Restored> {
        let Self {
            id,
            project,
            store,
            steps,
            mut restored,
        } = self;
        let notes = store.write(&LockWait::long(), || {
            let has_kept = steps
                .iter()
                .any(|step| step.after.as_ref().and_then(Node::kept).is_some());
            let uses = if has_kept {
                store.uses_of_kept()?
            } else {
                HashMap::new()
            };
            // Other sessions must not take these changes for theirs.
            let signature = Signature {
                work: id,
                run: fastrand::i64(..),
            };
            for step in &steps {
                let before = step.before.as_ref();
                let row = store.open_row(signature, None, RowKind::Path, &step.path, before)?;
                store.close_row(row, step.after.as_ref())?;
            }
            let notes = Restorer::new(&store, &project, displaced).apply(&steps)?;
            unlink_from_store(&store, &steps, &uses);
            Ok(notes)
        })?;
        restored.notes.extend(notes);
        Ok(restored)
    }
}
