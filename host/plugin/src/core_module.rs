//! Wraps a preview-1 module so that it runs as a WASI 0.2 component.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tidecell_core::event::text::one_line;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME as WASI, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
};
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    CodeSection, ExportKind, ExportSection, Function, FunctionSection, Module, TypeSection,
};
use wasmparser::types::EntityType;
use wasmparser::{FuncType, Parser, Validator, WasmFeatures};

/// What a module says of itself.
pub(super) struct CoreModule {
    /// The functions that it imports and WASI lacks, by module and name.
    unknown: Stubs,
    /// It takes no arguments, and exports more than a program would.
    pub may_be_library: bool,
}

type Stubs = BTreeMap<String, BTreeMap<String, FuncType>>;

pub(super) const IS_LIBRARY: &str = "it is a library: its functions take pointers, and it has no \
                                     program that a tool could run. Wrap it in a plugin \
                                     (`tidecell plugin new`), or ask its author for a WASI command";

impl CoreModule {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        let validated = Validator::new_with_features(WasmFeatures::all()).validate_all(bytes);
        let types = validated.context("it is not valid WebAssembly. Build it again")?;
        let mut unknown = Stubs::new();
        let mut takes_args = false;
        for (module, name, kind) in types.as_ref().core_imports().into_iter().flatten() {
            match kind {
                EntityType::Func(_) if module == WASI => takes_args |= name == "args_get",
                EntityType::Func(id) => {
                    unknown
                        .entry(module.into())
                        .or_default()
                        .insert(name.into(), types[id].unwrap_func().clone());
                }
                _ => bail!(
                    "it imports `{}`, which is not part of WASI and no function. Build it for \
                     wasm32-wasip1 or wasm32-wasip2",
                    one_line(&format!("{module}.{name}"), 100)
                ),
            }
        }
        let exports = types.as_ref().core_exports().into_iter().flatten();
        let functions: Vec<_> = exports
            .filter(|(_, kind)| matches!(kind, EntityType::Func(_)))
            .map(|(name, _)| name)
            .collect();
        ensure!(
            functions.contains(&"_start"),
            "it has no `_start`, so {IS_LIBRARY}"
        );
        Ok(Self {
            unknown,
            may_be_library: !takes_args && functions.iter().any(|name| !name.starts_with('_')),
        })
    }

    /// As in `env.log`.
    pub fn unknown_imports(&self) -> Vec<String> {
        let mut imports = Vec::new();
        for (module, functions) in &self.unknown {
            for name in functions.keys() {
                imports.push(one_line(&format!("{module}.{name}"), 100));
            }
        }
        imports
    }
}

pub(super) fn as_component(bytes: &[u8]) -> Result<Vec<u8>> {
    if Parser::is_component(bytes) {
        return Ok(bytes.into());
    }
    encode(
        bytes,
        WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
        &CoreModule::read(bytes)?.unknown,
    )
}

pub(super) fn componentize(module: &[u8], adapter: &[u8]) -> Result<Vec<u8>> {
    encode(module, adapter, &Stubs::new())
}

fn encode(module: &[u8], adapter: &[u8], stubs: &Stubs) -> Result<Vec<u8>> {
    let mut encoder = wit_component::ComponentEncoder::default()
        .module(module)?
        .adapter(WASI, adapter)?;
    for (name, functions) in stubs {
        encoder = encoder.adapter(name, &trapping(functions)?)?;
    }
    encoder.encode().map_err(|error| {
        let why = one_line(&error.root_cause().to_string(), 200);
        anyhow!("it is not a standard WASI program: {why}. Build it for wasm32-wasip2")
    })
}

/// A module whose functions all trap.
fn trapping(functions: &BTreeMap<String, FuncType>) -> Result<Vec<u8>> {
    let mut types = TypeSection::new();
    let mut declared = FunctionSection::new();
    let mut exports = ExportSection::new();
    let mut code = CodeSection::new();
    for (index, (name, kind)) in (0..).zip(functions) {
        types
            .ty()
            .func_type(&RoundtripReencoder.func_type(kind.clone())?);
        declared.function(index);
        exports.export(name, ExportKind::Func, index);
        let mut body = Function::new([]);
        body.instructions().unreachable().end();
        code.function(&body);
    }
    let mut module = Module::new();
    module
        .section(&types)
        .section(&declared)
        .section(&exports)
        .section(&code);
    Ok(module.finish())
}
