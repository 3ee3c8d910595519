//! The coordinator's dealings with the provider's cache: how long to ask for, and when to break it
//! by clearing.

use std::time::Duration;

use tidecell_core::event::{Cache, CacheLife, EventKind, Prices};

use super::{Action, CacheUse, Coordinator};
use crate::clearing::{ClearingPlan, MIN_FREE_TOKENS};
use crate::payoff::SHORT_TASK;
use crate::record::Record;

/// A call that has run this long may well run past the life of a short cache.
const SLOW_CALL: Duration = Duration::from_secs(2 * 60);

impl Coordinator {
    /// An hour costs more to write, and pays only across a pause: a person's, or a slow call's.
    pub(super) fn cache_life(&self) -> CacheLife {
        if let Cache::OnRequest(Some(fixed)) = self.setup.model.cache {
            return fixed;
        }
        let mut starts = self
            .progress
            .values()
            .filter_map(|progress| progress.started);
        let has_slow_call = starts.any(|started| self.now.since(started) >= SLOW_CALL);
        if self.setup.interactive || self.has_paused || has_slow_call {
            CacheLife::OneHour
        } else {
            CacheLife::FiveMinutes
        }
    }

    /// The model's prices, with that of the cache which is asked for.
    pub(super) fn prices(&self) -> Option<Prices> {
        let mut prices = self.setup.model.prices?;
        if let Cache::OnRequest(_) = self.setup.model.cache {
            prices
                .cache_write
                .get_or_insert(prices.input * self.cache_life().write_factor());
        }
        Some(prices)
    }

    /// Notes that a request is about to go out.
    pub(super) fn use_cache(&mut self) {
        if let Some(last) = self.cached
            && last.lifetime.is_some()
        {
            self.has_paused |= self.now.since(last.at) > CacheLife::FiveMinutes.duration();
        }
        self.cached = Some(CacheUse {
            at: self.now,
            lifetime: self.lifetime(self.cache_life()),
        });
    }

    fn lifetime(&self, asked: CacheLife) -> Option<Duration> {
        match self.setup.model.cache {
            Cache::Unknown => None,
            Cache::Lasts(life) => Some(life),
            Cache::OnRequest(fixed) => Some(fixed.unwrap_or(asked).duration()),
        }
    }

    pub(super) fn is_cache_cold(&self) -> bool {
        let Some(last) = self.cached else {
            return true;
        };
        // An earlier process may have asked for the longer life.
        let lifetime = last.lifetime.or(self.lifetime(CacheLife::OneHour));
        lifetime.is_some_and(|lifetime| self.now.since(last.at) > lifetime)
    }

    /// Clears old results if that is free or pays, or spares a compaction which would break the
    /// cache anyway.
    pub(super) fn clear_if_due(&mut self, is_full: bool) {
        let Some(rules) = &self.setup.clearing else {
            return;
        };
        if self.history.bulk < MIN_FREE_TOKENS {
            return;
        }
        let plan = ClearingPlan::new(&self.history.messages, self.history.settled, rules);
        let tokens_before = self.history.tokens;
        let is_free = self.is_cache_cold() || (is_full && plan.saved >= tokens_before / 5);
        // A summary that is on its way will break the cache again.
        let may_pay = self.history.responses >= SHORT_TASK && !self.summaries.is_pending();
        let is_due =
            (may_pay && plan.pays(self.prices())) || (is_free && plan.saved >= MIN_FREE_TOKENS);
        if !is_due {
            return;
        }
        let mut calls: Vec<String> = plan.stubs.iter().map(|stub| stub.call().into()).collect();
        calls.sort();
        calls.dedup();
        self.actions.push(Action::Store(plan.stored));
        self.log(Record::Cleared {
            stubs: plan.stubs,
            settled: plan.settled,
        });
        self.emit(EventKind::ContextCleared {
            calls,
            tokens_before,
            tokens_after: self.history.tokens,
        });
    }
}
