//! The coordinator's dealings with the model: requests, responses and failures.

use std::sync::Arc;
use std::time::Duration;

use tidecell_core::event::{
    Block, EventKind, FailureKind, Message, Messages, Part, Prefix, Prices, ProviderError, Request,
    Response, StopReason, Usage,
};

use super::{Action, Coordinator, InFlight};
use crate::record::Record;
use crate::wake::Wake;
use crate::{compaction, context, retry, silent_cut};

impl Coordinator {
    pub(super) fn ask(&mut self) {
        if let Some(message) = self.turn_limit_reached() {
            return self.stop(StopReason::MaxTurns, message);
        }
        if let Some(message) = self.cost_limit_reached() {
            return self.stop(StopReason::MaxCost, message);
        }
        self.require_stop_check();
        self.heartbeat_if_due();
        self.close_waits();
        self.adopt_prefix();
        let staged = context::stage(&self.history);
        self.clear_if_due(self.is_context_full(staged.as_ref()));
        if self.is_context_full(staged.as_ref()) {
            self.summaries.is_required = true;
            // It is due whatever the results were, and the waits that held them back are closed.
            return self.wake.release(self.now);
        }
        let turn = self.history.turn + 1;
        let delivered = staged.as_ref().map(late_results).unwrap_or_default();
        self.log(Record::Request {
            turn,
            message: staged.map(Arc::new),
        });
        self.emit(EventKind::TurnStarted { turn, delivered });
        self.wake = Wake::default();
        self.use_cache();
        let request = self.request(self.history.prefix.clone(), self.history.messages.clone());
        self.actions.push(Action::Ask { request, turn });
        self.flight = Some(InFlight {
            sent_at: self.now,
            prices: self.prices(),
        });
        self.spending.in_flight += 1;
        self.reported_idle = false;
    }

    fn is_context_full(&self, staged: Option<&Message>) -> bool {
        compaction::is_due(&self.history, staged, self.setup.model.context_window)
    }

    pub(super) fn request(&self, prefix: Arc<Prefix>, messages: Messages) -> Request {
        Request {
            session: self.setup.session.clone(),
            prefix,
            messages,
            effort: self.setup.effort,
            is_summary: false,
            is_cached: true,
            shows_reasoning: self.setup.interactive,
            cache_life: self.cache_life(),
            settled: self.history.settled,
        }
    }

    fn end_flight(&mut self) -> Option<InFlight> {
        let flight = self.flight.take()?;
        self.spending.in_flight -= 1;
        Some(flight)
    }

    fn turn_limit_reached(&self) -> Option<String> {
        let max = self.setup.max_turns?;
        if self.spending.responses + self.spending.in_flight < max {
            return None;
        }
        Some(self.limit_message(&format!("{max} turns (--max-turns)")))
    }

    pub(super) fn cost_limit_reached(&self) -> Option<String> {
        let max = self
            .setup
            .max_cost
            .filter(|max| self.spending.dollars >= *max)?;
        let doubt = if self.spending.dollars.is_finite() {
            ""
        } else {
            ", as far as can be known: the provider reported no cost"
        };
        Some(self.limit_message(&format!("${max} (--max-cost){doubt}")))
    }

    fn limit_message(&self, limit: &str) -> String {
        let reached = format!("the run reached its limit of {limit}");
        if self.setup.is_subagent {
            reached
        } else {
            format!("{reached}. Go on with --resume {}", self.setup.session)
        }
    }

    /// The logged system prompt stays in force, so that the cache does too, until something else
    /// must change.
    fn adopt_prefix(&mut self) {
        let logged = &self.history.prefix;
        let wanted = &self.setup.prefix;
        let is_same = logged.model == wanted.model
            && logged.native_async == wanted.native_async
            && logged.has_wait == wanted.has_wait
            && logged.tools == wanted.tools;
        if std::mem::take(&mut self.setup.renew_prefix) || !is_same {
            let messages = context::carry_over(&self.history, 0, &self.setup.prefix);
            self.log(Record::Prefix {
                prefix: self.setup.prefix.clone(),
                messages,
                compaction: None,
            });
            self.cached = None;
        }
    }

    pub(super) fn abandon(&mut self, reason: &str) {
        if self.end_flight().is_some() {
            self.actions.push(Action::Abandon);
            self.report_abort(reason.into(), false);
        }
    }

    fn report_abort(&mut self, reason: String, fatal: bool) {
        self.log(Record::Aborted {
            reason: reason.clone(),
        });
        self.emit(EventKind::TurnAborted {
            turn: self.history.turn,
            reason,
            fatal,
        });
    }

    pub(super) fn take_reply(&mut self, reply: Result<Response, ProviderError>) {
        let Some(flight) = self.end_flight() else {
            return;
        };
        let mut response = match reply {
            Ok(response) => response,
            Err(error) => return self.take_failure(error),
        };
        self.latency.add(self.now.since(flight.sent_at));
        let cost = self.pay_for(&mut response, flight.prices);
        if let Some(remedy) = self.setup.model.silent_cut_remedy
            && let Some(window) = silent_cut::window(&self.history, response.usage.input)
        {
            // The model did not see the start of the conversation, so its calls must not run.
            self.discard(response.usage, cost);
            self.setup.model.context_window = Some(window);
            let cut = format!(
                "the server silently cut the conversation to about {window} tokens. {remedy}"
            );
            self.emit(EventKind::warning(&cut));
            return self.take_failure(ProviderError::overflow(cut));
        }
        self.take_response(response, cost);
    }

    /// Counts a response's cost towards the limit, and gives it.
    pub(super) fn pay_for(
        &mut self,
        response: &mut Response,
        prices: Option<Prices>,
    ) -> Option<f64> {
        let reported = response
            .cost
            .take()
            .filter(|cost| cost.is_finite() && *cost >= 0.0);
        let cost = reported.or(prices.map(|prices| prices.cost(response.usage)));
        // A cost that is not known must not pass for none.
        self.spending.dollars += cost.unwrap_or(f64::INFINITY);
        cost
    }

    /// Accounts for a response that was paid for, and is of no use.
    pub(super) fn discard(&mut self, usage: Usage, cost: Option<f64>) {
        self.log(Record::Discarded { usage, cost });
        self.emit(EventKind::SummaryRejected { usage, cost });
    }

    fn take_response(&mut self, mut response: Response, cost: Option<f64>) {
        context::normalise(&self.history, &mut response);
        let turn = self.history.turn;
        let text = Part::join(&response.parts);
        let usage = response.usage;
        let has_calls = Part::calls(&response.parts).next().is_some();
        self.log(Record::Response { response, cost });
        self.emit(EventKind::TurnFinished {
            turn,
            text: text.clone(),
            usage,
            cost,
        });
        self.spending.responses += 1;
        self.failures = 0;
        self.summaries.has_overflowed = false;
        self.responded_at = self.now;
        let slots = self.history.slots.iter();
        let calls = slots
            .filter_map(|id| self.history.open.get(id))
            .cloned()
            .collect();
        self.start(calls);
        if has_calls {
            self.summarise_ahead_if_due();
        }
        self.check_reply(&text, has_calls);
    }

    fn take_failure(&mut self, ProviderError { kind, message }: ProviderError) {
        self.report_abort(message.clone(), kind.is_final());
        match kind {
            FailureKind::Transient { retry_after } => self.retry_or_fail(&message, retry_after),
            FailureKind::Overflow
                if !self.summaries.has_overflowed && compaction::is_possible(&self.history) =>
            {
                // It was planned for a window that has turned out to be smaller.
                self.abandon_summary();
                self.summaries.has_overflowed = true;
                self.summaries.is_required = true;
            }
            FailureKind::Overflow => self.fail_to_fit(&message),
            FailureKind::Filtered => self.stop(StopReason::Refusal, message),
            FailureKind::Fatal | FailureKind::KeyRefused | FailureKind::Rejected => {
                self.fail(message)
            }
        }
    }

    pub(super) fn fail_to_fit(&mut self, message: &str) {
        self.fail(format!(
            "{message}. The conversation does not fit: use a model with a larger context, or \
             start anew"
        ));
    }

    pub(super) fn retry_or_fail(&mut self, message: &str, retry_after: Option<Duration>) {
        self.failures += 1;
        let has_answered = self.spending.responses > 0;
        let noise = self.now.as_millis();
        if let Some(delay) = retry::delay(self.failures, has_answered, retry_after, noise) {
            self.retry_at = self.now + delay;
            return;
        }
        let why = match retry_after {
            Some(wait) if wait > retry::MAX_RETRY_AFTER && self.setup.waits_out_limits => {
                self.failures = 0;
                self.retry_at = self.now + wait.min(retry::MAX_LIMIT_WAIT);
                let notice = format!("the work goes on at {}, when the limit ends", self.retry_at);
                return self.emit(EventKind::warning(notice));
            }
            Some(wait) if wait > retry::MAX_RETRY_AFTER => {
                format!("the server asks for a wait of {} s", wait.as_secs())
            }
            _ => format!("gave up after {} tries", self.failures),
        };
        self.fail(format!("{message} ({why})"));
    }
}

fn late_results(message: &Message) -> Vec<String> {
    let Message::User(blocks) = message else {
        return Vec::new();
    };
    let late = blocks.iter().filter_map(|block| match block {
        Block::Late { call, .. }
        | Block::Update {
            call,
            status: Some(_),
            ..
        } => Some(call.clone()),
        _ => None,
    });
    late.collect()
}
