//! WASI commands: ordinary programs, with arguments, standard input and an exit status.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tidecell_core::event::{Effect, Outcome, Status, Tool};
use tidecell_core::prompts::prompt;
use tidecell_sandbox::wasm::{Cell, Invocation};
use wasmtime::Module;

use super::trial::Trial;
use crate::manifest::{Entry, Export, Manifest};

pub(super) const INTERFACE: &str = "wasi:cli/run@";
/// What a core module exports in its place.
const START: &str = "_start";
const IS_LIBRARY: &str = "it is a library: its functions take pointers, and it has no program that \
                          a tool could run. Wrap it in a plugin (`tidecell plugin new`), or ask \
                          its author for a WASI command";

pub(super) fn export(interface: &str) -> Export {
    let input_schema = json!({
        "type": "object",
        "properties": { "args": { "type": "array", "items": { "type": "string" } }, "stdin": { "type": "string" } },
        "additionalProperties": false,
    });
    let tool = Tool::new("run", prompt!("command"), input_schema, Effect::Acts);
    Export::new(
        tool,
        Entry::Command {
            interface: interface.into(),
        },
    )
}

pub(super) fn invocation(plugin: &str, arguments: &Value) -> Invocation {
    let args = arguments["args"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    Invocation {
        args: [plugin].into_iter().chain(args).map(String::from).collect(),
        stdin: arguments["stdin"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
            .into(),
        is_command: true,
        is_dynamic: false,
    }
}

/// A core module as a program.
pub(crate) async fn describe_module(trial: &Trial<'_>, module: &Module) -> Result<Manifest> {
    ensure!(
        module.get_export(START).is_some(),
        "it has no `{START}`, so {IS_LIBRARY}"
    );
    let takes_args = module.imports().any(|import| import.name() == "args_get");
    let exports_more = module
        .exports()
        .any(|export| export.ty().func().is_some() && !export.name().starts_with('_'));
    if exports_more && !takes_args {
        ensure!(!does_nothing(trial).await?, IS_LIBRARY);
    }
    Ok(Manifest {
        tools: vec![export(START)],
        ..Manifest::default()
    })
}

pub(super) async fn call(cell: &mut Cell, interface: &str) -> wasmtime::Result<Outcome> {
    let status = match run(cell, interface).await {
        Ok(status) => status,
        Err(error) => error.downcast::<wasmtime_wasi::I32Exit>()?.0,
    };
    if status == 0 {
        return Ok(Outcome::new(Status::Ok, Vec::new()));
    }
    let mut outcome = Outcome::new(Status::Error, Vec::new());
    outcome.note(&cell.monitor().stderr_tail().unwrap_or_default());
    if status == 1 && !cell.is_module() {
        // Most components can tell only success from failure, so the number would mislead.
        outcome.note("The program exited with a failure.");
    } else {
        outcome.note(&format!("The program exited with status {status}."));
    }
    Ok(outcome)
}

async fn run(cell: &mut Cell, interface: &str) -> wasmtime::Result<i32> {
    if cell.is_module() {
        let instance = cell.instantiate_module().await?;
        let start = instance.get_typed_func::<(), ()>(&mut cell.store, START)?;
        return start.call_async(&mut cell.store, ()).await.map(|()| 0);
    }
    let run = cell
        .function(Some(interface), "run")
        .await?
        .typed::<(), (Result<(), ()>,)>(&cell.store)?;
    let (returned,) = run.call_async(&mut cell.store, ()).await?;
    Ok(returned.is_err().into())
}

/// Whether it ends well without reading, printing or trying anything, as a library with an empty
/// `main` does.
async fn does_nothing(trial: &Trial<'_>) -> Result<bool> {
    let (mut cell, monitor) = trial
        .start(invocation("", &json!({ "stdin": "\n" })))
        .await?;
    let ended_well = tokio::select! {
        outcome = call(&mut cell, START) => outcome.is_ok_and(|outcome| outcome.status == Status::Ok),
        _ = monitor.expired() => false,
    };
    Ok(ended_well && !cell.has_read_all_input() && monitor.is_untouched())
}
