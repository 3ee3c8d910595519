//! Runs each call in a fresh WebAssembly instance, with the capabilities bound to WASI and to the
//! contract.

mod admission;
pub mod bindings;
mod cell;
mod compile;
mod compiled;
mod config;
mod engine;
mod imports;
mod memory;
mod permits;
mod state;
mod ticker;

pub use cell::{Cell, Invocation, Sandbox};
pub use compile::Compiler;
pub(super) use compile::serve_compiler;
pub use compiled::{Code, Compiled};
pub use imports::{ExtismCall, RequestFailed, is_extism_import};
