//! What the host keeps for one instance, and what its imports work on.

use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tidecell_core::event::Outcome;
use tidecell_policy::Monitor;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::WasiHttpCtx;

use super::imports::{Descriptors, ExtismCall, Stream};
use super::memory::Limiter;
use super::permits::Permits;
use super::ticker::Ticking;
use crate::capability::files::{FileAccess, FileLock, OpenFiles};
use crate::capability::net::NetAccess;
use crate::capability::process::ProcessAccess;

pub struct GuestState {
    pub(super) monitor: Arc<Monitor>,
    pub(super) table: ResourceTable,
    pub(super) wasi: WasiCtx,
    pub(super) http: WasiHttpCtx,
    pub(super) stdout: Stream,
    pub(super) stderr: Stream,
    /// These two are a core module's.
    pub(super) descriptors: Descriptors,
    pub extism: ExtismCall,

    pub(super) files: Arc<FileAccess>,
    pub(super) open_files: OpenFiles,
    /// Those that it may write in its private folder.
    pub(super) data_files: Vec<Weak<File>>,
    /// By the folder that the guest believes it has made.
    pub(super) database_locks: HashMap<PathBuf, FileLock>,
    pub(super) net: NetAccess,
    /// The size of the requests that it has started.
    pub(super) started_bytes: u64,
    pub(super) processes: ProcessAccess,
    pub(super) calls: Option<NestedCalls>,
    pub is_handed_over: bool,

    pub(super) ticking: Ticking,
    pub(super) limiter: Limiter,
    /// They stand for what is in `table`, so they are dropped after it.
    pub(super) permits: Permits,
}

type StartCall = Box<dyn Fn(&str, &Value) -> BoxFuture<'static, Outcome> + Send + Sync>;

/// A guest's calls of other tools.
pub(super) struct NestedCalls {
    pub(super) start: StartCall,
    pub(super) running: FuturesUnordered<BoxFuture<'static, (u32, Outcome)>>,
    pub(super) count: u32,
}

impl GuestState {
    pub fn allow_calls(&mut self, start: StartCall) {
        self.calls = Some(NestedCalls {
            start,
            running: FuturesUnordered::new(),
            count: 0,
        });
    }
}

impl WasiView for GuestState {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}
