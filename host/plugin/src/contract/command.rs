//! WASI commands: ordinary programs, with arguments, standard input and an exit status.

use serde_json::{Value, json};
use tidecell_core::event::{Effect, Outcome, Status, Tool};
use tidecell_core::prompts::prompt;
use tidecell_sandbox::wasm::{Cell, Invocation};

use super::trial::Trial;
use crate::manifest::{Entry, Export, Manifest};

pub(super) const INTERFACE: &str = "wasi:cli/run@";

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

pub(super) async fn call(cell: &mut Cell, interface: &str) -> wasmtime::Result<Outcome> {
    let run = cell
        .function(Some(interface), "run")
        .await?
        .typed::<(), (Result<(), ()>,)>(&cell.store)?;
    let status = match run.call_async(&mut cell.store, ()).await {
        Ok((returned,)) => returned.is_err().into(),
        Err(error) => error.downcast::<wasmtime_wasi::I32Exit>()?.0,
    };
    let mut outcome = Outcome::new(
        if status == 0 {
            Status::Ok
        } else {
            Status::Error
        },
        Vec::new(),
    );
    if status != 0 {
        // WASI 0.2 carries only success or failure, so the number would mislead.
        outcome.note(&cell.monitor().stderr_tail().unwrap_or_default());
        outcome.note("The program exited with a failure.");
    }
    Ok(outcome)
}

/// Whether it ends well without reading, printing or trying anything, as a library with an empty
/// `main` does.
pub(crate) async fn does_nothing(trial: &Trial<'_>, manifest: &Manifest) -> anyhow::Result<bool> {
    let [
        Export {
            entry: Entry::Command { interface },
            ..
        },
    ] = &manifest.tools[..]
    else {
        return Ok(false);
    };
    let (mut cell, monitor) = trial
        .start(invocation("", &json!({ "stdin": "\n" })))
        .await?;
    let ended_well = tokio::select! {
        outcome = call(&mut cell, interface) => outcome.is_ok_and(|outcome| outcome.status == Status::Ok),
        _ = monitor.expired() => false,
    };
    Ok(ended_well && !cell.has_read_all_input() && monitor.is_untouched())
}
