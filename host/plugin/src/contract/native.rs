//! Components of the `tidecell:tool` world.

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use tidecell_core::event::{Content, Effect, Outcome, Status, Tool, Traits};
use tidecell_sandbox::wasm::bindings::{Plugin, types};
use tidecell_sandbox::wasm::{Cell, Invocation};

use super::trial::{SECONDS, Trial};
use crate::manifest::{Entry, Export, Manifest, parse_needs};

const MAX_PIECES: usize = 100;
const MAX_JSON_DEPTH: usize = 100;
/// Under the 5 MB in base64 that providers take. One image that they refuse would fail every later
/// request.
const MAX_IMAGE_BYTES: usize = 3_700_000;

pub(crate) async fn describe(
    trial: &Trial<'_>,
    invocation: Invocation,
) -> Result<(String, Manifest)> {
    let (mut cell, monitor) = trial.start(invocation).await?;
    let describe = async {
        let instance = cell.instantiate().await?;
        let plugin = Plugin::new(&mut cell.store, &instance)
            .map_err(|_| wasmtime::format_err!("its exports do not match tidecell:tool@1.0.0"))?;
        plugin
            .tidecell_tool_tools()
            .call_describe(&mut cell.store)
            .await
    };
    let described = tokio::select! {
        described = describe => described,
        _ = monitor.expired() => bail!(
            "its `describe` did not end within {SECONDS} seconds and the default limits. Tell its \
             author"
        ),
    };
    let manifest = described.map_err(|error| match monitor.stderr_tail() {
        Some(words) if error.is::<wasmtime_wasi::I32Exit>() => anyhow!("it does not load: {words}"),
        _ => anyhow!("its `describe` failed. {}", cell.explain(&error).text()),
    })?;

    let tools = manifest
        .tools
        .into_iter()
        .map(export)
        .collect::<Result<_>>()?;
    let needs = parse_needs(manifest.needs.iter().map(String::as_str))?;
    let state =
        parse(&manifest.extra.unwrap_or_default()).is_ok_and(|extra| extra["state"] == true);
    let converted = Manifest {
        version: manifest.version,
        description: manifest.description,
        needs,
        tools,
        state,
        ..Manifest::default()
    };
    Ok((manifest.name, converted))
}

fn export(tool: types::Tool) -> Result<Export> {
    let effect = match tool.effect {
        types::Effect::Reads => Effect::Reads,
        types::Effect::Edits => Effect::Edits,
        types::Effect::Acts => Effect::Acts,
    };
    let input_schema = parse(&tool.input_schema).with_context(|| {
        let name = tool.name.escape_debug();
        format!("the input schema of `{name}` is not JSON")
    })?;
    let traits = Traits::from_extra(&tool.extra.unwrap_or_default());
    let tool = Tool {
        name: tool.name,
        description: tool.description,
        input_schema,
        effect,
        traits,
    };
    Ok(Export::new(tool, Entry::Native))
}

pub(super) async fn call(
    cell: &mut Cell,
    name: &str,
    arguments: &Value,
) -> wasmtime::Result<Outcome> {
    let instance = cell.instantiate().await?;
    let plugin = Plugin::new(&mut cell.store, &instance)?;
    let returned = plugin
        .tidecell_tool_tools()
        .call_call(&mut cell.store, name, &arguments.to_string())
        .await?;
    Ok(match returned {
        Ok(pieces) => outcome(pieces).unwrap_or_else(|error| {
            Outcome::saying(Status::Error, format!("The plugin returned {error:#}."))
        }),
        Err(message) => Outcome::saying(Status::Error, message),
    })
}

fn outcome(pieces: Vec<types::Content>) -> Result<Outcome> {
    anyhow::ensure!(
        pieces.len() <= MAX_PIECES,
        "over {MAX_PIECES} pieces of content"
    );
    let mut outcome = Outcome::new(Status::Ok, Vec::new());
    for piece in pieces {
        outcome.content.push(match piece {
            types::Content::Text(text) => Content::text(text),
            types::Content::Json(text) => {
                outcome.structured.get_or_insert(parse(&text)?);
                Content::text(text)
            }
            types::Content::Image(picture) => image(&picture.data)?,
            types::Content::Other(json) => block(parse(&json)?)?,
        });
    }
    Ok(outcome)
}

/// An MCP content block.
pub(crate) fn block(json: Value) -> Result<Content> {
    match serde_json::from_value(shallow(json)?)? {
        Content::Image { data, .. } => image(
            &BASE64_STANDARD
                .decode(data)
                .context("an image that is not base64")?,
        ),
        Content::Other(block) if !block["type"].is_string() => {
            bail!("a content block without a type")
        }
        block => Ok(block),
    }
}

/// JSON that is shallow enough to be read back from inside a log's record.
fn parse(json: &str) -> Result<Value> {
    shallow(serde_json::from_str(json).context("invalid JSON")?)
}

pub(crate) fn shallow(value: Value) -> Result<Value> {
    fn depth(value: &Value) -> usize {
        let deepest = match value {
            Value::Array(items) => items.iter().map(depth).max(),
            Value::Object(fields) => fields.values().map(depth).max(),
            _ => None,
        };
        1 + deepest.unwrap_or(0)
    }
    anyhow::ensure!(
        depth(&value) <= MAX_JSON_DEPTH,
        "JSON nested over {MAX_JSON_DEPTH} deep"
    );
    Ok(value)
}

/// The type is read from the bytes, as providers refuse an image whose label is wrong.
pub fn image(bytes: &[u8]) -> Result<Content> {
    let kind = match bytes {
        _ if bytes.len() > MAX_IMAGE_BYTES => bail!("an image of over {MAX_IMAGE_BYTES} bytes"),
        [0x89, b'P', b'N', b'G', ..] => "png",
        [0xff, 0xd8, 0xff, ..] => "jpeg",
        [b'G', b'I', b'F', b'8', ..] => "gif",
        [b'R', b'I', b'F', b'F', _, _, _, _, rest @ ..] if rest.starts_with(b"WEBP") => "webp",
        _ => bail!("an image that is not PNG, JPEG, GIF or WebP"),
    };
    Ok(Content::Image {
        data: BASE64_STANDARD.encode(bytes),
        media_type: format!("image/{kind}"),
    })
}
