//! QuickJS. It is the plugin in the module on its standard input, or with no input the `code` tool.
#![cfg(target_family = "wasm")]

mod module;
mod script;

use rquickjs::context::EvalOptions;
use tidecell_sdk::Content;
use tidecell_sdk::bindings::exports::tidecell::tool::tools::Guest;
use tidecell_sdk::types::Manifest;

struct QuickJs;

impl Guest for QuickJs {
    fn describe() -> Manifest {
        let Some(source) = source() else {
            return script::plugin().describe();
        };
        module::describe(source).unwrap_or_else(|why| {
            // The contract has no other way for this to fail.
            eprintln!("{why}");
            std::process::exit(1)
        })
    }

    fn call(name: String, arguments: String) -> Result<Vec<Content>, String> {
        match source() {
            Some(source) => module::call(source, &name, &arguments),
            None => script::plugin().call(&name, &arguments),
        }
    }
}

fn source() -> Option<String> {
    std::io::read_to_string(std::io::stdin())
        .ok()
        .filter(|source| !source.is_empty())
}

fn named(file: &str) -> EvalOptions {
    let mut options = EvalOptions::default();
    options.filename = Some(file.into());
    options.strict = false;
    options
}

tidecell_sdk::bindings::export!(QuickJs with_types_in tidecell_sdk::bindings);
