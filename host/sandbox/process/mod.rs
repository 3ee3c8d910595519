//! Native commands. Each runs under a supervisor that confines it, and that ends all of its
//! descendants when it exits, when its call ends, or when the host dies.

mod child;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;
mod supervisor;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Once;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use wasmtime::component::Resource;

pub use child::Child;
#[cfg(target_os = "linux")]
use linux as platform;
#[cfg(not(target_os = "linux"))]
use other as platform;
use platform::Enclosure;
pub(super) use supervisor::supervise;

use super::Access;
use super::admission::COMMAND_DESCRIPTORS;
use super::cell::State;
use super::contract::process::{Command, Host, HostChild, Update};
use super::net::Gate;
use crate::event::Effect;
use crate::grant::{Grant, Permission};

/// Commands that one call may have running.
const MAX_COMMANDS: usize = 16;

/// Nobody is at a command's terminal.
const UNATTENDED: [(&str, &str); 6] = [
    ("TERM", "dumb"),
    ("NO_COLOR", "1"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
];

/// How native commands are confined on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Confinement {
    /// In namespaces of their own, by the system's bubblewrap.
    Bubblewrap,
    /// By Landlock and seccomp, which promise less.
    #[non_exhaustive]
    Landlock {
        /// Why bubblewrap is not used.
        why: String,
    },
    /// Not at all, so they are refused.
    #[non_exhaustive]
    Unavailable {
        /// Why neither tier works.
        why: String,
    },
}

/// Built when a plugin first needs it, and kept for the run.
#[derive(Default)]
pub(super) struct LazyEnclosure(tokio::sync::OnceCell<Result<Enclosure>>);

/// Everything that the supervisor needs to start a command.
#[derive(Serialize, Deserialize)]
struct Launch {
    program: String,
    args: Vec<String>,
    /// From the user, and so safe to give to the confining program too.
    environment: Vec<(OsString, OsString)>,
    /// From the guest, and so for the command alone.
    guest_environment: Vec<(String, String)>,
    folder: PathBuf,
    stdin_bytes: u64,
    cage: Option<platform::Cage>,
    /// Removed if the command leaves them behind.
    forbidden_files: Vec<PathBuf>,
}

impl Launch {
    fn new(command: &Command, access: &Access) -> Self {
        let unattended = UNATTENDED.iter().map(|(name, value)| (name.into(), value.into()));
        Self {
            program: command.program.clone(),
            args: command.args.clone(),
            environment: unattended
                .chain(access.variables.iter().map(|(name, value)| (name.into(), value.into())))
                .collect(),
            guest_environment: command.env.clone(),
            folder: access.ground.workspace.clone(),
            stdin_bytes: command.stdin.len() as u64,
            cage: None,
            forbidden_files: Vec::new(),
        }
    }

    /// Adds variables that those already set override.
    fn inherit(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) {
        self.environment.splice(..0, variables);
    }

    fn command(&self) -> std::process::Command {
        let mut command = std::process::Command::new(&self.program);
        command
            .args(&self.args)
            .envs(self.environment.clone())
            .envs(self.guest_environment.clone())
            .current_dir(&self.folder);
        command
    }
}

impl Access {
    async fn enclosure(&self) -> Result<&Enclosure> {
        self.enclosure.0.get_or_init(|| Enclosure::build(self)).await.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Sets up the plugin's confinement, if that has not been done.
    pub async fn confinement(&self) -> Confinement {
        self.enclosure()
            .await
            .map_or_else(|why| Confinement::Unavailable { why: why.to_string() }, Enclosure::confinement)
    }

    pub fn is_confined(&self) -> bool {
        self.process && !self.unconfined
    }
}

async fn spawn(gate: Gate, command: Command, running: tokio_util::task::TaskTracker) -> Result<Child> {
    let (monitor, access) = (&gate.monitor, &gate.monitor.access);
    let deny = |remedy| anyhow!(monitor.deny("run commands", remedy));
    if monitor.effect != Effect::Acts {
        return Err(deny(Err(format!("the tool declares that it only {}", monitor.effect))));
    }
    if !access.process {
        return Err(deny(Ok(Grant(Permission::Process))));
    }
    ensure!(running.len() < MAX_COMMANDS, "a call may run {MAX_COMMANDS} commands at once; wait for one to end");
    let room = if running.is_empty() { None } else { Some(gate.spare.take(COMMAND_DESCRIPTORS).await?) };

    let mut launch = Launch::new(&command, access);
    let mut enclosure = None;
    if access.unconfined {
        let is_key = |name: &str| {
            name.ends_with("_API_KEY") || access.ground.hidden_variables.iter().any(|hidden| hidden == name)
        };
        launch.inherit(std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_key)));
    } else {
        let remedy = "Install bubblewrap, or in a disposable container use --unconfined";
        let enclosure =
            enclosure.insert(access.enclosure().await.map_err(|why| deny(Err(format!("{why}. {remedy}"))))?);
        if let Confinement::Landlock { why } = enclosure.confinement() {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                monitor.observer.warn(&format!(
                    "{why}, so Landlock confines commands: they have no network, not even loopback, and can change git hooks"
                ));
            });
        }
        enclosure.confine(&mut launch, access)?;
    }
    let mut child = Child::spawn(&launch, &command, &running, room).await?;
    if let Some(enclosure) = enclosure {
        enclosure.connect(&mut child, &gate).await?;
    }
    Ok(child)
}

impl Host for State {
    async fn spawn(&mut self, command: Command) -> wasmtime::Result<Result<Resource<Child>, String>> {
        Ok(match spawn(self.http.gate.clone(), command, self.commands.clone()).await {
            Ok(child) => Ok(self.table.push(child)?),
            Err(error) => Err(format!("{error:#}")),
        })
    }
}

impl HostChild for State {
    async fn next(&mut self, child: Resource<Child>, wait_ms: Option<u32>) -> wasmtime::Result<Option<Update>> {
        // A build or a server may be waited for all day.
        let _pause = self.ticking.pause();
        let next = self.table.get_mut(&child)?.next();
        Ok(match wait_ms {
            Some(ms) => tokio::time::timeout(std::time::Duration::from_millis(ms.into()), next).await.ok(),
            None => Some(next.await),
        })
    }

    fn drop(&mut self, child: Resource<Child>) -> wasmtime::Result<()> {
        Ok(self.table.delete(child).map(drop)?)
    }
}
