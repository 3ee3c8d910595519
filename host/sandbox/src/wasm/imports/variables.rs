//! `wasi:config`, which offers the same values as a guest's environment.

use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentType, Linker, Lower};

use crate::wasm::state::GuestState;

/// One interface under two names; components in the wild use both.
const INTERFACES: [&str; 2] = [
    "wasi:config/store@0.2.0-draft",
    "wasi:config/store@0.2.0-rc.1",
];

#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(
    dead_code,
    reason = "the interface's type, for lookups that cannot fail here"
)]
enum Error {
    #[component(name = "upstream")]
    Upstream(String),
    #[component(name = "io")]
    Io(String),
}

pub(super) fn link(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    for name in INTERFACES {
        let mut interface = linker.instance(name)?;
        interface.func_wrap(
            "get",
            |store: StoreContextMut<GuestState>, (key,): (String,)| {
                let found = store
                    .data()
                    .monitor
                    .policy
                    .variables
                    .iter()
                    .find(|(name, _)| *name == key);
                Ok((Ok::<_, Error>(found.map(|(_, value)| value.clone())),))
            },
        )?;
        interface.func_wrap("get-all", |store: StoreContextMut<GuestState>, (): ()| {
            Ok((Ok::<_, Error>(
                store.data().monitor.policy.variables.clone(),
            ),))
        })?;
    }
    Ok(())
}
