//! The ways in which a file can be a plugin.

pub(super) mod command;
pub(super) mod derived;
pub(super) mod docs;
pub(super) mod extism;
pub(super) mod mcp_result;
pub(super) mod mcp_tools;
pub mod native;
mod schema;
#[cfg(test)]
mod tests;
pub(super) mod trial;
mod values;

use serde_json::Value;
use tidecell_core::event::Outcome;
use tidecell_sandbox::wasm::{Cell, Invocation};

use super::manifest::{Entry, Export};

pub fn invocation(plugin: &str, export: &Export, arguments: &Value) -> Invocation {
    match export.entry {
        Entry::Native | Entry::Extism { .. } | Entry::Mcp { .. } => Invocation::default(),
        Entry::Function { .. } => Invocation {
            is_dynamic: true,
            ..Invocation::default()
        },
        Entry::Command { .. } => command::invocation(plugin, arguments),
    }
}

/// Runs a tool. If the outcome has no content, what the call streamed is its result.
pub async fn call(cell: &mut Cell, export: &Export, arguments: &Value) -> Outcome {
    let returned = match &export.entry {
        Entry::Native => native::call(cell, &export.tool.name, arguments).await,
        Entry::Function { interface, name } => {
            derived::call(cell, interface.as_deref(), name, arguments).await
        }
        Entry::Command { interface } => command::call(cell, interface).await,
        Entry::Extism { function, tool } => {
            Ok(extism::call(cell, function, tool.as_deref(), arguments).await)
        }
        Entry::Mcp { .. } => Err(wasmtime::format_err!("it is no component")),
    };
    returned.unwrap_or_else(|error| cell.explain(&error))
}
