//! Runs a JavaScript module that exports `tools`.

mod host;

use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::{Context, Ctx, Exception, Function, Module, Object, Promise, Runtime, Value};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidecell_sdk::types::{Manifest, Tool};
use tidecell_sdk::{Content, Effect};

use crate::named;

/// Each is a function of the host's object. The last gives the driver.
const PRELUDES: [&str; 4] = [
    include_str!("globals.js"),
    include_str!("node.js"),
    include_str!("fetch.js"),
    include_str!("driver.js"),
];
const SDK: &str = include_str!("../../../templates/js/tidecell.js");
const FS: &str = "const fs = process.getBuiltinModule('fs'); export default fs;
    export const { appendFileSync, existsSync, mkdirSync, readFileSync, readdirSync, rmSync, \
                  writeFileSync } = fs;";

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

pub fn describe(source: String) -> Result<Manifest, String> {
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

pub fn call(source: String, name: &str, arguments: &str) -> Result<Vec<Content>, String> {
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
    source: String,
    method: &str,
    name: &str,
    arguments: &str,
) -> Result<T, String> {
    let broken = |error: rquickjs::Error| error.to_string();
    let runtime = Runtime::new().map_err(broken)?;
    runtime.set_loader(BuiltIn, BuiltIn);
    let file = std::env::args().next().unwrap_or("plugin.js".into());
    let json = Context::full(&runtime).map_err(broken)?.with(|context| {
        let driver = prepare(&context).map_err(broken)?;
        let answer = || {
            let (module, loaded) = Module::declare(context.clone(), &*file, &*source)?.eval()?;
            wait(&context, &driver, &loaded)?;
            let run: Function = driver.get("run")?;
            wait(
                &context,
                &driver,
                &run.call((module.namespace()?, method, name, arguments))?,
            )?
            .get::<String>()
        };
        answer().map_err(|error| {
            let thrown = error.is_exception().then(|| context.catch()).ok_or(error);
            let explain = |thrown| {
                driver
                    .get::<_, Function>("explain")?
                    .call((thrown, &*file, &*source))
            };
            thrown.and_then(explain).unwrap_or_else(broken)
        })
    });
    // The instance is thrown away whole, which is quicker than freeing each object.
    std::mem::forget(runtime);
    serde_json::from_str(&json?)
        .map_err(|error| format!("what `{method}` gave does not fit the contract: {error}"))
}

fn prepare<'js>(context: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
    let host = host::functions(context)?;
    let mut driver = Value::new_undefined(context.clone());
    for prelude in PRELUDES {
        driver = context
            .eval_with_options::<Function, _>(prelude, named("prelude"))?
            .call((host.clone(),))?;
    }
    driver.get()
}

fn wait<'js>(
    context: &Ctx<'js>,
    driver: &Object<'js>,
    promise: &Promise<'js>,
) -> rquickjs::Result<Value<'js>> {
    loop {
        // A job that throws outside a promise has nobody to tell.
        while context.drain_jobs().is_err() {}
        if let Some(result) = promise.result() {
            return result;
        }
        if !driver.get::<_, Function>("runTimer")?.call::<_, bool>(())? {
            return Err(Exception::throw_message(
                context,
                "it awaits something that can never happen",
            ));
        }
    }
}

/// The modules that need no file.
struct BuiltIn;

impl Resolver for BuiltIn {
    fn resolve<'js>(
        &mut self,
        context: &Ctx<'js>,
        _: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<String> {
        match name {
            "./tidecell.js" => Ok("tidecell.js".into()),
            "fs" | "node:fs" => Ok("node:fs".into()),
            _ => Err(Exception::throw_message(
                context,
                &format!(
                    "cannot import `{name}`: only ./tidecell.js and node:fs are built in. Install \
                     a project's folder, which is bundled"
                ),
            )),
        }
    }
}

impl Loader for BuiltIn {
    fn load<'js>(
        &mut self,
        context: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> rquickjs::Result<Module<'js>> {
        Module::declare(
            context.clone(),
            name,
            if name == "node:fs" { FS } else { SDK },
        )
    }
}
