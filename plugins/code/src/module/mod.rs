//! Runs a JavaScript module that exports `tools`.

mod built_in;
mod host;
mod interpreter;
mod source;

use serde::Deserialize;
use serde::de::DeserializeOwned;
pub use source::Source;
use tidecell_sdk::types::{Manifest, Tool};
use tidecell_sdk::{Content, Effect};

#[derive(Deserialize)]
struct Described {
    name: String,
    version: String,
    description: String,
    needs: Vec<String>,
    extra: Option<String>,
    tools: Vec<DescribedTool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DescribedTool {
    name: String,
    description: String,
    effect: String,
    input_schema: String,
    extra: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "tag", content = "val", rename_all = "lowercase")]
enum Piece {
    Text(String),
    Json(String),
    Other(String),
}

pub fn describe(source: Source) -> Result<Manifest, String> {
    let Described {
        name,
        version,
        description,
        needs,
        extra,
        tools,
    } = run(source, "describe", "", "")?;
    let tool = |DescribedTool {
                    name,
                    description,
                    effect,
                    input_schema,
                    extra,
                }| {
        let effect = match &*effect {
            "reads" => Effect::Reads,
            "edits" => Effect::Edits,
            "acts" => Effect::Acts,
            _ => {
                return Err(format!(
                    "the effect of `{name}` is not reads, edits or acts"
                ));
            }
        };
        Ok(Tool {
            name,
            description,
            input_schema,
            effect,
            extra,
        })
    };
    let tools = tools.into_iter().map(tool).collect::<Result<_, _>>()?;
    Ok(Manifest {
        name,
        version,
        description,
        tools,
        needs,
        extra,
    })
}

pub fn call(source: Source, name: &str, arguments: &str) -> Result<Vec<Content>, String> {
    let content = |piece| match piece {
        Piece::Text(text) => Content::Text(text),
        Piece::Json(json) => Content::Json(json),
        Piece::Other(json) => Content::Other(json),
    };
    Ok(run::<Vec<Piece>>(source, "call", name, arguments)?
        .into_iter()
        .map(content)
        .collect())
}

fn run<T: DeserializeOwned>(
    source: Source,
    method: &str,
    name: &str,
    arguments: &str,
) -> Result<T, String> {
    let json = source.run(method, name, arguments)?;
    serde_json::from_str(&json)
        .map_err(|error| format!("what `{method}` gave does not fit the contract: {error}"))
}
