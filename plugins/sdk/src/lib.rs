//! Write Tidecell tools as Rust functions.
//!
//! A tool takes one argument struct. Its JSON Schema is derived from that struct, and the
//! fields' doc comments become the descriptions that a model reads.
//!
//! ```no_run
//! use tidecell_sdk::{Effect, Plugin, Result};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Size {
//!     /// A file in the workspace.
//!     path: String,
//! }
//!
//! fn size(Size { path }: Size) -> Result<String> {
//!     Ok(format!("{} bytes", std::fs::metadata(path)?.len()))
//! }
//!
//! tidecell_sdk::export!(
//!     Plugin::new("stat", "1.0.0", "Facts about files")
//!         .needs("read:.")
//!         .tool("size", Effect::Reads, "Give a file's size.", size)
//! );
//! ```

mod error;
pub mod http;
mod page;

pub use anyhow::{Context, Error, Result, anyhow, bail, ensure};
pub use bindings::tidecell::tool::types::{Content, Effect, Image};
pub use bindings::tidecell::tool::{calls, files, lifetime, locks, process, scan, types};
pub use page::Page;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// What most plugins need. Its `Result` tells the line of an error, and the crate's own does not.
pub mod prelude {
    pub use crate::error::{Error, Result};
    pub use crate::{Context, Effect, Page, data_dir, events, fail, http, scratch_dir};

    pub type Plugin = crate::Tools<Error>;
}

/// What a call shows while it runs. Your own log is `eprintln!`, which a model does not get.
pub mod events {
    #[cfg(target_family = "wasm")]
    pub use crate::bindings::tidecell::tool::events::{output, progress};

    /// Outside Tidecell, as in a test, it prints.
    #[cfg(not(target_family = "wasm"))]
    pub fn output(text: &str) {
        print!("{text}");
    }

    #[cfg(not(target_family = "wasm"))]
    pub fn progress(_message: &str, _fraction: Option<f32>) {}
}

/// The plugin's private folder, which lasts between calls. A `reads` tool cannot write it.
pub fn data_dir() -> Result<std::path::PathBuf> {
    std::env::var_os("TIDECELL_DATA")
        .map(Into::into)
        .context("TIDECELL_DATA is not set")
}

/// The call's own folder, which every tool can write, and which is deleted when the call ends.
pub fn scratch_dir() -> Result<std::path::PathBuf> {
    std::env::var_os("TMPDIR")
        .map(Into::into)
        .context("TMPDIR is not set")
}

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        world: "plugin",
        pub_export_macro: true,
        default_bindings_module: "tidecell_sdk::bindings",
    });
}

pub type Plugin = Tools<Error>;

/// A set of tools that fail with `E`, and the grants that they need.
pub struct Tools<E> {
    name: &'static str,
    version: &'static str,
    description: &'static str,
    needs: Vec<String>,
    keeps_state: bool,
    tools: Vec<Tool<E>>,
}

type Handler<E> = Box<dyn Fn(&str) -> Result<Vec<Content>, E>>;

struct Tool<E> {
    name: &'static str,
    description: &'static str,
    effect: Effect,
    /// A function, so that a call does not pay for deriving schemas.
    schema: fn() -> String,
    run: Handler<E>,
    traits: Option<&'static str>,
}

impl<E: std::fmt::Display + From<serde_json::Error> + 'static> Tools<E> {
    pub fn new(name: &'static str, version: &'static str, description: &'static str) -> Self {
        Self {
            name,
            version,
            description,
            needs: Vec::new(),
            keeps_state: false,
            tools: Vec::new(),
        }
    }

    /// Asks the user for a grant, such as `read:.` or `net:example.com`.
    pub fn needs(mut self, grant: &str) -> Self {
        self.needs.push(grant.to_owned());
        self
    }

    /// Says that it relies on what it keeps in [`data_dir`].
    pub fn keeps_state(self) -> Self {
        Self {
            keeps_state: true,
            ..self
        }
    }

    pub fn tool<A, R>(
        mut self,
        name: &'static str,
        effect: Effect,
        description: &'static str,
        run: fn(A) -> Result<R, E>,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + 'static,
        R: Reply + 'static,
    {
        let run = Box::new(move |json: &str| Ok(run(serde_json::from_str(json)?)?.into_content()));
        self.tools.push(Tool {
            name,
            description,
            effect,
            schema: schema::<A>,
            run,
            traits: None,
        });
        self
    }

    /// Gives the tool that was added last its traits, as a JSON object:
    /// `{"files": false, "show": "quiet"}`.
    pub fn traits(mut self, json: &'static str) -> Self {
        if let Some(tool) = self.tools.last_mut() {
            tool.traits = Some(json);
        }
        self
    }

    #[doc(hidden)]
    pub fn describe(self) -> types::Manifest {
        let describe = |tool: Tool<E>| types::Tool {
            name: tool.name.into(),
            description: tool.description.into(),
            input_schema: (tool.schema)(),
            effect: tool.effect,
            extra: tool.traits.map(String::from),
        };
        types::Manifest {
            name: self.name.into(),
            version: self.version.into(),
            description: self.description.into(),
            tools: self.tools.into_iter().map(describe).collect(),
            needs: self.needs,
            extra: self.keeps_state.then(|| r#"{"state": true}"#.into()),
        }
    }

    #[doc(hidden)]
    pub fn call(&self, name: &str, arguments: &str) -> Result<Vec<Content>, String> {
        if let Some(workspace) = std::env::var_os("PWD") {
            // Fails if the workspace is not granted, which matters only to a tool that opens files.
            let _ = std::env::set_current_dir(workspace);
        }
        let tool = self.tools.iter().find(|tool| tool.name == name);
        let tool = tool.ok_or_else(|| format!("this plugin has no tool `{name}`"))?;
        // WASI numbers its errors unlike any other system, so the number would only mislead.
        (tool.run)(arguments).map_err(|error| {
            let message = format!("{error:#}");
            match message
                .strip_suffix(')')
                .and_then(|rest| rest.rsplit_once(" (os error "))
            {
                Some((words, number)) if number.parse::<i32>().is_ok() => words.into(),
                _ => message,
            }
        })
    }
}

/// What a tool may return. With `()`, the streamed output is the result.
pub trait Reply {
    fn into_content(self) -> Vec<Content>;
}

impl Reply for () {
    fn into_content(self) -> Vec<Content> {
        Vec::new()
    }
}

impl Reply for String {
    fn into_content(self) -> Vec<Content> {
        vec![Content::Text(self)]
    }
}

impl Reply for Value {
    fn into_content(self) -> Vec<Content> {
        vec![Content::Json(self.to_string())]
    }
}

impl Reply for Vec<Content> {
    fn into_content(self) -> Vec<Content> {
        self
    }
}

fn schema<A: JsonSchema>() -> String {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.meta_schema = None;
        settings.inline_subschemas = true;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schemars::transform::Transform::transform(&mut RecursiveTransform(make_lean), &mut schema);
    schema.to_value().to_string()
}

/// Every request to the model repeats the schema, so this drops what tells it nothing.
fn make_lean(schema: &mut Schema) {
    schema.remove("title");
    if schema.get("minimum").is_some() || schema.get("format").is_some_and(|f| f == "double") {
        schema.remove("format");
    }
    let required = schema
        .get("required")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, property) in properties.into_iter().flatten() {
        let optional = !required.iter().any(|key| key == name);
        if let Some(kind) = property.get_mut("type")
            && let Some([only, null]) = kind.as_array().map(Vec::as_slice)
            && optional
            && null == "null"
        {
            *kind = only.clone();
        }
    }
}

/// Makes a [`Plugin`] the component's export.
#[macro_export]
macro_rules! export {
    ($plugin:expr $(,)?) => {
        const _: () = {
            struct Exported;

            impl $crate::bindings::exports::tidecell::tool::tools::Guest for Exported {
                fn describe() -> $crate::types::Manifest {
                    $plugin.describe()
                }

                fn call(
                    name: String,
                    arguments: String,
                ) -> ::std::result::Result<Vec<$crate::Content>, String> {
                    $plugin.call(&name, &arguments)
                }
            }

            #[cfg(target_family = "wasm")]
    $crate::bindings::export!(Exported with_types_in $crate::bindings);
        };
    };
}
