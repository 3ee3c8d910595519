//! Writes one run's changes into the journal.

mod targets;
mod unit;
mod units;
mod windows;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio_util::sync::CancellationToken;

use super::caches::Caches;
use super::git::GitFolders;
use super::project::Checkpoints;
use super::read::{Budget, Need, Reader};
use super::store::{Patience, Signature, Store, remove_unused_stores};
use crate::event::{EventKind, EventSender};
use crate::sandbox::policy::{Author, Irreversible, Journal, Touch, open_real_file};
use crate::sync::lock;
use targets::{HardLinks, Targets};
use unit::{Opening, QUIET};
use units::Units;
use windows::Windows;

/// How long a call's result waits for a busy store. Its rows are closed later if that is not enough.
const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

/// Every method blocks, unless it says otherwise.
pub(crate) struct Recorder {
    checkpoints: Checkpoints,
    workspace: PathBuf,
    git: GitFolders,
    /// For one warning. A server may hold on to this recorder, and must not keep the run's events from ending.
    events: Mutex<Option<EventSender>>,
    ended: CancellationToken,
    run: i64,
    calls: AtomicU64,
    state: Mutex<State>,
    /// Closes rows while their calls go on.
    closer: OnceLock<Thread>,
}

struct State {
    /// Or why the present message has no journal.
    message: Result<Message>,
    rows: OpenRows,
    /// What has been made since then, and so is not the user's to lose.
    made_unrecorded: Vec<PathBuf>,
}

/// The journal of the work on one message.
struct Message {
    store: Store,
    signature: Signature,
    budget: Budget,
    caches: Caches,
}

#[derive(Default)]
struct OpenRows {
    units: Units,
    windows: Windows,
}

impl Recorder {
    /// `linked` is the project's git folder, if that lies outside it. It does not block.
    pub fn new(checkpoints: Checkpoints, workspace: &Path, linked: Option<PathBuf>, events: EventSender) -> Arc<Self> {
        let message = Err(anyhow!("no message has begun"));
        Arc::new(Self {
            checkpoints,
            workspace: workspace.into(),
            git: GitFolders { linked },
            events: Mutex::new(Some(events)),
            ended: CancellationToken::new(),
            run: fastrand::i64(..),
            calls: AtomicU64::default(),
            state: Mutex::new(State { message, rows: OpenRows::default(), made_unrecorded: Vec::new() }),
            closer: OnceLock::new(),
        })
    }

    /// Changes belong to another message from now on. Gives the name of its journal, if it has one.
    pub fn begin(self: &Arc<Self>, cancelled: &CancellationToken) -> Option<String> {
        let mut state = lock(&self.state);
        let message = self.open_message(&mut state.rows, &Patience::until(cancelled));
        match &message {
            Ok(_) => {}
            Err(_) if cancelled.is_cancelled() => return None,
            Err(error) => {
                self.warn_of_no_journal(error);
                state.rows = OpenRows::default();
            }
        }
        state.message = message;
        state.made_unrecorded.clear();
        state.message.as_ref().ok().map(|message| hex::encode(message.signature.work))
    }

    fn open_message(self: &Arc<Self>, rows: &mut OpenRows, patience: &Patience) -> Result<Message> {
        remove_unused_stores(&self.checkpoints.folder);
        let store = self.checkpoints.open(patience)?;
        let mut signature = Signature { run: self.run, ..Signature::default() };
        getrandom::fill(&mut signature.work)?;
        let (budget, caches) = (Budget::new(&store), Caches::new(&store, &self.workspace)?);
        let message = Message { store, signature, budget, caches };
        message.write(rows, patience, |reader, rows| {
            reader.store.keep(signature.work, false)?;
            reader.store.close_rows_of_the_dead()?;
            rows.windows.hand_over(reader, &self.git, signature)?;
            rows.units.cut(reader, &self.git, signature)?;
            reader.store.prune()
        })?;
        if self.closer.get().is_none() {
            let recorder = Arc::downgrade(self);
            let closer =
                std::thread::Builder::new().name("journal".into()).spawn(move || close_when_quiet(&recorder))?;
            self.closer.get_or_init(|| closer.thread().clone());
        }
        Ok(message)
    }

    /// It does not block.
    pub fn for_call(self: &Arc<Self>, cancelled: CancellationToken) -> Arc<CallJournal> {
        let call = self.calls.fetch_add(1, Relaxed);
        Arc::new(CallJournal {
            recorder: self.clone(),
            call,
            cancelled,
            is_used: false.into(),
            links: Mutex::default(),
        })
    }

    /// Closes what is still open when the run ends. What a server changes after that is no message's work.
    pub fn finish(&self) {
        self.ended.cancel();
        lock(&self.events).take();
        let mut state = lock(&self.state);
        let (units, windows) = (state.rows.units.all_open(), state.rows.windows.all_open());
        self.close(&mut state, &units, &windows, CLOSING_PATIENCE);
    }

    fn close(
        &self,
        State { message, rows, .. }: &mut State,
        units: &[PathBuf],
        windows: &[PathBuf],
        patience: Duration,
    ) {
        let Some(message) = message.as_ref().ok().filter(|_| !units.is_empty() || !windows.is_empty()) else { return };
        // A row that stays open is in doubt, and an undo says so.
        let _ = message.write(rows, &Patience::at_most(patience), |reader, rows| {
            rows.units.close(reader, &self.git, units)?;
            if windows.is_empty() {
                return Ok(());
            }
            rows.windows.close(reader, &self.git, windows)?;
            rows.units.cut(reader, &self.git, message.signature)
        });
    }

    fn wake_closer(&self) {
        self.closer.get().inspect(|closer| closer.unpark());
    }

    fn warn_of_no_journal(&self, error: &anyhow::Error) {
        self.warn(format!("this work cannot be undone, and so may only make new files: {error:#}"));
    }

    fn warn(&self, warning: String) {
        if let Some(events) = lock(&self.events).take() {
            events.send(EventKind::warning(warning));
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.wake_closer();
    }
}

fn close_when_quiet(recorder: &Weak<Recorder>) {
    loop {
        std::thread::sleep(QUIET);
        let Some(own) = recorder.upgrade() else { return };
        let mut state = lock(&own.state);
        let (units, windows) = (state.rows.units.quiet(), state.rows.windows.unused());
        own.close(&mut state, &units, &windows, Duration::ZERO);
        let has_work = state.rows.units.has_open() || !state.rows.windows.unused().is_empty();
        let sync = state.message.as_ref().ok().and_then(|message| message.store.syncer());
        drop(state);
        drop(own);
        let _ = sync.map(|sync| sync());
        if !has_work {
            std::thread::park();
        }
    }
}

impl Message {
    /// What `work` has written before it fails is committed too, as `rows` has it already.
    fn write<T>(
        &self,
        rows: &mut OpenRows,
        patience: &Patience,
        work: impl FnOnce(Reader, &mut OpenRows) -> Result<T>,
    ) -> Result<T> {
        let reader = Reader { store: &self.store, budget: &self.budget, caches: &self.caches, patience };
        let mut has_begun = false;
        let committed = self.store.write(patience, || {
            has_begun = true;
            let done = work(reader, rows);
            self.caches.save(&self.store)?;
            Ok(done)
        });
        rows.units.let_changes_through();
        if has_begun && committed.is_err() {
            *rows = OpenRows::default();
        }
        committed?
    }

    fn why_not_kept(&self, path: &Path) -> String {
        if open_real_file(path).is_err() { "it cannot be read".into() } else { self.budget.explain() }
    }
}

/// One call's part of the journal.
pub(crate) struct CallJournal {
    recorder: Arc<Recorder>,
    call: u64,
    cancelled: CancellationToken,
    is_used: AtomicBool,
    links: Mutex<Option<HardLinks>>,
}

impl CallJournal {
    /// Whether it must be [ended](Self::end). It does not block.
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Notes what the call has left.
    pub fn end(&self) {
        let mut state = lock(&self.recorder.state);
        let (units, windows) = (state.rows.units.release(self.call), state.rows.windows.release(self.call));
        self.recorder.close(&mut state, &units, &windows, CLOSING_PATIENCE);
        self.recorder.wake_closer();
    }

    /// The inner error is a file that cannot be kept, and the outer one the store's.
    fn write<T>(
        &self,
        author: Author,
        work: impl FnOnce(Reader, &Message, &mut OpenRows) -> Result<Result<T, Irreversible>>,
    ) -> Result<Result<T, Irreversible>> {
        let State { message, rows, .. } = &mut *lock(&self.recorder.state);
        let message = message.as_mut().map_err(|error| anyhow!("{error:#}"))?;
        if !self.is_used.swap(true, Relaxed) {
            // Anybody may have made or removed one since the last call.
            message.caches = Caches::new(&message.store, &self.recorder.workspace)?;
        }
        self.recorder.wake_closer();
        // A server goes on when its call has ended.
        let cancelled = if author.policy.server.is_some() { &self.recorder.ended } else { &self.cancelled };
        message.write(rows, &Patience::until(cancelled), |reader, rows| work(reader, message, rows))
    }

    /// Without a journal, only a change that can destroy nothing of the user's goes ahead.
    fn judge_unrecorded(&self, touch: &Touch, author: Author, error: &anyhow::Error) -> Result<(), Irreversible> {
        if self.cancelled.is_cancelled() && author.policy.server.is_none() {
            return Err(Irreversible { path: touch.paths()[1].into(), why: format!("{error:#}") });
        }
        self.recorder.warn_of_no_journal(error);
        let made = &mut lock(&self.recorder.state).made_unrecorded;
        for path in touch.paths().into_iter().filter(|path| author.covers(path) && !author.may_lose(path)) {
            if made.iter().any(|own| path.starts_with(own)) {
                continue;
            }
            if path.symlink_metadata().is_err() {
                made.push(path.into());
            } else if !matches!(touch, Touch::Create(_)) {
                return Err(Irreversible { path: path.into(), why: format!("{error:#}") });
            }
        }
        Ok(())
    }

    /// The outermost folders of which work that announces nothing gets snapshots.
    fn folders_of(&self, author: Author, is_confined: bool) -> Vec<PathBuf> {
        let mut folders = author.folders.to_vec();
        if !is_confined {
            folders.push(self.recorder.checkpoints.project().into());
            folders.extend(self.recorder.git.linked.clone());
        }
        folders.retain(|folder| author.policy.base.check_grantable(folder).is_ok());
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        folders
    }
}

impl Journal for CallJournal {
    fn record(&self, touch: &Touch, author: Author) -> Result<Option<PathBuf>, Irreversible> {
        if self.recorder.ended.is_cancelled() || !touch.paths().into_iter().any(|path| author.covers(path)) {
            return Ok(None);
        }
        let recorded = self.write(author, |reader, message, rows| {
            let links = &mut *lock(&self.links);
            let Targets { mut paths, cache, .. } = Targets::of(touch, reader, author, links);
            // Or a large file that the work has just left would seem to have been changed since.
            if let Touch::Retime(path) = touch
                && rows.units.has(path)
            {
                paths.push((path.clone(), Need::Compare));
            }
            let (Author { is_command, is_swept, system_call, .. }, git) = (author, &self.recorder.git);
            let (signature, may_hold) = (message.signature, author.policy.server.is_some());
            let opening =
                Opening { reader, signature, git, call: self.call, is_command, is_swept, may_hold, system_call };
            for (path, need) in paths {
                if !rows.units.open(opening, &path, need)? && !author.may_lose(&path) {
                    return Ok(Err(Irreversible { why: message.why_not_kept(&path), path }));
                }
            }
            rows.units.expect(opening, touch)?;
            Ok(Ok(cache))
        });
        recorded.unwrap_or_else(|error| self.judge_unrecorded(touch, author, &error).map(|()| None))
    }

    fn record_all(&self, author: Author, is_confined: bool) -> Result<(), Irreversible> {
        if self.recorder.ended.is_cancelled() {
            return Ok(());
        }
        for folder in self.folders_of(author, is_confined) {
            let recorded = self.write(author, |reader, message, rows| {
                let (git, signature) = (&self.recorder.git, message.signature);
                let at_risk = rows.windows.open(reader, git, signature, self.call, &folder)?;
                rows.units.cut(reader, git, signature)?;
                let refusal = |path: &PathBuf| Irreversible { path: path.clone(), why: message.why_not_kept(path) };
                Ok(at_risk.iter().find(|path| !author.may_lose(path)).map(refusal).map_or(Ok(()), Err))
            });
            let refusal = match recorded {
                Ok(Ok(())) => continue,
                Ok(Err(refusal)) => refusal,
                Err(_) if author.may_lose(&folder) => continue,
                Err(error) => Irreversible { path: folder, why: format!("{error:#}") },
            };
            // The user has chosen to let what is not confined do anything.
            if is_confined || self.cancelled.is_cancelled() {
                return Err(refusal);
            }
            let Irreversible { path, why } = refusal;
            self.recorder.warn(format!("an unconfined change to {} may not be undone, as {why}", path.display()));
        }
        Ok(())
    }
}
