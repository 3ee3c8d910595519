//! Everything that a guest can import.

mod calls;
mod events;
mod extism;
mod files;
mod http;
mod locks;
mod preview1;
mod process;
mod scan;
mod stdio;
mod variables;
mod wasi_descriptor;
mod wasi_files;
mod wasi_net;
mod writer;

pub use extism::{ExtismCall, RequestFailed, is_extism_import};
pub use http::Exchange;
pub(super) use preview1::Descriptors;
pub(super) use stdio::Stream;
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};
use wasmtime_wasi::p1::wasi_snapshot_preview1;

use super::bindings::Plugin;
use super::state::GuestState;

pub(super) fn for_components(engine: &Engine) -> wasmtime::Result<Linker<GuestState>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    linker.allow_shadowing(true);
    wasi_files::link(&mut linker)?;
    wasi_net::link(&mut linker)?;
    variables::link(&mut linker)?;
    Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    Ok(linker)
}

pub(super) fn for_modules(engine: &Engine) -> wasmtime::Result<wasmtime::Linker<GuestState>> {
    let mut linker = wasmtime::Linker::new(engine);
    wasi_snapshot_preview1::add_to_linker(&mut linker, |state| state)?;
    extism::link(&mut linker)?;
    Ok(linker)
}
