//! Gives the work on each message a journal of its own, and reports what that work has changed.
//!
//! A journal begins only once a call could change a file. The run never waits for the store: only
//! such calls do.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use tidecell_agent::{Checkpoint, Entry, Record};
use tidecell_checkpoint::{Checkpoints, Recorder, Work};
use tidecell_core::event::{EventKind, EventSender, Time};
use tidecell_policy::git::linked_folder;
use tidecell_toolbox::{Gate, Toolbox};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::session::Log;

/// How many files one event lists.
const MAX_LISTED: usize = 1_000;
/// How many of those have their lines counted.
const MAX_COMPARED: usize = 200;

pub(super) struct Checkpointer {
    checkpoints: Checkpoints,
    recorder: Arc<Recorder>,
    events: EventSender,
    /// The last message that has a journal, or is to get one.
    latest: Option<usize>,
    /// The messages whose journals are not logged yet. `first` is about the first of them.
    waiting: VecDeque<usize>,
    first: Option<JournalStart>,
    /// The journals that have been logged since the run was last at rest.
    logged: Vec<Work>,
    /// Cancelled when calls may change files.
    gate: CancellationToken,
    cancelled: CancellationToken,
    _cancel_with_run: DropGuard,
}

enum JournalStart {
    Running(JoinHandle<Option<String>>),
    Done(Option<String>),
}

impl Checkpointer {
    /// `None` if this run records nothing.
    pub fn new(toolbox: &Toolbox, events: &EventSender) -> Option<Self> {
        if !toolbox.records_changes() {
            return None;
        }
        let project = toolbox.policy().project().to_owned();
        let git = linked_folder(&project).filter(|git| !git.starts_with(&project));
        let checkpoints = Checkpoints::new(toolbox.home(), &project);
        let cancelled = CancellationToken::new();
        Some(Self {
            recorder: Recorder::new(
                checkpoints.clone(),
                toolbox.workspace(),
                git,
                events.clone(),
            ),
            checkpoints,
            events: events.clone(),
            latest: None,
            waiting: VecDeque::new(),
            first: None,
            logged: Vec::new(),
            gate: CancellationToken::new(),
            _cancel_with_run: cancelled.clone().drop_guard(),
            cancelled,
        })
    }

    /// Calls of the message before may still be at work, and what they change from now on goes with
    /// this one.
    pub fn note_message(&mut self, message: usize) {
        if self.latest.is_some() {
            self.begin(message);
        }
    }

    /// What calls that could change files must wait for.
    pub fn gate(&mut self, message: usize) -> Gate {
        self.begin(message);
        Gate {
            opened: self.gate.clone(),
            recorder: self.recorder.clone(),
        }
    }

    fn begin(&mut self, message: usize) {
        if self.latest.replace(message) == Some(message) {
            return;
        }
        if self.gate.is_cancelled() {
            self.gate = CancellationToken::new();
        }
        self.waiting.push_back(message);
        self.start_next();
    }

    fn start_next(&mut self) {
        if self.first.is_none() && !self.waiting.is_empty() {
            let recorder = self.recorder.clone();
            let cancelled = self.cancelled.clone();
            self.first = Some(JournalStart::Running(tokio::task::spawn_blocking(
                move || recorder.begin(&cancelled),
            )));
        }
    }

    /// Completes when a journal has begun. It is safe to cancel.
    pub async fn begun(&mut self) {
        let Some(JournalStart::Running(job)) = &mut self.first else {
            return std::future::pending().await;
        };
        self.first = Some(JournalStart::Done(job.await.ok().flatten()));
    }

    /// Logs a journal that has begun, and opens the gate after the last.
    pub async fn log_begun_journal(&mut self, log: &mut Log, toolbox: &Toolbox) -> Result<()> {
        let Some(JournalStart::Done(name)) = self
            .first
            .take_if(|first| matches!(first, JournalStart::Done(_)))
        else {
            return Ok(());
        };
        self.logged.extend(name.clone().map(Work::Journal));
        let checkpoint = Checkpoint {
            project: self.checkpoints.project().into(),
            name,
            starts: self.waiting.pop_front(),
            is_journal: true,
            ends: false,
            writable: toolbox.writable_paths(),
        };
        log.append(&Entry::new(Time::now(), Record::Checkpoint(checkpoint)))?;
        log.sync().await?;
        if self.waiting.is_empty() {
            self.gate.cancel();
        }
        self.start_next();
        Ok(())
    }

    /// Reports what the work has changed, once it is over.
    pub async fn report_changes(&mut self) -> Result<()> {
        self.latest = None;
        let checkpoints = self.checkpoints.clone();
        let work = std::mem::take(&mut self.logged);
        if work.is_empty() {
            return Ok(());
        }
        let describe = move || checkpoints.describe(&work, MAX_COMPARED);
        let described = tokio::task::spawn_blocking(describe).await?;
        if let Ok((mut files, repository)) = described
            && (repository || !files.is_empty())
        {
            files.dedup_by(|later, first| {
                let is_same_file = later.path == first.path;
                if is_same_file {
                    first.added += later.added;
                    first.removed += later.removed;
                }
                is_same_file
            });
            let more = files.len().saturating_sub(MAX_LISTED);
            files.truncate(MAX_LISTED);
            for file in &mut files {
                file.hunks.clear();
            }
            self.events.send(EventKind::FilesChanged {
                files,
                more,
                repository,
            });
        }
        Ok(())
    }

    /// Gives up a journal that waits for the store, as the calls that are being stopped would wait
    /// behind it.
    pub fn cancel(&self) {
        self.cancelled.cancel();
    }

    /// After the run's last call.
    pub async fn end(mut self) -> Result<()> {
        let recorder = self.recorder.clone();
        tokio::task::spawn_blocking(move || recorder.finish()).await?;
        self.report_changes().await
    }
}
