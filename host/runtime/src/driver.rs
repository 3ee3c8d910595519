//! The one loop of a run. It feeds the coordinator, carries out its actions, and decides nothing.

use std::collections::{HashSet, VecDeque};
use std::ops::ControlFlow;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tidecell_agent::{Action, Coordinator, Entry, Record, Stimulus, Subagent, cannot_cancel};
use tidecell_core::event::{
    Effort, Event, EventKind, EventSender, Events, Input, InputKind, Model, Part, Prefix,
    ProviderError, Request, Response, Status, StopReason, Time, text,
};
use tidecell_core::sync::lock;
use tidecell_provider::{Provider, TextStream};
use tidecell_toolbox::Calls;
use tokio::sync::{mpsc, watch};
use tracing::Instrument;

use super::agent::Command;
use super::checkpoints::Checkpointer;
use super::family::{AgentSettings, Family};
use super::instructions::PrefixSource;
use super::project_notes;
use super::subagent::Subagents;
use crate::session::Log;

type Reply = BoxFuture<'static, Result<Response, ProviderError>>;

pub(super) struct Driver {
    pub coordinator: Coordinator,
    /// Its subagents watch it.
    pub settings: watch::Sender<AgentSettings>,
    pub family: Arc<Family>,
    pub depth: u32,
    pub source: PrefixSource,
    pub prefix: Arc<Prefix>,
    /// The subfolders in which instructions have been looked for, since the last compaction.
    pub looked_at: HashSet<PathBuf>,
    /// The calls that run a subagent, as of the last event that it has read.
    pub agent_calls: HashSet<String>,
    pub subagents: Arc<Subagents>,
    pub log: Log,
    pub calls: Calls,
    pub checkpointer: Option<Checkpointer>,
    pub events: EventSender,
    /// The request in flight. Dropping it cancels that.
    pub reply: Option<Reply>,
    /// The request for a summary, likewise.
    pub summary: Option<Reply>,
    /// The `stop` hooks, likewise.
    pub stop_check: Option<BoxFuture<'static, Option<String>>>,
    /// The user's last message, if a subagent is to answer it.
    pub delegated: Option<String>,
    /// Whether one gave the last reply.
    pub has_delegated: bool,
}

impl Driver {
    pub async fn run(
        mut self,
        inputs: Vec<Input>,
        mut inbox: mpsc::UnboundedReceiver<Command>,
        mut call_events: Events,
    ) {
        self.source.toolbox.warm_for_agent();
        let reason = self.drive(inputs, &mut inbox, &mut call_events).await;

        drop((self.reply, self.summary, self.stop_check));
        if let Some(checkpointer) = &self.checkpointer {
            checkpointer.cancel();
        }
        self.calls.stop().await;
        while !call_events.is_empty()
            && let Some(event) = call_events.next().await
        {
            self.events.send_nested(event.ancestry, event.kind);
        }
        if let Some(checkpointer) = self.checkpointer
            && let Err(error) = checkpointer.end().await
        {
            self.events.send(EventKind::warning(format!("{error:#}")));
        }
        // Whoever sees the last event may resume the session at once.
        drop(self.log);
        let history = self.coordinator.history();
        let status = reason.status();
        tracing::debug!(%status, "finished");
        self.events.send(EventKind::SessionFinished {
            status,
            reason,
            answer: self.coordinator.answer().map(String::from),
            usage: history.usage,
            cost: history.cost(),
        });
    }

    /// Feeds the coordinator until the run is over.
    async fn drive(
        &mut self,
        inputs: Vec<Input>,
        inbox: &mut mpsc::UnboundedReceiver<Command>,
        call_events: &mut Events,
    ) -> StopReason {
        let mut inbox_is_open = true;
        let mut next = VecDeque::from([Stimulus::Begin(inputs)]);
        loop {
            if let Some(stimulus) = next.pop_front() {
                match self.step(stimulus).await {
                    Ok(ControlFlow::Continue(())) => continue,
                    Ok(ControlFlow::Break(reason)) => return reason,
                    Err(error) => {
                        self.events.send(EventKind::error(format!("{error:#}")));
                        return StopReason::Error;
                    }
                }
            }
            let timer = self
                .coordinator
                .deadline()
                .map(|deadline| tokio::time::sleep(deadline.since(Time::now())));
            let stimulus = tokio::select! {
                command = inbox.recv(), if inbox_is_open => match command {
                    Some(command) => self.handle_command(command, &mut next).await,
                    None => {
                        inbox_is_open = false;
                        Some(Stimulus::InputsClosed)
                    }
                },
                Some(event) = call_events.next() => {
                    let paths = self.paths_worked_on(&event);
                    next.extend(self.find_instructions(paths).await);
                    relay(event, &self.events, self.depth)
                }
                Some(reply) = OptionFuture::from(self.reply.as_mut()) => {
                    self.reply = None;
                    Some(Stimulus::Reply(reply))
                }
                Some(reply) = OptionFuture::from(self.summary.as_mut()) => {
                    self.summary = None;
                    Some(Stimulus::Summary(reply))
                }
                Some(failure) = OptionFuture::from(self.stop_check.as_mut()) => {
                    self.stop_check = None;
                    Some(Stimulus::StopChecked(failure))
                }
                Some(()) = OptionFuture::from(
                    self.checkpointer.as_mut().map(Checkpointer::begun)
                ) => Some(Stimulus::Tick),
                Some(()) = OptionFuture::from(timer) => Some(Stimulus::Tick),
            };
            next.extend(stimulus);
        }
    }

    /// A stimulus that must come before the returned one is added to `next`.
    async fn handle_command(
        &mut self,
        command: Command,
        next: &mut VecDeque<Stimulus>,
    ) -> Option<Stimulus> {
        match command {
            Command::Step(stimulus) => Some(stimulus),
            Command::Deliver(..) if self.coordinator.is_ending() => None,
            Command::Deliver(input, taken) => {
                let _ = taken.send(());
                Some(Stimulus::Input(input))
            }
            Command::Configure(model, provider, effort) => {
                self.configure(model, provider, effort).await
            }
            Command::UseTools(toolbox) => {
                self.calls.use_tools(&toolbox);
                self.settings
                    .send_modify(|settings| settings.toolbox = toolbox.clone());
                self.source.toolbox = toolbox;
                next.push_back(Stimulus::Mode(self.source.toolbox.mode()));
                let AgentSettings {
                    provider, effort, ..
                } = self.settings.borrow().clone();
                self.configure(provider.model(), provider, effort).await
            }
            Command::Type { call, text } => {
                self.calls.type_into(&call, &text);
                None
            }
        }
    }

    async fn configure(
        &mut self,
        model: Model,
        provider: Arc<dyn Provider>,
        effort: Option<Effort>,
    ) -> Option<Stimulus> {
        if self.family.options.max_cost.is_some() && !model.has_known_cost() {
            self.events.send(EventKind::error(unpriced(&model)));
            return None;
        }
        // Only later subagents get the new model, so those that run need not hear of it.
        self.settings.send_if_modified(|settings| {
            settings.provider = provider;
            settings.effort = effort;
            false
        });
        // The warnings were given at the start.
        let source = self.source.clone();
        let new_model = model.clone();
        let build = move || source.prefix_for(&new_model, &mut Vec::new());
        let prefix = tokio::task::spawn_blocking(build).await.ok()?;
        self.prefix = Arc::new(prefix);
        Some(Stimulus::Configure {
            prefix: self.prefix.clone(),
            model,
            effort,
        })
    }

    async fn step(&mut self, stimulus: Stimulus) -> Result<ControlFlow<StopReason>> {
        let time = Time::now();
        let actions =
            self.coordinator
                .step_sharing(&mut lock(&self.family.spending), time, stimulus);
        for action in actions {
            match action {
                Action::Log(record) => {
                    if let Record::Input(input) = &record {
                        self.note_input(input);
                    }
                    self.log.append(&Entry::new(time, record))?
                }
                Action::Emit(event) => {
                    match event {
                        EventKind::ContextCompacted { .. } => self.looked_at.clear(),
                        // Whoever sees this has heard what the work has changed.
                        EventKind::SessionIdle {} => self.update_checkpoints().await?,
                        _ => {}
                    }
                    self.events.send(event);
                }
                Action::Ask { request, turn } => {
                    self.has_delegated = self.delegated.is_some();
                    self.reply = Some(match self.delegated.take() {
                        Some(task) => self.delegate(&task),
                        None => self.ask(request, Some(turn)),
                    })
                }
                Action::Abandon => self.reply = None,
                Action::Summarise(request) => self.summary = Some(self.ask(request, None)),
                Action::AbandonSummary => self.summary = None,
                Action::Start(calls) => {
                    if !calls.iter().all(|call| self.prefix.only_reads(&call.tool)) {
                        self.log.sync().await?;
                        self.hold_changes();
                    }
                    self.calls.next_response();
                    for call in calls {
                        self.calls.start(call);
                    }
                }
                // A review must not set the model to work.
                Action::CheckStop if self.has_delegated => {
                    self.stop_check = Some(std::future::ready(None).boxed());
                }
                Action::CheckStop => {
                    self.hold_changes();
                    self.stop_check = Some(self.calls.check_stop().boxed());
                }
                Action::Cancel(call) => self.calls.cancel(&call),
                Action::CancelNested(call) => self.cancel_nested(&call),
                Action::Answer { call, answer } => self.calls.answer(&call, answer),
                Action::Reply { call, text } => self.calls.reply(&call, &text),
                Action::Store(results) => self.calls.store(results).await,
                Action::StopAsking => self.calls.stop_asking(),
                Action::Finish(reason) => {
                    self.log.sync().await?;
                    return Ok(ControlFlow::Break(reason));
                }
            }
        }
        self.stop_check
            .take_if(|_| !self.coordinator.is_checking_stop());
        self.update_checkpoints().await.map(ControlFlow::Continue)
    }

    fn note_input(&mut self, input: &Input) {
        if !matches!(input.kind, InputKind::Message { .. }) {
            return;
        }
        self.delegated.clone_from(&input.delegated);
        if let Some(checkpointer) = &mut self.checkpointer {
            checkpointer.note_message(self.coordinator.history().user_messages);
        }
    }

    /// The subagent's answer stands in the conversation as the model's, which is not asked at all.
    fn delegate(&self, task: &str) -> Reply {
        let outcome = self.calls.delegate(task);
        Box::pin(async move {
            let outcome = outcome.await;
            if outcome.status != Status::Ok {
                return Err(ProviderError::fatal(outcome.text()));
            }
            let text = outcome.text();
            Ok(Response::new(vec![Part::Text { text }]))
        })
    }

    /// Only a subagent's own call can be cancelled alone.
    fn cancel_nested(&self, call: &str) {
        if !self.subagents.cancel(call) {
            let warning = cannot_cancel(call);
            self.events.send(EventKind::warning(warning));
        }
    }

    fn hold_changes(&mut self) {
        if let Some(checkpointer) = &mut self.checkpointer {
            let gate = checkpointer.gate(self.coordinator.history().user_messages);
            self.calls.hold_changes(gate);
        }
    }

    async fn update_checkpoints(&mut self) -> Result<()> {
        let Some(checkpointer) = &mut self.checkpointer else {
            return Ok(());
        };
        checkpointer
            .log_begun_journal(&mut self.log, &self.source.toolbox)
            .await?;
        if self.coordinator.is_at_rest() {
            checkpointer.report_changes().await?;
        }
        Ok(())
    }

    /// None for a subagent's calls: the instructions of its folders are for that subagent.
    fn paths_worked_on(&mut self, event: &Event) -> Vec<String> {
        match &event.kind {
            EventKind::SubagentStarted { call, .. } => {
                self.agent_calls.insert(call.clone());
            }
            EventKind::CallFinished { call, .. } => {
                self.agent_calls.remove(call);
            }
            EventKind::CallStarted { arguments, .. }
                if !event
                    .ancestry
                    .iter()
                    .any(|call| self.agent_calls.contains(call)) =>
            {
                return project_notes::mentioned_paths(arguments);
            }
            _ => {}
        }
        Vec::new()
    }

    /// Finds the instructions of the subfolders in which a call is the first to work.
    async fn find_instructions(&mut self, paths: Vec<String>) -> Vec<Stimulus> {
        if paths.is_empty() {
            return Vec::new();
        }
        let toolbox = self.source.toolbox.clone();
        let events = self.events.clone();
        let mut looked_at = std::mem::take(&mut self.looked_at);
        let find = move || {
            let mut found = Vec::new();
            let mut warnings = Vec::new();
            for folder in project_notes::subfolders(toolbox.workspace(), &paths) {
                if looked_at.insert(folder.clone())
                    && let Some(text) =
                        project_notes::framed(toolbox.policy(), &folder, &mut warnings)
                {
                    found.push(Stimulus::Instructions {
                        folder: folder.to_string_lossy().into(),
                        text: toolbox.scrub(&text),
                    });
                }
            }
            for warning in warnings {
                events.send(EventKind::warning(warning));
            }
            (found, looked_at)
        };
        let (found, looked_at) = tokio::task::spawn_blocking(find).await.unwrap_or_default();
        self.looked_at = looked_at;
        found
    }

    fn ask(&self, request: Request, turn: Option<u32>) -> Reply {
        let provider = self.settings.borrow().provider.clone();
        let events = self.events.clone();
        let stream = TextStream::new(move |text| {
            if let Some(turn) = turn {
                events.send(EventKind::TextDelta {
                    turn,
                    text: text.into(),
                });
            }
        });
        let events = self.events.clone();
        let stream = stream.with_reasoning(move |text| {
            if let Some(turn) = turn {
                events.send(EventKind::ReasoningDelta {
                    turn,
                    text: text.into(),
                });
            }
        });
        let events = self.events.clone();
        let stream = stream.with_warnings(move |message| events.send(EventKind::warning(message)));
        let span = tracing::debug_span!("request", turn, model = self.prefix.model);
        Box::pin(respond(provider, request, stream).instrument(span))
    }
}

async fn respond(
    provider: Arc<dyn Provider>,
    request: Request,
    stream: TextStream,
) -> Result<Response, ProviderError> {
    tracing::debug!(
        messages = request.messages.len(),
        summary = request.is_summary,
        "sent"
    );
    let attempt = AssertUnwindSafe(async { provider.respond(&request, &stream).await })
        .catch_unwind()
        .await;
    let reply = attempt.unwrap_or_else(|_| {
        Err(ProviderError::fatal(
            "the provider's own code panicked. Report it",
        ))
    });
    match &reply {
        Ok(Response { usage, .. }) => {
            tracing::debug!(usage.input, usage.cached, usage.output, "answered")
        }
        // Its message is a server's words, and may quote anything.
        Err(error) => tracing::debug!(kind = ?error.kind, "failed"),
    }
    reply
}

/// Passes a call's event on. A result for the model goes by way of the coordinator, which logs it
/// first.
fn relay(
    Event { ancestry, kind, .. }: Event,
    events: &EventSender,
    own_depth: u32,
) -> Option<Stimulus> {
    let stimulus = match kind {
        EventKind::CallAsking { ref call, .. } => Some(Stimulus::CallAsking(call.clone())),
        EventKind::CallAnswered { ref call, .. } => Some(Stimulus::CallAnswered(call.clone())),
        EventKind::SubagentStarted {
            ref call,
            ref name,
            ref session,
            ref model,
            depth,
        } if depth == own_depth + 1 => Some(Stimulus::SubagentStarted(Subagent {
            call: call.clone(),
            root_call: Some(ancestry.root().unwrap_or(call).into()),
            name: name.clone(),
            session: session.clone(),
            model: model.clone(),
        })),
        EventKind::SubagentSpent {
            ref call,
            usage,
            cost,
        } => Some(Stimulus::SubagentSpent {
            call: call.clone(),
            usage,
            cost,
        }),
        _ if !ancestry.is_empty() => None,
        EventKind::CallFinished { call, outcome } => {
            return Some(Stimulus::CallFinished { call, outcome });
        }
        EventKind::CallExited { call, outcome } => {
            return Some(Stimulus::CallExited { call, outcome });
        }
        EventKind::CallStarted { ref call, .. } => Some(Stimulus::CallStarted(call.clone())),
        EventKind::CallOutput { ref call, ref text }
        | EventKind::CallProgress {
            ref call,
            message: ref text,
            ..
        } => text::last_line(text).map(|line| Stimulus::CallShowed {
            call: call.clone(),
            line,
        }),
        _ => None,
    };
    events.send_nested(ancestry, kind);
    stimulus
}

pub(super) fn unpriced(model: &Model) -> String {
    let name = &model.name;
    format!(
        "the price of {name} is unknown, so --max-cost cannot be kept. Give its `prices` under \
         [models.\"{name}\"] in the config file"
    )
}
