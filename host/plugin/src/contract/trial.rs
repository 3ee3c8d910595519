//! Runs a guest while it is being installed: with no grant, and briefly.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tidecell_core::event::Effect;
use tidecell_core::home::Home;
use tidecell_core::limit::{HostLimits, Limit, Limits};
use tidecell_core::temp::LazyTempFolder;
use tidecell_policy::{BasePolicy, Monitor, Nobody, Policy, Scope};
use tidecell_sandbox::capability::process::LazyConfiner;
use tidecell_sandbox::wasm::{Cell, Compiled, Invocation, Sandbox};

/// It is a matter of milliseconds, and the user is waiting.
pub(super) const SECONDS: f64 = 5.0;

pub(crate) struct Trial<'a> {
    sandbox: Sandbox,
    policy: Arc<Policy>,
    compiled: &'a Compiled,
}

impl<'a> Trial<'a> {
    pub fn new(home: &Home, limits: &HostLimits, compiled: &'a Compiled) -> Result<Self> {
        let policy = Policy::new(
            "being installed",
            Arc::new(BasePolicy::new(Path::new("/"), home)?),
            Limits::default(),
            Arc::new(LazyTempFolder::default()),
        );
        Ok(Self {
            sandbox: Sandbox::new(limits)?,
            policy: Arc::new(policy),
            compiled,
        })
    }

    /// Its time is running.
    pub async fn start(&self, invocation: Invocation) -> Result<(Cell, Arc<Monitor>)> {
        let limits = Limits::default().with(Limit::TimeoutSeconds, SECONDS);
        let scope = Scope {
            effect: Effect::Reads,
            uses_files: true,
            is_awaited: false,
            limits,
        };
        let monitor = Monitor::new(
            self.policy.clone(),
            scope,
            Arc::new(Nobody),
            Arc::new(Nobody),
        );
        let cell = self
            .sandbox
            .admit(self.compiled, &monitor, LazyConfiner::default(), invocation)
            .await?;
        monitor.clock.start();
        Ok((cell, monitor))
    }
}
