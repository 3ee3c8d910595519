//! Has older turns summarised: in the background while there is room, and else before the work
//! goes on.

use std::sync::Arc;

use tidecell_core::event::{
    EventKind, FailureKind, Part, Prefix, Prices, ProviderError, Request, Response, StopReason,
};
use tidecell_core::prompts::prompt;

use super::{Action, Coordinator};
use crate::compaction::{self, CompactionPlan};
use crate::record::{Compaction, Record};

#[derive(Default)]
pub(super) struct Summaries {
    pending: Option<PendingSummary>,
    /// Whether the work waits for one.
    pub is_required: bool,
    pub has_overflowed: bool,
    /// Whether the model has failed to write this one within its own conversation.
    needs_transcript: bool,
    /// After a failure in the background, the size at which to try again.
    next_try_tokens: u64,
}

struct PendingSummary {
    plan: CompactionPlan,
    prices: Option<Prices>,
    is_transcript: bool,
    /// It waits here for the response in flight, which belongs to the conversation as it was.
    written: Option<Compaction>,
}

impl Summaries {
    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    pub fn is_written(&self) -> bool {
        let pending = self.pending.as_ref();
        pending.is_some_and(|pending| pending.written.is_some())
    }
}

impl Coordinator {
    /// Follows a response with calls, when all before it is in the cache.
    pub(super) fn summarise_ahead_if_due(&mut self) {
        let may_try = !self.summaries.is_pending()
            && self.history.tokens >= self.summaries.next_try_tokens
            && self.cost_limit_reached().is_none();
        let window = self.setup.model.context_window;
        if may_try && let Some(plan) = CompactionPlan::ahead(&self.history, window, self.prices()) {
            self.ask_for_summary(plan);
        }
    }

    pub(super) fn summarise_now(&mut self) {
        if let Some(message) = self.cost_limit_reached() {
            return self.stop(StopReason::MaxCost, message);
        }
        let window = self.setup.model.context_window;
        let plan = CompactionPlan::now(&self.history, window, self.summaries.has_overflowed);
        self.ask_for_summary(plan);
    }

    fn ask_for_summary(&mut self, plan: CompactionPlan) {
        let in_conversation = self.summary_in_conversation(&plan);
        let is_transcript = in_conversation.is_none();
        let mut request = in_conversation.unwrap_or_else(|| self.summary_of_transcript(&plan));
        request.is_summary = true;
        self.emit(EventKind::ContextCompacting {});
        self.actions.push(Action::Summarise(request));
        self.summaries.pending = Some(PendingSummary {
            plan,
            prices: self.prices(),
            is_transcript,
            written: None,
        });
    }

    /// The last request again, with one more message, so that nearly all is read from the cache.
    fn summary_in_conversation(&self, plan: &CompactionPlan) -> Option<Request> {
        let is_possible = !self.summaries.needs_transcript
            && !self.summaries.has_overflowed
            && !self.is_cache_cold()
            && self.history.prefix.model == self.setup.prefix.model
            && compaction::has_room(&self.history, self.setup.model.context_window);
        if !is_possible {
            return None;
        }
        let messages = plan.conversation(&self.history)?;
        Some(self.request(self.history.prefix.clone(), Arc::new(messages)))
    }

    fn summary_of_transcript(&self, plan: &CompactionPlan) -> Request {
        let prefix = Prefix {
            model: self.setup.prefix.model.clone(),
            system: prompt!("summarise", contents = prompt!("summary-contents")),
            ..Prefix::default()
        };
        let transcript = Arc::new(plan.transcript(&self.history));
        Request {
            shows_reasoning: false,
            is_cached: false,
            ..self.request(Arc::new(prefix), Arc::new(vec![transcript]))
        }
    }

    pub(super) fn take_summary(&mut self, reply: Result<Response, ProviderError>) {
        let Some(mut pending) = self.summaries.pending.take() else {
            return;
        };
        let mut response = match reply {
            Ok(response) => response,
            Err(error) => {
                self.summaries.needs_transcript |= !error.is_transient();
                return self.take_summary_failure(&pending, error);
            }
        };
        let cost = self.pay_for(&mut response, pending.prices);
        let summary = Part::join(&response.parts);
        let has_gone_on_working = Part::calls(&response.parts).next().is_some();
        if response.cut_off || summary.trim().is_empty() || has_gone_on_working {
            self.discard(response.usage, cost);
            self.summaries.needs_transcript = true;
            let error = ProviderError::transient("the model's summary was empty or cut off", None);
            return self.take_summary_failure(&pending, error);
        }
        pending.written = Some(Compaction {
            summary,
            usage: response.usage,
            cost,
        });
        self.summaries.pending = Some(pending);
    }

    fn take_summary_failure(&mut self, failed: &PendingSummary, error: ProviderError) {
        if !self.summaries.is_required {
            self.summaries.next_try_tokens = self.history.tokens + self.history.tokens / 8;
            let warning = format!("a summary failed, and the work goes on without it: {error}");
            return self.emit(EventKind::warning(warning));
        }
        match error.kind {
            FailureKind::Transient { retry_after } => {
                self.retry_or_fail(&error.message, retry_after)
            }
            _ if !failed.is_transcript => {}
            FailureKind::Overflow => self.fail_to_fit(&error.message),
            _ => self.fail(error.message),
        }
    }

    /// Puts a summary that has been written in place of the turns that it covers.
    pub(super) fn compact(&mut self) {
        let Some(PendingSummary {
            plan,
            written: Some(compaction),
            ..
        }) = self.summaries.pending.take()
        else {
            return;
        };
        let tokens_before = self.history.tokens;
        let Compaction { usage, cost, .. } = compaction;
        let messages = plan.messages(
            &self.history,
            &self.setup,
            compaction.summary.trim(),
            &self.describe_running(),
        );
        self.log(Record::Prefix {
            prefix: self.setup.prefix.clone(),
            messages,
            compaction: Some(compaction),
        });
        self.cached = None;
        self.emit(EventKind::ContextCompacted {
            tokens_before,
            tokens_after: self.history.tokens,
            usage,
            cost,
        });
        self.summaries.is_required = false;
        self.summaries.needs_transcript = false;
        self.summaries.next_try_tokens = 0;
        self.failures = 0;
    }

    pub(super) fn abandon_summary(&mut self) {
        match self.summaries.pending.take().map(|pending| pending.written) {
            Some(Some(written)) => self.discard(written.usage, written.cost),
            Some(None) => self.actions.push(Action::AbandonSummary),
            None => {}
        }
    }
}
