//! Finds out which of WebAssembly's optional features a file uses.

use anyhow::{Context, Result, bail};
use tidecell_core::grant::{Grant, Permission, WasmFeature};
use wasmparser::{Validator, WasmFeatures};

/// Each with its name, and the remedy.
const REFUSED: [(WasmFeatures, &str, &str); 7] = [
    (
        WasmFeatures::LEGACY_EXCEPTIONS,
        "legacy exception handling",
        "Convert it with `wasm-opt --all-features --translate-to-exnref`",
    ),
    (
        WasmFeatures::CM_ASYNC,
        "the async components of WASI 0.3",
        "Build it for WASI 0.2 (wasm32-wasip2)",
    ),
    (
        WasmFeatures::THREADS,
        "threads",
        "Build it for wasm32-wasip1 or wasm32-wasip2, without threads",
    ),
    (
        WasmFeatures::MEMORY64,
        "64-bit memory",
        "Build it for wasm32",
    ),
    (
        WasmFeatures::STACK_SWITCHING,
        "stack switching",
        "Build it without that",
    ),
    (
        WasmFeatures::CUSTOM_PAGE_SIZES,
        "custom page sizes",
        "Build it without those",
    ),
    (
        WasmFeatures::WIDE_ARITHMETIC,
        "wide arithmetic",
        "Build it without that",
    ),
];

/// The grants that it needs to run, or the feature that no grant allows. It blocks, and validates
/// many times.
pub(super) fn needs(code: &[u8]) -> Result<Vec<Grant>> {
    let is_valid = |features| {
        Validator::new_with_features(features)
            .validate_all(code)
            .is_ok()
    };
    let validated = Validator::new_with_features(WasmFeatures::all()).validate_all(code);
    validated.context("it is not valid WebAssembly. Build it again")?;
    let uses = |feature| !is_valid(WasmFeatures::all() - feature);
    if let Some((_, name, remedy)) = REFUSED.iter().find(|(feature, ..)| uses(*feature)) {
        bail!("it uses {name}, which Tidecell cannot run. {remedy}");
    }
    let mut needs = Vec::new();
    if uses(WasmFeatures::EXCEPTIONS) {
        needs.push(WasmFeature::Exceptions);
    }
    // Exceptions bring references of their own.
    if uses(WasmFeatures::GC) || (needs.is_empty() && uses(WasmFeatures::GC_TYPES)) {
        needs.push(WasmFeature::Gc);
    }
    Ok(needs
        .into_iter()
        .map(|feature| Grant(Permission::Wasm(feature)))
        .collect())
}
