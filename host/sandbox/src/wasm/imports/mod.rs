//! Everything that a guest can import.

mod calls;
mod events;
mod files;
mod http;
mod process;
mod scan;
mod stdio;
mod variables;
mod wasi_descriptor;
mod wasi_files;
mod wasi_net;
mod writer;

pub(super) use stdio::Stream;
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker};

use super::bindings::Plugin;
use super::state::GuestState;

pub(super) fn linker(engine: &Engine) -> wasmtime::Result<Linker<GuestState>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    linker.allow_shadowing(true);
    wasi_files::link(&mut linker)?;
    wasi_net::link(&mut linker)?;
    variables::link(&mut linker)?;
    Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    Ok(linker)
}
