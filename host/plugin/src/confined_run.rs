//! Runs an install or a build, confined to its folder and the package registries.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use tidecell_core::event::Effect;
use tidecell_core::event::text::{abridge, plain};
use tidecell_core::grant::Grant;
use tidecell_core::limit::Limits;
use tidecell_core::temp::LazyTempFolder;
use tidecell_policy::{BasePolicy, Monitor, Nobody, Policy, Scope};
use tidecell_sandbox::capability::net::NetAccess;
use tidecell_sandbox::capability::process::{Command, LazyConfiner, ProcessAccess, Update};

const SHOWN_BYTES: usize = 4_000;

/// A job that did not succeed, with the end of what it printed.
#[derive(Debug, thiserror::Error)]
#[error("{output}")]
pub(super) struct JobFailed {
    pub status: i32,
    pub output: String,
}

/// It may run commands, and has no grant yet.
pub(super) fn policy(name: &str, base: BasePolicy, limits: &Limits) -> Policy {
    let mut policy = Policy::new(
        name,
        Arc::new(base),
        limits.clone(),
        Arc::new(LazyTempFolder::default()),
    );
    policy.process = true;
    policy
}

/// A monitor for work that nobody watches. Its clock has been started.
pub(super) fn monitor(policy: Policy) -> Arc<Monitor> {
    let limits = policy.limits_for(&Limits::default());
    let scope = Scope {
        effect: Effect::Acts,
        uses_files: true,
        is_awaited: false,
        limits,
    };
    let monitor = Monitor::new(Arc::new(policy), scope, Arc::new(Nobody), Arc::new(Nobody));
    monitor.clock.start();
    monitor
}

/// Runs `sh` with these arguments.
pub(super) async fn run(mut policy: Policy, args: &[&str]) -> Result<()> {
    policy.allow(&Grant::packages())?;
    let call = monitor(policy);
    let ran = tokio::select! {
        ran = run_to_end(&call, args) => ran,
        expired = call.expired() => Err(anyhow!(expired.text())),
    };
    call.wind_down().await;
    let refused: Vec<_> = call
        .refusals
        .denials()
        .into_iter()
        .filter_map(|denial| denial.grant)
        .collect();
    if refused.is_empty() {
        return ran;
    }
    ran.with_context(|| {
        format!(
            "it reaches only its folder and the registries, and wanted {}",
            refused.join(", ")
        )
    })
}

async fn run_to_end(call: &Arc<Monitor>, args: &[&str]) -> Result<()> {
    let net = NetAccess {
        is_metered: false,
        ..NetAccess::new(Arc::default(), call.clone())
    };
    let commands = ProcessAccess::new(net, LazyConfiner::default());
    let args = args.iter().map(|word| word.to_string()).collect();
    let command = Command {
        program: "sh".into(),
        args,
        merge_stderr: true,
        ..Command::default()
    };
    let mut child = commands.spawn(&command).await?;
    let mut printed = Vec::new();
    loop {
        match child.next().await {
            Update::Stdout(bytes) | Update::Stderr(bytes) => printed.extend(bytes),
            Update::Exit(0) => return Ok(()),
            Update::Exit(status) => {
                let output = abridge(
                    plain(&String::from_utf8_lossy(&printed)).trim(),
                    SHOWN_BYTES,
                )
                .into();
                return Err(JobFailed { status, output }.into());
            }
        }
        printed.drain(..printed.len().saturating_sub(16 * SHOWN_BYTES));
    }
}
