//! QuickJS. It is the plugin in the module on its standard input, or with no input the `code` tool.
#![cfg(target_family = "wasm")]

mod module;
mod script;

use module::Source;
use rquickjs::context::EvalOptions;
use tidecell_sdk::Content;
use tidecell_sdk::bindings::exports::tidecell::tool::tools;
use tidecell_sdk::types::Manifest;

wit_bindgen::generate!({
    inline: "
        package tidecell:quickjs;

        world interpreter {
            /// Takes the place of standard input. The host then saves the instance's memory.
            export preload: func(file: string, text: string);
        }
    ",
});

struct QuickJs;

impl tools::Guest for QuickJs {
    fn describe() -> Manifest {
        let Some(source) = Source::of_call() else {
            return script::plugin().describe();
        };
        module::describe(source).unwrap_or_else(|why| {
            // The contract has no other way for this to fail.
            eprintln!("{why}");
            std::process::exit(1)
        })
    }

    fn call(name: String, arguments: String) -> Result<Vec<Content>, String> {
        match Source::of_call() {
            Some(source) => module::call(source, &name, &arguments),
            None => script::plugin().call(&name, &arguments),
        }
    }
}

impl Guest for QuickJs {
    fn preload(file: String, text: String) {
        Source::preload(file, text);
    }
}

fn named(file: &str) -> EvalOptions {
    let mut options = EvalOptions::default();
    options.filename = Some(file.into());
    options.strict = false;
    options
}

export!(QuickJs);
tidecell_sdk::bindings::export!(QuickJs with_types_in tidecell_sdk::bindings);
