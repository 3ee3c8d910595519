//! The stages that every call passes, whoever makes it and whichever source runs it:
//!
//! resolve ► check ► order ► before-hooks ► approve ► run ► scrub ► cut ► after-hooks ► ask

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidecell_agent::Ticket;
use tidecell_checkpoint::CallJournal;
use tidecell_core::event::text::one_line;
use tidecell_core::event::{Call, Effect, Mistake, Mode, Outcome, Question, QuestionKind, Status};
use tidecell_core::limit::Limit;
use tidecell_core::prompts::prompt;
use tidecell_core::sync::lock;
use tidecell_plugin::config::hook::HookPoint;
use tidecell_plugin::same_name;
use tidecell_policy::{Monitor, Nobody, Observer, User};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::approval::CallQuestions;
use super::caller::{Caller, Inheritance};
use super::capture::Capture;
use super::context::CallContext;
use super::hooks::{Hooks, hooks_for};
use super::nested::NestedCalls;
use super::operation::{BadCall, Operation, Recipient, always_an_outcome, cancelled};
use super::options::CallOptions;
use super::preview::preview;
use super::run::run_within_limits;
use super::scrub::scrub_outcome;
use super::workspace::Turn;
use crate::registry::registered::RegisteredTool;
use crate::registry::toolbox::Toolbox;
use crate::sources::source::ResolvedCall;

/// Ends a tool that calls itself without end.
const MAX_DEPTH: usize = 16;

/// One call on its way through the stages.
pub(crate) struct Pipeline {
    pub operation: Arc<Operation>,
    pub call: Arc<Call>,
    /// A tool that has no name in the toolbox, such as a hook's command.
    pub unlisted_tool: Option<RegisteredTool>,
    /// A hook's own, which like any deadline does not count its time in line.
    pub hook_timeout: Option<Duration>,
    caller: Arc<Caller>,
    questions: Arc<CallQuestions>,
    toolbox: Toolbox,
    inherited: Inheritance,
    options: CallOptions,
}

/// The `after` hooks of a call that has come as far as the *run* stage.
struct AfterHooks<'a> {
    hooks: Hooks,
    tool: &'a RegisteredTool,
    arguments: Value,
}

impl Pipeline {
    pub fn new(
        call: Call,
        caller: Arc<Caller>,
        toolbox: Toolbox,
        inherited: Inheritance,
        recipient: Recipient,
        cancel: CancellationToken,
    ) -> Self {
        let call = Arc::new(call);
        let options = if inherited.is_nested() {
            CallOptions::for_programs()
        } else {
            caller.options.clone()
        };
        let spool = options.remembers.then(|| caller.table.spool.clone());
        let operation = Operation::new(
            call.clone(),
            inherited.ancestry.clone(),
            recipient,
            cancel,
            Capture::new(&call.id, spool, options.excerpt_bytes),
            toolbox.registry.base.clone(),
            caller.events.clone(),
        );
        let questions = Arc::new(CallQuestions::new(
            caller.lineage.questions.clone(),
            operation.clone(),
            toolbox.clone(),
            inherited.clocks.clone(),
        ));
        Self {
            operation,
            call,
            unlisted_tool: None,
            hook_timeout: None,
            caller,
            questions,
            toolbox,
            inherited,
            options,
        }
    }

    /// Takes the call's place in line at once, and gives the rest of its way.
    pub fn enter(self, parent: &Span) -> impl Future<Output = ()> + use<> {
        let turn = self.join_line();
        // A model chose the id and the tool, so they may hold anything.
        let shown = |text: &str| one_line(&self.toolbox.scrub(text), 80);
        let span = tracing::debug_span!(parent: parent, "call", id = shown(&self.call.id), tool = shown(&self.call.tool));
        self.caller
            .running
            .clone()
            .track_future(self.pass(turn).instrument(span))
    }

    fn tool(&self) -> Option<&RegisteredTool> {
        self.unlisted_tool
            .as_ref()
            .or_else(|| self.toolbox.tools.find(&self.call.tool))
    }

    fn join_line(&self) -> Option<Turn> {
        let tool = self.tool().filter(|tool| !tool.tool.traits.skips_queue)?;
        let effect = tool.ordering(&tool.source.policy());
        Some(self.toolbox.registry.workspace.join_line(
            effect,
            self.inherited.response,
            &self.inherited.place,
        ))
    }

    /// Any of the stages up to *run* may give the result, and those after it apply to every result.
    async fn pass(self, mut turn: Option<Turn>) {
        let mut after_hooks = None;
        let mut outcome = always_an_outcome(self.up_to_result(&mut turn, &mut after_hooks)).await;
        self.operation.begin();
        scrub_outcome(&self.toolbox.policy().scrubber(), &mut outcome);
        let mut outcome = self.operation.cut(outcome, &self.options);
        if let Some(after_hooks) = after_hooks {
            self.after_hooks(after_hooks, &mut outcome).await;
        }
        if let Some(question) = self.question_about(&outcome) {
            // No other call should wait for the user.
            drop(turn.take());
            self.questions.ask_afterwards(question, &mut outcome).await;
        }
        tracing::debug!(status = %outcome.status, "finished");
        if !self.inherited.is_nested() {
            self.caller.table.note_ended(&self.operation.id);
        }
        self.operation.conclude(outcome);
        // Only now, so that an edit's result comes before the start of what waited for it.
        drop(turn);
    }

    async fn up_to_result<'a>(
        &'a self,
        turn: &mut Option<Turn>,
        after_hooks: &mut Option<AfterHooks<'a>>,
    ) -> Result<Outcome> {
        let tool = self.resolve()?;
        let arguments = self.check(tool)?;
        let Some(place) = self.order(tool, turn).await else {
            return Ok(cancelled());
        };
        if let Some(refusal) = self.before_hooks(tool, &arguments, &place).await {
            return Ok(refusal);
        }
        if let Some(refusal) = self.approve(tool, &arguments).await {
            return Ok(refusal);
        }
        if let Some(hooks) = self.hooks(HookPoint::After, tool, &place) {
            *after_hooks = Some(AfterHooks {
                hooks,
                tool,
                arguments: arguments.clone(),
            });
        }
        Ok(self.run(tool, arguments, place).await)
    }

    fn resolve(&self) -> Result<&RegisteredTool> {
        let unknown = || {
            let tools = &self.toolbox.tools;
            // The outermost caller's, as a nested call's error goes on to that.
            let is_for_model = self.caller.options.remembers;
            let remedy = tools.explain_unknown(&self.call.tool, is_for_model);
            BadCall(Mistake::UnknownTool, remedy)
        };
        Ok(self.tool().ok_or_else(unknown)?)
    }

    /// Gives the arguments as they were meant.
    fn check(&self, registered: &RegisteredTool) -> Result<Value> {
        let tool = registered.whole();
        let name = &tool.name;
        let widest = self.inherited.effect;
        let depth = self.inherited.ancestry.iter().count();
        // The deepest call still has its hooks.
        ensure!(
            depth <= MAX_DEPTH + usize::from(self.inherited.is_hook),
            "Calls may be nested at most {MAX_DEPTH} deep."
        );
        ensure!(
            widest.covers(tool.effect),
            "A tool that only {widest} cannot call {name}, which {}.",
            tool.effect
        );
        registered
            .source
            .runner
            .check(tool, &registered.source.policy())?;
        let checked = registered.checker.check(tool, &self.call.arguments);
        let (arguments, corrections) =
            checked.map_err(|error| BadCall(Mistake::InvalidArguments, format!("{error:#}")))?;
        // To a stranger's tool, a `description` may have been the very thing to store.
        if registered.is_third_party() {
            for key in &corrections.dropped {
                self.operation.note(&format!(
                    "[`{key}` was left out: {name} takes {}]",
                    tool.signature()
                ));
            }
        }
        if corrections.has_changed_keys || !same_name(name, &self.call.tool) {
            self.operation
                .correct(Call::new(&self.call.id, name, arguments.to_string()));
        }
        Ok(arguments)
    }

    /// Waits for the call's turn, and gives the place of its nested calls. `None` if it is
    /// cancelled first.
    async fn order(&self, tool: &RegisteredTool, turn: &mut Option<Turn>) -> Option<Ticket> {
        // A parent that may change a file has passed the gate already.
        let needs_gate = tool.tool.effect != Effect::Reads
            && (!self.inherited.is_nested() || self.inherited.is_hook);
        let wait = async {
            let gate = lock(&self.caller.lineage.gate).clone();
            if needs_gate && let Some(gate) = gate {
                gate.opened.cancelled().await;
            }
            let Some(turn) = turn else {
                return self.inherited.place.clone();
            };
            turn.wait().await;
            turn.ticket.clone()
        };
        self.operation.cancelled.run_until_cancelled(wait).await
    }

    /// `None` if there are none to run.
    fn hooks(&self, point: HookPoint, tool: &RegisteredTool, place: &Ticket) -> Option<Hooks> {
        if self.inherited.is_hook || hooks_for(&self.toolbox, point, Some(tool)).next().is_none() {
            return None;
        }
        let ancestry = self.inherited.ancestry.below(&self.call.id);
        Some(Hooks::new(
            &self.caller,
            &self.toolbox,
            ancestry,
            place.clone(),
            self.operation.cancelled.clone(),
        ))
    }

    /// Gives the call's result, if a hook refuses it.
    async fn before_hooks(
        &self,
        tool: &RegisteredTool,
        arguments: &Value,
        place: &Ticket,
    ) -> Option<Outcome> {
        let hooks = self.hooks(HookPoint::Before, tool, place)?;
        self.operation.begin();
        let input = json!({ "tool": tool.name(), "arguments": arguments });
        let text = Box::pin(hooks.first_failure(HookPoint::Before, Some(tool), &input)).await?;
        Some(self.refusal(prompt!("hook-refused", text = text)))
    }

    /// Gives the call's result, if it needs the user's consent and does not get that.
    async fn approve(&self, tool: &RegisteredTool, arguments: &Value) -> Option<Outcome> {
        let is_by_user = self.caller.options.is_by_user || self.inherited.is_hook;
        if self.toolbox.mode() != Mode::Ask || tool.tool.effect == Effect::Reads || is_by_user {
            return None;
        }
        // So that the user sees its arguments.
        self.operation.begin();
        let change = preview(tool, arguments).await.map(Box::new);
        let reason = format!("{} waits for your consent.", tool.name());
        let question = Question::new(
            &tool.source.policy().plugin,
            reason,
            QuestionKind::Consent { change },
        );
        // A model varies a command's `timeout`, which changes nothing of what it does.
        let mut essence = arguments.clone();
        if let Some(fields) = essence.as_object_mut().filter(|_| !tool.is_third_party()) {
            fields.remove("timeout");
        }
        let key = format!("{} {essence}", tool.name());
        if self.questions.hold_for_consent(question, key).await {
            return None;
        }
        Some(self.refusal(prompt!("declined")))
    }

    /// A hook or a question that is cancelled with its call fails too.
    fn refusal(&self, text: String) -> Outcome {
        if self.operation.cancelled.is_cancelled() {
            cancelled()
        } else {
            Outcome::saying(Status::Denied, text)
        }
    }

    async fn run(&self, tool: &RegisteredTool, arguments: Value, place: Ticket) -> Outcome {
        let source = &tool.source;
        source.warn_once(|trouble| self.operation.warn(trouble));
        let monitor = self.monitor(tool);
        let journal = self.journal(tool);
        monitor
            .recording()
            .set_journal(journal.clone().map(|journal| journal as _));
        let call = ResolvedCall {
            id: self.call.id.clone(),
            tool: tool.name().into(),
            arguments,
            plugin: monitor.policy.plugin.clone(),
            sha256: source.plugin().map(|plugin| plugin.sha256().into()),
            grants: monitor.policy.grants.clone(),
            limits: monitor.scope.limits.clone(),
            read_only: monitor.policy.base.read_only,
        };
        let context = CallContext {
            operation: self.operation.clone(),
            monitor: monitor.clone(),
            caller: self.caller.clone(),
            questions: self.questions.clone(),
            scope: self.questions.running.clone(),
            nested: Arc::new(self.nested_calls(&monitor, place)),
        };
        if !source.runner.queues() {
            context.start();
        }
        let mut outcome =
            run_within_limits(&monitor, &context.scope, source.runner.run(&call, &context)).await;
        if let Some(journal) = journal.filter(|journal| journal.is_used()) {
            let _ = tokio::task::spawn_blocking(move || journal.end()).await;
        }
        if tool.tool.effect == Effect::Acts {
            // The user has been asked about those of its nested calls.
            outcome.denials.clear();
        }
        // A model must hear of a denial, and so must whoever runs a command, whose status says
        // little.
        monitor.explain_denials(
            &mut outcome,
            self.options.cuts_returned_text || monitor.may_spawn(),
        );
        // A source may have passed on a nested call's outcome, of which these were true.
        outcome.background = false;
        outcome.omitted_bytes = None;
        outcome
    }

    fn monitor(&self, tool: &RegisteredTool) -> Arc<Monitor> {
        let policy = tool.source.policy();
        let mut scope = tool.scope(&policy);
        let mut user: Arc<dyn User> = self.questions.clone();
        if self.inherited.is_hook {
            // The calls that a hook makes end with it.
            let seconds = self
                .hook_timeout
                .map_or(f64::MAX, |time| time.as_secs_f64());
            scope.limits = scope.limits.with(Limit::TimeoutSeconds, seconds);
            user = Arc::new(Nobody);
        }
        Monitor::new(policy, scope, self.operation.clone(), user)
    }

    /// `None` if the call cannot change a file, or its changes are not recorded.
    fn journal(&self, tool: &RegisteredTool) -> Option<Arc<CallJournal>> {
        if tool.tool.effect == Effect::Reads {
            return None;
        }
        let recorder = lock(&self.caller.lineage.gate).as_ref()?.recorder.clone();
        Some(Arc::new(CallJournal::new(
            recorder,
            self.questions.running.clone(),
        )))
    }

    fn nested_calls(&self, monitor: &Monitor, place: Ticket) -> NestedCalls {
        let mut clocks = self.inherited.clocks.clone();
        clocks.push(monitor.clock.clone());
        let inheritance = Inheritance {
            ancestry: self.inherited.ancestry.below(&self.call.id),
            place,
            effect: monitor.scope.effect,
            response: self.toolbox.registry.workspace.new_response(),
            is_hook: self.inherited.is_hook,
            root: self
                .inherited
                .root
                .clone()
                .or_else(|| Some(self.operation.clone())),
            clocks,
        };
        NestedCalls {
            caller: self.caller.clone(),
            toolbox: self.toolbox.clone(),
            parent: self.operation.clone(),
            inheritance,
            tasks: monitor.tasks.clone(),
            span: Span::current(),
            count: AtomicU64::new(0),
        }
    }

    async fn after_hooks(&self, after: AfterHooks<'_>, outcome: &mut Outcome) {
        if outcome.status == Status::Cancelled {
            return;
        }
        for text in Box::pin(after.hooks.follow_up(after.tool, after.arguments, outcome)).await {
            // A nested call's result is data for a script, and the text is for the model.
            match &self.inherited.root {
                Some(root) => root.note(&text),
                None => outcome.note(&text),
            }
        }
    }

    /// What the user could allow, if the result is a denied one.
    fn question_about(&self, outcome: &Outcome) -> Option<Question> {
        // Others wait for a parent that reads or edits, so that one asks, once it has left the
        // line.
        if self.inherited.effect != Effect::Acts || self.inherited.is_hook {
            return None;
        }
        let question = self.questions.liftable(outcome)?;
        (!self.is_withheld_by_worker(&question)).then_some(question)
    }

    /// No answer of the user's could lift such a denial.
    fn is_withheld_by_worker(&self, question: &Question) -> bool {
        let (Some(tool), Some(Ok(grant))) = (self.tool(), question.grant().map(str::parse)) else {
            return false;
        };
        let policy = tool.source.policy();
        tool.source.runner.runs_on_workers(&policy) && policy.has(&grant)
    }
}
