//! Watches one call: what it uses, what it is refused, and when it must stop.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::accesses::Accesses;
use super::autorun::AutorunFiles;
use super::journal::Recording;
use super::observer::{Observer, User};
use super::paths::GrantedPath;
use super::plugin::Policy;
use super::refusals::{Refusals, denial};
use crate::clock::{self, Stopwatch};
use crate::event::text::one_line;
use crate::event::{Content, Denial, Effect, Outcome, Status};
use crate::grant::Grant;
use crate::limit::{Limit, Limits, seconds};
use crate::sync::{drained, lock};

/// How long a call waits for its commands to be killed. Only a stuck kernel takes that long.
const WIND_DOWN: Duration = Duration::from_secs(5);
const STDERR_TAIL_BYTES: usize = 2_000;

/// The call must end now. The monitor knows why.
#[derive(Debug, thiserror::Error)]
#[error("the call was stopped")]
pub(crate) struct Stopped;

/// How one tool narrows its plugin's policy.
#[derive(Clone)]
pub(crate) struct Scope {
    pub effect: Effect,
    pub uses_files: bool,
    /// Whether later calls wait for it, which shortens its time.
    pub is_awaited: bool,
    pub limits: Limits,
}

pub(crate) struct Monitor {
    pub policy: Arc<Policy>,
    pub scope: Scope,
    pub observer: Arc<dyn Observer>,
    user: Arc<dyn User>,
    /// A call has one open question at a time.
    question_turn: tokio::sync::Mutex<()>,
    /// Commands and writes that must be over before the call has its result.
    pub tasks: TaskTracker,
    /// What may still be written before its private folder is measured again.
    pub(super) data_room: Mutex<u64>,
    pub(super) recording: Mutex<Recording>,
    pub(super) accesses: Mutex<Accesses>,
    /// From the guest's first change.
    pub(super) autorun: Mutex<Option<AutorunFiles>>,
    /// What the guest's last file operation was refused, if a grant would allow it.
    pub(super) liftable: Mutex<Option<Denial>>,
    seen: Mutex<Seen>,
    changed: Notify,
}

#[derive(Default)]
struct Seen {
    used: BTreeMap<Limit, u64>,
    refusals: Refusals,
    hint: Option<Denial>,
    /// For the result that the call gives if it goes into the background.
    background_notes: Vec<String>,
    stderr: Vec<u8>,
    /// Runs from when the call leaves its last queue.
    stopwatch: Option<Stopwatch>,
    /// The user's time does not count.
    is_paused: bool,
    paused_for: Duration,
    has_ended: bool,
    own_timeout: Option<f64>,
    breach: Option<String>,
}

impl Monitor {
    pub fn new(policy: Arc<Policy>, scope: Scope, observer: Arc<dyn Observer>, user: Arc<dyn User>) -> Arc<Self> {
        let (tasks, changed) = (TaskTracker::new(), Notify::new());
        Arc::new(Self {
            policy,
            scope,
            observer,
            user,
            question_turn: Default::default(),
            tasks,
            data_room: Mutex::default(),
            recording: Mutex::default(),
            accesses: Mutex::default(),
            autorun: Mutex::default(),
            liftable: Mutex::default(),
            seen: Mutex::default(),
            changed,
        })
    }

    pub fn granted_paths(&self) -> &[GrantedPath] {
        if self.scope.uses_files { &self.policy.latest().paths } else { &[] }
    }

    pub fn may_spawn(&self) -> bool {
        self.policy.latest().process && self.scope.effect == Effect::Acts && self.scope.uses_files
    }

    /// Starts the call's time, unless it runs already.
    pub fn start_clock(&self) {
        lock(&self.seen).stopwatch.get_or_insert_with(Stopwatch::start);
        self.changed.notify_one();
    }

    /// Fails once the call has ended, for work that cannot be dropped with it.
    pub fn check_running(&self) -> Result<(), Stopped> {
        if lock(&self.seen).has_ended { Err(Stopped) } else { Ok(()) }
    }

    /// Ends the call, and waits for its tasks.
    pub async fn wind_down(&self) {
        lock(&self.seen).has_ended = true;
        self.tasks.close();
        clock::timeout(WIND_DOWN, drained(&self.tasks)).await;
    }

    /// Counts `amount` against a limit, and stops the call if that breaks it.
    pub fn charge(&self, limit: Limit, amount: u64) -> Result<(), Stopped> {
        let mut seen = lock(&self.seen);
        let used = seen.used.entry(limit).or_default();
        *used = used.saturating_add(amount);
        let is_within = *used <= self.scope.limits.amount(limit);
        drop(seen);
        if is_within { Ok(()) } else { Err(self.stop(self.breach_of(limit))) }
    }

    pub fn breach_of(&self, limit: Limit) -> String {
        let (value, plugin) = (self.scope.limits.get(limit), &self.policy.plugin);
        let remedy = match (limit == Limit::TimeoutSeconds, self.policy.is_configurable) {
            (true, true) => format!(" Raise it with --timeout, or under [plugins.{plugin}.limits] in the config file."),
            (false, true) => format!(" Raise it under [plugins.{plugin}.limits] in the config file."),
            (true, false) => " Raise it with --timeout.".into(),
            (false, false) => String::new(),
        };
        format!("The call broke its limit {limit} = {value}.{remedy}")
    }

    pub fn stop(&self, message: String) -> Stopped {
        lock(&self.seen).breach.get_or_insert(message);
        self.changed.notify_one();
        Stopped
    }

    pub fn breach(&self) -> Option<String> {
        lock(&self.seen).breach.clone()
    }

    /// What a tool returned, unless that is too large, or the tool carried on past a limit.
    pub fn check_result(&self, returned: Outcome) -> Outcome {
        let size = |piece: &Content| match piece {
            Content::Text { text } | Content::Image { data: text, .. } => text.len(),
            Content::Other(block) => block.to_string().len(),
        };
        let _ = self.charge(Limit::ResultMb, returned.content.iter().map(size).sum::<usize>() as u64);
        self.breach().map_or(returned, |breach| Outcome::saying(Status::Error, breach))
    }

    pub fn set_timeout(&self, seconds: f64) {
        lock(&self.seen).own_timeout = Some(seconds.max(0.0));
        self.changed.notify_one();
    }

    /// Waits until the call has broken a limit.
    pub async fn expired(&self) -> Outcome {
        let limits = &self.scope.limits;
        let is_shorter = limits.get(Limit::EditTimeoutSeconds) < limits.get(Limit::TimeoutSeconds);
        let limit = if self.scope.is_awaited && is_shorter { Limit::EditTimeoutSeconds } else { Limit::TimeoutSeconds };
        loop {
            if let Some(breach) = self.breach() {
                return Outcome::saying(Status::Error, breach);
            }
            let (stopwatch, paused_for) = {
                let seen = lock(&self.seen);
                (seen.stopwatch.clone().filter(|_| !seen.is_paused), seen.paused_for)
            };
            let Some(stopwatch) = stopwatch else {
                self.changed.notified().await;
                continue;
            };
            let own = lock(&self.seen).own_timeout.filter(|own| *own < limits.get(limit));
            tokio::select! {
                biased;
                () = self.changed.notified() => continue,
                () = stopwatch.until(seconds(own.unwrap_or(limits.get(limit))) + paused_for) => {}
            }
            let message = match own {
                Some(own) => format!("Timed out after {own} s, as the call's own `timeout` asked."),
                None => format!("Timed out. {}", self.breach_of(limit)),
            };
            return Outcome::saying(Status::Timeout, message);
        }
    }

    pub fn progress(&self, message: &str, fraction: Option<f32>) -> Result<(), Stopped> {
        /// About what the event takes beside its text, so that empty messages are not free.
        const OVERHEAD: u64 = 64;

        self.charge(Limit::OutputMb, message.len() as u64 + OVERHEAD)?;
        let fraction = fraction.filter(|part| part.is_finite()).map(|part| part.clamp(0.0, 1.0));
        self.observer.progress(message, fraction);
        Ok(())
    }

    pub fn output(&self, text: &str) -> Result<(), Stopped> {
        self.charge(Limit::OutputMb, text.len() as u64)?;
        self.observer.output(text);
        Ok(())
    }

    pub fn log(&self, text: &str) -> Result<(), Stopped> {
        let bytes = text.as_bytes();
        self.charge(Limit::OutputMb, bytes.len() as u64)?;
        self.observer.log(text);
        let stderr = &mut lock(&self.seen).stderr;
        stderr.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
        stderr.drain(..stderr.len().saturating_sub(STDERR_TAIL_BYTES));
        Ok(())
    }

    /// Whether the call has neither printed anything nor been refused anything.
    pub fn is_untouched(&self) -> bool {
        let seen = lock(&self.seen);
        !seen.used.contains_key(&Limit::OutputMb) && seen.hint.is_none() && seen.refusals.denials().is_empty()
    }

    pub fn stderr_tail(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&lock(&self.seen).stderr).trim().to_owned()).filter(|tail| !tail.is_empty())
    }

    /// Reports that the plugin may not do `what`, unless it is given the grant or for the reason in `remedy`.
    pub fn deny(&self, what: &str, remedy: Result<Grant, String>) -> String {
        let denial = self.denial(what, remedy);
        self.report(&denial, None);
        denial.reason
    }

    /// As [`deny`](Self::deny), but reported only if the call then fails: runtimes look around as a matter of course.
    pub fn hint(&self, what: &str, remedy: Result<Grant, String>) {
        lock(&self.seen).hint = Some(self.denial(what, remedy));
    }

    pub fn denial(&self, what: &str, remedy: Result<Grant, String>) -> Denial {
        denial(&self.policy, what, remedy)
    }

    /// `incidental` is the host that a command tried, which [`weigh_refusals`](Self::weigh_refusals) looks for.
    pub fn report(&self, denial: &Denial, incidental: Option<String>) {
        if lock(&self.seen).refusals.add(denial, incidental) {
            self.observer.denied(denial);
        }
    }

    /// Reports what another machine's sandbox has refused.
    pub fn report_from_elsewhere(&self, grant: Option<Grant>, reason: &str) {
        let reason = self.policy.base.scrubber().scrub(&one_line(reason, 1_000)).into();
        self.report(&Denial::new(&self.policy.plugin, grant.map(String::from), reason), None);
    }

    pub fn denials(&self) -> Vec<Denial> {
        lock(&self.seen).refusals.denials()
    }

    /// For a server, whose refusals and accesses are news to each new call.
    pub fn forget_reports(&self) {
        *lock(&self.accesses) = Accesses::default();
        lock(&self.seen).refusals = Refusals::default();
    }

    /// Judges by the end of a command's output which refused connections mattered to it.
    pub fn weigh_refusals(&self, output: &str) {
        lock(&self.seen).refusals.weigh(output);
    }

    pub fn has_user(&self) -> bool {
        self.user.is_present()
    }

    pub fn has_keyboard(&self) -> bool {
        self.policy.is_builtin && self.user.has_keyboard()
    }

    /// Holds the call while the user is asked. Whether it may now try again.
    pub async fn ask(&self, denial: &Denial) -> bool {
        if !self.has_user() {
            return false;
        }
        let _turn = self.question_turn.lock().await;
        let _pause = Pause::new(self);
        let grant = denial.grant.as_ref().and_then(|grant| grant.parse::<Grant>().ok());
        let is_granted = || grant.as_ref().is_some_and(|grant| self.policy.latest().grants.contains(grant));
        let is_allowed = is_granted() || (self.user.ask(denial.clone()).await && (grant.is_none() || is_granted()));
        if is_allowed {
            lock(&self.seen).refusals.lift(denial);
        }
        is_allowed
    }

    /// As [`ask`](Self::ask), but nothing waits for the answer, so the call's time runs on.
    pub async fn offer(&self, denial: &Denial) {
        let _turn = self.question_turn.lock().await;
        self.user.ask(denial.clone()).await;
    }

    /// Gives the call's result now, and lets it go on in the background.
    pub fn detach(&self, note: &str) {
        let denials = lock(&self.seen).refusals.denials();
        denials.iter().for_each(|denial| self.observer.note(&denial.reason));
        let notes = std::mem::take(&mut lock(&self.seen).background_notes);
        notes.iter().for_each(|note| self.observer.note(note));
        self.observer.detach(note);
    }

    /// Says what matters only if the call stays: to the user, if the call already has its result.
    pub fn note_if_background(&self, note: String) {
        if self.observer.is_detached() {
            self.observer.warn(note.trim_matches(['[', ']']));
        } else {
            lock(&self.seen).background_notes.push(note);
        }
    }

    /// Whether its commands go on although the call has been stopped.
    pub fn is_left_running(&self) -> bool {
        let may_stay = self.policy.unconfined && self.policy.base.leaves_running;
        may_stay && self.observer.is_detached() && self.observer.is_run_over()
    }

    /// Adds what was refused to a call's result. The text of a success changes only if `tells_all`.
    pub fn explain_denials(&self, outcome: &mut Outcome, tells_all: bool) {
        let may_explain = outcome.status == Status::Error && self.breach().is_none();
        let hint = lock(&self.seen).hint.take();
        if let Some(hint) = hint
            && may_explain
            && !lock(&self.seen).refusals.has_cause()
        {
            self.report(&hint, None);
        }
        let seen = lock(&self.seen);
        if outcome.status == Status::Error && (seen.refusals.has_cause() || !outcome.denials.is_empty()) {
            outcome.status = Status::Denied;
        }
        outcome.denials.extend(seen.refusals.denials());
        if outcome.status != Status::Ok || tells_all {
            outcome.denials.iter().for_each(|denial| self.observer.note(&denial.reason));
        }
    }
}

/// Stops a call's time until it is dropped.
struct Pause<'a>(&'a Monitor, Stopwatch);

impl<'a> Pause<'a> {
    fn new(monitor: &'a Monitor) -> Self {
        lock(&monitor.seen).is_paused = true;
        monitor.changed.notify_one();
        Self(monitor, Stopwatch::start())
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        let mut seen = lock(&self.0.seen);
        seen.is_paused = false;
        seen.paused_for += self.1.elapsed();
        self.0.changed.notify_one();
    }
}
