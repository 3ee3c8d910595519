//! Source code by its structure, with tree-sitter and ast-grep.

mod definitions;
mod language;
mod outline;
mod patterns;
mod sources;

use tidecell_sdk::{Effect, Plugin};

tidecell_sdk::export!(
    Plugin::new("ast", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
        .needs("read:.")
        .needs("write:.")
        .tool(
            "outline",
            Effect::Reads,
            "List the definitions in a file or folder, with their lines. For Rust, Python, JavaScript, TypeScript, Go, Java, C and C++.",
            outline::outline
        )
        .tool("symbol", Effect::Reads, "Give the source of a function, method or type, by its name.", outline::symbol)
        .tool(
            "search",
            Effect::Reads,
            "Find code by an ast-grep pattern: code in which $A stands for one node and $$$A for any number.",
            patterns::search
        )
        .tool("rewrite", Effect::Edits, "Replace each match of an ast-grep pattern.", patterns::rewrite)
);
