//! The `ask` tool: the model's own question to the user.

use anyhow::{Result, ensure};
use async_trait::async_trait;
use serde_json::json;
use tidecell_core::event::text::{one_line, plain};
use tidecell_core::event::{Effect, Outcome, Question, QuestionKind, Status, Tool};
use tidecell_core::prompts::prompt;
use tidecell_policy::Policy;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;

pub(crate) const ASK: &str = "ask";
const MAX_QUESTION_BYTES: usize = 4_000;
/// Each gets a digit key.
const MAX_OPTIONS: usize = 9;
const MAX_OPTION_BYTES: usize = 300;

pub(crate) struct AskTool;

#[async_trait]
impl ToolSource for AskTool {
    fn tools(&self) -> Vec<Tool> {
        let schema = json!({
            "type": "object",
            "properties": {
                "question": { "type": "string" },
                "options": { "type": "array", "items": { "type": "string" } },
            },
            "required": ["question"],
            "additionalProperties": false,
        });
        let mut tool = Tool::new(ASK, prompt!("ask"), schema, Effect::Reads);
        tool.traits.files = false;
        tool.traits.skips_queue = true;
        vec![tool]
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        ensure!(context.questions.takes_replies(), prompt!("ask-nobody"));
        let text = call.arguments["question"]
            .as_str()
            .unwrap_or_default()
            .trim();
        ensure!(
            (1..=MAX_QUESTION_BYTES).contains(&text.len()),
            "Give a question of at most {MAX_QUESTION_BYTES} bytes."
        );
        let base = &context.monitor.policy.base;
        let clean = |text: &str| base.scrubber().scrub(&plain(text)).into_owned();
        let given = call.arguments["options"].as_array().into_iter().flatten();
        let options: Vec<_> = given
            .filter_map(|option| Some(one_line(&clean(option.as_str()?), MAX_OPTION_BYTES)))
            .filter(|option| !option.is_empty())
            .collect();
        ensure!(
            options.len() <= MAX_OPTIONS,
            "Give at most {MAX_OPTIONS} options."
        );
        let question = Question::new(&call.plugin, clean(text), QuestionKind::Ask { options });
        let _pause = context.monitor.clock.pause();
        let reply = context.questions.hold_for_reply(question).await;
        let reply = reply.unwrap_or_else(|| prompt!("ask-unanswered"));
        Ok(Outcome::saying(Status::Ok, reply))
    }
}

impl Source for AskTool {
    fn enforces_effects(&self) -> bool {
        true
    }

    /// Only a run knows whether it has a user.
    fn is_usable(&self, _: &Policy) -> bool {
        false
    }
}
