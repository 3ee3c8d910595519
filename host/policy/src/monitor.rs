//! Watches one call: what it uses, what it is refused, and when it must stop.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidecell_core::clock;
use tidecell_core::event::{Denial, Effect, Outcome, Question, Status};
use tidecell_core::grant::Grant;
use tidecell_core::limit::{Limit, Limits};
use tidecell_core::sync::{drained, lock};
use tokio_util::task::TaskTracker;

use super::audit::Audit;
use super::call_clock::{CallClock, Timeout};
use super::guarded::{FileGuard, GuardState};
use super::meter::{Meter, Stopped};
use super::observer::{Observer, User};
use super::paths::GrantedPath;
use super::policy::Policy;
use super::probes::NamedPaths;
use super::recording::{Recording, RecordingState};
use super::refusals::Refusals;
use super::scratch::Scratch;

/// How long a call waits for its commands to be killed. Only a stuck kernel takes that long.
const WIND_DOWN: Duration = Duration::from_secs(5);
const STDERR_TAIL_BYTES: usize = 2_000;

/// How one tool narrows its plugin's policy.
#[derive(Clone)]
pub struct Scope {
    pub effect: Effect,
    pub uses_files: bool,
    /// Whether later calls wait for it, which shortens its time.
    pub is_awaited: bool,
    pub limits: Limits,
}

/// What each capability of one call asks and tells.
pub struct Monitor {
    pub policy: Arc<Policy>,
    pub scope: Scope,
    pub observer: Arc<dyn Observer>,
    pub clock: Arc<CallClock>,
    pub meter: Meter,
    pub refusals: Refusals,
    pub audit: Audit,
    pub scratch: Scratch,
    pub named_paths: NamedPaths,
    /// Commands and writes that must be over before the call has its result.
    pub tasks: TaskTracker,
    user: Arc<dyn User>,
    /// A call has one open question at a time.
    question_turn: tokio::sync::Mutex<()>,
    recording: Mutex<RecordingState>,
    guard: GuardState,
    /// For the result that the call gives if it goes into the background.
    background_notes: Mutex<Vec<String>>,
    stderr: Mutex<Vec<u8>>,
    has_ended: AtomicBool,
}

impl Monitor {
    pub fn new(
        policy: Arc<Policy>,
        scope: Scope,
        observer: Arc<dyn Observer>,
        user: Arc<dyn User>,
    ) -> Arc<Self> {
        Arc::new(Self {
            clock: Arc::default(),
            meter: Meter::new(policy.clone(), scope.limits.clone()),
            refusals: Refusals::new(policy.clone(), observer.clone()),
            audit: Audit::new(policy.clone(), observer.clone()),
            scratch: Scratch::new(),
            named_paths: NamedPaths::default(),
            tasks: TaskTracker::new(),
            policy,
            scope,
            observer,
            user,
            question_turn: Default::default(),
            recording: Mutex::default(),
            guard: GuardState::default(),
            background_notes: Mutex::default(),
            stderr: Mutex::default(),
            has_ended: AtomicBool::new(false),
        })
    }

    /// Tells the journal of the call's changes.
    pub fn recording(&self) -> Recording<'_> {
        Recording {
            monitor: self,
            state: &self.recording,
        }
    }

    /// Keeps the call from files that run unasked or hold tokens.
    pub fn guard(&self) -> FileGuard<'_> {
        FileGuard {
            monitor: self,
            state: &self.guard,
        }
    }

    pub fn granted_paths(&self) -> &[GrantedPath] {
        if self.scope.uses_files {
            &self.policy.latest().paths
        } else {
            &[]
        }
    }

    /// The user's folders that the call can write.
    pub fn writable_folders(&self) -> Vec<PathBuf> {
        let writable = self
            .policy
            .latest()
            .host_paths()
            .filter(|granted| granted.writable);
        writable.map(|granted| granted.path.clone()).collect()
    }

    pub fn may_spawn(&self) -> bool {
        self.policy.latest().process && self.scope.effect == Effect::Acts && self.scope.uses_files
    }

    /// Fails once the call has ended, for work that cannot be dropped with it.
    pub fn check_running(&self) -> Result<(), Stopped> {
        if self.has_ended.load(Ordering::SeqCst) {
            Err(Stopped)
        } else {
            Ok(())
        }
    }

    /// Ends the call, waits for its tasks, and deletes its scratch folder.
    pub async fn wind_down(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
        self.tasks.close();
        clock::timeout(WIND_DOWN, drained(&self.tasks)).await;
        self.scratch.remove().await;
    }

    /// Waits until the call has broken a limit.
    pub async fn expired(&self) -> Outcome {
        let limits = &self.scope.limits;
        let is_shorter = limits.get(Limit::EditTimeoutSeconds) < limits.get(Limit::TimeoutSeconds);
        let limit = if self.scope.is_awaited && is_shorter {
            Limit::EditTimeoutSeconds
        } else {
            Limit::TimeoutSeconds
        };
        let timeout = tokio::select! {
            biased;
            breach = self.meter.stopped() => return Outcome::saying(Status::Error, breach),
            timeout = self.clock.timed_out(limits.get(limit)) => timeout,
        };
        let message = match timeout {
            Timeout::Own(seconds) => {
                format!("Timed out after {seconds} s, as the call's own `timeout` asked.")
            }
            Timeout::Limit => format!("Timed out. {}", self.meter.breach_of(limit)),
        };
        Outcome::saying(Status::Timeout, message)
    }

    pub fn progress(&self, message: &str, fraction: Option<f32>) -> Result<(), Stopped> {
        /// About what the event takes beside its text, so that empty messages are not free.
        const OVERHEAD: u64 = 64;

        self.meter
            .charge(Limit::OutputMb, message.len() as u64 + OVERHEAD)?;
        let fraction = fraction
            .filter(|part| part.is_finite())
            .map(|part| part.clamp(0.0, 1.0));
        self.observer.progress(message, fraction);
        Ok(())
    }

    pub fn output(&self, text: &str) -> Result<(), Stopped> {
        self.meter.charge(Limit::OutputMb, text.len() as u64)?;
        self.observer.output(text);
        Ok(())
    }

    pub fn log(&self, text: &str) -> Result<(), Stopped> {
        let bytes = text.as_bytes();
        self.meter.charge(Limit::OutputMb, bytes.len() as u64)?;
        self.observer.log(text);
        let stderr = &mut *lock(&self.stderr);
        stderr.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
        stderr.drain(..stderr.len().saturating_sub(STDERR_TAIL_BYTES));
        Ok(())
    }

    /// Whether the call has neither printed anything nor been refused anything.
    pub fn is_untouched(&self) -> bool {
        !self.meter.has_charged(Limit::OutputMb) && self.refusals.is_empty()
    }

    pub fn stderr_tail(&self) -> Option<String> {
        let tail = String::from_utf8_lossy(&lock(&self.stderr))
            .trim()
            .to_owned();
        (!tail.is_empty()).then_some(tail)
    }

    /// For a server, whose refusals and accesses are news to each new call.
    pub fn forget_reports(&self) {
        self.audit.clear();
        self.refusals.clear();
    }

    pub fn has_user(&self) -> bool {
        self.user.is_present()
    }

    pub fn has_keyboard(&self) -> bool {
        self.policy.is_builtin && self.user.has_keyboard()
    }

    /// Holds the call while the user is asked. Whether they allow it.
    pub async fn ask(&self, question: Question) -> bool {
        if !self.has_user() {
            return false;
        }
        let _turn = self.question_turn.lock().await;
        let _pause = self.clock.pause();
        let Some(spelled) = question.grant().map(String::from) else {
            return self.user.ask(question).await;
        };
        let Ok(grant) = spelled.parse::<Grant>() else {
            return false;
        };
        let is_granted = || self.policy.latest().grants.contains(&grant);
        let is_allowed = is_granted() || (self.user.ask(question).await && is_granted());
        if is_allowed {
            self.refusals.lift(&spelled);
        }
        is_allowed
    }

    /// Asks for the grant that would lift a denial, if there is one. Whether the call may now try
    /// again.
    pub async fn ask_to_lift(&self, denial: &Denial) -> bool {
        match Question::to_lift(denial) {
            Some(question) => self.ask(question).await,
            None => false,
        }
    }

    /// As [`ask_to_lift`](Self::ask_to_lift), but nothing waits for the answer, so the call's time
    /// runs on.
    pub async fn offer(&self, denial: &Denial) {
        let Some(question) = Question::to_lift(denial) else {
            return;
        };
        let _turn = self.question_turn.lock().await;
        self.user.offer(question).await;
    }

    /// Gives the call's result now, and lets it go on in the background.
    pub fn detach(&self, note: &str) {
        for denial in self.refusals.denials() {
            self.observer.note(&denial.reason);
        }
        let notes = std::mem::take(&mut *lock(&self.background_notes));
        for note in notes {
            self.observer.note(&note);
        }
        self.observer.detach(note);
    }

    /// Says what matters only if the call stays: to the user, if the call already has its result.
    pub fn note_if_background(&self, note: String) {
        if self.observer.is_detached() {
            self.observer.warn(note.trim_matches(['[', ']']));
        } else {
            lock(&self.background_notes).push(note);
        }
    }

    /// Whether its commands go on although the call has been stopped.
    pub fn is_left_running(&self) -> bool {
        let may_stay = self.policy.unconfined && self.policy.base.leaves_running;
        may_stay && self.observer.is_detached() && self.observer.is_run_over()
    }

    /// Adds what was refused to a call's result. The text of a success changes only if `tells_all`.
    pub fn explain_denials(&self, outcome: &mut Outcome, tells_all: bool) {
        self.refusals.add_to(outcome, self.meter.breach().is_none());
        if outcome.status != Status::Ok || tells_all {
            for denial in &outcome.denials {
                self.observer.note(&denial.reason);
            }
        }
    }
}
