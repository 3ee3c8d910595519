//! What a session's work has changed, and taking that back together with the conversation.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use tidecell_agent::{Checkpoint, Entry, FilePlan, Record, Rewind};
use tidecell_checkpoint::worktree::Worktrees;
use tidecell_checkpoint::{Checkpoints, Pruned, Restored, Reversal, Work};
use tidecell_core::event::{FileChange, Part, Time};

use super::log::Log;
use super::store::Sessions;
use super::timeline::Timeline;

const UNCONFINED: &str =
    "If an unconfined command has changed anything outside the project, that stays";
const NO_UNDO: &str = "there is no undo to take back, or a message has followed it";
const NO_MERGE: &str = "there is no merge to take back";
const UNFINISHED: &str =
    "This finished what an earlier undo or redo had begun, and did nothing else";

/// What an undo or a redo did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rewound {
    /// The first message that was taken back, or brought back. For a merge it is empty.
    pub message: String,
    /// What it did to the files.
    #[serde(flatten)]
    pub restored: Restored,
}

/// The work on one message and on all later ones.
#[derive(Default)]
struct Span<'a> {
    project: Option<&'a Path>,
    work: Vec<Work>,
    /// What an undo of it cannot promise.
    gaps: BTreeSet<String>,
}

impl<'a> Span<'a> {
    fn from(timeline: &Timeline<'a>, message: usize) -> Result<Self> {
        let mut span = Self::default();
        for entry in &timeline.current {
            let Some(checkpoint) = checkpoint_of(entry) else {
                continue;
            };
            let Checkpoint {
                project,
                name,
                starts,
                is_journal,
                ..
            } = checkpoint;
            let Some(number) = starts.filter(|number| *number >= message) else {
                continue;
            };
            let Some(name) = name.clone() else {
                span.gaps.insert(format!(
                    "Not restored: the work on message {number}, which has no checkpoint"
                ));
                continue;
            };
            let earlier_project = span.project.replace(project);
            ensure!(
                earlier_project.is_none_or(|other| other == project),
                "the session moved to another project at message {number}. Take the work from \
                 there on first"
            );
            span.note_gaps_outside_project(checkpoint);
            let work = if *is_journal {
                Work::Journal(name)
            } else {
                snapshots_around(checkpoint, name, timeline.after(entry))
            };
            span.work.push(work);
        }
        if span.project.is_none() && span.gaps.is_empty() && has_changing_calls(timeline, message) {
            span.gaps
                .insert("Not restored: any file, as that work has no checkpoint".into());
        }
        Ok(span)
    }

    fn of_merges(timeline: &Timeline<'a>) -> Self {
        let mut span = Self::default();
        for (_, merge) in timeline.last_merges() {
            span.project = Some(&merge.project);
            span.work.push(Work::Journal(merge.journal.clone()));
        }
        span
    }

    fn note_gaps_outside_project(&mut self, checkpoint: &Checkpoint) {
        for path in &checkpoint.writable {
            if path.starts_with(&checkpoint.project) {
                continue;
            }
            if !checkpoint.is_journal {
                self.gaps.insert(format!(
                    "Not restored: any change in {}, outside the project",
                    path.display()
                ));
            } else if path.parent().is_none() {
                self.gaps.insert(UNCONFINED.into());
            }
        }
    }
}

fn checkpoint_of(entry: &Entry) -> Option<&Checkpoint> {
    match &entry.record {
        Record::Checkpoint(checkpoint) => Some(checkpoint),
        _ => None,
    }
}

/// The work between the snapshot `name`, which `start` logs, and the next one. `later` includes the
/// records that were undone, as the snapshot that ended this work may have gone with the message
/// that followed it.
fn snapshots_around(start: &Checkpoint, name: String, later: &[Entry]) -> Work {
    let next = later.iter().find_map(checkpoint_of);
    let next = next
        .filter(|next| next.project == start.project && next.name.is_some() && !next.is_journal);
    let end = next.filter(|next| next.ends);
    Work::Snapshots {
        before: name,
        after: next.and_then(|next| next.name.clone()),
        is_cut_short: end.is_none(),
        writable: end.unwrap_or(start).writable.clone(),
    }
}

impl Sessions {
    /// What the work on a message, counted from 1, and on all later ones has changed. It blocks.
    pub fn diff(&self, id: &str, from_message: usize) -> Result<Vec<FileChange>> {
        let session = self.read(id)?;
        let timeline = Timeline::of(&session.entries);
        if from_message != 1 {
            find_message(&timeline, from_message)?;
        }
        let Span {
            project: Some(project),
            work,
            ..
        } = Span::from(&timeline, from_message)?
        else {
            return Ok(Vec::new());
        };
        let (files, _) = Checkpoints::new(&self.home, project).describe(&work, usize::MAX)?;
        Ok(files)
    }

    /// Takes the files and the conversation back to before a message, counted from 1, or else the
    /// last one. If the session's worktree has been merged since that, it takes back the merge.
    ///
    /// Later changes are kept. Unless it is forced, it fails with [`NeedsForce`](crate::NeedsForce)
    /// if the work and a later change met in one file, or if a change may not be the work's. It
    /// blocks, and the session must not be running.
    pub fn undo(&self, id: &str, to_message: Option<usize>, force: bool) -> Result<Rewound> {
        let (mut log, entries) = self.lock(id)?;
        let timeline = Timeline::of(&entries);
        if let Some(rewound) = self.finish(&mut log, &timeline)? {
            return Ok(rewound);
        }
        if to_message.is_none() && timeline.last_merges().next().is_some() {
            let restored = self.unmerge(&mut log, &timeline, force)?;
            let message = String::new();
            return Ok(Rewound { message, restored });
        }
        let number = to_message.unwrap_or(timeline.messages().count());
        let message = find_message(&timeline, number)?.into();
        let Span {
            project,
            work,
            gaps,
        } = self.span_to_undo(&timeline, number)?;
        let reversal = project.map(|project| (project, Reversal::Work(&work)));
        let mut restored = self.rewind(&mut log, reversal, force, |files| Rewind::Undo {
            message: number,
            files,
        })?;
        restored.notes.extend(gaps);
        Ok(Rewound { message, restored })
    }

    /// Takes the last [`undo`](Self::undo) back, unless a message has been sent since.
    pub fn redo(&self, id: &str, force: bool) -> Result<Rewound> {
        let (mut log, entries) = self.lock(id)?;
        let timeline = Timeline::of(&entries);
        if let Some(rewound) = self.finish(&mut log, &timeline)?
            && matches!(timeline.unfinished, Some(Rewind::Redo { .. }))
        {
            return Ok(rewound);
        }
        let undone = timeline.undone.last().context(NO_UNDO)?;
        let reversal = undone
            .files
            .map(|plan| (&*plan.project, Reversal::Undo(&plan.name)));
        let restored = self.rewind(&mut log, reversal, force, |files| Rewind::Redo { files })?;
        // The redo of a merge leaves the copy with nothing that the project lacks.
        if undone.message().is_empty()
            && let Some(worktree) = Worktrees::new(&self.home).around(log.workspace())?
        {
            worktree.remove_if_unchanged()?;
        }
        Ok(Rewound {
            message: undone.message().into(),
            restored,
        })
    }

    /// Fails where [`undo`](Self::undo) would refuse. The session may be running.
    pub fn check_undo(&self, id: &str, to_message: Option<usize>, force: bool) -> Result<()> {
        let session = self.read(id)?;
        let timeline = Timeline::of(&session.entries);
        let Span { project, work, .. } = match to_message {
            None if timeline.last_merges().next().is_some() => Span::of_merges(&timeline),
            _ => {
                let number = to_message.unwrap_or(timeline.messages().count());
                find_message(&timeline, number)?;
                self.span_to_undo(&timeline, number)?
            }
        };
        match project {
            Some(project) if !force => self.check(project, Reversal::Work(&work)),
            _ => Ok(()),
        }
    }

    /// Fails where [`redo`](Self::redo) would refuse. The session may be running.
    pub fn check_redo(&self, id: &str, force: bool) -> Result<()> {
        let session = self.read(id)?;
        let timeline = Timeline::of(&session.entries);
        let undone = timeline.undone.last().context(NO_UNDO)?;
        match undone.files {
            Some(plan) if !force => self.check(&plan.project, Reversal::Undo(&plan.name)),
            _ => Ok(()),
        }
    }

    /// Work in a worktree that has gone since leaves no file to restore.
    fn span_to_undo<'a>(&self, timeline: &Timeline<'a>, message: usize) -> Result<Span<'a>> {
        let mut span = Span::from(timeline, message)?;
        let is_gone = |project: &mut &Path| {
            !project.exists() && Worktrees::new(&self.home).id_of(project).is_some()
        };
        if span.project.take_if(is_gone).is_some() {
            ensure!(
                !timeline.is_merged(),
                "that work has been merged. Undo the merge first, by giving no message's number"
            );
        }
        Ok(span)
    }

    /// Takes the last merge back. Its work goes into a worktree first, so that it stays to be had.
    fn unmerge(&self, log: &mut Log, timeline: &Timeline, force: bool) -> Result<Restored> {
        let Span { project, work, .. } = Span::of_merges(timeline);
        let project = project.context(NO_MERGE)?;
        if !force {
            self.check(project, Reversal::Work(&work))?;
        }
        self.give_back(log, timeline.last_merges().map(|(_, merge)| merge))?;
        let reversal = Some((project, Reversal::Work(&work)));
        let mut restored = self.rewind(log, reversal, force, |files| Rewind::Unmerge { files })?;
        restored.notes.push(format!(
            "The merge is taken back, and its work is in {} again",
            log.workspace().display()
        ));
        Ok(restored)
    }

    fn check(&self, project: &Path, reversal: Reversal) -> Result<()> {
        Checkpoints::new(&self.home, project)
            .check(reversal)
            .map_err(with_remedy)
    }

    fn rewind(
        &self,
        log: &mut Log,
        reversal: Option<(&Path, Reversal)>,
        force: bool,
        record: impl Fn(Option<FilePlan>) -> Rewind,
    ) -> Result<Restored> {
        let Some((project, reversal)) = reversal else {
            note(log, record(None))?;
            return Ok(Restored::default());
        };
        let prepared = match Checkpoints::new(&self.home, project).prepare(reversal, force) {
            Err(error) if error.is::<Pruned>() && force => {
                note(log, record(None))?;
                return Ok(Restored::nothing(format!(
                    "No file was restored, as {error}"
                )));
            }
            prepared => prepared.map_err(with_remedy)?,
        };
        let plan = FilePlan {
            project: project.into(),
            name: prepared.name(),
        };
        note(log, record(Some(plan)))?;
        let restored = prepared
            .carry_out(&self.folder_for_displaced(log))
            .context("it stopped halfway. Mend the cause, and run it again to finish")?;
        note(log, Rewind::Restored)?;
        Ok(restored)
    }

    fn folder_for_displaced(&self, log: &Log) -> PathBuf {
        self.folder
            .join(log.id())
            .join("undone")
            .join(Time::of_system().as_millis().to_string())
    }

    fn finish(&self, log: &mut Log, timeline: &Timeline) -> Result<Option<Rewound>> {
        let Some(mut restored) = self.restore_unfinished(log, timeline)? else {
            return Ok(None);
        };
        restored.notes.push(UNFINISHED.into());
        Ok(Some(Rewound {
            message: timeline.rewound.into(),
            restored,
        }))
    }

    /// Carries out the rest of an undo or a redo that was killed, if there is one.
    pub(super) fn restore_unfinished(
        &self,
        log: &mut Log,
        timeline: &Timeline,
    ) -> Result<Option<Restored>> {
        let Some(plan) = timeline.unfinished.and_then(Rewind::files) else {
            return Ok(None);
        };
        let restored =
            match Checkpoints::new(&self.home, &plan.project).prepare_unfinished(&plan.name) {
                Err(error) if error.is::<Pruned>() => Restored::nothing(error.to_string()),
                prepared => prepared?.carry_out(&self.folder_for_displaced(log))?,
            };
        note(log, Rewind::Restored)?;
        Ok(Some(restored))
    }
}

fn with_remedy(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Pruned>() {
        anyhow!("{error}. With --force, only the conversation changes")
    } else {
        error
    }
}

fn has_changing_calls(timeline: &Timeline, message: usize) -> bool {
    let start = timeline
        .messages()
        .nth(message.saturating_sub(1))
        .map_or(0, |(place, _)| place);
    let mut prefix = None;
    for (place, entry) in timeline.current.iter().enumerate() {
        match &entry.record {
            Record::Prefix { prefix: latest, .. } => prefix = Some(latest),
            Record::Response { response, .. } if place > start => {
                for call in Part::calls(&response.parts) {
                    if prefix.is_none_or(|prefix| !prefix.only_reads(&call.tool)) {
                        return true;
                    }
                }
            }
            _ => {}
        }
    }
    false
}

fn find_message<'a>(timeline: &Timeline<'a>, number: usize) -> Result<&'a str> {
    let count = timeline.messages().count();
    ensure!(count > 0, "the session has no message to take back");
    let found = number
        .checked_sub(1)
        .and_then(|place| timeline.messages().nth(place));
    let (_, text) = found.with_context(|| {
        format!("there is no message {number}. Give a number from 1 to {count}")
    })?;
    Ok(text)
}

fn note(log: &mut Log, rewind: Rewind) -> Result<()> {
    log.append(&Entry::new(Time::now(), Record::Rewind(rewind)))?;
    log.sync_now()
}
