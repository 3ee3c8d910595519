//! The options of a run, as an embedder sets them.

use std::sync::Arc;

use anyhow::Result;
use tidecell_core::event::{Effort, Events, Input, InputKind};
use tidecell_provider::Provider;
use tidecell_toolbox::{OutputSchema, Toolbox};

use super::agent::Agent;
use super::instructions::PrefixSource;
use super::plan::RunPlan;
use super::session::{TokenShare, context_shares};
use super::start::start;

/// Builds an [`Agent`].
pub struct AgentBuilder(RunPlan);

impl Agent {
    /// An agent that uses these tools, and keeps its session in their [`Home`](crate::Home).
    pub fn builder(toolbox: &Toolbox, provider: Arc<dyn Provider>) -> AgentBuilder {
        AgentBuilder(RunPlan::new(toolbox.clone(), provider))
    }
}

impl AgentBuilder {
    /// The first message: a text, or a whole input such as [`InputKind::message_with_images`].
    pub fn prompt(mut self, message: impl Into<InputKind>) -> Self {
        self.0.inputs.push(message.into().into());
        self
    }

    /// As [`prompt`](Self::prompt), for an input such as [`Toolbox::expand`] gives.
    pub fn input(mut self, input: Input) -> Self {
        self.0.inputs.push(input);
        self
    }

    /// Goes on with a stored session. The start of its id is enough.
    pub fn resume(mut self, session: impl Into<String>) -> Self {
        self.0.resume = Some(session.into());
        self
    }

    /// Adds to the system prompt.
    pub fn instructions(mut self, text: impl Into<String>) -> Self {
        self.0.options.instructions = Some(text.into());
        self
    }

    /// Makes the answer JSON that fits a schema. A reply that does not is sent back, and the run
    /// fails if that does not help.
    pub fn output_schema(mut self, schema: Option<Arc<OutputSchema>>) -> Self {
        self.0.output_schema = schema;
        self
    }

    /// How hard the model should think.
    pub fn effort(mut self, effort: Option<Effort>) -> Self {
        self.0.effort = effort;
        self
    }

    /// Whether to wait for all calls of a turn, as other harnesses do.
    pub fn blocking(mut self, blocking: bool) -> Self {
        self.0.options.blocking = blocking;
        self
    }

    /// Whether a user is present. Denials are then put to them as `call.asking` events, and a
    /// failure pauses the run until their next message instead of ending it.
    pub fn interactive(mut self, interactive: bool) -> Self {
        self.0.interactive = interactive;
        self
    }

    /// Whether an interactive run holds a refused access while it asks, so that a yes lets the same
    /// call go on. Otherwise the call fails first. Only a held command can ask to run outside the
    /// sandbox.
    pub fn hold_calls(mut self, holds_calls: bool) -> Self {
        self.0.holds_calls = holds_calls;
        self
    }

    /// Whether the user of an interactive run can [reply](InputKind::Reply) to the model. It is then
    /// offered `ask`, and `fetch` even before any host is allowed.
    pub fn take_replies(mut self, takes_replies: bool) -> Self {
        self.0.options.takes_replies = takes_replies;
        self
    }

    /// Whether the user can [type](Agent::type_into) into commands, which then wait for that.
    pub fn keyboard(mut self, has_keyboard: bool) -> Self {
        self.0.has_keyboard = has_keyboard;
        self
    }

    /// Whether old results stay in the conversation. By default they are cleared, where that lowers
    /// the bill.
    pub fn keep_results(mut self, keeps_results: bool) -> Self {
        self.0.options.keeps_results = keeps_results;
        self
    }

    /// Whether a limit whose end the server names is waited out. By default a wait of over 15 minutes
    /// fails the run.
    pub fn wait_out_limits(mut self, waits: bool) -> Self {
        self.0.options.waits_out_limits = waits;
        self
    }

    /// Fails the run rather than ask for more responses than this. Its subagents' count too.
    pub fn max_turns(mut self, turns: Option<u32>) -> Self {
        self.0.options.max_turns = turns;
        self
    }

    /// Fails the run rather than send a request after this many US dollars are spent, by it and its
    /// subagents.
    pub fn max_cost(mut self, dollars: Option<f64>) -> Self {
        self.0.options.max_cost = dollars;
        self
    }

    /// How a subagent gets the provider of another model than its parent's. By default that is
    /// [`Config::provider`](crate::Config::provider).
    pub fn subagent_providers(
        mut self,
        connect: impl Fn(&str) -> Result<Arc<dyn Provider>> + Send + Sync + 'static,
    ) -> Self {
        self.0.options.connect = Some(Arc::new(connect));
        self
    }

    /// What its first request would hold beside the conversation. It blocks.
    pub fn context(&self) -> Vec<TokenShare> {
        let plan = &self.0;
        let source = PrefixSource::new(&plan.toolbox, &plan.options, &plan.options.instructions);
        let prefix = source.prefix_for(&plan.provider.model(), &mut Vec::new());
        context_shares(&prefix, Default::default())
    }

    /// As [`start`](Self::start), on a thread that may block.
    pub async fn start_async(self) -> Result<(Agent, Events)> {
        self.0.start_async(start).await
    }

    /// Opens the session, and starts the run on the current Tokio runtime. It blocks while it reads
    /// the log, and for up to a second if another process has that open.
    pub fn start(self) -> Result<(Agent, Events)> {
        start(self.0)
    }
}
