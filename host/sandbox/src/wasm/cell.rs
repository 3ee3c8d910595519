//! One call's instance, and the sandbox that makes them.

use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use tidecell_core::event::{Outcome, Status, text};
use tidecell_core::limit::{HostLimits, Limit, MIB};
use tidecell_policy::Monitor;
use wasmtime::component::{Instance, ResourceTable, ResourceTableError};
use wasmtime::{Store, Trap, UpdateDeadline};
use wasmtime_wasi::p2::pipe::MemoryInputPipe;
use wasmtime_wasi::{WasiCtx, WasiCtxBuilder};
use wasmtime_wasi_http::WasiHttpCtx;

use super::admission::{Admission, Slot};
use super::compiled::{Compiled, Linked};
use super::engine::Engines;
use super::imports::Stream;
use super::memory::Limiter;
use super::state::GuestState;
use crate::capability::files::{FileAccess, FolderHandles, OpenFiles, make_granted_folders};
use crate::capability::net::{HttpClients, NetAccess};
use crate::capability::process::{LazyConfiner, ProcessAccess};

/// How a guest is started.
#[derive(Default)]
pub struct Invocation {
    pub args: Vec<String>,
    pub stdin: Bytes,
    /// A plain program's output is its result, and need not be text.
    pub is_command: bool,
    /// Values of no static type take far more room in the host than in the guest.
    pub is_dynamic: bool,
}

impl Invocation {
    /// Of an interpreter, if there is a script.
    pub fn of_script(script: Option<Bytes>, file_name: &str) -> Self {
        script.map_or_else(Self::default, |stdin| Self {
            stdin,
            args: vec![file_name.into()],
            ..Self::default()
        })
    }
}

/// What the calls of one workspace share.
pub struct Sandbox {
    engines: &'static Engines,
    admission: Admission,
    clients: Arc<HttpClients>,
    folders: Arc<FolderHandles>,
}

pub struct Cell {
    pub store: Store<GuestState>,
    stdin: MemoryInputPipe,
    // It must outlive the store, so it comes after it.
    slot: Slot,
}

impl Sandbox {
    pub fn new(limits: &HostLimits) -> Result<Self> {
        let engines = Engines::shared()?;
        let admission = Admission::new(limits);
        Ok(Self {
            engines,
            admission,
            clients: Arc::default(),
            folders: Arc::default(),
        })
    }

    /// Where calls run, so that a busy guest never delays its caller's own tasks.
    pub fn runtime(&self) -> &'static tokio::runtime::Handle {
        self.engines.runtime.handle()
    }

    /// Waits for room, and prepares a cell for one call.
    pub async fn admit(
        &self,
        compiled: &Compiled,
        monitor: &Arc<Monitor>,
        confiner: LazyConfiner,
        invocation: Invocation,
    ) -> Result<Cell> {
        let (permits, memory, slot) = self
            .admission
            .admit(self.engines, compiled, monitor)
            .await?;

        make_granted_folders(monitor).context("cannot make a folder that the plugin may write")?;

        let stdin = MemoryInputPipe::new(invocation.stdin.clone());
        let stdout = Stream::out(monitor.clone(), invocation.is_command);
        let stderr = Stream::log(monitor.clone());
        let wasi = wasi_context(monitor, &invocation.args)
            .stdin(stdin.clone())
            .stdout(stdout.clone())
            .stderr(stderr.clone())
            .build();
        let limits = &monitor.scope.limits;
        let handles = limits.amount(Limit::Handles) as usize;
        let mut table = ResourceTable::new();
        table.set_max_capacity(handles);
        let net = NetAccess::new(self.clients.clone(), monitor.clone());
        let mut state = GuestState {
            monitor: monitor.clone(),
            table,
            wasi,
            http: WasiHttpCtx::new(),
            stdout,
            stderr,
            descriptors: Default::default(),
            extism: Default::default(),
            files: Arc::new(FileAccess::new(monitor.clone(), self.folders.clone())),
            open_files: OpenFiles::new(monitor, net.spare.clone()),
            processes: ProcessAccess::new(net.clone(), confiner),
            net,
            data_files: Vec::new(),
            database_locks: Default::default(),
            started_bytes: 0,
            calls: None,
            is_handed_over: false,
            ticking: self.engines.ticker.keep_ticking(),
            limiter: Limiter::new(monitor.clone(), memory),
            permits,
        };
        if let Linked::Module(_) = slot.linked {
            state.open_descriptors(invocation.stdin)?;
        }

        let mut store = Store::new(slot.linked.engine(), state);
        store.limiter(|state| &mut state.limiter);
        store.set_max_component_handles(handles);
        let slack = if invocation.is_dynamic { 32 } else { 8 };
        store.set_hostcall_fuel(limits.amount(Limit::ResultMb).saturating_mul(slack) as usize);
        store.set_epoch_deadline(1);
        // Wasmtime's own yield goes straight back into the run queue, and starves timers.
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(
                1,
                Box::pin(tokio::task::yield_now()),
            ))
        });
        Ok(Cell { store, stdin, slot })
    }
}

fn wasi_context(monitor: &Monitor, args: &[String]) -> WasiCtxBuilder {
    let policy = &monitor.policy;
    let mut wasi = WasiCtx::builder();
    wasi.allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false)
        .max_random_size(MIB);
    wasi.args(args)
        .envs(&policy.variables)
        .env("PWD", policy.base.workspace.to_string_lossy());
    if !policy.variables.iter().any(|(name, _)| name == "TMPDIR") {
        wasi.env("TMPDIR", monitor.scratch.path().to_string_lossy());
    }
    wasi
}

impl Cell {
    pub fn is_module(&self) -> bool {
        matches!(self.slot.linked, Linked::Module(_))
    }

    pub async fn instantiate(&mut self) -> wasmtime::Result<Instance> {
        match &self.slot.linked {
            Linked::Component(linked) => linked.instantiate_async(&mut self.store).await,
            Linked::Module(_) => wasmtime::bail!("it is no component"),
        }
    }

    pub async fn instantiate_module(&mut self) -> wasmtime::Result<wasmtime::Instance> {
        match &self.slot.linked {
            Linked::Module(linked) => linked.instantiate_async(&mut self.store).await,
            Linked::Component(_) => wasmtime::bail!("it is no core module"),
        }
    }

    /// Instantiates the guest, and finds one of its exports.
    pub async fn function(
        &mut self,
        interface: Option<&str>,
        name: &str,
    ) -> wasmtime::Result<wasmtime::component::Func> {
        let instance = self.instantiate().await?;
        let interface = interface
            .and_then(|interface| instance.get_export_index(&mut self.store, None, interface));
        let index = instance.get_export_index(&mut self.store, interface.as_ref(), name);
        index
            .and_then(|index| instance.get_func(&mut self.store, index))
            .ok_or_else(|| wasmtime::format_err!("it has no function `{name}`"))
    }

    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.store.data().monitor
    }

    pub fn has_read_all_input(&self) -> bool {
        if self.is_module() {
            self.store.data().descriptors.stdin.is_empty()
        } else {
            self.stdin.is_empty()
        }
    }

    /// All that a program has printed, unless that is text.
    pub fn take_binary_output(&self) -> Option<Vec<u8>> {
        self.store.data().stdout.take_binary()
    }

    /// Says in the user's terms why a guest did not return.
    pub fn explain(&self, error: &wasmtime::Error) -> Outcome {
        let monitor = self.monitor();
        // Two of wasmtime's limits have no error type, only these words.
        let cause = error.root_cause().to_string();
        let message = if let Some(breach) = monitor.meter.breach() {
            breach
        } else if matches!(error.downcast_ref(), Some(ResourceTableError::Full))
            || cause.contains("handle limit")
        {
            monitor.meter.breach_of(Limit::Handles)
        } else if cause.contains("too much data") {
            let breach = monitor.meter.breach_of(Limit::ResultMb);
            format!("{breach} That limit also bounds how much a plugin can write in one piece.")
        } else {
            let what = match error.downcast_ref() {
                Some(Trap::UnreachableCodeReached) => "it panicked or aborted",
                Some(Trap::StackOverflow) => "it recursed too deeply",
                _ => cause.trim_start_matches("wasm trap: "),
            };
            let stderr = monitor
                .stderr_tail()
                .map(|tail| format!(" Its last words on stderr:\n{tail}"))
                .unwrap_or_default();
            format!(
                "The plugin {} crashed: {}.{stderr}",
                monitor.policy.plugin,
                text::one_line(what, 500)
            )
        };
        Outcome::saying(Status::Error, message)
    }
}
