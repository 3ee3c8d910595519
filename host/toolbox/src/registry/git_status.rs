//! Asks git what is uncommitted. A repository's settings can run code, so it is confined, and can
//! only read.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use tidecell_core::event::Effect;
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::limit::Limits;
use tidecell_policy::{BasePolicy, Monitor, Nobody, Policy, Scope};
use tidecell_sandbox::capability::net::NetAccess;
use tidecell_sandbox::capability::process::{Command, LazyConfiner, ProcessAccess, Update};

use super::toolbox::Toolbox;

/// The first request waits for it.
const TIMEOUT: Duration = Duration::from_secs(1);
const MAX_BYTES: usize = 1 << 20;

impl Toolbox {
    /// The lines of `git status --short`, unless that fails or is slow. It blocks.
    #[doc(hidden)]
    pub fn git_status(&self) -> Option<String> {
        // A user who has turned commands off wants none run.
        self.tools.command_tools().next()?;
        let monitor = reader_of(self.registry.base.clone()).ok()?;
        let (sender, receiver) = std::sync::mpsc::channel();
        self.runtime().spawn(async move {
            if let Ok(Ok(status)) = tokio::time::timeout(TIMEOUT, run(&monitor)).await {
                let _ = sender.send(status);
            }
            drop(sender);
            monitor.wind_down().await;
        });
        receiver.recv_timeout(TIMEOUT).ok()
    }
}

fn reader_of(base: Arc<BasePolicy>) -> Result<Arc<Monitor>> {
    let project = Grant(Permission::Files {
        path: base.project().into(),
        writable: false,
    });
    let mut policy = Policy::new("(git)", base, Limits::default(), Arc::default());
    policy.allow(&project)?;
    policy.is_builtin = true;
    policy.is_on_trial = true;
    policy.process = true;
    let scope = Scope {
        effect: Effect::Acts,
        uses_files: true,
        is_awaited: false,
        limits: policy.limits_for(&Limits::default()),
    };
    let nobody = Arc::new(Nobody);
    Ok(Monitor::new(
        Arc::new(policy),
        scope,
        nobody.clone(),
        nobody,
    ))
}

async fn run(monitor: &Arc<Monitor>) -> Result<String> {
    let args = "--no-optional-locks -c core.fsmonitor=false status --porcelain --ignore-submodules";
    let command = Command {
        program: "git".into(),
        args: args.split(' ').map(String::from).collect(),
        ..Command::default()
    };
    let net = NetAccess::new(Arc::default(), monitor.clone());
    let mut child = ProcessAccess::new(net, LazyConfiner::default())
        .spawn(&command)
        .await?;
    let mut printed = Vec::new();
    loop {
        match child.next().await {
            Update::Stdout(bytes) => printed.extend(bytes),
            Update::Stderr(_) => {}
            Update::Exit(status) => {
                ensure!(status == 0, "git failed");
                return Ok(String::from_utf8_lossy(&printed).into());
            }
        }
        ensure!(printed.len() <= MAX_BYTES, "too many files have changed");
    }
}
