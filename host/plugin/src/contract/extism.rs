//! Extism plugins: core modules whose functions take and give bytes.
//!
//! Those of hyper-mcp and mcp.run list their tools and answer in MCP's JSON. Of any other, each
//! function is a tool that takes text.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tidecell_core::event::{Outcome, Status};
use tidecell_core::json_size::{MAX_VALUES, has_too_many_values};
use tidecell_core::prompts::prompt;
use tidecell_sandbox::wasm::{Cell, Invocation, RequestFailed, is_extism_import};
use wasmtime::{Instance, Module, ValType};

use super::mcp_result;
use super::mcp_tools::{self, ListedTool};
use super::trial::{SECONDS, Trial};
use crate::manifest::{Entry, Manifest};

/// The function that lists the tools and the one that calls them, the newer style first.
const STYLES: [(&str, &str); 2] = [("list_tools", "call_tool"), ("describe", "call")];

/// It has failed in its own words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Failed(String);

pub(crate) fn is_plugin(module: &Module) -> bool {
    let mut imports = module.imports();
    imports.any(|import| is_extism_import(import.module()))
}

/// Those that take no parameter and give a status.
fn functions(module: &Module) -> Vec<&str> {
    let is_callable = |kind: &wasmtime::FuncType| {
        let results: Vec<_> = kind.results().collect();
        kind.params().len() == 0 && matches!(results[..], [ValType::I32])
    };
    let exports = module.exports();
    exports
        .filter(|export| export.ty().func().is_some_and(is_callable))
        .map(|export| export.name())
        .filter(|name| !name.starts_with('_'))
        .collect()
}

pub(crate) async fn describe(trial: &Trial<'_>, module: &Module) -> Result<Manifest> {
    let functions = functions(module);
    let style = STYLES
        .into_iter()
        .find(|(list, call)| functions.contains(list) && functions.contains(call));
    let listed: Vec<_> = match style {
        Some((list, call)) => {
            let tools = list_tools(trial, list).await?;
            tools.iter().map(|tool| mcp_tool(tool, call)).collect()
        }
        None => functions.into_iter().map(plain_tool).collect(),
    };
    let (tools, skipped) = mcp_tools::convert("", listed);
    Ok(Manifest {
        tools,
        skipped,
        state: module.imports().any(|import| import.name() == "var_set"),
        ..Manifest::default()
    })
}

async fn list_tools(trial: &Trial<'_>, function: &str) -> Result<Vec<Value>> {
    let (mut cell, monitor) = trial.start(Invocation::default()).await?;
    let input = json!({ "context": context() }).to_string();
    let output = tokio::select! {
        output = run(&mut cell, function, input) => output,
        _ = monitor.expired() => bail!(
            "its `{function}` did not end within {SECONDS} seconds and the default limits. Tell \
             its author"
        ),
    };
    let output = match output {
        Ok(output) => output,
        Err(error) => bail!("its `{function}` failed. {}", explain(&cell, &error).text()),
    };
    let mut listing = parse(&output).with_context(|| format!("its `{function}` gave no JSON"))?;
    // The first servlets of mcp.run have one tool, and describe only that.
    Ok(match listing.get_mut("tools").map(Value::take) {
        Some(Value::Array(tools)) => tools,
        _ => vec![listing],
    })
}

fn mcp_tool(listed: &Value, function: &str) -> ListedTool {
    let name = listed["name"].as_str().unwrap_or_default();
    let mut input_schema = listed["inputSchema"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    input_schema.retain(|_, value| !value.is_null());
    ListedTool {
        name: name.into(),
        description: listed["description"].as_str().unwrap_or_default().into(),
        input_schema,
        entry: Entry::Extism {
            function: function.into(),
            tool: Some(name.into()),
        },
    }
}

fn plain_tool(function: &str) -> ListedTool {
    let properties = json!({ "input": { "type": "string" } });
    ListedTool {
        name: function.into(),
        description: prompt!("extism-function"),
        input_schema: [
            ("properties".into(), properties),
            ("additionalProperties".into(), false.into()),
        ]
        .into_iter()
        .collect(),
        entry: Entry::Extism {
            function: function.into(),
            tool: None,
        },
    }
}

/// What hyper-mcp tells of the request. Without a token, a plugin reports no progress.
fn context() -> Value {
    json!({ "id": 1, "_meta": { "progressToken": "1" } })
}

pub(super) async fn call(
    cell: &mut Cell,
    function: &str,
    tool: Option<&str>,
    arguments: &Value,
) -> Outcome {
    let request = json!({ "name": tool, "arguments": arguments });
    let input = match tool {
        None => arguments["input"].as_str().unwrap_or_default().into(),
        Some(_) if function == STYLES[0].1 => {
            json!({ "context": context(), "request": request }).to_string()
        }
        Some(_) => json!({ "method": "tools/call", "params": request }).to_string(),
    };
    let mut outcome = match run(cell, function, input).await {
        Ok(output) if tool.is_none() => {
            Outcome::saying(Status::Ok, String::from_utf8_lossy(&output))
        }
        Ok(output) => parse(&output)
            .context("The plugin's answer cannot be read")
            .and_then(|result| mcp_result::outcome(result, "The plugin"))
            .unwrap_or_else(|error| Outcome::saying(Status::Error, format!("{error:#}"))),
        Err(error) => explain(cell, &error),
    };
    let missing = &cell.store.data().extism.missing_settings;
    if outcome.status != Status::Ok && !missing.is_empty() {
        outcome.note(&format!(
            "It asked for settings that it does not have: {}. Add them to `settings` under \
             [plugins.{}] in the config file, or grant one as secret:NAME@HOST.",
            Vec::from_iter(missing.iter().map(String::as_str)).join(", "),
            cell.monitor().policy.plugin,
        ));
    }
    outcome
}

fn parse(output: &[u8]) -> Result<Value> {
    ensure!(
        !has_too_many_values(output),
        "it holds over {MAX_VALUES} values"
    );
    Ok(serde_json::from_slice(output)?)
}

fn explain(cell: &Cell, error: &wasmtime::Error) -> Outcome {
    let own_words = error.is::<Failed>() || error.is::<RequestFailed>();
    match &cell.store.data().extism.error {
        _ if own_words => Outcome::saying(Status::Error, error.root_cause().to_string()),
        // Some languages say why, and then trap.
        Some(why) if cell.monitor().meter.breach().is_none() => Outcome::saying(Status::Error, why),
        _ => cell.explain(error),
    }
}

/// Gives the function's output.
async fn run(cell: &mut Cell, function: &str, input: String) -> wasmtime::Result<Vec<u8>> {
    let instance = cell.instantiate_module().await?;
    initialise(cell, instance).await?;
    let store = &mut cell.store;
    store.data_mut().set_extism_input(input.into())?;
    let function = instance.get_typed_func::<(), i32>(&mut *store, function)?;
    let status = function.call_async(&mut *store, ()).await?;
    let call = &mut store.data_mut().extism;
    match call.error.take() {
        Some(why) => Err(Failed(why).into()),
        None if status != 0 => Err(Failed(format!("It failed with status {status}.")).into()),
        None => Ok(std::mem::take(&mut call.output)),
    }
}

/// Starts the runtime of the plugin's language.
async fn initialise(cell: &mut Cell, instance: Instance) -> wasmtime::Result<()> {
    let store = &mut cell.store;
    let start = ["_initialize", "__wasm_call_ctors"]
        .into_iter()
        .find_map(|name| instance.get_typed_func::<(), ()>(&mut *store, name).ok());
    if let Some(start) = start {
        start.call_async(&mut *store, ()).await?;
    }
    if let Ok(haskell) = instance.get_typed_func::<(i32, i32), ()>(&mut *store, "hs_init") {
        haskell.call_async(&mut *store, (0, 0)).await?;
    }
    Ok(())
}
