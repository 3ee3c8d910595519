//! Confinement on Linux: bubblewrap where it works, and otherwise Landlock.

mod bubblewrap;
mod git;
mod home;
mod landlock;
mod listeners;
mod seccomp;
mod view;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio_util::task::TaskTracker;

use super::{Child, Confinement, Launch};
use crate::event::text::one_line;
use crate::sandbox::Access;
use crate::sandbox::contract::process::{Command, Update};
use crate::sandbox::net::Gate;
use bubblewrap::Bubblewrap;
use home::PrivateHome;
use view::{Toolchains, View};

/// What the supervisor puts around a command.
#[derive(Serialize, Deserialize)]
pub(super) enum Cage {
    Bubblewrap(bubblewrap::Cage),
    Landlock(landlock::Cage),
}

/// What the commands of one plugin share for a run: a home, a `/tmp` and, under bubblewrap, a network.
pub(super) struct Enclosure {
    tier: Tier,
    toolchains: Toolchains,
    home: PrivateHome,
    keeper: Keeper,
}

enum Tier {
    Bubblewrap(Bubblewrap),
    Landlock { why: String },
}

/// A process that holds the network namespace open, and deletes the private folders once the host is gone.
struct Keeper {
    pid: u32,
    _process: tokio::process::Child,
}

impl Keeper {
    const SCRIPT: &str = r#"echo $$; read -r _; rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }"#;

    async fn start(mut command: tokio::process::Command, folder: &Path) -> Result<Self> {
        command.args(["-c", Self::SCRIPT]).arg(folder).env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
        let mut process =
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().context("no pipe")?).read_line(&mut line).await?;
        match line.trim().parse() {
            Ok(pid) => Ok(Self { pid, _process: process }),
            Err(_) => {
                let ended = process.wait_with_output().await?;
                Err(anyhow!(one_line(&format!("{} {}", String::from_utf8_lossy(&ended.stderr), ended.status), 200)))
            }
        }
    }
}

impl Enclosure {
    pub async fn build(access: &Access) -> Result<Self> {
        let why = match Bubblewrap::find(access).await {
            Some(bubblewrap) => match Self::try_tier(Tier::Bubblewrap(bubblewrap), access).await {
                Ok(enclosure) => return Ok(enclosure),
                Err(error) => format!("bubblewrap does not work here ({error:#})"),
            },
            None => "bubblewrap is not installed".into(),
        };
        let enclosure = Self::try_tier(Tier::Landlock { why: why.clone() }, access).await;
        enclosure.map_err(|error| anyhow!("{why}, and Landlock cannot stand in ({error:#})"))
    }

    async fn try_tier(tier: Tier, access: &Access) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("tidecell-").permissions(home::private()).tempdir()?;
        let shell = match &tier {
            Tier::Bubblewrap(bubblewrap) => bubblewrap.shell_in_new_network(),
            Tier::Landlock { .. } => tokio::process::Command::new("/bin/sh"),
        };
        let root = folder.path().canonicalize()?;
        let (keeper, home) = tokio::try_join!(Keeper::start(shell, &root), PrivateHome::furnish(root.clone(), access))?;
        // From here on, deleting it is the keeper's job.
        let _ = folder.keep();
        let enclosure = Self { tier, toolchains: Toolchains::find(access), home, keeper };
        match &enclosure.tier {
            Tier::Bubblewrap(bubblewrap) if bubblewrap.is_proven => {}
            Tier::Bubblewrap(bubblewrap) => {
                enclosure.try_command(access).await.map(|()| bubblewrap.remember(access))?
            }
            Tier::Landlock { .. } => enclosure.try_command(access).await?,
        }
        Ok(enclosure)
    }

    /// Only running a command shows whether a tier works.
    async fn try_command(&self, access: &Access) -> Result<()> {
        let args = vec!["-c".into(), ":".into()];
        let probe = Command { program: "/bin/sh".into(), args, env: Vec::new(), stdin: Vec::new(), merge_stderr: true };
        let mut launch = Launch::new(&probe, access);
        self.confine(&mut launch, access)?;
        let mut child = Child::spawn(&launch, &probe, &TaskTracker::new(), None).await?;
        let mut said = Vec::new();
        loop {
            match child.next().await {
                Update::Stdout(bytes) | Update::Stderr(bytes) => said.extend(bytes),
                Update::Exit(status) => {
                    ensure!(status == 0, one_line(&String::from_utf8_lossy(&said), 200));
                    return Ok(());
                }
            }
        }
    }

    pub fn confinement(&self) -> Confinement {
        match &self.tier {
            Tier::Bubblewrap(_) => Confinement::Bubblewrap,
            Tier::Landlock { why } => Confinement::Landlock { why: why.clone() },
        }
    }

    pub fn confine(&self, launch: &mut Launch, access: &Access) -> Result<()> {
        let view = View::of(access, &self.toolchains);
        launch.forbidden_files = git::redirections(&view.granted);
        let (cage, home, tmp): (_, PathBuf, PathBuf) = match &self.tier {
            Tier::Bubblewrap(bubblewrap) => {
                let (cage, home) = bubblewrap.cage(view, &self.home, self.keeper.pid, access)?;
                (Cage::Bubblewrap(cage), home, "/tmp".into())
            }
            Tier::Landlock { .. } => {
                (Cage::Landlock(landlock::Cage::new(view, &self.home)?), self.home.home(), self.home.tmp())
            }
        };
        if !access.places.iter().any(|place| launch.folder.starts_with(&place.path)) {
            launch.folder = home.clone();
        }
        launch.inherit(
            self.toolchains
                .variables
                .iter()
                .cloned()
                .chain([("HOME".into(), home.into()), ("TMPDIR".into(), tmp.into())]),
        );
        launch.cage = Some(cage);
        Ok(())
    }

    /// Starts serving the command's way out, if it has one.
    pub async fn connect(&self, child: &mut Child, gate: &Gate) -> Result<()> {
        match self.tier {
            Tier::Bubblewrap(_) => listeners::serve(child, gate).await,
            Tier::Landlock { .. } => Ok(()),
        }
    }
}

/// Starts the command, in the supervisor.
pub(super) fn start(launch: &Launch, stdin: Stdio) -> Result<std::process::Child> {
    // Orphans then become this process's children, where they can be found.
    rustix::process::set_child_subreaper(Some(getpid()))?;
    match &launch.cage {
        Some(Cage::Bubblewrap(cage)) => cage.start(launch, stdin),
        Some(Cage::Landlock(cage)) => cage.start(launch, stdin),
        None => super::supervisor::start(launch.command().stdin(stdin)),
    }
}

/// Kills the supervisor's children, and those that their deaths hand to it, until it has none.
pub(super) fn kill_orphans() {
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            children().into_iter().for_each(|child| _ = kill_process(child, Signal::KILL));
            let _ = wait(WaitOptions::empty());
        }
    }
}

fn children() -> Vec<Pid> {
    let own = getpid().as_raw_nonzero().to_string();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The parent's id is the second field after the name, which may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        (after_name.split(|&byte| byte == b' ').nth(2)? == own.as_bytes()).then_some(pid)
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}
