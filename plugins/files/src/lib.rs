//! The `read`, `write`, `edit`, `apply_patch` and `skill` tools.
#![cfg_attr(
    test,
    allow(dead_code, reason = "the tools are exported only on WebAssembly")
)]

mod document;
mod edit;
#[cfg(test)]
#[path = "../../../tests/fuzz/harness.rs"]
mod fuzz;
mod haystack;
mod notebook;
mod patch;
mod picture;
mod read;
mod skill;
mod write;

use tidecell_sdk::{Effect, Plugin};

tidecell_sdk::export!(
    Plugin::new("files", env!("CARGO_PKG_VERSION"), env!("CARGO_PKG_DESCRIPTION"))
        .needs("write:.")
        .tool("read", Effect::Reads, "Read text, an image, a PDF or an Office file.", read::run)
        .traits(r#"{"show": "quiet"}"#)
        .tool("write", Effect::Edits, "Create or overwrite a file.", write::run)
        .traits(r#"{"show": {"diff": {"new": "content"}}}"#)
        .tool("edit", Effect::Edits, "Replace exact text in a file.", edit::run)
        .traits(r#"{"show": {"diff": {"old": "old", "new": "new"}}}"#)
        .tool("apply_patch", Effect::Edits, patch::DESCRIPTION, patch::run)
        .traits(r#"{"offered_with": "patches", "replaces": "edit", "freeform": "input", "show": {"patch": "input"}}"#)
        .tool("skill", Effect::Reads, "Load a skill's instructions.", skill::run)
        .traits(r#"{"offered_with": "skills", "show": "quiet"}"#)
);
