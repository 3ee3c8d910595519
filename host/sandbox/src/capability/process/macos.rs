//! Confinement with Seatbelt. On a system that has none, commands need `--unconfined`.

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, WaitStatus, waitpid};
use tidecell_core::grant::{NetRule, Permission, Servers};
use tidecell_core::limit::Limit;
use tidecell_core::temp::TempFolder;
use tidecell_policy::autorun::AutorunFiles;
use tidecell_policy::{Monitor, Policy};
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use super::command::{FileRules, Launch, start_in_own_group};
use super::confinement::{Confinement, Obstacle};
use super::home::HomeFolder;
use super::seatbelt::Ports;
pub(super) use super::seatbelt::Profile;
use super::secrets;
use super::view::View;
use super::watch::Watch;
use crate::capability::net::{NetAccess, proxy};

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

pub(super) struct Tier {
    is_proven: bool,
}

/// A command that succeeds only if what is allowed works, and a forbidden read, write and
/// connection all fail.
pub(super) struct Trial {
    pub shell: &'static str,
    pub script: String,
    _bait: (TempFolder, TcpListener),
}

impl Trial {
    pub fn new() -> Result<Self> {
        let folder = TempFolder::new()?;
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        std::fs::write(folder.path().join("secret"), "secret\n")?;
        let path = shlex::try_quote(&folder.path().to_string_lossy())?.into_owned();
        let port = server.local_addr()?.port();
        let script = format!(
            r#"fail() {{ echo "$1"; exit 1; }}
            echo own >"$HOME/own" && read -r _ <"$HOME/own" || fail "an allowed write failed"
            (read -r _ <{path}/secret) 2>/dev/null && fail "a forbidden read succeeded"
            (echo new >{path}/new) 2>/dev/null && fail "a forbidden write succeeded"
            (exec 3<>/dev/tcp/127.0.0.1/{port}) 2>/dev/null && fail "a forbidden connection succeeded"
            exit 0"#
        );
        Ok(Self {
            shell: "/bin/bash",
            script,
            _bait: (folder, server),
        })
    }
}

impl Tier {
    pub async fn best(policy: &Policy) -> Result<Self, Obstacle> {
        let refuse = |why: &str, remedy: &str| {
            Err(Obstacle {
                why: why.into(),
                remedy: remedy.into(),
            })
        };
        if !Path::new(SANDBOX_EXEC).exists() {
            refuse(
                "this system has no way to confine commands",
                "Use Linux or macOS",
            )
        } else if !policy.base.hidden.is_empty() {
            refuse("only bubblewrap, on Linux, can hide files", "Drop `hide`")
        } else {
            Ok(Self { is_proven: false })
        }
    }

    pub fn fall_back(self, error: &anyhow::Error, _: &Policy) -> Result<Self, Obstacle> {
        Err(Obstacle {
            why: format!("Seatbelt failed its test ({error:#})"),
            remedy: "Please report it".into(),
        })
    }

    pub fn is_proven(&self) -> bool {
        self.is_proven
    }

    pub async fn remember(&mut self, _: &Policy) {
        self.is_proven = true;
    }

    pub fn confinement(&self) -> Confinement {
        Confinement::Seatbelt
    }

    /// Where commands see their home and their temporary folder.
    pub fn places(&self, policy: &Policy, home: &HomeFolder) -> (PathBuf, PathBuf) {
        (home.path(), policy.tmp.path().into())
    }

    pub fn profile(
        &self,
        launch: &mut Launch,
        policy: &Policy,
        view: &View,
        home: &mut HomeFolder,
    ) -> Result<(Profile, Option<Network>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        let java_options = secrets::java_options(policy, policy.tmp.path());
        let variables = proxy::variables(port, java_options.as_deref())
            .into_iter()
            .chain([("NODE_USE_ENV_PROXY", "1".into())]);
        launch.inherit(variables.map(|(name, value)| (name.into(), value.into())));

        // Apple's git starts through `xcrun`, whose cache is otherwise in a folder of the user's.
        launch.inherit([("xcrun_db".into(), policy.tmp.path().join("xcrun_db").into())]);

        let ports = allowed_ports(policy, port);
        let mut caches = Vec::new();
        for (name, cache) in home.shared_caches() {
            home.point_cache(name, cache);
            caches.push(cache.clone());
        }
        let mut profile = Profile::new(
            view,
            &caches,
            &[home.path(), policy.tmp.path().into()],
            &ports,
        );
        let settings = frozen_settings(&launch.file_rules, policy);
        profile.forbid(&settings, &policy.withheld_files().collect::<Vec<_>>());
        launch.file_rules.frozen = [view.frozen(), settings].concat();
        Ok((profile, Some(Network(listener))))
    }
}

fn allowed_ports(policy: &Policy, proxy_port: u16) -> Ports {
    let mut ports = Ports {
        connect: vec![proxy_port],
        ..Ports::default()
    };
    for grant in &policy.grants {
        let origins = match &grant.0 {
            Permission::Net(NetRule {
                servers: Servers::Origin(origin),
                ..
            }) => std::slice::from_ref(origin),
            Permission::Net(NetRule {
                servers: Servers::Packages,
                ..
            }) => &policy.base.registries.origins,
            Permission::Listen(port) => {
                ports.listen.push(*port);
                continue;
            }
            Permission::Tcp(server) if server.is_loopback() => {
                ports.connect.push(server.port);
                continue;
            }
            _ => continue,
        };
        ports.connect.extend(
            origins
                .iter()
                .filter(|origin| origin.is_loopback())
                .map(|origin| origin.port),
        );
    }
    ports
}

/// The settings in use that the command may not change.
fn frozen_settings(file_rules: &FileRules, policy: &Policy) -> Vec<PathBuf> {
    let mut settings = AutorunFiles::new(file_rules.scope.clone()).settings_in_use();
    settings.retain(|place| !policy.may_change_autorun(place));
    // Husky writes its own folder again at each install, so that one is watched.
    let is_husky = |place: &mut PathBuf| place.ends_with(".husky") || place.ends_with(".husky/_");
    let husky: Vec<_> = settings
        .extract_if(.., is_husky)
        .filter(|place| place.ends_with(".husky"))
        .collect();
    let scripts = husky
        .iter()
        .flat_map(|folder| folder.read_dir())
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    settings.extend(scripts.filter(|script| !script.ends_with("_")));
    settings
}

/// The command's proxy.
pub(super) struct Network(TcpListener);

impl Network {
    pub async fn serve(
        self,
        _: &UnixStream,
        net: &NetAccess,
        services: &mut JoinSet<()>,
    ) -> Result<Option<Arc<RefusedConnections>>> {
        self.0.set_nonblocking(true)?;
        services.spawn(proxy::serve(self.0.try_into()?, net.clone()));
        Ok(None)
    }
}

/// Seatbelt does not tell of them.
pub(super) enum RefusedConnections {}

impl RefusedConnections {
    pub fn report(&self, _: &std::collections::HashSet<u16>) {}
}

/// An ordinary user cannot learn here what a command changes.
pub(super) fn serve_announcements(
    _: &Arc<Monitor>,
    _: &FileRules,
) -> std::io::Result<Option<OwnedFd>> {
    Ok(None)
}

pub(super) struct Running {
    pub command: Pid,
    watch: Option<Arc<Watch>>,
}

impl Running {
    /// There is no cheap way here to list them.
    pub fn report_leftovers(&self) {}

    pub fn start(
        launch: &Launch,
        profile: Option<&Profile>,
        stdin: Stdio,
        _: Option<OwnedFd>,
    ) -> Result<Self> {
        let Some(profile) = profile else {
            return Ok(Self {
                command: Pid::from_child(&launch.start(stdin)?),
                watch: None,
            });
        };
        let watch = Watch::new(&launch.file_rules);
        watch.watch_all();
        let mut command = Command::new(SANDBOX_EXEC);
        command
            .args(["-p", &profile.rules])
            .current_dir(&launch.folder)
            .stdin(stdin);
        // A plugin's settings must not make the confining program load a library.
        command.envs(
            launch
                .environment
                .iter()
                .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"DYLD_"))
                .cloned(),
        );
        for (index, path) in profile.paths.iter().enumerate() {
            let mut definition = OsString::from(format!("P{index}="));
            definition.push(path);
            command.arg("-D").arg(definition);
        }
        // A guest's variables take effect only inside.
        command.args(["--", "/usr/bin/env", "--"]);
        command.args(
            launch
                .guest_environment
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        let child = start_in_own_group(command.arg(&launch.program).args(&launch.args))?;
        Ok(Self {
            command: Pid::from_child(&child),
            watch: Some(watch),
        })
    }

    /// Only the size of each file is limited here.
    pub fn watch_limits(&self, _kill: impl FnOnce()) {}

    pub fn wait(&self) -> Result<WaitStatus> {
        let ended = retry_on_intr(|| waitpid(Some(self.command), WaitOptions::empty()))?;
        Ok(ended.context("the command was lost")?.1)
    }

    /// Only the command's process group can be found here, and the supervisor kills that itself.
    pub fn clean_up(self) {
        if let Some(watch) = &self.watch {
            watch.finish();
        }
    }
}

pub(super) fn can_hold(_: Limit) -> bool {
    false
}

/// A command listens on the machine's own loopback, so there is nothing to carry.
pub(super) fn relay(_: TcpListener) {}
