//! The strong tier: each command gets its own file system and processes, and its plugin's network.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result, bail, ensure};
use rustix::io::{FdFlags, retry_on_intr};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::{Deserialize, Serialize};
use tidecell_core::event::text::one_line;
use tidecell_core::installation::bundled_bubblewrap;
use tidecell_core::programs::trusted_program;
use tidecell_policy::Policy;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::gate::Gate;
use super::intercept::Server;
use super::mounts::{Mounts, inheritable_file};
use super::network::{Listeners, Network};
use super::seccomp;
use super::skip_worktree::MaskedInGit;
use crate::capability::process::command::{Launch, start_in_own_group};
use crate::capability::process::home::HomeFolder;
use crate::capability::process::view::View;

const PROOF_FILE: &str = "bubblewrap.json";
const ISOLATION: [&str; 9] = [
    "--unshare-user",
    "--unshare-pid",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup-try",
    "--die-with-parent",
    "--new-session",
    "--cap-drop",
    "ALL",
];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Bubblewrap {
    pub program: PathBuf,
    /// Whether it can mount an open descriptor, which closes a race against a swapped path.
    binds_descriptors: bool,
    /// The program, boot, user and container that this holds for.
    circumstances: String,
    /// Whether it has run a command in these circumstances. If it no longer can, commands fail.
    #[serde(skip)]
    pub is_proven: bool,
}

/// A private network, which lasts as long as the process that holds it.
pub(crate) struct NetworkNamespace {
    pid: u32,
    _holder: tokio::process::Child,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Profile {
    bubblewrap: Bubblewrap,
    /// The process whose network the command joins.
    network_pid: u32,
    mounts: Mounts,
    listeners: Listeners,
    pub(super) masked: Option<MaskedInGit>,
}

impl Bubblewrap {
    /// The system's comes first, as it gets the system's updates and its AppArmor profile, unless
    /// it is too old to mount descriptors.
    pub async fn find(policy: &Policy) -> Option<Self> {
        let mut found = None;
        for program in [trusted_program("bwrap"), bundled_bubblewrap()]
            .into_iter()
            .flatten()
        {
            found = Self::at(program, policy).await.or(found);
            if found.as_ref().is_some_and(|it| it.binds_descriptors) {
                break;
            }
        }
        found
    }

    async fn at(program: PathBuf, policy: &Policy) -> Option<Self> {
        let changed = program.metadata().ok()?.modified().ok();
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let circumstances = format!(
            "{:?}",
            (
                &program,
                changed,
                boot,
                rustix::process::getuid(),
                std::fs::read_link("/proc/self/ns/mnt").ok()
            )
        );
        let proof = std::fs::read(policy.base.home.cache().join(PROOF_FILE))
            .ok()
            .and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        if let Some(proof) = proof.filter(|proof| proof.circumstances == circumstances) {
            return Some(Self {
                program,
                is_proven: true,
                ..proof
            });
        }
        let help = tokio::process::Command::new(&program)
            .arg("--help")
            .stdin(Stdio::null())
            .output()
            .await
            .ok()?;
        Some(Self {
            program,
            binds_descriptors: String::from_utf8_lossy(&help.stdout).contains("--ro-bind-fd"),
            circumstances,
            is_proven: false,
        })
    }

    /// Spares later runs the trial command. If this fails, they make it again.
    pub async fn remember(&mut self, policy: &Policy) {
        self.is_proven = true;
        let file = policy.base.home.cache().join(PROOF_FILE);
        let proof = self.clone();
        let write =
            move || tidecell_core::home::write_atomically(&file, &serde_json::to_vec(&proof)?);
        let _ = tokio::task::spawn_blocking(write).await;
    }

    pub async fn new_network(&self) -> Result<NetworkNamespace> {
        let mut holder = tokio::process::Command::new(&self.program)
            .args([
                "--unshare-user",
                "--unshare-net",
                "--bind",
                "/",
                "/",
                "/bin/sh",
                "-c",
                "echo $$; read -r _",
            ])
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(holder.stdout.take().context("no pipe")?)
            .read_line(&mut line)
            .await?;
        if let Ok(pid) = line.trim().parse() {
            return Ok(NetworkNamespace {
                pid,
                _holder: holder,
            });
        }
        let ended = holder.wait_with_output().await?;
        let stderr = String::from_utf8_lossy(&ended.stderr);
        bail!(one_line(&format!("{stderr} {}", ended.status), 200))
    }

    pub(super) fn profile(
        &self,
        launch: &mut Launch,
        policy: &Policy,
        view: &View,
        home: &HomeFolder,
        (namespace, network): (&NetworkNamespace, &Network),
    ) -> Result<Profile> {
        let mut files = network.name_files();
        let masked = MaskedInGit::new(view, home, launch, &mut files);
        let mounts = Mounts::new(policy, view, home, files)?;
        Ok(Profile {
            bubblewrap: self.clone(),
            network_pid: namespace.pid,
            mounts,
            listeners: network.listeners.clone(),
            masked,
        })
    }
}

impl Profile {
    /// Joins the plugin's network, and gives the variables that name its proxy. The supervisor must
    /// have one thread.
    pub(super) fn enter(&self) -> Result<Vec<(&'static str, String)>> {
        let open = |kind| {
            File::open(format!("/proc/{}/ns/{kind}", self.network_pid))
                .context("the run's network is gone")
        };
        let user = open("user")?;
        let network = open("net")?;
        move_into_link_name_space(user.as_fd(), Some(LinkNameSpaceType::User))?;
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        self.listeners.open()
    }

    /// Starts a program in the sandbox, with `variables` over those of `launch`. `finish` adds the
    /// program and its arguments.
    pub(super) fn spawn(
        &self,
        launch: &Launch,
        gate: Option<&Arc<Gate>>,
        variables: &[(&str, &str)],
        status: Option<OwnedFd>,
        finish: impl FnOnce(&mut Command),
    ) -> Result<std::process::Child> {
        let mut command = Command::new(&self.bubblewrap.program);
        command
            .args(ISOLATION)
            .args(["--dev", "/dev", "--proc", "/proc"]);
        let _open_until_it_has_started = self
            .mounts
            .add_to(&mut command, self.bubblewrap.binds_descriptors)?;
        let usual = launch
            .environment
            .iter()
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let overrides = variables
            .iter()
            .map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        let environment = environment_arguments(usual.chain(overrides))?;
        command
            .arg("--args")
            .arg(environment.as_raw_fd().to_string());
        if let Some(status) = &status {
            rustix::io::fcntl_setfd(status, FdFlags::empty())?;
            command.args(["--json-status-fd", &status.as_raw_fd().to_string()]);
        }
        finish(command.arg("--chdir").arg(&launch.folder).arg("--"));
        let status = status.as_ref().map(AsRawFd::as_raw_fd);
        start_filtered(command, gate.cloned(), status)
    }

    pub(super) fn start(
        &self,
        launch: &Launch,
        gate: Option<&Arc<Gate>>,
        proxy: Vec<(&str, String)>,
        stdin: Stdio,
        status: Option<OwnedFd>,
    ) -> Result<std::process::Child> {
        let mut variables: Vec<_> = proxy
            .iter()
            .map(|(name, value)| (*name, &**value))
            .collect();
        variables.extend(
            launch
                .guest_environment
                .iter()
                .map(|(name, value)| (&**name, &**value)),
        );
        self.spawn(launch, gate, &variables, status, |command| {
            command.arg(&launch.program).args(&launch.args).stdin(stdin);
        })
    }
}

/// The filters bind a thread and its children, so a thread of its own leaves the rest of the
/// supervisor outside them.
fn start_filtered(
    mut command: Command,
    gate: Option<Arc<Gate>>,
    status: Option<i32>,
) -> Result<std::process::Child> {
    let start = move || {
        seccomp::apply(seccomp::Tier::Bubblewrap)?;
        Server::start()?.intercept(seccomp::Tier::Bubblewrap, gate, status)?;
        start_in_own_group(&mut command)
    };
    let (report, started) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let child = start();
        let id = child.as_ref().ok().map(Pid::from_child);
        let _ = report.send(child);
        // Bubblewrap dies with the thread that has started it.
        if let Some(id) = id {
            let _ = retry_on_intr(|| {
                waitid(
                    WaitId::Pid(id),
                    WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
                )
            });
        }
    })?;
    started.recv()?
}

/// Bubblewrap starts unconfined, so it must not itself run under a variable such as `LD_PRELOAD`.
/// Its command line is no place for them either, as every user can read that.
fn environment_arguments<'a>(
    variables: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> Result<OwnedFd> {
    let mut arguments = Vec::new();
    for (name, value) in variables {
        for word in [b"--setenv", name, value] {
            // What followed it would be an option of bubblewrap's.
            ensure!(
                !word.contains(&0),
                "the variable {} holds a zero byte. Remove that",
                name.escape_ascii()
            );
            arguments.extend(word);
            arguments.push(0);
        }
    }
    inheritable_file(&arguments)
}
