//! Plays a model's replies from a file, one JSON object a line.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value, json};
use tidecell_core::event::{
    Block, Call, Message, Model, Part, Prices, ProviderError, Request, Response, text,
};

use super::interface::{Provider, TextStream};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    #[serde(default)]
    text: String,
    #[serde(default)]
    reasoning: String,
    #[serde(default)]
    calls: Vec<ScriptedCall>,
    /// Calls whose results must have been seen first. Until then the script waits.
    #[serde(default)]
    after: Vec<String>,
    /// How long the reply takes.
    #[serde(default)]
    delay_ms: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptedCall {
    #[serde(default)]
    id: String,
    tool: String,
    arguments: Option<Value>,
}

pub(super) struct Script {
    model: Model,
    replies: Vec<Reply>,
    /// Each reply marks its place in the conversation, so that a script resumes. A compaction drops
    /// those marks.
    last_place: AtomicUsize,
}

impl Script {
    pub fn load(name: &str, mut model: Model) -> Result<Self> {
        let bytes = match name {
            "tour" => include_bytes!("tour.jsonl").into(),
            path => std::fs::read(path).with_context(|| {
                format!("cannot read the script {path}; `script/tour` is built in")
            })?,
        };
        let text = text::decode(&bytes);
        let parse = |(number, line)| {
            let example =
                r#"{"text": "…", "calls": [{"tool": "read", "arguments": {"path": "a"}}]}"#;
            serde_json::from_str(line)
                .with_context(|| format!("line {number} of {name} is not a reply like {example}"))
        };
        let replies: Vec<_> = (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty())
            .map(parse)
            .collect::<Result<_>>()?;
        ensure!(
            !replies.is_empty(),
            "the script {name} is empty. Write one reply on each line"
        );
        model.prices.get_or_insert(Prices::new(0.0, 0.0));
        model.needs_answer = false;
        Ok(Self {
            model,
            replies,
            last_place: AtomicUsize::new(0),
        })
    }
}

/// The last mark, and one for each later reply whose mark a clearing has dropped.
fn place(request: &Request) -> Option<usize> {
    let replies = request
        .messages()
        .rev()
        .filter_map(|message| match message {
            Message::Assistant(parts) => Some(parts),
            Message::User(_) => None,
        });
    for (later, parts) in replies.enumerate() {
        if let Some(Part::Replay { data, .. }) = parts.first()
            && let Some(next) = data["next"].as_u64()
        {
            return Some(next as usize + later);
        }
    }
    None
}

fn has_result(request: &Request, id: &str) -> bool {
    let is_result = |block: &Block| match block {
        Block::Result { call, status, .. } => status.is_some() && call == id,
        Block::Late { call, .. } => call == id,
        _ => false,
    };
    request
        .messages()
        .rev()
        .any(|message| matches!(message, Message::User(blocks) if blocks.iter().any(is_result)))
}

#[async_trait]
impl Provider for Script {
    fn model(&self) -> Model {
        self.model.clone()
    }

    async fn respond(
        &self,
        request: &Request,
        stream: &TextStream,
    ) -> Result<Response, ProviderError> {
        if request.is_summary {
            return Ok(Response::new(vec![Part::text("A script was played.")]));
        }
        let played = || {
            request
                .messages()
                .filter(|message| matches!(message, Message::Assistant(_)))
                .count()
        };
        let place = place(request).unwrap_or_else(|| played().max(self.last_place.load(Relaxed)));
        let reply = self
            .replies
            .get(place)
            .filter(|reply| reply.after.iter().all(|id| has_result(request, id)));
        let Some(reply) = reply else {
            return Ok(Response::default());
        };
        stream.push_reasoning(&reply.reasoning);
        stream.push(&reply.text);
        if reply.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(reply.delay_ms)).await;
        }
        self.last_place.store(place + 1, Relaxed);
        let mut parts = vec![
            Part::replay(json!({ "next": place + 1 })),
            Part::text(&reply.text),
        ];
        for call in &reply.calls {
            let arguments = call
                .arguments
                .as_ref()
                .map(Value::to_string)
                .unwrap_or_default();
            parts.push(Part::Call(Call::new(&call.id, &call.tool, arguments)));
        }
        Ok(Response::new(parts))
    }
}
