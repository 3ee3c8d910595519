//! Runs the user's hooks, each as a nested call that no hook sees.

use std::sync::Arc;

use serde_json::{Value, json};
use tidecell_agent::Ticket;
use tidecell_core::event::text::abridge;
use tidecell_core::event::{Ancestry, Call, Outcome, Status, nested_id};
use tidecell_plugin::config::hook::{Hook, HookAction, HookPoint};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::caller::{Caller, Inheritance};
use super::operation::{Recipient, lost};
use super::stages::Pipeline;
use crate::registry::registered::{RegisteredSource, RegisteredTool};
use crate::registry::toolbox::Toolbox;
use crate::sources::hook_command::HookCommand;
use crate::sources::source::ToolSource;

/// Of what one hook tells the model.
const MAX_TEXT_BYTES: usize = 8 << 10;

/// The hooks around one call, or those at a stop.
pub(crate) struct Hooks {
    caller: Arc<Caller>,
    toolbox: Toolbox,
    inheritance: Inheritance,
    cancel: CancellationToken,
    span: Span,
}

struct HookResult {
    has_passed: bool,
    text: String,
}

/// The hooks for a tool, or with `None` those for any. Each comes with its number in the config
/// file.
pub(crate) fn hooks_for<'a>(
    toolbox: &'a Toolbox,
    point: HookPoint,
    tool: Option<&'a RegisteredTool>,
) -> impl Iterator<Item = (usize, &'a Hook)> {
    let covers = move |hook: &Hook| {
        tool.is_none_or(|tool| {
            hook.covers(tool.name()) || tool.replaces().is_some_and(|other| hook.covers(&other))
        })
    };
    (1..)
        .zip(&toolbox.config().hooks)
        .filter(move |(_, hook)| hook.on == point && covers(hook))
}

impl Hooks {
    /// Their calls will have this ancestry, and stand in line right behind `place`.
    pub fn new(
        caller: &Arc<Caller>,
        toolbox: &Toolbox,
        ancestry: Ancestry,
        place: Ticket,
        cancel: CancellationToken,
    ) -> Self {
        let response = toolbox.registry.workspace.new_response();
        Self {
            inheritance: Inheritance {
                ancestry,
                place,
                is_hook: true,
                ..Inheritance::from_caller(caller, response)
            },
            caller: caller.clone(),
            toolbox: toolbox.clone(),
            cancel,
            span: Span::current(),
        }
    }

    /// Runs them in order, and gives the text of the first that fails.
    pub async fn first_failure(
        &self,
        point: HookPoint,
        tool: Option<&RegisteredTool>,
        input: &Value,
    ) -> Option<String> {
        for (number, hook) in hooks_for(&self.toolbox, point, tool) {
            let result = self.run(number, hook, input).await;
            if !result.has_passed {
                return Some(result.text);
            }
        }
        None
    }

    /// Runs all the `after` hooks, and gives their texts.
    pub async fn follow_up(
        &self,
        tool: &RegisteredTool,
        arguments: Value,
        outcome: &Outcome,
    ) -> Vec<String> {
        let input = json!({ "tool": tool.name(), "arguments": arguments, "outcome": outcome });
        let mut texts = Vec::new();
        for (number, hook) in hooks_for(&self.toolbox, HookPoint::After, Some(tool)) {
            texts.push(self.run(number, hook, &input).await.text);
        }
        texts.retain(|text| !text.is_empty() && !self.cancel.is_cancelled());
        texts
    }

    async fn run(&self, number: usize, hook: &Hook, input: &Value) -> HookResult {
        let cancel = self.cancel.child_token();
        let receiver = self.start(number, hook, input, cancel.clone());
        let _cancel = cancel.drop_guard();
        let outcome = receiver.await.unwrap_or_else(|_| lost());
        let seconds = hook.timeout.as_secs_f64();
        let text = match outcome.status {
            Status::Timeout => format!("Hook {number} timed out after {seconds} s."),
            _ => abridge(outcome.text().trim(), MAX_TEXT_BYTES).into(),
        };
        HookResult {
            has_passed: outcome.status == Status::Ok,
            text,
        }
    }

    /// Puts a hook's call into the pipeline, and gives its result to come.
    fn start(
        &self,
        number: usize,
        hook: &Hook,
        input: &Value,
        cancel: CancellationToken,
    ) -> oneshot::Receiver<Outcome> {
        let parent = self.inheritance.ancestry.parent().unwrap_or_default();
        let id = nested_id(parent, format_args!("hook{number}"));
        let (call, unlisted_tool) = match &hook.action {
            HookAction::Tool(tool) => (Call::new(id, tool, input.to_string()), None),
            HookAction::Command(command) => {
                let arguments = json!({ "command": command }).to_string();
                (Call::new(id, "hook", arguments), self.command_tool(input))
            }
        };
        let (result, receiver) = oneshot::channel();
        let mut pipeline = Pipeline::new(
            call,
            self.caller.clone(),
            self.toolbox.clone(),
            self.inheritance.clone(),
            Recipient::Parent(result),
            cancel,
        );
        pipeline.unlisted_tool = unlisted_tool;
        pipeline.hook_timeout = Some(hook.timeout);
        self.toolbox.runtime().spawn(pipeline.enter(&self.span));
        receiver
    }

    /// A hook's command has the grants, home and network of the model's commands.
    fn command_tool(&self, input: &Value) -> Option<RegisteredTool> {
        let commands = self.toolbox.registry.commands.as_ref()?;
        let runner = HookCommand {
            confiner: commands.runner.confiner()?.clone(),
            input: format!("{input}\n"),
        };
        let tool = runner.tools().pop()?;
        let source = RegisteredSource::new(Arc::new(runner), commands.policy());
        Some(RegisteredTool::new(tool, source, false))
    }
}
