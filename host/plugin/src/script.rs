//! A plugin that is an interpreter and a script. Only the interpreter is compiled, so an edit costs
//! no compile, which would take half a minute. The price is that each call parses the script, which
//! `snapshot.rs` avoids for a large one.

use bytes::Bytes;
use wasmparser::{Parser, Payload};

use super::builtin;

const SECTION: &str = "tidecell-script";

pub(super) fn is_wasm(file: &[u8]) -> bool {
    file.starts_with(b"\0asm")
}

/// A file's code and its script, which the guest gets on standard input. Text is a script for the
/// built-in QuickJS.
pub(super) fn split(file: Bytes) -> (Bytes, Option<Bytes>) {
    if !is_wasm(&file) {
        let script = tidecell_core::event::text::decode(&file).into_owned();
        return (Bytes::from_static(builtin::quickjs()), Some(script.into()));
    }
    let mut depth = 0;
    let mut code_end = 0;
    for payload in Parser::new(0).parse_all(&file).map_while(Result::ok) {
        match &payload {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::CustomSection(section)
                if section.name() == SECTION && depth == 1 && section.range().end == file.len() =>
            {
                return (file.slice(..code_end), Some(file.slice_ref(section.data())));
            }
            _ => {}
        }
        if let Some((_, range)) = payload.as_section() {
            code_end = code_end.max(range.end);
        }
    }
    (file, None)
}

pub(super) fn append(component: &mut Vec<u8>, script: Vec<u8>) {
    let section = wasm_encoder::CustomSection {
        name: SECTION.into(),
        data: script.into(),
    };
    wasm_encoder::Section::append_to(&section, component);
}

/// A registry takes only WebAssembly, so a lone script is joined with its interpreter.
pub(super) fn with_interpreter(file: Bytes) -> Vec<u8> {
    if is_wasm(&file) {
        return file.into();
    }
    let (code, script) = split(file);
    let mut component = code.into();
    append(&mut component, script.unwrap_or_default().into());
    component
}
