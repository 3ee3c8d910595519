//! One call's way to native commands.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Once};

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use tidecell_core::event::text::{one_line, plain};
use tidecell_core::event::{Effect, Question, QuestionKind};
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::limit::Limits;
use tidecell_core::programs::trusted_path;
use tidecell_policy::{Monitor, Policy};
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use super::child::Child;
use super::command::{COMMAND_LIMITS, Command, FileRules, Launch};
use super::confinement::{CommandLimit, Confinement, Obstacle};
use super::confiner::{Confined, Confiner};
use super::hints::Hints;
use super::host_task::serve_command;
#[cfg(target_os = "linux")]
use super::linux as platform;
#[cfg(not(target_os = "linux"))]
use super::macos as platform;
use super::terminal::open_terminal;
use crate::capability::descriptors::COMMAND_DESCRIPTORS;
use crate::capability::net::NetAccess;

/// Commands that one call may have running.
const MAX_COMMANDS: usize = 16;
/// The user must be able to read all of a command that they let run outside the sandbox.
const MAX_OUTSIDE_BYTES: usize = 2_000;

/// A plugin's confinement, set up when it first needs it. Clones share it.
#[derive(Clone, Default)]
pub struct LazyConfiner(Arc<OnceCell<Arc<Confiner>>>);

impl LazyConfiner {
    /// A failure is not remembered, as its cause may pass.
    async fn get(&self, policy: &Arc<Policy>) -> Result<&Arc<Confiner>, Obstacle> {
        self.0
            .get_or_try_init(async || Confiner::new(policy).await.map(Arc::new))
            .await
    }

    pub fn confinement<'a>(&'a self, policy: &'a Arc<Policy>) -> BoxFuture<'a, Confinement> {
        Box::pin(async move {
            match self.get(policy).await {
                Ok(confiner) => confiner.confinement(),
                Err(Obstacle { why, remedy }) => Confinement::Unavailable { why, remedy },
            }
        })
    }
}

impl CommandLimit {
    #[doc(hidden)]
    pub fn all(limits: &Limits) -> Vec<Self> {
        COMMAND_LIMITS
            .map(|limit| Self {
                limit,
                value: limits.get(limit),
                holds: platform::can_hold(limit),
            })
            .into()
    }
}

pub struct ProcessAccess {
    /// A command reaches the network as its call does.
    net: NetAccess,
    confiner: LazyConfiner,
    running: TaskTracker,
}

impl ProcessAccess {
    pub fn new(net: NetAccess, confiner: LazyConfiner) -> Self {
        Self {
            net: NetAccess {
                is_for_command: true,
                ..net
            },
            confiner,
            running: TaskTracker::new(),
        }
    }

    pub fn spawn<'a>(&'a self, command: &'a Command) -> BoxFuture<'a, Result<Child>> {
        Box::pin(async move {
            let monitor = &self.net.monitor;
            authorize(monitor)?;
            if !monitor.policy.unconfined {
                return self.start(command, Some(self.confiner().await?)).await;
            }
            if !monitor.policy.base.hidden.is_empty() {
                return Err(deny(
                    monitor,
                    Err("nothing hides files from an unconfined command. Drop `hide`".into()),
                ));
            }
            self.start(command, None).await
        })
    }

    /// Runs one command unconfined, if the user agrees to it.
    pub async fn spawn_outside(&self, command: &Command, reason: &str) -> Result<Child> {
        let monitor = &self.net.monitor;
        if monitor.policy.unconfined {
            return self.spawn(command).await;
        }
        authorize(monitor)?;
        let shown = command_line(command)?;
        let refuse = |why: &str| {
            anyhow!(
                monitor
                    .refusals
                    .deny("run a command outside the sandbox", Err(why.into()))
            )
        };
        if let Some(why) = objection_to_outside(monitor, command, &shown) {
            return Err(refuse(why));
        }
        let reason = monitor
            .policy
            .base
            .scrubber()
            .scrub(&one_line(reason, 300))
            .into_owned();
        let question = Question::new(
            &monitor.policy.plugin,
            reason,
            QuestionKind::Outside { command: shown },
        );
        if !monitor.ask(question).await {
            bail!(refuse("the user did not allow it. Do without it"));
        }
        self.start(command, None).await
    }

    async fn confiner(&self) -> Result<Arc<Confiner>> {
        let monitor = &self.net.monitor;
        let confiner = self.confiner.get(monitor.policy.latest()).await;
        let refuse = |obstacle| {
            deny(
                monitor,
                Err(format!(
                    "{obstacle}, or in a disposable container use --unconfined"
                )),
            )
        };
        let confiner = confiner.map_err(refuse)?;
        warn_if_weak(confiner.confinement(), monitor);
        Ok(confiner.clone())
    }

    async fn start(&self, command: &Command, confiner: Option<Arc<Confiner>>) -> Result<Child> {
        let monitor = &self.net.monitor;
        let running = self.running.len();
        ensure!(
            running < MAX_COMMANDS,
            "a call may run {MAX_COMMANDS} commands at once; wait for one to end"
        );
        // The call has reserved descriptors for one.
        let descriptors = if running == 0 {
            None
        } else {
            Some(self.net.spare.take(COMMAND_DESCRIPTORS).await?)
        };
        let held = (descriptors, self.running.token());

        let policy = monitor.policy.latest().clone();
        let mut launch = Launch::new(command, &policy);
        launch.set_limits(&monitor.scope.limits, confiner.is_some());
        let leaves_running = launch.leaves_running;
        // Only the command's output needs this, so it runs beside the rest of the start.
        let base = policy.base.clone();
        let refreshed = tokio::task::spawn_blocking(move || base.secrets.refresh());
        // This walks folders, some of them large.
        let prepared = tokio::task::spawn_blocking(move || prepare(launch, &policy, confiner));
        // If the system has no terminal left, the command's input is empty.
        let terminal = if monitor.has_keyboard() && !command.has_input {
            open_terminal().ok()
        } else {
            None
        };
        // The supervisor loads meanwhile, which takes about as long as preparing does.
        let (mut child, mut supervisor) = Child::spawn(command, leaves_running, terminal.as_ref())?;
        let Prepared {
            mut launch,
            profile,
            confined,
        } = prepared.await??;
        if let Some(worktree) = &monitor.policy.base.worktree {
            launch.point_at(worktree);
        }
        launch.file_rules.is_recorded = monitor.recording().journal().is_some();
        let announcements =
            arrange_file_rules(monitor, &launch.file_rules, confined.is_some()).await?;
        supervisor.instruct(&launch, profile, announcements)?;
        if let Some((host_end, _)) = terminal {
            monitor.observer.takes_typing(host_end);
        }
        child.hints = Some(Hints::new(
            monitor.clone(),
            confined.as_ref().map(|confined| confined.view.clone()),
        ));
        let net = self.net.clone();
        monitor.tasks.spawn(async move {
            serve_command(supervisor, net, confined).await;
            drop(held);
        });
        refreshed.await?;
        Ok(child)
    }
}

/// A command that is ready to start. An unconfined one has only `launch`.
struct Prepared {
    launch: Launch,
    profile: Option<platform::Profile>,
    confined: Option<Confined>,
}

/// It blocks.
fn prepare(
    mut launch: Launch,
    policy: &Policy,
    confiner: Option<Arc<Confiner>>,
) -> Result<Prepared> {
    for (folder, _) in policy.own_paths.iter().filter(|(_, writable)| *writable) {
        tidecell_core::home::create_private_dir(folder)?;
    }
    let Some(confiner) = confiner else {
        if !policy.unconfined {
            // The user has read the command, and not what a tool may have put before its
            // programs on the `PATH`.
            launch.inherit([("PATH".into(), trusted_path())]);
        }
        launch.inherit(variables_without_keys(policy));
        return Ok(Prepared {
            launch,
            profile: None,
            confined: None,
        });
    };
    let (profile, confined) = confiner.confine(&mut launch, policy)?;
    Ok(Prepared {
        launch,
        profile: Some(profile),
        confined: Some(confined),
    })
}

/// The command as the user is shown it.
fn command_line(command: &Command) -> Result<String> {
    if let [flag, script] = &command.args[..]
        && command.program == "bash"
        && flag == "-c"
    {
        return Ok(script.clone());
    }
    let words = std::iter::once(&command.program).chain(&command.args);
    Ok(shlex::try_join(words.map(String::as_str))?)
}

/// Gives the socket on which a command's supervisor announces its changes. Without such a socket,
/// all that the command can write is recorded now, before it starts.
async fn arrange_file_rules(
    monitor: &Arc<Monitor>,
    file_rules: &FileRules,
    is_confined: bool,
) -> Result<Option<OwnedFd>> {
    if is_confined && !file_rules.is_needed() {
        return Ok(None);
    }
    if is_confined && let Some(socket) = platform::serve_announcements(monitor, file_rules)? {
        return Ok(Some(socket));
    }
    let folders = if is_confined {
        file_rules.scope.writable.clone()
    } else {
        monitor.writable_folders()
    };
    let recorder = monitor.clone();
    let recorded = monitor
        .tasks
        .spawn_blocking(move || recorder.recording().record_all(&folders, is_confined))
        .await?;
    ensure!(
        recorded.is_ok(),
        "the command did not start, as it could not be undone"
    );
    Ok(None)
}

fn variables_without_keys(
    policy: &Policy,
) -> impl Iterator<Item = (std::ffi::OsString, std::ffi::OsString)> {
    let hidden = &policy.base.hidden_variables;
    let is_key =
        |name: &str| name.ends_with("_API_KEY") || hidden.iter().any(|hidden| hidden == name);
    std::env::vars_os().filter(move |(name, _)| !name.to_str().is_some_and(is_key))
}

fn objection_to_outside(monitor: &Monitor, command: &Command, shown: &str) -> Option<&'static str> {
    let base = &monitor.policy.base;
    if !monitor.policy.is_builtin {
        Some("only a built-in tool can ask for that")
    } else if base.read_only {
        Some("this run is --read-only or planning")
    } else if !base.hidden.is_empty() {
        Some("the user hides files, and nothing would hide them there. Ask the user to run it")
    } else if !monitor.has_user() {
        Some("nobody can be asked in this run. Ask the user to run it")
    } else if shown.len() > MAX_OUTSIDE_BYTES || command.has_input || !command.env.is_empty() {
        Some("it is too long for the user to check. Keep it under 2,000 bytes")
    } else if plain(shown) != shown || shown.contains('\r') {
        Some("it holds a control character, which the user could not see")
    } else {
        None
    }
}

fn authorize(monitor: &Monitor) -> Result<()> {
    if monitor.may_spawn() {
        return Ok(());
    }
    let remedy = if monitor.scope.effect != Effect::Acts {
        Err(format!(
            "the tool declares that it only {}",
            monitor.scope.effect
        ))
    } else if !monitor.scope.uses_files {
        Err("the tool declares that it uses no files".into())
    } else {
        Ok(Grant(Permission::Process))
    };
    Err(deny(monitor, remedy))
}

fn deny(monitor: &Monitor, remedy: Result<Grant, String>) -> anyhow::Error {
    anyhow!(monitor.refusals.deny("run commands", remedy))
}

fn warn_if_weak(confinement: Confinement, monitor: &Monitor) {
    static WARNED: Once = Once::new();

    if let Confinement::Landlock { why, remedy } = confinement {
        let gaps = "they have no network, not even loopback";
        WARNED.call_once(|| {
            monitor.observer.warn(&format!(
                "{why}, so Landlock confines commands: {gaps}. {remedy}"
            ))
        });
    }
}
