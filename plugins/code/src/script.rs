//! The `code` tool: QuickJS, with nothing to reach but other tools. What it streams is its result.

use rquickjs::{Coerced, Context, Ctx, Exception, Function, Object, Promise, Runtime, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Effect, Error, Plugin, Result, anyhow, calls, events};

use crate::named;

/// What stack traces call the model's source.
const FILE: &str = "script";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    source: String,
}

fn code(Args { source }: Args) -> Result<()> {
    let runtime = Runtime::new()?;
    let ended = Context::full(&runtime)?
        .with(|context| run(&context, &source).map_err(|error| explain(&context, error)));
    // The instance is thrown away whole, which is quicker than freeing each object.
    std::mem::forget(runtime);
    ended
}

fn run<'js>(context: &Ctx<'js>, source: &str) -> rquickjs::Result<()> {
    let start = |context: Ctx<'js>, tool: String, arguments: String| {
        calls::start(&tool, &arguments).map_err(|why| Exception::throw_message(&context, &why))
    };
    let print = |text: String| events::output(&text);
    let prelude: Function =
        context.eval_with_options(include_str!("script.js"), named("prelude"))?;
    let driver: Object = prelude.call((
        Function::new(context.clone(), start)?,
        Function::new(context.clone(), print)?,
    ))?;
    let (settle, spell): (Function, Function) = (driver.get("settle")?, driver.get("spell")?);

    // On the source's first line, so that its lines keep their numbers.
    let promise: Promise =
        context.eval_with_options(format!("(async () => {{{source}\n}})()"), named(FILE))?;
    let returned: Value = loop {
        // A job that throws outside a promise has nobody to tell.
        while context.drain_jobs().is_err() {}
        if let Some(result) = promise.result() {
            break result?;
        }
        let Some(calls::Finished { call, value }) = calls::next() else {
            return Err(Exception::throw_message(
                context,
                "The script awaits something that can never happen.",
            ));
        };
        settle.call::<_, ()>((call, value.is_ok(), value.unwrap_or_else(|why| why)))?;
    };
    if !returned.is_undefined() {
        events::output(&spell.call::<_, String>((returned,))?);
    }
    driver.get::<_, Function>("finish")?.call::<_, ()>(())?;
    Ok(())
}

fn explain(context: &Ctx<'_>, error: rquickjs::Error) -> Error {
    if !error.is_exception() {
        return error.into();
    }
    let thrown = context.catch();
    let stack = thrown
        .as_exception()
        .and_then(Exception::stack)
        .unwrap_or_default();
    let line = stack.split(&format!("{FILE}:")).skip(1).find_map(|rest| {
        rest.split(|c: char| !c.is_ascii_digit())
            .next()
            .filter(|_| rest.starts_with(|c: char| c.is_ascii_digit()))
    });
    let json = context
        .json_stringify(&thrown)
        .ok()
        .flatten()
        .filter(|_| thrown.is_object() && !thrown.is_error());
    let shown = json.map_or(thrown, rquickjs::String::into_value);
    let text = shown
        .get::<Coerced<String>>()
        .map_or("an error".into(), |text| text.0);
    line.map_or_else(|| anyhow!("{text}"), |line| anyhow!("line {line}: {text}"))
}

pub fn plugin() -> Plugin {
    Plugin::new(
        "tidecell-code",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION"),
    )
    .tool(
        "code",
        Effect::Acts,
        "Run the body of an async JavaScript function. `await tools.NAME({…})` calls any tool and \
         gives its JSON or text, or throws. You see only what it returns or logs, so filter large \
         results here.",
        code,
    )
    .traits(r#"{"files": false, "offered_with": "many_tools"}"#)
}
