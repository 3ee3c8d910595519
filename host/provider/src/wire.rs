//! What the three APIs' encoders and decoders share.

use serde_json::{Map, Value, json};
use tidecell_core::event::{Call, Part, Request, Response};

use super::failure::Failure;
use super::interface::TextStream;

/// Assembles a response from a stream's events. Unknown events are ignored.
pub(super) trait Decoder: Send {
    /// Whether the event was the last.
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, Failure>;

    /// Notes that the server has said `[DONE]`.
    fn done(&mut self) {}

    /// The response, unless the stream was cut short.
    fn finish(&mut self) -> Option<Response>;
}

pub(super) fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn data_url(media_type: &str, data: &str) -> String {
    format!("data:{media_type};base64,{data}")
}

/// A call's arguments as the model wrote them, if they are a JSON object.
pub(super) fn arguments_text(call: &Call) -> String {
    let is_object = serde_json::from_str::<Map<String, Value>>(&call.arguments).is_ok();
    if is_object {
        call.arguments.clone()
    } else {
        call.arguments_object().to_string()
    }
}

/// Appends to a string field, creating it if need be.
pub(super) fn append(object: &mut Map<String, Value>, key: &str, text: &str) {
    match object.get_mut(key) {
        Some(Value::String(existing)) => existing.push_str(text),
        _ => {
            object.insert(key.into(), text.into());
        }
    }
}

/// Replay data that holds those of `keys` which `item` has. They are sent back as fields of the
/// part that follows.
pub(super) fn annotation(item: &Value, keys: &[&str]) -> Option<Value> {
    let present = keys.iter().filter(|key| !item[key].is_null());
    let fields: Map<_, _> = present
        .map(|&key| (key.to_owned(), item[key].clone()))
        .collect();
    (!fields.is_empty()).then(|| json!({ "annotates_next": fields }))
}

/// Each part that is not an [`annotation`], with the fields that one gave it.
pub(super) fn annotated(parts: &[Part]) -> impl Iterator<Item = (&Part, Map<String, Value>)> {
    let mut fields = Map::new();
    parts.iter().filter_map(move |part| match part {
        Part::Replay { data, .. } if let Some(annotation) = data["annotates_next"].as_object() => {
            fields = annotation.clone();
            None
        }
        part => Some((part, std::mem::take(&mut fields))),
    })
}

pub(super) fn with_fields(mut item: Value, fields: Map<String, Value>) -> Value {
    if let Some(item) = item.as_object_mut() {
        item.extend(fields);
    }
    item
}

pub(super) fn cache_mark(request: &Request) -> Value {
    json!({ "type": "ephemeral", "ttl": request.cache_life })
}

/// What OpenRouter or xAI says that a request cost, in US dollars.
pub(super) fn reported_cost(usage: &Value) -> Option<f64> {
    if let Some(ticks) = usage["cost_in_usd_ticks"].as_f64() {
        return Some(ticks / 1e10);
    }
    // With the user's own key for the provider behind it, `cost` is only OpenRouter's fee.
    let upstream = match usage["cost_details"]["upstream_inference_cost"].as_f64() {
        Some(cost) if usage["is_byok"] == true => cost,
        _ => 0.0,
    };
    Some(usage["cost"].as_f64()? + upstream)
}
