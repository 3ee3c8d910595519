//! The stream of a response.

use serde_json::{Map, Value};
use tidecell_core::event::{Call, Part, ProviderError, Response, Usage};

use crate::failure::{self, Failure};
use crate::interface::TextStream;
use crate::wire::{Decoder, annotation, append, count, items, reported_cost, string};

#[derive(Default)]
pub(crate) struct ChatDecoder {
    text: String,
    reasoning: Map<String, Value>,
    details: Vec<Map<String, Value>>,
    calls: Vec<PartialCall>,
    usage: Usage,
    cost: Option<f64>,
    finish_reason: Option<String>,
}

struct PartialCall {
    index: Value,
    call: Call,
    annotation: Option<Part>,
}

impl ChatDecoder {
    /// Which call a delta goes on with, if any. Gateways omit `index`, never raise it, and repeat
    /// or change ids.
    fn continued_call(&self, delta: &Value) -> Option<usize> {
        let index = &delta["index"];
        let id = string(&delta["id"]);
        let function = &delta["function"];
        let at_index = |partial: &PartialCall| index.is_null() || partial.index == *index;
        let by_id = self
            .calls
            .iter()
            .rposition(|partial| at_index(partial) && !id.is_empty() && partial.call.id == id);
        let position = by_id.or_else(|| self.calls.iter().rposition(at_index))?;
        let call = &self.calls[position].call;
        if string(&function["name"]).is_empty() || call.tool.is_empty() {
            return Some(position);
        }
        let piece = string(&function["arguments"]).trim_start();
        let opens = piece.starts_with('{') || function["arguments"].is_object();
        let is_same_call = by_id.is_some() || (id.is_empty() && !index.is_null());
        let is_new = if is_same_call {
            opens
                && call.arguments.trim_end().ends_with('}')
                && call.arguments.parse::<Value>().is_ok()
        } else {
            opens || piece.is_empty()
        };
        (!is_new).then_some(position)
    }

    fn extend_call(&mut self, delta: &Value) {
        let index = &delta["index"];
        let id = string(&delta["id"]);
        let name = string(&delta["function"]["name"]);
        let position = self.continued_call(delta);
        let position = position.unwrap_or_else(|| {
            self.calls.push(PartialCall {
                index: index.clone(),
                call: Call::new(id, "", ""),
                annotation: None,
            });
            self.calls.len() - 1
        });
        let partial = &mut self.calls[position];
        if partial.call.tool.is_empty() {
            partial.call.tool = name.into();
        }
        match &delta["function"]["arguments"] {
            whole @ Value::Object(_) => partial.call.arguments = whole.to_string(),
            piece => partial.call.arguments += string(piece),
        }
        if let Some(data) = annotation(delta, &["extra_content"]) {
            partial.annotation = Some(Part::standalone_replay(data));
        }
    }

    /// Takes in the text, reasoning and calls of one delta.
    fn extend(&mut self, delta: &Value, stream: &TextStream) {
        // Mistral sends a list of parts, among which is its thinking.
        let listed = items(&delta["content"])
            .iter()
            .map(|part| string(&part["text"]));
        for text in listed.chain([string(&delta["content"]), string(&delta["refusal"])]) {
            stream.push(text);
            self.text += text;
        }
        let reasoning = delta["reasoning_content"].as_str();
        stream.push_reasoning(reasoning.unwrap_or(string(&delta["reasoning"])));
        for key in ["reasoning_content", "reasoning"] {
            if let Some(text) = delta[key].as_str() {
                append(&mut self.reasoning, key, text);
            }
        }
        for detail in items(&delta["reasoning_details"]) {
            if let Some(piece) = detail.as_object() {
                self.extend_details(piece);
            }
        }
        for call in items(&delta["tool_calls"]) {
            self.extend_call(call);
        }
    }

    /// OpenRouter streams each block of reasoning in pieces, and wants it back whole.
    fn extend_details(&mut self, piece: &Map<String, Value>) {
        let is_same_block = |last: &&mut Map<_, _>| {
            !piece.contains_key("data")
                && ["type", "index"]
                    .iter()
                    .all(|key| last.get(*key) == piece.get(*key))
        };
        let Some(last) = self.details.last_mut().filter(is_same_block) else {
            self.details.push(piece.clone());
            return;
        };
        for (key, value) in piece
            .iter()
            .filter(|(_, value)| !value.is_null() && *value != "")
        {
            match &**key {
                "text" | "summary" => append(last, key, string(value)),
                _ => {
                    last.insert(key.clone(), value.clone());
                }
            }
        }
    }
}

impl Decoder for ChatDecoder {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, Failure> {
        let choice = &event["choices"][0];
        if let Some(error) = [&event["error"], &choice["error"], &event["x_groq"]["error"]]
            .into_iter()
            .find(|error| !error.is_null())
        {
            return Err(failure::from_event(error));
        }
        self.extend(&choice["delta"], stream);
        check_reason(string(&choice["finish_reason"]))?;
        check_reason(string(&choice["native_finish_reason"]))?;
        match string(&choice["finish_reason"]) {
            "" => {}
            "error" | "network_error" => {
                return Err(
                    ProviderError::transient("the response ended in an error", None).into(),
                );
            }
            "model_context_window_exceeded" => {
                return Err(ProviderError::overflow(
                    "the response ran into the end of the context",
                )
                .into());
            }
            reason => self.finish_reason = Some(reason.into()),
        }
        if let Some(counts) = [&event["usage"], &choice["usage"], &event["x_groq"]["usage"]]
            .into_iter()
            .find(|counts| counts.is_object())
        {
            self.usage = usage(counts);
            self.cost = reported_cost(counts);
        }
        // Usage follows the finish reason, so the stream is read to its end.
        Ok(false)
    }

    /// Some servers give no finish reason. Arguments that broke off then show a cut.
    fn done(&mut self) {
        let is_whole = |partial: &PartialCall| {
            partial.call.arguments.is_empty() || partial.call.arguments.parse::<Value>().is_ok()
        };
        if self.calls.iter().all(is_whole) && !(self.text.is_empty() && self.calls.is_empty()) {
            self.finish_reason.get_or_insert_with(|| "stop".into());
        }
    }

    fn finish(&mut self) -> Option<Response> {
        let Self {
            text,
            mut reasoning,
            details,
            calls,
            usage,
            cost,
            finish_reason,
        } = std::mem::take(self);
        let cut_off = matches!(&*finish_reason?, "length" | "model_length");
        // Claude signs its reasoning together with all before it.
        let is_signed = details.iter().any(|block| {
            block
                .get("signature")
                .is_some_and(|signature| signature != "" && !signature.is_null())
        });
        if !details.is_empty() {
            reasoning.remove("reasoning");
            reasoning.insert("reasoning_details".into(), details.into());
        }
        let mut parts = Vec::new();
        if !reasoning.is_empty() {
            parts.push(Part::Replay {
                data: reasoning.into(),
                standalone: !is_signed,
            });
        }
        parts.push(Part::text(text));
        for partial in calls {
            parts.extend(partial.annotation);
            parts.push(Part::Call(partial.call));
        }
        Some(Response {
            parts,
            usage,
            cut_off,
            cost,
        })
    }
}

fn check_reason(reason: &str) -> Result<(), Failure> {
    let lower = reason.to_ascii_lowercase();
    let mentions = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
    if mentions(&[
        "malformed",
        "unexpected_tool_call",
        "insufficient_system_resource",
    ]) {
        Err(failure::bad_generation(reason))
    } else if mentions(&[
        "content_filter",
        "safety",
        "sensitive",
        "prohibited",
        "recitation",
        "refusal",
    ]) {
        Err(failure::filtered(reason))
    } else {
        Ok(())
    }
}

fn usage(usage: &Value) -> Usage {
    let input = count(&usage["prompt_tokens"]);
    let completion = count(&usage["completion_tokens"]);
    // Gemini counts its thinking only in the total.
    let output = count(&usage["total_tokens"])
        .saturating_sub(input)
        .max(completion);
    let reasoning = count(&usage["completion_tokens_details"]["reasoning_tokens"]);
    Usage {
        input,
        cached: count(&usage["prompt_tokens_details"]["cached_tokens"])
            .max(count(&usage["prompt_cache_hit_tokens"])),
        cache_write: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
        output,
        reasoning: reasoning.max(output - completion),
    }
}
