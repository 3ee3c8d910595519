//! The stages that every call passes, whoever makes it and whichever source runs it:
//!
//! resolve ► check ► order ► before-hooks ► approve ► run ► scrub ► cut ► after-hooks ► ask

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

use super::approval::CallQuestions;
use super::capture::Capture;
use super::context::{CallContext, StartNested};
use super::delegation::{Delegate, Lineage};
use super::hooks::Hooks;
use super::operation::{Operation, Recipient, always_an_outcome, cancelled, left_running};
use super::options::CallOptions;
use super::preview::preview;
use super::registry::{Origin, RegisteredTool, Toolbox};
use super::scrub::scrub_outcome;
use super::source::ResolvedCall;
use super::table::CallTable;
use super::workspace::Turn;
use crate::agent::Ticket;
use crate::agent::prompts::prompt;
use crate::checkpoint::CallJournal;
use crate::event::text::one_line;
use crate::event::{Call, Denial, Effect, EventSender, Mode, Outcome, Status};
use crate::hook::HookPoint;
use crate::limit::Limit;
use crate::plugin::same_name;
use crate::sandbox::policy::{Monitor, Nobody, Observer, User};
use crate::sync::lock;

/// Ends a tool that calls itself without end.
const MAX_DEPTH: u32 = 16;

/// What the calls of one agent, batch or client share.
pub(super) struct Caller {
    pub options: CallOptions,
    pub table: Arc<CallTable>,
    pub lineage: Lineage,
    /// Only an agent has one.
    pub delegate: Option<Arc<dyn Delegate>>,
    pub events: EventSender,
    pub running: TaskTracker,
    /// What was current when the caller was made, such as an agent's run.
    pub span: Span,
}

impl Caller {
    /// The hooks of `parent`, which take its place in line.
    pub fn hooks(
        self: &Arc<Self>,
        toolbox: &Toolbox,
        parent: &str,
        place: &Ticket,
        cancel: CancellationToken,
    ) -> Hooks {
        let response = toolbox.0.workspace.new_response();
        let ancestry = Ancestry { depth: 1, is_hook: true, ..Ancestry::none(response, place) };
        let (caller, tools, id, span) = (self.clone(), toolbox.clone(), parent.to_owned(), Span::current());
        let start = move |call, own_tool, cancel| {
            let (result, receiver) = oneshot::channel();
            let recipient = Recipient::Parent { id: id.clone(), result };
            let pipeline = Pipeline::new(call, caller.clone(), tools.clone(), ancestry.clone(), recipient, cancel);
            tools.runtime().spawn(Pipeline { own_tool, ..pipeline }.enter(&span));
            receiver
        };
        Hooks { toolbox: toolbox.clone(), parent: parent.into(), cancel, start: Box::new(start) }
    }
}

/// What a call inherits from the one that made it.
#[derive(Clone)]
pub(super) struct Ancestry {
    place: Ticket,
    /// The widest that its tool may have.
    effect: Effect,
    depth: u32,
    response: u64,
    /// Hooks do not apply to a hook's calls, and nobody is asked about them.
    is_hook: bool,
    /// The first of its ancestors.
    root: Option<Arc<Operation>>,
}

impl Ancestry {
    /// Of a call that is not nested.
    pub fn none(response: u64, place: &Ticket) -> Self {
        Self { place: place.clone(), effect: Effect::Acts, depth: 0, response, is_hook: false, root: None }
    }
}

/// One call on its way through the stages.
pub(super) struct Pipeline {
    pub operation: Arc<Operation>,
    pub call: Arc<Call>,
    caller: Arc<Caller>,
    questions: Arc<CallQuestions>,
    toolbox: Toolbox,
    ancestry: Ancestry,
    options: CallOptions,
    /// A tool that has no name in the toolbox, such as a hook's command.
    own_tool: Option<RegisteredTool>,
}

/// A call that has run, as its `after` hooks need it.
type Ran<'a> = (Hooks, &'a RegisteredTool, Value);

impl Pipeline {
    pub fn new(
        call: Call,
        caller: Arc<Caller>,
        toolbox: Toolbox,
        ancestry: Ancestry,
        recipient: Recipient,
        cancel: CancellationToken,
    ) -> Self {
        let options = if ancestry.depth == 0 { caller.options.clone() } else { CallOptions::for_programs() };
        let spool = options.remembers.then(|| caller.table.spool.clone());
        let capture = Capture::new(&call.id, spool, options.excerpt_bytes);
        let (call, base) = (Arc::new(call), toolbox.0.base.clone());
        let operation = Operation::new(call.clone(), recipient, cancel, capture, base, caller.events.clone());
        let questions =
            Arc::new(CallQuestions::new(caller.lineage.questions.clone(), operation.clone(), toolbox.clone()));
        Self { operation, call, caller, questions, toolbox, ancestry, options, own_tool: None }
    }

    fn tool(&self) -> Option<&RegisteredTool> {
        self.own_tool.as_ref().or_else(|| self.toolbox.find(&self.call.tool))
    }

    /// Takes the call's place in line at once, and gives the rest of its way.
    pub fn enter(self, parent: &Span) -> impl Future<Output = ()> + use<> {
        let turn = self.join_line();
        // A model chose these two, so they may hold anything.
        let shown = |text: &str| one_line(&self.toolbox.scrub(text), 80);
        let (id, tool) = (&self.call.id, &self.call.tool);
        let span = tracing::debug_span!(parent: parent, "call", id = shown(id), tool = shown(tool));
        self.caller.running.clone().track_future(self.pass(turn).instrument(span))
    }

    fn join_line(&self) -> Option<Turn> {
        let tool = self.tool().filter(|tool| !tool.tool.traits.skips_queue)?;
        let Ancestry { place, response, .. } = &self.ancestry;
        Some(self.toolbox.0.workspace.join_line(tool.ordering(&tool.source.policy()), *response, place))
    }

    async fn pass(self, mut turn: Option<Turn>) {
        let Self { operation, caller, .. } = &self;
        let mut ran = None;
        let mut outcome = always_an_outcome(self.up_to_result(&mut turn, &mut ran)).await;
        operation.begin();
        scrub_outcome(&self.toolbox.0.base.scrubber(), &mut outcome);
        let mut outcome = operation.cut(outcome, &self.options);
        if let Some((hooks, tool, arguments)) = ran.filter(|_| outcome.status != Status::Cancelled) {
            for text in Box::pin(hooks.follow_up(tool, arguments, &outcome)).await {
                // A nested call's result is data for a script, and the text is for the model.
                match &self.ancestry.root {
                    Some(root) => root.note(&text),
                    None => outcome.note(&text),
                }
            }
        }
        // Others wait for a parent that reads or edits, so that one asks, once it has left the line.
        if self.ancestry.effect == Effect::Acts
            && !self.ancestry.is_hook
            && let Some(denial) = self.questions.liftable(&outcome)
            && !self.is_withheld_by_worker(&denial)
        {
            // No other call should wait for the user.
            drop(turn.take());
            self.questions.ask_afterwards(denial, &mut outcome).await;
        }
        tracing::debug!(status = %outcome.status, "finished");
        if operation.parent.is_none() {
            caller.table.note_ended(&operation.id);
        }
        operation.conclude(outcome);
        // Only now, so that an edit's result comes before the start of what waited for it.
        drop(turn);
    }

    /// No answer of the user's could lift such a denial.
    fn is_withheld_by_worker(&self, denial: &Denial) -> bool {
        let (Some(tool), Some(Ok(grant))) = (self.tool(), denial.grant.as_deref().map(str::parse)) else {
            return false;
        };
        self.toolbox.runs_on_workers(&tool.tool.name) && tool.source.policy().has(&grant)
    }

    async fn up_to_result<'a>(&'a self, turn: &mut Option<Turn>, ran: &mut Option<Ran<'a>>) -> Result<Outcome> {
        let tool = self.resolve()?;
        let arguments = self.check(tool)?;
        let Some(place) = self.order(tool, turn).await else { return Ok(cancelled()) };
        if let Some(refusal) = self.before_hooks(tool, &arguments, &place).await {
            return Ok(refusal);
        }
        if let Some(refusal) = self.approve(tool, &arguments).await {
            return Ok(refusal);
        }
        *ran = self.hooks(HookPoint::After, tool, &place).map(|hooks| (hooks, tool, arguments.clone()));
        Ok(self.run(tool, arguments, place).await)
    }

    fn resolve(&self) -> Result<&RegisteredTool> {
        self.tool().ok_or_else(|| {
            let names: Vec<_> = self.toolbox.declared().map(|own| &*own.tool.name).collect();
            anyhow!("There is no tool `{}`. The tools are: {}.", one_line(&self.call.tool, 80), names.join(", "))
        })
    }

    fn check(&self, registered: &RegisteredTool) -> Result<Value> {
        let (tool, RegisteredTool { source, checker, .. }) = (registered.whole(), registered);
        let (name, Ancestry { effect, depth, .. }) = (&tool.name, &self.ancestry);
        ensure!(*depth <= MAX_DEPTH, "Calls may be nested at most {MAX_DEPTH} deep.");
        ensure!(effect.covers(tool.effect), "A tool that only {effect} cannot call {name}, which {}.", tool.effect);
        let is_unchecked_edit = matches!(source.origin, Origin::Embedder) && tool.effect == Effect::Edits;
        if is_unchecked_edit && self.toolbox.0.base.read_only {
            bail!("{name} changes files, and this run is --read-only or planning.");
        }
        let (arguments, has_other_keys) = checker.check(tool, &self.call.arguments)?;
        if has_other_keys || !same_name(name, &self.call.tool) {
            self.operation.correct(Call::new(&self.call.id, name, arguments.to_string()));
        }
        Ok(arguments)
    }

    /// Waits for the call's turn, and gives the place of its nested calls. `None` if it is cancelled first.
    async fn order(&self, tool: &RegisteredTool, turn: &mut Option<Turn>) -> Option<Ticket> {
        let wait = async {
            let (gate, is_first) =
                (lock(&self.caller.lineage.gate).clone(), self.ancestry.depth == 0 || self.ancestry.is_hook);
            if let Some(gate) = gate.filter(|_| tool.tool.effect != Effect::Reads && is_first) {
                gate.opened.cancelled().await;
            }
            let Some(turn) = turn else { return self.ancestry.place.clone() };
            turn.wait().await;
            turn.ticket.clone()
        };
        self.operation.cancelled.run_until_cancelled(wait).await
    }

    /// `None` if there are none to run.
    fn hooks(&self, on: HookPoint, tool: &RegisteredTool, place: &Ticket) -> Option<Hooks> {
        self.toolbox.hooks(on, Some(tool)).next().filter(|_| !self.ancestry.is_hook)?;
        Some(self.caller.hooks(&self.toolbox, &self.call.id, place, self.operation.cancelled.clone()))
    }

    /// Gives the call's result, if a hook refuses it.
    async fn before_hooks(&self, tool: &RegisteredTool, arguments: &Value, place: &Ticket) -> Option<Outcome> {
        let hooks = self.hooks(HookPoint::Before, tool, place)?;
        self.operation.begin();
        let input = json!({ "tool": tool.tool.name, "arguments": arguments });
        let text = Box::pin(hooks.first_failure(HookPoint::Before, Some(tool), &input)).await?;
        let refused = || Outcome::saying(Status::Denied, prompt!("hook-refused", text = text));
        Some(if self.operation.cancelled.is_cancelled() { cancelled() } else { refused() })
    }

    /// Gives the call's result, if it needs the user's consent and does not get that.
    async fn approve(&self, registered: &RegisteredTool, arguments: &Value) -> Option<Outcome> {
        let RegisteredTool { tool, source, .. } = registered;
        let is_users = self.caller.options.is_by_user || self.ancestry.is_hook;
        if self.toolbox.mode() != Mode::Ask || tool.effect == Effect::Reads || is_users {
            return None;
        }
        // So that the user sees its arguments.
        self.operation.begin();
        let (policy, show, arguments) = (source.policy(), tool.traits.show.clone(), arguments.clone());
        let mut question = Denial::new(&policy.plugin, None, format!("{} waits for your consent.", tool.name));
        let call = Monitor::new(policy.clone(), registered.scope(&policy), Arc::new(Nobody), Arc::new(Nobody));
        let previewed = tokio::task::spawn_blocking(move || preview(&call, &show, &arguments).map(Box::new));
        question.change = previewed.await.ok().flatten();
        match self.questions.ask(question).await {
            true => None,
            false if self.operation.cancelled.is_cancelled() => Some(cancelled()),
            false => Some(Outcome::saying(Status::Denied, prompt!("declined"))),
        }
    }

    async fn run(&self, tool: &RegisteredTool, arguments: Value, place: Ticket) -> Outcome {
        let RegisteredTool { source, .. } = tool;
        let policy = source.policy();
        if !policy.troubles.is_empty() {
            source.warned.call_once(|| policy.troubles.iter().for_each(|trouble| self.operation.warn(trouble)));
        }
        let mut scope = tool.scope(&policy);
        if self.ancestry.is_hook {
            // The hook's own timeout ends it.
            scope.limits = scope.limits.with(Limit::TimeoutSeconds, f64::MAX);
        }
        let call = ResolvedCall {
            id: self.call.id.clone(),
            tool: tool.tool.name.clone(),
            arguments,
            plugin: policy.plugin.clone(),
            sha256: source.plugin().map(|plugin| plugin.sha256().into()),
            grants: policy.grants.clone(),
            limits: scope.limits.clone(),
            read_only: policy.base.read_only,
        };
        let user: Arc<dyn User> = if self.ancestry.is_hook { Arc::new(Nobody) } else { self.questions.clone() };
        let monitor = Monitor::new(policy, scope, self.operation.clone(), user);
        let journal = self.journal(tool);
        monitor.set_journal(journal.clone().map(|journal| journal as _));
        let context = CallContext {
            operation: self.operation.clone(),
            monitor: monitor.clone(),
            table: self.caller.table.clone(),
            scope: self.questions.running.clone(),
            start_nested: self.nested_calls(&monitor, place.clone()),
        };
        if !source.runner.queues() {
            context.start();
        }
        let work = match (&source.origin, &self.caller.delegate) {
            (Origin::Subagents, Some(agent)) => agent.run(&call, &context, self.caller.lineage.below(&call.id, place)),
            (Origin::Embedder, _) if journal.is_some() => Box::pin(async {
                // Host code announces nothing.
                let own = monitor.clone();
                monitor.tasks.spawn_blocking(move || own.record_all(&[], false)).await??;
                source.runner.run(&call, &context).await
            }),
            _ => source.runner.run(&call, &context),
        };
        let mut outcome = tokio::select! {
            biased;
            () = self.operation.cancelled.cancelled() => if monitor.is_left_running() { left_running() } else { cancelled() },
            // Before the deadline, so that a quick call never sets a timer.
            returned = always_an_outcome(work) => monitor.check_result(returned),
            expired = monitor.expired() => expired,
        };
        context.scope.cancel();
        monitor.wind_down().await;
        if let Some(journal) = journal.filter(|journal| journal.is_used()) {
            let _ = tokio::task::spawn_blocking(move || journal.end()).await;
        }
        if tool.tool.effect == Effect::Acts {
            // The user has been asked about those of its nested calls.
            outcome.denials.clear();
        }
        // A model must hear of a denial, and so must whoever runs a command, whose status says little.
        monitor.explain_denials(&mut outcome, self.options.cuts_returned_text || monitor.may_spawn());
        // A source may have passed on a nested call's outcome, of which these were true.
        Outcome { background: false, omitted_bytes: None, ..outcome }
    }

    /// `None` if the call cannot change a file, or its changes are not recorded.
    fn journal(&self, tool: &RegisteredTool) -> Option<Arc<CallJournal>> {
        let gate = lock(&self.caller.lineage.gate);
        let gate = gate.as_ref().filter(|_| tool.tool.effect != Effect::Reads)?;
        Some(Arc::new(CallJournal::new(gate.recorder.clone(), self.questions.running.clone())))
    }

    fn nested_calls(&self, monitor: &Monitor, place: Ticket) -> StartNested {
        let response = self.toolbox.0.workspace.new_response();
        let Ancestry { depth, is_hook, .. } = self.ancestry;
        let root = self.ancestry.root.clone().or(Some(self.operation.clone()));
        let ancestry = Ancestry { place, effect: monitor.scope.effect, depth: depth + 1, response, is_hook, root };
        let (caller, toolbox, parent) = (self.caller.clone(), self.toolbox.clone(), self.operation.clone());
        let (tasks, span, made) = (monitor.tasks.clone(), Span::current(), AtomicU64::new(1));
        Arc::new(move |tool, arguments, cancel| {
            parent.begin();
            let call = Call::new(format!("{}.{}", parent.id, made.fetch_add(1, Relaxed)), tool, arguments.to_string());
            let (result, receiver) = oneshot::channel();
            let recipient = Recipient::Parent { id: parent.id.clone(), result };
            let nested = Pipeline::new(call, caller.clone(), toolbox.clone(), ancestry.clone(), recipient, cancel);
            tasks.spawn_on(nested.enter(&span), toolbox.runtime());
            receiver
        })
    }
}
