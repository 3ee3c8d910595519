//! What every agent and client of one workspace shares: the order of calls, and the host's limits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use tidecell_agent::{Scheduler, Ticket};
use tidecell_core::event::Effect;
use tidecell_core::limit::HostLimits;
use tidecell_core::sync::lock;
use tidecell_sandbox::wasm::Sandbox;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// By real path.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<Workspace>>> = Mutex::new(BTreeMap::new());

pub struct Workspace {
    pub limits: HostLimits,
    pub sandbox: Sandbox,
    /// Where calls run.
    pub runtime: Handle,
    scheduler: Mutex<Scheduler<oneshot::Sender<()>>>,
    responses: AtomicU64,
}

/// A call's place in line. Dropping it lets those behind it go on.
pub struct Turn {
    workspace: Arc<Workspace>,
    pub ticket: Ticket,
    has_come: oneshot::Receiver<()>,
}

impl Workspace {
    /// This process's one object for a folder. `limits` count only if it is not open yet.
    pub fn open(path: &Path, limits: &HostLimits) -> Result<Arc<Self>> {
        Self::open_on(path, limits, None)
    }

    /// Its calls run on `runtime`, or else on the sandbox's own threads.
    pub(crate) fn open_on(
        path: &Path,
        limits: &HostLimits,
        runtime: Option<Handle>,
    ) -> Result<Arc<Self>> {
        let mut open = lock(&OPEN);
        if let Some(workspace) = open.get(path).and_then(Weak::upgrade) {
            return Ok(workspace);
        }
        let sandbox = Sandbox::new(limits)?;
        let workspace = Arc::new(Self {
            limits: limits.clone(),
            runtime: runtime.unwrap_or_else(|| sandbox.runtime().clone()),
            sandbox,
            scheduler: Mutex::default(),
            responses: AtomicU64::default(),
        });
        open.retain(|_, other| other.strong_count() > 0);
        open.insert(path.into(), Arc::downgrade(&workspace));
        Ok(workspace)
    }

    /// A number for calls that are made together.
    pub fn new_response(&self) -> u64 {
        self.responses.fetch_add(1, Relaxed)
    }

    pub fn join_line(self: &Arc<Self>, effect: Effect, response: u64, parent: &Ticket) -> Turn {
        let (wake, has_come) = oneshot::channel();
        let mut scheduler = lock(&self.scheduler);
        let ticket = scheduler.add(wake, effect, response, parent);
        wake_those_due(&mut scheduler);
        Turn {
            workspace: self.clone(),
            ticket,
            has_come,
        }
    }
}

fn wake_those_due(scheduler: &mut Scheduler<oneshot::Sender<()>>) {
    while let Some((_, wake)) = scheduler.start_next() {
        let _ = wake.send(());
    }
}

impl Turn {
    pub async fn wait(&mut self) {
        // Only dropping this turn drops the sender unused.
        let _ = (&mut self.has_come).await;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut scheduler = lock(&self.workspace.scheduler);
        scheduler.remove(&self.ticket);
        wake_those_due(&mut scheduler);
    }
}
