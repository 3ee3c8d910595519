//! The coordinator's dealings with the model: requests, responses, failures and compaction.

use std::sync::Arc;
use std::time::Duration;

use tidecell_core::event::{
    Block, EventKind, FailureKind, Message, Messages, Mode, Part, Prefix, ProviderError, Request,
    Response, Usage,
};
use tidecell_core::prompts::prompt;

use super::{Action, Coordinator, HEARTBEAT, InFlight, StopCheck};
use crate::compaction::{self, CompactionPlan};
use crate::record::{Compaction, Record};
use crate::wake::Wake;
use crate::{context, retry, silent_cut};

const MAX_CUT_OFF_IN_A_ROW: u32 = 3;
const MAX_EMPTY_IN_A_ROW: u32 = 3;

impl Coordinator {
    pub(super) fn ask(&mut self) {
        if let Some(message) = self
            .turn_limit_reached()
            .or_else(|| self.cost_limit_reached())
        {
            return self.fail(message);
        }
        let is_checked = self.setup.has_stop_hooks && self.history.mode != Mode::Plan;
        self.stop_check = if is_checked {
            StopCheck::Due
        } else {
            StopCheck::Done
        };
        let is_quiet = !self.history.has_news() && self.now >= self.responded_at + HEARTBEAT;
        self.close_waits();
        if is_quiet && self.history.running().next().is_some() {
            self.heartbeat();
        }
        self.adopt_prefix();
        let staged = context::stage(&self.history);
        self.clear_if_due(self.is_context_full(staged.as_ref()));
        if self.is_context_full(staged.as_ref()) {
            self.wants_compaction = true;
            return;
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
        self.launch(
            self.history.prefix.clone(),
            self.history.messages.clone(),
            None,
        );
    }

    fn is_context_full(&self, staged: Option<&Message>) -> bool {
        compaction::is_due(&self.history, staged, self.setup.model.context_window)
    }

    pub(super) fn ask_for_summary(&mut self) {
        if let Some(message) = self.cost_limit_reached() {
            return self.fail(message);
        }
        let plan = CompactionPlan::new(
            &self.history,
            self.setup.model.context_window,
            self.has_overflowed,
        );
        let prefix = Prefix {
            model: self.setup.prefix.model.clone(),
            system: prompt!("summarise"),
            ..Prefix::default()
        };
        self.emit(EventKind::ContextCompacting {});
        let transcript = Arc::new(plan.transcript(&self.history));
        self.launch(Arc::new(prefix), Arc::new(vec![transcript]), Some(plan));
    }

    fn launch(&mut self, prefix: Arc<Prefix>, messages: Messages, plan: Option<CompactionPlan>) {
        let is_summary = plan.is_some();
        let request = Request {
            session: self.setup.session.clone(),
            prefix,
            messages,
            effort: self.setup.effort,
            is_summary,
            shows_reasoning: self.setup.interactive && !is_summary,
            cache_life: self.cache_life(),
            settled: self.history.settled,
        };
        self.actions.push(Action::Ask {
            request,
            turn: (!is_summary).then_some(self.history.turn),
        });
        self.flight = Some(InFlight {
            plan,
            prices: self.prices(),
        });
        self.spending.in_flight += u32::from(!is_summary);
        self.reported_idle = false;
    }

    fn end_flight(&mut self) -> Option<InFlight> {
        let flight = self.flight.take()?;
        self.spending.in_flight -= u32::from(flight.plan.is_none());
        Some(flight)
    }

    fn turn_limit_reached(&self) -> Option<String> {
        let max = self.setup.max_turns?;
        if self.spending.responses + self.spending.in_flight < max {
            return None;
        }
        Some(self.limit_message(&format!("{max} turns (--max-turns)")))
    }

    fn cost_limit_reached(&self) -> Option<String> {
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
        if let Some(flight) = self.end_flight() {
            self.actions.push(Action::Abandon);
            self.report_abort(&flight, reason.into(), false);
        }
    }

    fn report_abort(&mut self, flight: &InFlight, reason: String, fatal: bool) {
        if flight.plan.is_none() {
            self.log(Record::Aborted {
                reason: reason.clone(),
            });
            self.emit(EventKind::TurnAborted {
                turn: self.history.turn,
                reason,
                fatal,
            });
        }
    }

    pub(super) fn take_reply(&mut self, reply: Result<Response, ProviderError>) {
        let Some(flight) = self.end_flight() else {
            return;
        };
        let mut response = match reply {
            Ok(response) => response,
            Err(error) => return self.take_failure(&flight, error),
        };
        let reported = response
            .cost
            .take()
            .filter(|cost| cost.is_finite() && *cost >= 0.0);
        let cost = reported.or(flight.prices.map(|prices| prices.cost(response.usage)));
        // A cost that is not known must not pass for none.
        self.spending.dollars += cost.unwrap_or(f64::INFINITY);
        let summary = Part::join(&response.parts);
        match &flight.plan {
            None if let Some(remedy) = self.setup.model.silent_cut_remedy
                && let Some(window) = silent_cut::window(&self.history, response.usage.input) =>
            {
                // The model did not see the start of the conversation, so its calls must not run.
                self.discard(response.usage, cost);
                self.setup.model.context_window = Some(window);
                let cut = format!(
                    "the server silently cut the conversation to about {window} tokens. {remedy}"
                );
                self.emit(EventKind::warning(&cut));
                self.take_failure(&flight, ProviderError::overflow(cut));
            }
            None => self.take_response(response, cost),
            Some(_) if response.cut_off || summary.trim().is_empty() => {
                self.discard(response.usage, cost);
                let error =
                    ProviderError::transient("the model's summary was empty or cut off", None);
                self.take_failure(&flight, error);
            }
            Some(plan) => {
                let compaction = Compaction {
                    summary,
                    usage: response.usage,
                    cost,
                };
                self.take_summary(plan, compaction);
            }
        }
    }

    /// Accounts for a response that was paid for, and is of no use.
    fn discard(&mut self, usage: Usage, cost: Option<f64>) {
        self.log(Record::Discarded { usage, cost });
        self.emit(EventKind::SummaryRejected { usage, cost });
    }

    fn take_response(&mut self, mut response: Response, cost: Option<f64>) {
        context::normalise(&self.history, &mut response);
        let turn = self.history.turn;
        let text = Part::join(&response.parts);
        let usage = response.usage;
        self.log(Record::Response { response, cost });
        self.emit(EventKind::TurnFinished {
            turn,
            text,
            usage,
            cost,
        });
        self.spending.responses += 1;
        self.failures = 0;
        self.has_overflowed = false;
        self.responded_at = self.now;
        let slots = self.history.slots.iter();
        let calls = slots
            .filter_map(|id| self.history.open.get(id))
            .cloned()
            .collect();
        self.start(calls);
        if self.history.cut_off_in_a_row >= MAX_CUT_OFF_IN_A_ROW {
            self.fail(format!(
                "{MAX_CUT_OFF_IN_A_ROW} responses in a row hit the model's token limit. Ask for \
                 less at once, or lower --effort"
            ));
        }
        if self.setup.model.needs_answer && self.history.open.is_empty() {
            self.check_empty_replies();
        }
    }

    /// Asks again after an empty reply, and fails after too many of them.
    fn check_empty_replies(&mut self) {
        match self.history.empty_in_a_row {
            0 => {}
            1..MAX_EMPTY_IN_A_ROW => self.log(Record::Notice {
                text: prompt!("empty-reply"),
                wakes: true,
                ends: None,
            }),
            count => self.fail(format!(
                "the model gave {count} empty replies in a row, and no answer. Reword the \
                 request, or use another model"
            )),
        }
    }

    fn take_summary(&mut self, plan: &CompactionPlan, compaction: Compaction) {
        let tokens_before = self.history.tokens;
        let usage = compaction.usage;
        let cost = compaction.cost;
        let messages = plan.messages(
            &self.history,
            &self.setup.prefix,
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
        self.wants_compaction = false;
        self.failures = 0;
    }

    fn take_failure(&mut self, flight: &InFlight, ProviderError { kind, message }: ProviderError) {
        self.report_abort(flight, message.clone(), kind.is_final());
        match kind {
            FailureKind::Transient { retry_after } => self.retry_or_fail(&message, retry_after),
            FailureKind::Overflow
                if !self.has_overflowed
                    && flight.plan.is_none()
                    && compaction::is_possible(&self.history) =>
            {
                self.has_overflowed = true;
                self.wants_compaction = true;
            }
            FailureKind::Overflow => {
                self.fail(format!(
                    "{message}. The conversation does not fit: use a model with a larger context, \
                     or start anew"
                ));
            }
            FailureKind::Fatal
            | FailureKind::KeyRefused
            | FailureKind::Rejected
            | FailureKind::Filtered => self.fail(message),
        }
    }

    fn retry_or_fail(&mut self, message: &str, retry_after: Option<Duration>) {
        self.failures += 1;
        let has_answered = self.spending.responses > 0;
        let noise = self.now.as_millis();
        if let Some(delay) = retry::delay(self.failures, has_answered, retry_after, noise) {
            self.retry_at = self.now + delay;
            return;
        }
        let why = match retry_after {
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
