//! Counts what one call uses, and stops it when that breaks a limit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tidecell_core::event::{Content, Outcome, Status};
use tidecell_core::limit::{Limit, Limits};
use tidecell_core::sync::lock;
use tokio::sync::Notify;

use super::data::folder_size;
use super::policy::Policy;

/// The call must end now. Its meter knows why.
#[derive(Debug, thiserror::Error)]
#[error("the call was stopped")]
pub struct Stopped;

pub struct Meter {
    policy: Arc<Policy>,
    limits: Limits,
    used: Mutex<BTreeMap<Limit, u64>>,
    /// What may still be written before the plugin's private folder is measured again.
    data_room: Mutex<u64>,
    breach: Mutex<Option<String>>,
    breached: Notify,
}

impl Meter {
    pub(crate) fn new(policy: Arc<Policy>, limits: Limits) -> Self {
        Self {
            policy,
            limits,
            used: Mutex::default(),
            data_room: Mutex::default(),
            breach: Mutex::default(),
            breached: Notify::new(),
        }
    }

    /// Counts `amount` against a limit, and stops the call if that breaks it.
    pub fn charge(&self, limit: Limit, amount: u64) -> Result<(), Stopped> {
        let mut used = lock(&self.used);
        let total = used.entry(limit).or_default();
        *total = total.saturating_add(amount);
        if *total > self.limits.amount(limit) {
            return Err(self.stop(self.breach_of(limit)));
        }
        Ok(())
    }

    /// Stops the call if its private folder has no room to grow so. That is measured only when it
    /// may be full.
    pub fn charge_data(&self, growth: u64) -> Result<(), Stopped> {
        let mut room = lock(&self.data_room);
        if let Some(folder) = &self.policy.data
            && growth > *room
        {
            *room = self
                .limits
                .amount(Limit::DataMb)
                .saturating_sub(folder_size(folder));
        }
        *room = room
            .checked_sub(growth)
            .ok_or_else(|| self.stop(self.breach_of(Limit::DataMb)))?;
        Ok(())
    }

    pub(crate) fn has_charged(&self, limit: Limit) -> bool {
        lock(&self.used).contains_key(&limit)
    }

    /// Says that a limit was broken, and how to raise it.
    pub fn breach_of(&self, limit: Limit) -> String {
        let section = format!(
            "under [plugins.{}.limits] in the config file",
            self.policy.plugin
        );
        let remedy = match (limit == Limit::TimeoutSeconds, self.policy.is_configurable) {
            (true, true) => format!(" Raise it with --timeout, or {section}."),
            (false, true) => format!(" Raise it {section}."),
            (true, false) => " Raise it with --timeout.".into(),
            (false, false) => String::new(),
        };
        format!(
            "The call broke its limit {limit} = {}.{remedy}",
            self.limits.get(limit)
        )
    }

    /// Stops the call. The first message is its result.
    pub fn stop(&self, message: String) -> Stopped {
        lock(&self.breach).get_or_insert(message);
        self.breached.notify_one();
        Stopped
    }

    /// Why the call was stopped.
    pub fn breach(&self) -> Option<String> {
        lock(&self.breach).clone()
    }

    /// Waits until the call is stopped, and says why.
    pub(crate) async fn stopped(&self) -> String {
        loop {
            if let Some(breach) = self.breach() {
                return breach;
            }
            self.breached.notified().await;
        }
    }

    /// What a tool returned, unless that is too large, or the tool carried on past a limit.
    pub fn check_result(&self, returned: Outcome) -> Outcome {
        let size = |piece: &Content| match piece {
            Content::Text { text, .. } | Content::Image { data: text, .. } => text.len(),
            Content::Other(block) => block.to_string().len(),
        };
        let _ = self.charge(
            Limit::ResultMb,
            returned.content.iter().map(size).sum::<usize>() as u64,
        );
        self.breach()
            .map_or(returned, |breach| Outcome::saying(Status::Error, breach))
    }
}
