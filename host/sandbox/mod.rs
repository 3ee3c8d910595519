//! Runs each call in a fresh WebAssembly instance that can reach only what its plugin was granted.

mod access;
mod admission;
mod cell;
mod compile;
mod engine;
mod files;
mod helper;
mod limits;
mod memory;
mod monitor;
mod net;
mod process;
mod secrets;
mod stdio;
mod variables;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

pub(crate) use access::{Access, Ground};
pub(crate) use cell::{Cell, Invocation, contract};
pub(crate) use compile::Program;
pub use helper::init;
pub use limits::Limit;
pub(crate) use limits::{HostLimits, Limits, MIB};
pub(crate) use monitor::{Monitor, Observer};
pub use process::Confinement;
pub(crate) use secrets::{Scrubber, Secret};

use admission::Admission;

pub(crate) struct Sandbox {
    engines: &'static engine::Engines,
    cache: PathBuf,
    pub limits: HostLimits,
    admission: Admission,
    network: Arc<net::Network>,
}

impl Sandbox {
    pub fn new(cache: &Path, limits: &HostLimits) -> Result<Self> {
        Ok(Self {
            engines: engine::Engines::shared()?,
            cache: cache.join("compiled"),
            limits: limits.clone(),
            admission: Admission::new(limits),
            network: Arc::default(),
        })
    }

    /// Where guests run, so that a busy one never delays its caller's own tasks.
    pub fn runtime(&self) -> &'static tokio::runtime::Handle {
        self.engines.runtime.handle()
    }
}
