//! Any other component: each function that it exports becomes a tool.

use anyhow::{Context, Result};
use serde_json::Value;
use tidecell_core::event::{Effect, Outcome, Status, Tool, text};
use tidecell_sandbox::wasm::Cell;
use wasmtime::Engine;
use wasmtime::component::Val;
use wasmtime::component::types::{ComponentFunc, ComponentItem};

use super::docs::{Comment, Docs};
use super::{command, schema, values};
use crate::manifest::{Entry, Export, Manifest, parse_needs};

/// `shapes`, of `test:kinds/shapes@1.0.0`.
fn short_name(interface: &str) -> &str {
    interface
        .split('@')
        .next()
        .and_then(|name| name.rsplit('/').next())
        .unwrap_or(interface)
}

/// A function that a component exports, by itself or in an interface.
struct Function<'a> {
    interface: Option<&'a str>,
    name: &'a str,
    kind: ComponentFunc,
}

pub(crate) fn describe(
    engine: &Engine,
    exports: &[(&str, ComponentItem)],
    docs: &Docs,
) -> Result<Manifest> {
    let world = docs.of_world();
    let mut manifest = Manifest {
        description: world.prose(),
        needs: parse_needs(world.tagged("@needs"))?,
        ..Manifest::default()
    };
    let mut functions = Vec::new();
    for (name, item) in exports {
        match item {
            ComponentItem::ComponentInstance(_) if name.starts_with(command::INTERFACE) => {
                manifest.tools.push(command::export(name))
            }
            ComponentItem::ComponentInstance(interface) => {
                for (inner, export) in interface.exports(engine) {
                    if let ComponentItem::ComponentFunc(kind) = export.ty {
                        functions.push(Function {
                            interface: Some(*name),
                            name: inner,
                            kind,
                        });
                    }
                }
            }
            ComponentItem::ComponentFunc(kind) => functions.push(Function {
                interface: None,
                name,
                kind: kind.clone(),
            }),
            _ => {}
        }
    }

    for function in &functions {
        let name = function.name;
        match schema::of_function(&function.kind) {
            Ok(input_schema) => {
                let namesakes = functions.iter().filter(|other| other.name == name);
                let is_ambiguous = namesakes.count() > 1;
                let tool = export(function, input_schema, is_ambiguous, docs)?;
                manifest.tools.push(tool);
            }
            Err(why) => {
                let reason = text::one_line(&format!("{name}: {why}"), 200);
                manifest.skipped.push(reason);
            }
        }
    }
    Ok(manifest)
}

/// The tool for a function. An ambiguous name is prefixed with that of its interface.
fn export(
    function: &Function<'_>,
    input_schema: Value,
    is_ambiguous: bool,
    docs: &Docs,
) -> Result<Export> {
    let name = function.name;
    let comment = docs.of_function(function.interface.map(short_name), name);
    let effect = declared_effect(&comment)
        .with_context(|| format!("the @effect of `{name}` is not reads, edits or acts"))?;
    let tool_name = match function.interface {
        Some(interface) if is_ambiguous => format!("{}_{name}", short_name(interface)),
        _ => name.to_owned(),
    };
    let mut description = comment.prose();
    if description.is_empty() {
        description = tool_name.replace(['-', '_'], " ");
    }
    let tool = Tool::new(schema::key(&tool_name), description, input_schema, effect);
    let entry = Entry::Function {
        interface: function.interface.map(String::from),
        name: name.to_owned(),
    };
    Ok(Export::new(tool, entry))
}

fn declared_effect(comment: &Comment<'_>) -> serde_json::Result<Effect> {
    match comment.tagged("@effect").next() {
        Some(effect) => serde_json::from_value(effect.into()),
        None => Ok(Effect::Acts),
    }
}

pub(super) async fn call(
    cell: &mut Cell,
    interface: Option<&str>,
    name: &str,
    arguments: &Value,
) -> wasmtime::Result<Outcome> {
    let function = cell.function(interface, name).await?;
    let kind = function.ty(&cell.store);
    let parameters = match values::from_fields(kind.params(), arguments) {
        Ok(fields) => fields
            .into_iter()
            .map(|(_, value)| value)
            .collect::<Vec<_>>(),
        Err(error) => {
            return Ok(Outcome::saying(
                Status::Error,
                format!("Invalid arguments: {error:#}."),
            ));
        }
    };
    let mut results = vec![Val::Bool(false); kind.results().len()];
    function
        .call_async(&mut cell.store, &parameters, &mut results)
        .await?;

    let (status, returned) = match (results.pop(), kind.results().next()) {
        (Some(Val::Result(result)), Some(wasmtime::component::Type::Result(kinds))) => match result
        {
            Ok(value) => (Status::Ok, value.map(|value| *value).zip(kinds.ok())),
            Err(value) => (Status::Error, value.map(|value| *value).zip(kinds.err())),
        },
        (value, kind) => (Status::Ok, value.zip(kind)),
    };
    Ok(match returned {
        Some((Val::String(text), _)) => Outcome::saying(status, text),
        Some((value, kind)) => Outcome {
            status,
            ..Outcome::json(values::to_json(&kind, &value))
        },
        None if status == Status::Ok => Outcome::new(status, Vec::new()),
        None => Outcome::saying(status, "The function failed, and gave no reason."),
    })
}
