//! A model's streamed reply, in whichever of the three APIs it was asked in.

use serde_json::{Value, json};

use super::{Answer, Received, Server};

/// A provider for each API.
pub const PROVIDERS: [&str; 3] = ["openai/mock", "anthropic/mock", "compatible/mock"];

impl Server {
    pub fn base_url(&self) -> String {
        format!("{}/v1", self.origin)
    }
}

impl Received {
    /// Replies with `text` and with calls, given as `(id, tool, arguments)`. It reports 1,000
    /// tokens in and 10 out.
    pub fn reply(&self, text: &str, calls: &[(&str, &str, Value)]) -> Answer {
        sse(&self.reply_events(text, calls))
    }

    pub fn reply_events(&self, text: &str, calls: &[(&str, &str, Value)]) -> Vec<Value> {
        let mut events = Vec::new();
        if self.path.ends_with("/responses") {
            let done = |item| json!({ "type": "response.output_item.done", "item": item });
            events.push(json!({ "type": "response.output_text.delta", "delta": text }));
            events.push(done(
                json!({ "type": "message", "content": [{ "type": "output_text", "text": text }] }),
            ));
            for (id, tool, arguments) in calls {
                events.push(done(
                    json!({ "type": "function_call", "call_id": id, "name": tool, "arguments": arguments.to_string() }),
                ));
            }
            events.push(json!({ "type": "response.completed", "response": { "usage": { "input_tokens": 1000, "output_tokens": 10 } } }));
        } else if self.path.ends_with("/messages") {
            let start = |index: usize, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
            events.push(json!({ "type": "message_start", "message": { "usage": { "input_tokens": 1000, "output_tokens": 10 } } }));
            events.push(start(0, json!({ "type": "text", "text": text })));
            for (index, (id, tool, arguments)) in (1..).zip(calls) {
                events.push(start(
                    index,
                    json!({ "type": "tool_use", "id": id, "name": tool, "input": arguments }),
                ));
            }
            events.push(json!({ "type": "message_stop" }));
        } else {
            events.push(json!({ "choices": [{ "delta": { "content": text } }] }));
            for (index, (id, tool, arguments)) in calls.iter().enumerate() {
                let call = json!({ "index": index, "id": id, "function": { "name": tool, "arguments": arguments.to_string() } });
                events.push(json!({ "choices": [{ "delta": { "tool_calls": [call] } }] }));
            }
            let usage = json!({ "prompt_tokens": 1000, "completion_tokens": 10 });
            events.push(
                json!({ "choices": [{ "delta": {}, "finish_reason": "stop" }], "usage": usage }),
            );
        }
        events
    }

    /// What the model reads, in order and without cache marks: the tools, the system prompt, each
    /// message.
    pub fn prompt(&self) -> Vec<Value> {
        fn unmark(value: &mut Value) {
            match value {
                Value::Object(fields) => {
                    fields.shift_remove("cache_control");
                    fields.values_mut().for_each(unmark);
                }
                Value::Array(items) => items.iter_mut().for_each(unmark),
                _ => {}
            }
        }
        let mut body = self.json();
        unmark(&mut body);
        let head = ["tools", "instructions", "system"].map(|key| body[key].clone());
        let history = ["input", "messages"]
            .into_iter()
            .filter_map(|key| body[key].as_array().cloned())
            .flatten();
        head.into_iter().chain(history).collect()
    }
}

pub fn sse(events: &[Value]) -> Answer {
    Answer::new(
        200,
        events
            .iter()
            .map(|event| format!("data: {event}\n\n"))
            .collect::<String>(),
    )
    .header("content-type", "text/event-stream")
}

#[track_caller]
pub fn assert_each_extends_the_last(requests: &[Received]) {
    for pair in requests.windows(2) {
        assert!(
            pair[1].prompt().starts_with(&pair[0].prompt()),
            "{}\nis not extended by\n{}",
            pair[0].body,
            pair[1].body
        );
    }
}
