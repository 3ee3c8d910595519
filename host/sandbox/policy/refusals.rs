//! What one call was refused, and whether that is why it failed.

use super::plugin::Policy;
use crate::event::{Denial, text};
use crate::grant::Grant;

/// A guest that probes in a loop should not flood the user.
const MAX_DENIALS: usize = 16;

#[derive(Default)]
pub(super) struct Refusals {
    list: Vec<Refusal>,
}

struct Refusal {
    denial: Denial,
    /// The host that a command tried, until its output shows that this mattered.
    incidental: Option<String>,
}

/// Says that the plugin may not do `what`, unless it is given the grant or for the reason in `remedy`.
pub(super) fn denial(policy: &Policy, what: &str, remedy: Result<Grant, String>) -> Denial {
    let Policy { plugin, is_builtin, base, .. } = policy;
    let scrubber = base.scrubber();
    let clean = |text: &str| scrubber.scrub(&text::one_line(text, 500)).into_owned();
    let what = format!("{plugin} may not {}", clean(what));
    let grant = match remedy {
        Ok(grant) => grant,
        Err(why) => return Denial::new(plugin, None, format!("{what}: {}.", clean(&why))),
    };
    let spelled = scrubber.scrub(&grant.to_string()).into_owned();
    let flag = if *is_builtin { spelled.clone() } else { format!("{plugin}={spelled}") };
    let is_bare = flag.chars().all(|c| c.is_alphanumeric() || "=:/._-@,".contains(c));
    let quoted = if is_bare { flag.as_str().into() } else { shlex::try_quote(&flag).unwrap_or_default() };
    let mut denial = Denial::new(plugin, Some(spelled), format!("{what}. To allow it, add: --allow {quoted}"));
    if grant == Grant::packages() {
        denial.origins = base.registries.origins.iter().map(ToString::to_string).collect();
    }
    denial
}

fn is_same(a: &Denial, b: &Denial) -> bool {
    a.reason == b.reason || (a.grant.is_some() && a.grant == b.grant)
}

impl Refusals {
    /// Whether it is news.
    pub fn add(&mut self, denial: &Denial, incidental: Option<String>) -> bool {
        let is_new = self.list.len() < MAX_DENIALS && !self.list.iter().any(|old| is_same(&old.denial, denial));
        if is_new {
            self.list.push(Refusal { denial: denial.clone(), incidental });
        }
        is_new
    }

    pub fn lift(&mut self, denial: &Denial) {
        self.list.retain(|old| !is_same(&old.denial, denial));
    }

    /// A check for updates fails in silence. A download that was needed names its host, or the proxy's answer.
    pub fn weigh(&mut self, output: &str) {
        let output = output.to_lowercase();
        let has_word = |word: &str| output.split(|c: char| !c.is_alphanumeric()).any(|own| own == word);
        let is_telling = output.trim().is_empty() || has_word("403") || has_word("proxyerror") || has_word("tunnel");
        for refusal in &mut self.list {
            refusal.incidental.take_if(|host| is_telling || output.contains(&**host));
        }
    }

    pub fn has_cause(&self) -> bool {
        self.list.iter().any(|refusal| refusal.incidental.is_none())
    }

    /// Those that made the call fail come first.
    pub fn denials(&self) -> Vec<Denial> {
        let mut refusals: Vec<_> = self.list.iter().collect();
        refusals.sort_by_key(|refusal| refusal.incidental.is_some());
        refusals.into_iter().map(|refusal| refusal.denial.clone()).collect()
    }
}
