//! The recorder of one run: it begins each message's journal, and closes rows while their calls go
//! on.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::Thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use tidecell_core::event::{EventKind, EventSender};
use tidecell_core::sync::lock;
use tidecell_policy::open_real_file;
use tokio_util::sync::CancellationToken;

use super::unit::QUIET;
use super::units::Units;
use super::windows::Windows;
use crate::caches::Caches;
use crate::checkpoints::Checkpoints;
use crate::git::GitFolders;
use crate::read::{Budget, Reader};
use crate::store::{LockWait, Signature, Store, remove_unused_stores};

/// How long a call's result waits for a busy store. Its rows are closed later if that is not
/// enough.
pub(super) const CLOSING_PATIENCE: Duration = Duration::from_secs(5);

/// Every method blocks, unless it says otherwise.
pub struct Recorder {
    pub(super) checkpoints: Checkpoints,
    pub(super) workspace: PathBuf,
    pub(super) git: GitFolders,
    /// For one warning. A server may hold on to this recorder, and must not keep the run's events
    /// from ending.
    events: Mutex<Option<EventSender>>,
    pub(super) ended: CancellationToken,
    run: i64,
    pub(super) calls: AtomicU64,
    pub(super) state: Mutex<RecorderState>,
    /// Closes rows while their calls go on.
    closer: OnceLock<Thread>,
}

pub(super) struct RecorderState {
    /// The error says why the present message has no journal.
    pub message: Result<MessageJournal>,
    pub rows: OpenRows,
    /// What has been made without a journal, and so is not the user's to lose.
    pub made_unrecorded: Vec<PathBuf>,
}

/// The journal of the work on one message.
pub(super) struct MessageJournal {
    pub store: Store,
    pub signature: Signature,
    pub budget: Budget,
    pub caches: Caches,
}

#[derive(Default)]
pub(super) struct OpenRows {
    pub units: Units,
    pub windows: Windows,
}

impl Recorder {
    /// `linked` is the project's git folder, if that lies outside it. It does not block.
    pub fn new(
        checkpoints: Checkpoints,
        workspace: &Path,
        linked: Option<PathBuf>,
        events: EventSender,
    ) -> Arc<Self> {
        let message = Err(anyhow!("no message has begun"));
        Arc::new(Self {
            checkpoints,
            workspace: workspace.into(),
            git: GitFolders { linked },
            events: Mutex::new(Some(events)),
            ended: CancellationToken::new(),
            run: fastrand::i64(..),
            calls: AtomicU64::default(),
            state: Mutex::new(RecorderState {
                message,
                rows: OpenRows::default(),
                made_unrecorded: Vec::new(),
            }),
            closer: OnceLock::new(),
        })
    }

    /// Changes belong to another message from now on. Gives the name of its journal, if it has one.
    pub fn begin(self: &Arc<Self>, cancelled: &CancellationToken) -> Option<String> {
        let mut state = lock(&self.state);
        let message = self.open_message(&mut state.rows, &LockWait::until(cancelled));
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
        state
            .message
            .as_ref()
            .ok()
            .map(|message| hex::encode(message.signature.work))
    }

    fn open_message(
        self: &Arc<Self>,
        rows: &mut OpenRows,
        lock_wait: &LockWait,
    ) -> Result<MessageJournal> {
        remove_unused_stores(&self.checkpoints.folder);
        let store = self.checkpoints.open(lock_wait)?;
        let mut signature = Signature {
            run: self.run,
            ..Signature::default()
        };
        getrandom::fill(&mut signature.work)?;
        let budget = Budget::new(&store);
        let caches = Caches::new(&store, &self.workspace)?;
        let message = MessageJournal {
            store,
            signature,
            budget,
            caches,
        };
        message.write(rows, lock_wait, |reader, rows| {
            reader.store.keep(signature.work, false)?;
            reader.store.close_rows_of_dead_processes()?;
            rows.windows.reopen_for(reader, &self.git, signature)?;
            rows.units.cut(reader, &self.git, signature)?;
            reader.store.prune()
        })?;
        if self.closer.get().is_none() {
            let recorder = Arc::downgrade(self);
            let closer = std::thread::Builder::new()
                .name("journal".into())
                .spawn(move || close_when_quiet(&recorder))?;
            self.closer.get_or_init(|| closer.thread().clone());
        }
        Ok(message)
    }

    /// Closes what is still open when the run ends. What a server changes after that is no
    /// message's work.
    pub fn finish(&self) {
        self.ended.cancel();
        lock(&self.events).take();
        let mut state = lock(&self.state);
        let units = state.rows.units.all_open();
        let windows = state.rows.windows.all_open();
        self.close(&mut state, &units, &windows, CLOSING_PATIENCE);
    }

    pub(super) fn close(
        &self,
        state: &mut RecorderState,
        units: &[PathBuf],
        windows: &[PathBuf],
        lock_wait: Duration,
    ) {
        let RecorderState { message, rows, .. } = state;
        let Ok(message) = message.as_ref() else {
            return;
        };
        if units.is_empty() && windows.is_empty() {
            return;
        }
        // A row that stays open is in doubt, and an undo says so.
        let _ = message.write(rows, &LockWait::at_most(lock_wait), |reader, rows| {
            rows.units.close(reader, &self.git, units)?;
            if windows.is_empty() {
                return Ok(());
            }
            rows.windows.close(reader, &self.git, windows)?;
            rows.units.cut(reader, &self.git, message.signature)
        });
    }

    pub(super) fn wake_closer(&self) {
        if let Some(closer) = self.closer.get() {
            closer.unpark();
        }
    }

    pub(super) fn warn_of_no_journal(&self, error: &anyhow::Error) {
        self.warn(format!(
            "this work cannot be undone, and so may only make new files: {error:#}"
        ));
    }

    pub(super) fn warn(&self, warning: String) {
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

fn close_when_quiet(weak: &Weak<Recorder>) {
    loop {
        std::thread::sleep(QUIET);
        let Some(recorder) = weak.upgrade() else {
            return;
        };
        let mut state = lock(&recorder.state);
        let units = state.rows.units.quiet();
        let windows = state.rows.windows.unused();
        recorder.close(&mut state, &units, &windows, Duration::ZERO);
        let has_work = state.rows.units.has_open() || !state.rows.windows.unused().is_empty();
        let sync = state
            .message
            .as_ref()
            .ok()
            .and_then(|message| message.store.syncer());
        drop(state);
        drop(recorder);
        if let Some(sync) = sync {
            let _ = sync();
        }
        if !has_work {
            std::thread::park();
        }
    }
}

impl MessageJournal {
    /// What `work` has written before it fails is committed too, as `rows` has it already.
    pub fn write<T>(
        &self,
        rows: &mut OpenRows,
        lock_wait: &LockWait,
        work: impl FnOnce(Reader, &mut OpenRows) -> Result<T>,
    ) -> Result<T> {
        let reader = Reader {
            store: &self.store,
            budget: &self.budget,
            caches: &self.caches,
            lock_wait,
        };
        let mut has_begun = false;
        let committed = self.store.write(lock_wait, || {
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

    pub fn why_not_kept(&self, path: &Path) -> String {
        if open_real_file(path).is_err() {
            "it cannot be read".into()
        } else {
            self.budget.explain()
        }
    }
}
