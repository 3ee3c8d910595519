//! The three ways in which a file can be a plugin.

pub(super) mod command;
pub(super) mod derived;
pub(super) mod docs;
pub mod native;
mod schema;
#[cfg(test)]
mod tests;
pub(super) mod trial;
mod values;

use serde_json::Value;
use tidecell_core::event::Outcome;
use tidecell_core::event::text::one_line;
use tidecell_sandbox::wasm::{Cell, Invocation};

use super::manifest::{Entry, Export, Manifest};

pub fn invocation(plugin: &str, export: &Export, arguments: &Value) -> Invocation {
    match export.entry {
        Entry::Native | Entry::Mcp { .. } => Invocation::default(),
        Entry::Function { .. } => Invocation {
            is_dynamic: true,
            ..Invocation::default()
        },
        Entry::Command { .. } => command::invocation(plugin, arguments),
    }
}

/// Runs a tool. If the outcome has no content, what the call streamed is its result.
pub async fn call(
    cell: &mut Cell,
    manifest: &Manifest,
    export: &Export,
    arguments: &Value,
) -> Outcome {
    let returned = match &export.entry {
        Entry::Native => native::call(cell, &export.tool.name, arguments).await,
        Entry::Function { interface, name } => {
            derived::call(cell, interface.as_deref(), name, arguments).await
        }
        Entry::Command { interface } => command::call(cell, interface).await,
        Entry::Mcp { .. } => Err(wasmtime::format_err!("it is no component")),
    };
    returned.unwrap_or_else(|error| {
        let mut outcome = cell.explain(&error);
        if !manifest.stubbed.is_empty()
            && error.downcast_ref() == Some(&wasmtime::Trap::UnreachableCodeReached)
        {
            let names = one_line(&manifest.stubbed.join(", "), 300);
            outcome.note(&format!(
                "It may have called a function that Tidecell lacks: {names}."
            ));
        }
        outcome
    })
}
