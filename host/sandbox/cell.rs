//! One call's instance: its store, and everything that is linked into it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio_util::task::TaskTracker;
use wasmtime::component::{HasSelf, Instance, Linker, ResourceTable, ResourceTableError};
use wasmtime::{Engine, Store, Trap, UpdateDeadline};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

use super::admission::{Share, Spare};
use super::engine::Ticking;
use super::memory::Limiter;
use super::stdio::Stream;
use super::{Limit, Monitor, Program, Sandbox, files, net, variables};
use crate::event::{Outcome, Status, text};

/// The bindings of `wit/tool.wit`.
pub(crate) mod contract {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "plugin",
        imports: {
            "tidecell:tool/process.spawn": async | trappable,
            "tidecell:tool/process.[method]child.next": async | trappable,
            default: trappable,
        },
        exports: { default: async },
        with: { "tidecell:tool/process.child": crate::sandbox::process::Child },
    });

    pub(crate) use self::tidecell::tool::*;
}

/// How long a call waits for its commands to be killed. Only a stuck kernel takes that long.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// How a guest is started.
#[derive(Default)]
pub(crate) struct Invocation {
    pub args: Vec<String>,
    pub stdin: String,
    /// A plain program takes `/` for its current folder, so paths below it are looked for in the workspace.
    pub is_command: bool,
    /// Values of no static type take far more room in the host than in the guest.
    pub is_dynamic: bool,
}

pub(crate) struct State {
    pub(super) monitor: Arc<Monitor>,
    pub(super) table: ResourceTable,
    pub(super) wasi: WasiCtx,
    pub(super) files: files::Files,
    pub(super) http: net::Http,
    pub(super) spare: Spare,
    pub(super) commands: TaskTracker,
    pub(super) ticking: Ticking,
    limiter: Limiter,
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}

pub(super) fn linker(engine: &Engine) -> wasmtime::Result<Linker<State>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    linker.allow_shadowing(true);
    files::link(&mut linker)?;
    net::link(&mut linker)?;
    variables::link(&mut linker)?;
    contract::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    Ok(linker)
}

pub(crate) struct Cell {
    pub store: Store<State>,
    // It must outlive the store, so it comes after it.
    share: Share,
}

impl Sandbox {
    /// Waits for room, and prepares a cell for one call.
    pub async fn admit(&self, program: &Program, monitor: &Arc<Monitor>, invocation: Invocation) -> Result<Cell> {
        let access = &monitor.access;
        let (share, memory) = self.admission.admit(program, access, monitor.may_spawn(), self.engines).await?;

        let mut wasi = WasiCtx::builder();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false).max_random_size(super::MIB);
        wasi.args(&invocation.args).envs(&access.variables).env("PWD", access.ground.workspace.to_string_lossy());
        wasi.stdin(MemoryInputPipe::new(invocation.stdin))
            .stdout(Stream::out(monitor.clone()))
            .stderr(Stream::Err(monitor.clone()));
        let handles = access.limits.amount(Limit::Handles) as usize;
        let mut table = ResourceTable::new();
        table.set_max_capacity(handles);
        let spare = self.admission.spare(monitor);
        let state = State {
            table,
            wasi: wasi.build(),
            files: files::Files::new(invocation.is_command),
            http: net::Http::new(net::Gate {
                network: self.network.clone(),
                monitor: monitor.clone(),
                spare: spare.clone(),
            }),
            spare,
            commands: TaskTracker::new(),
            ticking: self.engines.keep_ticking(),
            limiter: Limiter::new(monitor.clone(), memory),
            monitor: monitor.clone(),
        };

        let mut store = Store::new(share.linked.engine(), state);
        store.limiter(|state| &mut state.limiter);
        store.set_max_component_handles(handles);
        let slack = if invocation.is_dynamic { 32 } else { 8 };
        store.set_hostcall_fuel(access.limits.amount(Limit::ResultMb).saturating_mul(slack) as usize);
        store.set_epoch_deadline(1);
        // Wasmtime's own yield goes straight back into the run queue, and starves timers.
        store.epoch_deadline_callback(|_| Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now()))));
        Ok(Cell { store, share })
    }
}

impl Cell {
    pub async fn instantiate(&mut self) -> wasmtime::Result<Instance> {
        self.share.linked.instantiate_async(&mut self.store).await
    }

    /// Instantiates the guest, and finds one of its exports.
    pub async fn function(
        &mut self,
        interface: Option<&str>,
        name: &str,
    ) -> wasmtime::Result<wasmtime::component::Func> {
        let instance = self.instantiate().await?;
        let interface = interface.and_then(|interface| instance.get_export_index(&mut self.store, None, interface));
        let index = instance.get_export_index(&mut self.store, interface.as_ref(), name);
        index
            .and_then(|index| instance.get_func(&mut self.store, index))
            .ok_or_else(|| wasmtime::format_err!("it has no function `{name}`"))
    }

    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.store.data().monitor
    }

    /// Says in the user's terms why a guest did not return.
    pub fn explain(&self, error: &wasmtime::Error) -> Outcome {
        let monitor = self.monitor();
        let cause = error.root_cause().to_string();
        let message = if let Some(breach) = monitor.breach() {
            breach
        } else if matches!(error.downcast_ref(), Some(ResourceTableError::Full)) || cause.contains("handle limit") {
            monitor.breach_of(Limit::Handles)
        } else if cause.contains("too much data") {
            monitor.breach_of(Limit::ResultMb)
        } else {
            let what = match error.downcast_ref() {
                Some(Trap::UnreachableCodeReached) => "it panicked or aborted",
                Some(Trap::StackOverflow) => "it recursed too deeply",
                _ => cause.trim_start_matches("wasm trap: "),
            };
            let stderr =
                monitor.stderr_tail().map(|tail| format!(" Its last words on stderr:\n{tail}")).unwrap_or_default();
            format!("The plugin {} crashed: {}.{stderr}", monitor.access.plugin, text::one_line(what, 500))
        };
        Outcome::saying(Status::Error, message)
    }

    /// Ends the instance, and waits until every process that it started is gone.
    pub async fn close(self) {
        let commands = self.store.data().commands.clone();
        drop(self);
        commands.close();
        if !commands.is_empty() {
            let _ = tokio::time::timeout(KILL_TIMEOUT, commands.wait()).await;
        }
    }
}

impl contract::types::Host for State {}

impl contract::events::Host for State {
    fn output(&mut self, text: String) -> wasmtime::Result<()> {
        Ok(self.monitor.output(&text)?)
    }

    fn progress(&mut self, message: String, fraction: Option<f32>) -> wasmtime::Result<()> {
        /// About what the event takes beside its text, so that empty messages are not free.
        const OVERHEAD: u64 = 64;

        self.monitor.charge(Limit::OutputMb, message.len() as u64 + OVERHEAD)?;
        self.monitor
            .observer
            .progress(&message, fraction.filter(|part| part.is_finite()).map(|part| part.clamp(0.0, 1.0)));
        Ok(())
    }
}

impl contract::lifetime::Host for State {
    fn set_timeout(&mut self, seconds: f64) -> wasmtime::Result<()> {
        self.monitor.set_timeout(seconds);
        Ok(())
    }

    fn detach(&mut self, note: String) -> wasmtime::Result<()> {
        if self.monitor.may_spawn() {
            self.monitor.observer.detach(&note);
        }
        Ok(())
    }
}
