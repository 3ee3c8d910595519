//! What the three APIs' encoders and decoders share.

use serde_json::{Map, Value, json};

use super::TextStream;
use super::vendor::CacheLife;
use crate::event::{Call, Part, ProviderError, Response};

/// The model that a request body addresses.
pub(super) struct Target {
    pub name: String,
    pub max_output: Option<u64>,
    pub cache_life: CacheLife,
}

/// Assembles a response from a stream's events. Unknown events are ignored.
pub(super) trait Decoder: Send {
    /// Whether the event was the last.
    fn take(&mut self, event: &Value, stream: &TextStream) -> Result<bool, ProviderError>;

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
    if is_object { call.arguments.clone() } else { call.arguments_object().to_string() }
}

/// Appends to a string field, creating it if need be.
pub(super) fn append(object: &mut Map<String, Value>, key: &str, text: &str) {
    match object.get_mut(key) {
        Some(Value::String(existing)) => existing.push_str(text),
        _ => _ = object.insert(key.into(), text.into()),
    }
}

/// Keeps those of `item`'s `keys` that must be sent back on the item that the next part becomes.
pub(super) fn annotation(item: &Value, keys: &[&str]) -> Option<Part> {
    let present = keys.iter().filter(|key| !item[key].is_null());
    let fields: Map<_, _> = present.map(|&key| (key.to_owned(), item[key].clone())).collect();
    (!fields.is_empty()).then(|| Part::replay(json!({ "annotates_next": fields })))
}

/// Each part that is not an [`annotation`], with the fields that one gave it.
pub(super) fn annotated(parts: &[Part]) -> impl Iterator<Item = (&Part, Map<String, Value>)> {
    let mut fields = Map::new();
    parts.iter().filter_map(move |part| match part {
        Part::Replay { data } if let Some(annotation) = data["annotates_next"].as_object() => {
            fields = annotation.clone();
            None
        }
        part => Some((part, std::mem::take(&mut fields))),
    })
}

pub(super) fn with(mut item: Value, fields: Map<String, Value>) -> Value {
    item.as_object_mut().into_iter().for_each(|item| item.extend(fields.clone()));
    item
}
