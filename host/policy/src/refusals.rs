//! What one call was refused, and whether that is why it failed.

use std::path::Path;
use std::sync::{Arc, Mutex};

use tidecell_core::event::text::one_line;
use tidecell_core::event::{Denial, Outcome, Status};
use tidecell_core::grant::Grant;
use tidecell_core::sync::lock;

use super::observer::Observer;
use super::policy::Policy;

/// A guest that probes in a loop should not flood the user.
const MAX_DENIALS: usize = 16;

pub struct Refusals {
    policy: Arc<Policy>,
    observer: Arc<dyn Observer>,
    list: Mutex<Vec<Refusal>>,
    /// The latest, last.
    probes: Mutex<Vec<Probe>>,
}

/// A refused look at a path, which is reported only if it made the call fail.
struct Probe {
    denial: Denial,
    file_name: String,
    is_needed: bool,
}

struct Refusal {
    denial: Denial,
    /// What a command's output would hold if this mattered to it, until it does.
    incidental: Option<Vec<String>>,
}

impl Refusals {
    pub(crate) fn new(policy: Arc<Policy>, observer: Arc<dyn Observer>) -> Self {
        Self {
            policy,
            observer,
            list: Mutex::default(),
            probes: Mutex::default(),
        }
    }

    /// Says that the plugin may not do `what`, unless it is given the grant or for the reason in
    /// `remedy`.
    pub fn denial(&self, what: &str, remedy: Result<Grant, String>) -> Denial {
        let Policy {
            plugin,
            is_builtin,
            base,
            ..
        } = &*self.policy;
        let scrubber = base.scrubber();
        let clean = |text: &str| scrubber.scrub(&one_line(text, 500)).into_owned();
        let what = format!("{plugin} may not {}", clean(what));
        let mut grant = match remedy {
            Ok(grant) => grant,
            Err(why) => return Denial::new(plugin, None, format!("{what}: {}.", clean(&why))),
        };
        // So named, it holds in the next copy too.
        if let Some((worktree, path)) = base.worktree.as_ref().zip(grant.path_mut()) {
            *path = worktree.in_project(path);
        }
        let spelled = scrubber.scrub(&grant.to_string()).into_owned();
        let flag = if *is_builtin {
            spelled.clone()
        } else {
            format!("{plugin}={spelled}")
        };
        let is_bare = flag
            .chars()
            .all(|c| c.is_alphanumeric() || "=:/._-@,".contains(c));
        let quoted = if is_bare {
            flag.as_str().into()
        } else {
            shlex::try_quote(&flag).unwrap_or_default()
        };
        let mut denial = Denial::new(
            plugin,
            Some(spelled),
            format!("{what}. To allow it, add: --allow {quoted}"),
        );
        if grant == Grant::packages() {
            denial.origins = base
                .registries
                .origins
                .iter()
                .map(ToString::to_string)
                .collect();
        }
        denial
    }

    /// Reports a [`denial`](Self::denial), and gives its text.
    pub fn deny(&self, what: &str, remedy: Result<Grant, String>) -> String {
        let denial = self.denial(what, remedy);
        self.report(&denial);
        denial.reason
    }

    pub(crate) fn note_probe(&self, denial: Denial, real: &Path, is_needed: bool) {
        let file_name = real.file_name().unwrap_or(real.as_os_str());
        let mut probes = lock(&self.probes);
        if probes.len() >= MAX_DENIALS {
            let oldest = probes.iter().position(|probe| !probe.is_needed);
            probes.remove(oldest.unwrap_or(0));
        }
        probes.push(Probe {
            denial,
            file_name: file_name.to_string_lossy().to_lowercase(),
            is_needed,
        });
    }

    /// The probe that a failure with this text is due to, if any.
    fn take_blamed_probe(&self, failure: &str) -> Option<Denial> {
        let mut probes = std::mem::take(&mut *lock(&self.probes));
        let failure = failure.to_lowercase();
        let is_refusal = ["permission", "not permitted", "acces"]
            .iter()
            .any(|words| failure.contains(words));
        let named = || {
            let mut probes = probes.iter();
            probes.rposition(|probe| is_refusal && failure.contains(&probe.file_name))
        };
        let last = || probes.len().checked_sub(1);
        let index = probes
            .iter()
            .rposition(|probe| probe.is_needed)
            .or_else(named)
            .or_else(|| last().filter(|_| failure.contains("permission denied")))?;
        Some(probes.swap_remove(index).denial)
    }

    pub fn report(&self, denial: &Denial) {
        self.add(denial, None);
    }

    /// It fails the call only if [`weigh`](Self::weigh) finds one of `signs`, such as a host's name.
    pub fn report_incidental(&self, denial: &Denial, signs: Vec<String>) {
        self.add(denial, Some(signs));
    }

    fn add(&self, denial: &Denial, incidental: Option<Vec<String>>) {
        let mut list = lock(&self.list);
        if list.len() >= MAX_DENIALS || list.iter().any(|old| is_same(&old.denial, denial)) {
            return;
        }
        list.push(Refusal {
            denial: denial.clone(),
            incidental,
        });
        drop(list);
        self.observer.denied(denial);
    }

    /// Reports what another machine's sandbox has refused.
    pub fn report_from_elsewhere(&self, grant: Option<Grant>, reason: &str) {
        let reason = self
            .policy
            .base
            .scrubber()
            .scrub(&one_line(reason, 1_000))
            .into();
        self.report(&Denial::new(
            &self.policy.plugin,
            grant.map(String::from),
            reason,
        ));
    }

    /// Judges by the end of a command's output which refused connections mattered to it.
    ///
    /// A check for updates fails in silence. A download that was needed names its host, or the
    /// proxy's answer.
    pub fn weigh(&self, output: &str) {
        let output = output.to_lowercase();
        let has_word = |wanted: &str| {
            output
                .split(|c: char| !c.is_alphanumeric())
                .any(|word| word == wanted)
        };
        let blames_any_host = output.trim().is_empty()
            || has_word("403")
            || has_word("proxyerror")
            || has_word("tunnel");
        for refusal in lock(&self.list).iter_mut() {
            if let Some(signs) = &refusal.incidental
                && (blames_any_host || signs.iter().any(|sign| output.contains(sign)))
            {
                refusal.incidental = None;
            }
        }
    }

    /// Those that made the call fail come first.
    pub fn denials(&self) -> Vec<Denial> {
        let list = lock(&self.list);
        let mut refusals: Vec<_> = list.iter().collect();
        refusals.sort_by_key(|refusal| refusal.incidental.is_some());
        refusals
            .into_iter()
            .map(|refusal| refusal.denial.clone())
            .collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        lock(&self.probes).is_empty() && lock(&self.list).is_empty()
    }

    /// The user has given this grant.
    pub(crate) fn lift(&self, grant: &str) {
        lock(&self.list).retain(|old| old.denial.grant.as_deref() != Some(grant));
    }

    pub(crate) fn clear(&self) {
        lock(&self.list).clear();
    }

    /// Adds them to a call's result, and makes a failure that they caused a denied one.
    pub(crate) fn add_to(&self, outcome: &mut Outcome, may_blame_probe: bool) {
        if outcome.status == Status::Error {
            if may_blame_probe
                && !self.has_cause()
                && let Some(probe) = self.take_blamed_probe(&outcome.text())
            {
                self.report(&probe);
            }
            if self.has_cause() || !outcome.denials.is_empty() {
                outcome.status = Status::Denied;
            }
        }
        outcome.denials.extend(self.denials());
    }

    fn has_cause(&self) -> bool {
        lock(&self.list)
            .iter()
            .any(|refusal| refusal.incidental.is_none())
    }
}

fn is_same(a: &Denial, b: &Denial) -> bool {
    a.reason == b.reason || (a.grant.is_some() && a.grant == b.grant)
}
