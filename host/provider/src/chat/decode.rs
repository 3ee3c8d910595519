//! The stream of a response.

use crate::failure::Failure;
use serde_json::{Map, Value};
use tidecell_core::event::{Call, Part, ProviderError, Response, Usage};

use crate::failure;
use crate::interface::TextStream;
use crate::wire::{Decoder, annotation, append, count, items, reported_cost, string};

#[derive(Default)]
pub(crate) struct Assembler {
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

impl Assembler {
    /// Which call a delta goes on with, if any. Gateways omit `index`, never raise it, and repeat
    /// or change ids.
    fn continued(&self, delta: &Value) -> Option<usize> {
        let index = &delta["index"];
        let id = string(&delta["id"]);
        let function = &delta["function"];
        let at_index = |own: &PartialCall| index.is_null() || own.index == *index;
        let by_id = self
            .calls
            .iter()
            .rposition(|own| at_index(own) && !id.is_empty() && own.call.id == id);
        let place = by_id.or_else(|| self.calls.iter().rposition(at_index))?;
        let own = &self.calls[place].call;
        if string(&function["name"]).is_empty() || own.tool.is_empty() {
            return Some(place);
        }
        let piece = string(&function["arguments"]).trim_start();
        let opens = piece.starts_with('{') || function["arguments"].is_object();
        let is_same_call = by_id.is_some() || (id.is_empty() && !index.is_null());
        let is_new = match is_same_call {
            true => {
                opens
                    && own.arguments.trim_end().ends_with('}')
                    && own.arguments.parse::<Value>().is_ok()
            }
            false => opens || piece.is_empty(),
        };
        (!is_new).then_some(place)
    }

    fn extend_call(&mut self, delta: &Value) {
        let index = &delta["index"];
        let id = string(&delta["id"]);
        let name = string(&delta["function"]["name"]);
        let place = self.continued(delta);
        let place = place.unwrap_or_else(|| {
            self.calls.push(PartialCall {
                index: index.clone(),
                call: Call::new(id, "", ""),
                annotation: None,
            });
            self.calls.len() - 1
        });
        let own = &mut self.calls[place];
        if own.call.tool.is_empty() {
            own.call.tool = name.into();
        }
        match &delta["function"]["arguments"] {
            whole @ Value::Object(_) => own.call.arguments = whole.to_string(),
            piece => own.call.arguments += string(piece),
        }
        own.annotation = annotation(delta, &["extra_content"])
            .map(Part::standalone_replay)
            .or(own.annotation.take());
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
            return self.details.push(piece.clone());
        };
        for (key, value) in piece
            .iter()
            .filter(|(_, value)| !value.is_null() && *value != "")
        {
            match &**key {
                "text" | "summary" => append(last, key, string(value)),
                _ => _ = last.insert(key.clone(), value.clone()),
            }
        }
    }
}

impl Decoder for Assembler {
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, Failure> {
        let choice = &event["choices"][0];
        if let Some(error) = [&event["error"], &choice["error"], &event["x_groq"]["error"]]
            .into_iter()
            .find(|error| !error.is_null())
        {
            return Err(failure::from_event(error));
        }
        let delta = &choice["delta"];
        // Mistral sends a list of parts, among which is its thinking.
        let listed = items(&delta["content"])
            .iter()
            .map(|part| string(&part["text"]));
        for text in listed.chain([string(&delta["content"]), string(&delta["refusal"])]) {
            stream.push(text);
            self.text += text;
        }
        stream.push_reasoning(
            delta["reasoning_content"]
                .as_str()
                .unwrap_or(string(&delta["reasoning"])),
        );
        for key in ["reasoning_content", "reasoning"] {
            if let Some(text) = delta[key].as_str() {
                append(&mut self.reasoning, key, text);
            }
        }
        items(&delta["reasoning_details"])
            .iter()
            .filter_map(Value::as_object)
            .for_each(|piece| self.extend_details(piece));
        items(&delta["tool_calls"])
            .iter()
            .for_each(|call| self.extend_call(call));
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
            .find(|it| it.is_object())
        {
            self.usage = usage(counts);
            self.cost = reported_cost(counts);
        }
        // Usage follows the finish reason, so the stream is read to its end.
        Ok(false)
    }

    /// Some servers give no finish reason. Arguments that broke off then show a cut.
    fn done(&mut self) {
        let is_whole = |own: &PartialCall| {
            own.call.arguments.is_empty() || own.call.arguments.parse::<Value>().is_ok()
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
        let reasoning = (!reasoning.is_empty()).then(|| Part::Replay {
            data: reasoning.into(),
            standalone: !is_signed,
        });
        let calls = calls
            .into_iter()
            .flat_map(|own| own.annotation.into_iter().chain([Part::Call(own.call)]));
        let parts = reasoning
            .into_iter()
            .chain([Part::text(text)])
            .chain(calls)
            .collect();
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
    Usage {
        input: count(&usage["prompt_tokens"]),
        cached: count(&usage["prompt_tokens_details"]["cached_tokens"])
            .max(count(&usage["prompt_cache_hit_tokens"])),
        cache_write: count(&usage["prompt_tokens_details"]["cache_write_tokens"]),
        output: count(&usage["completion_tokens"]),
        reasoning: count(&usage["completion_tokens_details"]["reasoning_tokens"]),
    }
}
