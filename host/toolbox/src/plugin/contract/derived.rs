//! Any other component: each function that it exports becomes a tool.

use anyhow::{Context, Result};
use serde_json::Value;
use tidecell_core::event::{Effect, Outcome, Status, Tool, text};
use tidecell_sandbox::wasm::Cell;
use wasmtime::Engine;
use wasmtime::component::Val;
use wasmtime::component::types::{ComponentFunc, ComponentItem};

use super::docs::Docs;
use super::{command, schema, values};
use crate::plugin::manifest::{Entry, Export, Manifest, parse_needs};

/// `shapes`, of `test:kinds/shapes@1.0.0`.
fn short_name(interface: &str) -> &str {
    interface
        .split('@')
        .next()
        .and_then(|name| name.rsplit('/').next())
        .unwrap_or(interface)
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
    let mut functions: Vec<(Option<&str>, &str, ComponentFunc)> = Vec::new();
    for (name, item) in exports {
        match item {
            ComponentItem::ComponentInstance(_) if name.starts_with(command::INTERFACE) => {
                manifest.tools.push(command::export(name))
            }
            ComponentItem::ComponentInstance(interface) => {
                functions.extend(interface.exports(engine).filter_map(|(inner, export)| {
                    match export.ty {
                        ComponentItem::ComponentFunc(function) => {
                            Some((Some(*name), inner, function))
                        }
                        _ => None,
                    }
                }));
            }
            ComponentItem::ComponentFunc(function) => {
                functions.push((None, name, function.clone()))
            }
            _ => {}
        }
    }

    for (interface, name, function) in &functions {
        let input_schema = match schema::of_function(function) {
            Ok(schema) => schema,
            Err(why) => {
                manifest
                    .skipped
                    .push(text::one_line(&format!("{name}: {why}"), 200));
                continue;
            }
        };
        let comment = docs.of_function(interface.map(short_name), name);
        let effect = comment
            .tagged("@effect")
            .next()
            .map(|effect| serde_json::from_value(effect.into()))
            .transpose();
        let effect = effect
            .with_context(|| format!("the @effect of `{name}` is not reads, edits or acts"))?
            .unwrap_or(Effect::Acts);
        let is_ambiguous = functions
            .iter()
            .filter(|(_, other, _)| other == name)
            .count()
            > 1;
        let own_name = match interface {
            Some(interface) if is_ambiguous => format!("{}_{name}", short_name(interface)),
            _ => (*name).to_owned(),
        };
        let description = Some(comment.prose())
            .filter(|prose| !prose.is_empty())
            .unwrap_or_else(|| own_name.replace(['-', '_'], " "));
        manifest.tools.push(Export::new(
            Tool::new(schema::key(&own_name), description, input_schema, effect),
            Entry::Function {
                interface: interface.map(String::from),
                name: (*name).to_owned(),
            },
        ));
    }
    Ok(manifest)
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
