//! What an agent and all its subagents share.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tidecell_agent::Spending;
use tidecell_core::event::Effort;
use tidecell_provider::Provider;
use tidecell_toolbox::Toolbox;
use tokio::sync::Semaphore;

/// Subagents that run or wait, at every depth together.
pub(super) const MAX_OPEN: usize = 64;

/// Gives the provider of a model, which is `PROVIDER/NAME`.
pub(super) type Connect = Arc<dyn Fn(&str) -> Result<Arc<dyn Provider>> + Send + Sync>;

/// The options of a run that hold for its subagents too.
#[derive(Clone, Default)]
pub(super) struct RunOptions {
    pub instructions: Option<String>,
    pub blocking: bool,
    pub keeps_results: bool,
    pub waits_out_limits: bool,
    pub takes_replies: bool,
    pub max_turns: Option<u32>,
    pub max_cost: Option<f64>,
    /// `None` leaves it to the config file.
    pub connect: Option<Connect>,
}

/// What an agent works with. The user can change it while subagents run.
#[derive(Clone)]
pub(super) struct AgentSettings {
    pub toolbox: Toolbox,
    pub provider: Arc<dyn Provider>,
    pub effort: Option<Effort>,
}

pub(super) struct Family {
    pub options: RunOptions,
    pub spending: Mutex<Spending>,
    pub open: Semaphore,
    /// Numbers the subagents' names.
    pub started: AtomicU32,
}

impl Family {
    pub fn new(options: RunOptions) -> Arc<Self> {
        let open = Semaphore::new(MAX_OPEN);
        Arc::new(Self {
            options,
            spending: Mutex::default(),
            open,
            started: AtomicU32::default(),
        })
    }
}
