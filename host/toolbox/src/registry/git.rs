//! Asks git what has changed. A repository's settings can run code, so it is confined, and can
//! only read.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tidecell_core::event::Effect;
use tidecell_core::event::text::one_line;
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::limit::Limits;
use tidecell_policy::{BasePolicy, Monitor, Nobody, Policy, Scope};
use tidecell_sandbox::capability::net::NetAccess;
use tidecell_sandbox::capability::process::{Command, LazyConfiner, ProcessAccess, Update};

use super::toolbox::Toolbox;

/// The first request waits for it.
const TIMEOUT: Duration = Duration::from_secs(1);
const DIFF_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: usize = 8 << 20;

impl Toolbox {
    /// The lines of `git status --short`, unless that fails or is slow. It blocks.
    #[doc(hidden)]
    pub fn git_status(&self) -> Option<String> {
        // A user who has turned commands off wants none run.
        self.tools.command_tools().next()?;
        let monitor = reader_of(self.registry.base.clone()).ok()?;
        let (sender, receiver) = std::sync::mpsc::channel();
        self.runtime().spawn(async move {
            let status = run(&monitor, &["status", "--porcelain", "--ignore-submodules"]);
            if let Ok(Ok(status)) = tokio::time::timeout(TIMEOUT, status).await {
                let _ = sender.send(status);
            }
            drop(sender);
            monitor.wind_down().await;
        });
        receiver.recv_timeout(TIMEOUT).ok()
    }

    /// What `git diff` prints for a revision or a range. For a revision, the untracked files follow,
    /// each on a line that starts with `??`.
    pub async fn git_diff(&self, revision: &str) -> Result<String> {
        ensure!(
            !revision.starts_with('-'),
            "give a revision, such as HEAD or main...HEAD"
        );
        let monitor = reader_of(self.registry.base.clone())?;
        let revision = revision.to_owned();
        let diff = self.runtime().spawn(async move {
            let diff = tokio::time::timeout(DIFF_TIMEOUT, diff(&monitor, &revision)).await;
            monitor.wind_down().await;
            diff.context("git took too long. Run it yourself")?
        });
        diff.await?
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

async fn diff(monitor: &Arc<Monitor>, revision: &str) -> Result<String> {
    let args = ["diff", "--no-color", "--no-ext-diff", revision, "--"];
    let mut diff = run(monitor, &args).await?;
    if !revision.contains("..") {
        let status = run(monitor, &["status", "--porcelain"]).await?;
        let lines = status.split_inclusive('\n');
        diff.extend(lines.filter(|line| line.starts_with("??")));
    }
    Ok(diff)
}

async fn run(monitor: &Arc<Monitor>, args: &[&str]) -> Result<String> {
    let options = ["--no-optional-locks", "-c", "core.fsmonitor=false"];
    let command = Command {
        program: "git".into(),
        args: options
            .iter()
            .chain(args)
            .map(ToString::to_string)
            .collect(),
        ..Command::default()
    };
    let net = NetAccess::new(Arc::default(), monitor.clone());
    let mut child = ProcessAccess::new(net, LazyConfiner::default())
        .spawn(&command)
        .await?;
    let mut printed = Vec::new();
    let mut complaint = Vec::new();
    loop {
        match child.next().await {
            Update::Stdout(bytes) => printed.extend(bytes),
            Update::Stderr(bytes) => complaint.extend(bytes),
            Update::Exit(0) => return Ok(String::from_utf8_lossy(&printed).into()),
            Update::Exit(_) => {
                let complaint = String::from_utf8_lossy(&complaint);
                let first = complaint.lines().next().unwrap_or_default();
                bail!("git says: {}", one_line(first, 300));
            }
        }
        ensure!(
            printed.len() + complaint.len() <= MAX_BYTES,
            "git prints over {} MiB. Run it yourself",
            MAX_BYTES >> 20
        );
    }
}
