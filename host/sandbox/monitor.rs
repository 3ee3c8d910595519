//! Watches one call: what it uses, what it is refused, and when it must stop.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;
use tokio::time::Instant;

use super::limits::seconds;
use super::{Access, Limit};
use crate::event::{Content, Denial, Effect, Outcome, Status, text};
use crate::grant::Grant;
use crate::sync::lock;

/// A guest that probes in a loop should not flood the user.
const MAX_DENIALS: usize = 16;
const STDERR_TAIL_BYTES: usize = 2_000;

/// Receives what a call shows while it runs.
pub(crate) trait Observer: Send + Sync {
    fn output(&self, text: &str);
    fn progress(&self, message: &str, fraction: Option<f32>);
    fn denied(&self, denial: &Denial);
    fn warn(&self, message: &str);
    fn detach(&self, note: &str);
}

/// The call must end now. The monitor knows why.
#[derive(Debug, thiserror::Error)]
#[error("the call was stopped")]
pub(crate) struct Stopped;

pub(crate) struct Monitor {
    pub access: Arc<Access>,
    pub(super) effect: Effect,
    pub(super) observer: Arc<dyn Observer>,
    seen: Mutex<Seen>,
    changed: Notify,
}

#[derive(Default)]
struct Seen {
    used: BTreeMap<Limit, u64>,
    denials: Vec<Denial>,
    hint: Option<Denial>,
    stderr: Vec<u8>,
    own_timeout: Option<f64>,
    breach: Option<String>,
}

impl Monitor {
    pub fn new(access: Arc<Access>, effect: Effect, observer: Arc<dyn Observer>) -> Arc<Self> {
        Arc::new(Self { access, effect, observer, seen: Mutex::default(), changed: Notify::new() })
    }

    pub(super) fn may_spawn(&self) -> bool {
        self.access.process && self.effect == Effect::Acts
    }

    /// Counts `amount` against a limit, and stops the call if that breaks it.
    pub(super) fn charge(&self, limit: Limit, amount: u64) -> Result<(), Stopped> {
        let mut seen = lock(&self.seen);
        let used = seen.used.entry(limit).or_default();
        *used = used.saturating_add(amount);
        let is_within = *used <= self.access.limits.amount(limit);
        drop(seen);
        if is_within { Ok(()) } else { Err(self.stop(self.breach_of(limit))) }
    }

    pub(super) fn breach_of(&self, limit: Limit) -> String {
        let (value, plugin) = (self.access.limits.get(limit), &self.access.plugin);
        let flag = if limit == Limit::TimeoutSeconds { "with --timeout, or " } else { "" };
        format!(
            "The call broke its limit {limit} = {value}. Raise it {flag}under [plugins.{plugin}.limits] in the config file."
        )
    }

    pub(super) fn stop(&self, message: String) -> Stopped {
        lock(&self.seen).breach.get_or_insert(message);
        self.changed.notify_one();
        Stopped
    }

    pub(super) fn breach(&self) -> Option<String> {
        lock(&self.seen).breach.clone()
    }

    /// What a guest returned, unless that is too large, or the guest carried on past a limit.
    pub fn judge(&self, returned: Outcome) -> Outcome {
        let size = |piece: &Content| match piece {
            Content::Text { text } | Content::Image { data: text, .. } => text.len(),
            Content::Other(block) => block.to_string().len(),
        };
        let _ = self.charge(Limit::ResultMb, returned.content.iter().map(size).sum::<usize>() as u64);
        self.breach().map_or(returned, |breach| Outcome::saying(Status::Error, breach))
    }

    pub(super) fn set_timeout(&self, seconds: f64) {
        lock(&self.seen).own_timeout = Some(seconds.max(0.0));
        self.changed.notify_one();
    }

    /// Waits until the call, which starts now, has broken a limit.
    pub async fn expired(&self) -> Outcome {
        let started = Instant::now();
        let limits = &self.access.limits;
        let is_shorter = limits.get(Limit::EditTimeoutSeconds) < limits.get(Limit::TimeoutSeconds);
        let is_awaited = self.access.ordering(self.effect) == Effect::Edits;
        let limit = if is_awaited && is_shorter { Limit::EditTimeoutSeconds } else { Limit::TimeoutSeconds };
        loop {
            if let Some(breach) = self.breach() {
                return Outcome::saying(Status::Error, breach);
            }
            let own = lock(&self.seen).own_timeout.filter(|own| *own < limits.get(limit));
            let deadline = started + seconds(own.unwrap_or(limits.get(limit)));
            if tokio::time::timeout_at(deadline, self.changed.notified()).await.is_err() {
                let message = match own {
                    Some(own) => format!("Timed out after {own} s, as the call's own `timeout` asked."),
                    None => format!("Timed out. {}", self.breach_of(limit)),
                };
                return Outcome::saying(Status::Timeout, message);
            }
        }
    }

    pub(super) fn output(&self, text: &str) -> Result<(), Stopped> {
        self.charge(Limit::OutputMb, text.len() as u64)?;
        self.observer.output(text);
        Ok(())
    }

    pub(super) fn stderr(&self, bytes: &[u8]) -> Result<(), Stopped> {
        self.charge(Limit::OutputMb, bytes.len() as u64)?;
        let stderr = &mut lock(&self.seen).stderr;
        stderr.extend(&bytes[bytes.len().saturating_sub(STDERR_TAIL_BYTES)..]);
        stderr.drain(..stderr.len().saturating_sub(STDERR_TAIL_BYTES));
        Ok(())
    }

    pub fn stderr_tail(&self) -> Option<String> {
        Some(String::from_utf8_lossy(&lock(&self.seen).stderr).trim().to_owned()).filter(|tail| !tail.is_empty())
    }

    /// Reports that the plugin may not do `what`, unless it is given the grant or for the reason in `remedy`.
    pub(super) fn deny(&self, what: &str, remedy: Result<Grant, String>) -> String {
        let denial = self.denial(what, remedy);
        let reason = denial.reason.clone();
        self.report(denial);
        reason
    }

    /// As [`deny`](Self::deny), but reported only if the call then fails: runtimes look around as a matter of course.
    pub(super) fn hint(&self, what: &str, remedy: Result<Grant, String>) {
        lock(&self.seen).hint = Some(self.denial(what, remedy));
    }

    fn denial(&self, what: &str, remedy: Result<Grant, String>) -> Denial {
        let Access { plugin, is_builtin, ground, .. } = &*self.access;
        let clean = |text: &str| ground.scrubber.scrub(&text::one_line(text, 500)).into_owned();
        let what = format!("{plugin} may not {}", clean(what));
        let (grant, reason) = match remedy {
            Ok(grant) => {
                let grant = ground.scrubber.scrub(&grant.to_string()).into_owned();
                let flag = if *is_builtin { grant.clone() } else { format!("{plugin}={grant}") };
                let is_bare = flag.chars().all(|c| c.is_alphanumeric() || "=:/._-@".contains(c));
                let quoted = if is_bare { flag.as_str().into() } else { shlex::try_quote(&flag).unwrap_or_default() };
                (Some(grant), format!("{what}. To allow it, add: --allow {quoted}"))
            }
            Err(why) => (None, format!("{what}: {}.", clean(&why))),
        };
        Denial { plugin: plugin.clone(), grant, reason }
    }

    fn report(&self, denial: Denial) {
        let mut seen = lock(&self.seen);
        let is_same = |old: &Denial| old.reason == denial.reason || (old.grant.is_some() && old.grant == denial.grant);
        if seen.denials.len() < MAX_DENIALS && !seen.denials.iter().any(is_same) {
            self.observer.denied(&denial);
            seen.denials.push(denial);
        }
    }

    /// Adds what was refused to a call's result.
    pub fn explain_denials(&self, outcome: &mut Outcome) {
        let hint = Some(lock(&self.seen)).filter(|seen| seen.denials.is_empty()).and_then(|mut seen| seen.hint.take());
        if let Some(hint) = hint.filter(|_| outcome.status == Status::Error && self.breach().is_none()) {
            self.report(hint);
        }
        outcome.denials = lock(&self.seen).denials.clone();
        if outcome.status == Status::Ok {
            return;
        }
        if outcome.status == Status::Error && !outcome.denials.is_empty() {
            outcome.status = Status::Denied;
        }
        let said = outcome.text();
        for denial in outcome.denials.clone().iter().filter(|denial| !said.contains(&denial.reason)) {
            outcome.note(&denial.reason);
        }
    }
}
