//! Saves QuickJS's memory once it has loaded a large script, so that each call starts from a copy
//! of that.

use anyhow::{Result, bail};
use tidecell_sandbox::wasm::{Cell, Invocation};
use wasmtime::component::{Instance, Lift};
use wasmtime_wizer::{ComponentInstanceState, Wizer};

use super::builtin;
use super::loader::Loader;

/// A smaller script is parsed in about the time of a call, and a snapshot takes seconds to compile.
const LARGE_SCRIPT_BYTES: usize = 64 << 10;

pub(super) fn is_worthwhile(interpreter: &[u8], script: &[u8]) -> bool {
    script.len() >= LARGE_SCRIPT_BYTES && interpreter == builtin::quickjs()
}

/// Gives a component. The script has no grants meanwhile, and QuickJS keeps nothing of it that
/// could differ between calls.
pub(super) async fn take(loader: &Loader, file_name: &str, script: &[u8]) -> Result<Vec<u8>> {
    let wizer = Wizer::new();
    let (layout, instrumented) = wizer.instrument_component(builtin::quickjs())?;
    let key = format!("{}.instrumented", builtin::quickjs_digest());
    let compiled = loader.compiler.load(&key, false, || Ok(instrumented));
    let compiled = compiled.await?;
    let trial = loader.trial(&compiled)?;
    let invocation = Invocation {
        is_dynamic: true,
        ..Invocation::default()
    };
    let (mut cell, monitor) = trial.start(invocation).await?;

    let instance = cell.instantiate().await?;
    let preload = instance.get_typed_func::<(&str, &str), ()>(&mut cell.store, "preload")?;
    tokio::select! {
        loaded = preload.call_async(&mut cell.store, (file_name, str::from_utf8(script)?)) => loaded?,
        _ = monitor.expired() => bail!("the script does not load within the default limits"),
    }
    let mut state = State {
        cell,
        instance,
        failure: None,
    };
    let snapshot = wizer.snapshot_component(&layout, &mut state).await?;
    state
        .failure
        .map_or(Ok(snapshot), |error| Err(error.into()))
}

/// Reads the instance through the functions that Wizer has added. Wizer's trait cannot fail.
struct State {
    cell: Cell,
    instance: Instance,
    failure: Option<wasmtime::Error>,
}

impl State {
    async fn get<T: Lift + Default + 'static>(&mut self, interface: &str, name: &str) -> T {
        let store = &mut self.cell.store;
        let interface = self.instance.get_export_index(&mut *store, None, interface);
        let index = self
            .instance
            .get_export_index(&mut *store, interface.as_ref(), name);
        let call = async {
            let index = index.ok_or_else(|| wasmtime::format_err!("it lacks `{name}`"))?;
            let function = self
                .instance
                .get_typed_func::<(), (T,)>(&mut *store, index)?;
            function.call_async(&mut *store, ()).await
        };
        match call.await {
            Ok((value,)) => value,
            Err(error) => {
                self.failure = Some(error);
                T::default()
            }
        }
    }
}

impl ComponentInstanceState for State {
    async fn call_func_ret_list_u8(
        &mut self,
        interface: &str,
        name: &str,
        take: impl FnOnce(&[u8]) + Send,
    ) {
        take(&self.get::<Vec<u8>>(interface, name).await);
    }

    async fn call_func_ret_s32(&mut self, interface: &str, name: &str) -> i32 {
        self.get(interface, name).await
    }

    async fn call_func_ret_s64(&mut self, interface: &str, name: &str) -> i64 {
        self.get(interface, name).await
    }

    async fn call_func_ret_f32(&mut self, interface: &str, name: &str) -> u32 {
        self.get::<f32>(interface, name).await.to_bits()
    }

    async fn call_func_ret_f64(&mut self, interface: &str, name: &str) -> u64 {
        self.get::<f64>(interface, name).await.to_bits()
    }
}
