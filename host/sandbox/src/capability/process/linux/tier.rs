//! Which of the two tiers confines commands here, and what to do about it if it is the weaker.

use std::path::PathBuf;

use anyhow::Result;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use tidecell_core::installation::bundled_bubblewrap;
use tidecell_policy::Policy;

use super::bubblewrap::{Bubblewrap, NetworkNamespace};
use super::network::Network;
use super::running::Profile;
use super::{landlock, mounts};
use crate::capability::process::command::Launch;
use crate::capability::process::confinement::{Confinement, Obstacle};
use crate::capability::process::home::HomeFolder;
use crate::capability::process::view::View;

const INSTALL: &str = "Install bubblewrap, as in `apt install bubblewrap`";
const ALLOW_NAMESPACES: &str =
    "Allow user namespaces, which bubblewrap needs and a container may forbid";
const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";
/// What bubblewrap says when it gets a namespace with no rights in it.
const APPARMOR_SIGNS: [&str; 2] = [
    "setting up uid map: Permission denied",
    "RTM_NEWADDR: Operation not permitted",
];

pub(crate) enum Tier {
    Bubblewrap(Bubblewrap, Box<NetworkNamespace>),
    Landlock { obstacle: Obstacle, is_proven: bool },
}

/// A command that succeeds if the tier works.
pub(crate) struct Trial {
    pub shell: &'static str,
    pub script: String,
}

impl Trial {
    pub fn new() -> Result<Self> {
        Ok(Self {
            shell: "/bin/sh",
            script: ":".into(),
        })
    }
}

impl Tier {
    pub async fn best(policy: &Policy) -> Result<Self, Obstacle> {
        let Some(bubblewrap) = Bubblewrap::find(policy).await else {
            return Self::landlock(
                Obstacle {
                    why: "bubblewrap is not installed".into(),
                    remedy: INSTALL.into(),
                },
                policy,
            );
        };
        match bubblewrap.new_network().await {
            Ok(network) => Ok(Self::Bubblewrap(bubblewrap, Box::new(network))),
            Err(error) => Self::landlock(diagnose(&bubblewrap, &error), policy),
        }
    }

    fn landlock(obstacle: Obstacle, policy: &Policy) -> Result<Self, Obstacle> {
        if policy.base.hidden.is_empty() {
            return Ok(Self::Landlock {
                obstacle,
                is_proven: false,
            });
        }
        Err(Obstacle {
            why: format!("{}, and Landlock cannot hide files", obstacle.why),
            ..obstacle
        })
    }

    /// The next tier, after this one has failed its trial.
    pub fn fall_back(self, error: &anyhow::Error, policy: &Policy) -> Result<Self, Obstacle> {
        match self {
            Self::Bubblewrap(bubblewrap, _) => Self::landlock(diagnose(&bubblewrap, error), policy),
            Self::Landlock {
                obstacle: Obstacle { why, remedy },
                ..
            } => Err(Obstacle {
                why: format!("{why}, and Landlock cannot stand in ({error:#})"),
                remedy,
            }),
        }
    }

    pub fn is_proven(&self) -> bool {
        match self {
            Self::Bubblewrap(bubblewrap, _) => bubblewrap.is_proven,
            Self::Landlock { is_proven, .. } => *is_proven,
        }
    }

    /// Notes that it has passed its trial.
    pub async fn remember(&mut self, policy: &Policy) {
        match self {
            Self::Bubblewrap(bubblewrap, _) => bubblewrap.remember(policy).await,
            Self::Landlock { is_proven, .. } => *is_proven = true,
        }
    }

    pub fn confinement(&self) -> Confinement {
        match self {
            Self::Bubblewrap(..) => Confinement::Bubblewrap,
            Self::Landlock {
                obstacle: Obstacle { why, remedy },
                ..
            } => Confinement::Landlock {
                why: why.clone(),
                remedy: remedy.clone(),
            },
        }
    }

    /// Where commands see their home and their temporary folder.
    pub fn places(&self, policy: &Policy, home: &HomeFolder) -> (PathBuf, PathBuf) {
        match self {
            Self::Bubblewrap(..) => mounts::places(policy),
            Self::Landlock { .. } => (home.path(), policy.tmp.path().into()),
        }
    }

    pub fn profile(
        &self,
        launch: &mut Launch,
        policy: &Policy,
        view: &View,
        home: &mut HomeFolder,
    ) -> Result<(Profile, Option<Network>)> {
        let Self::Bubblewrap(bubblewrap, namespace) = self else {
            return Ok((
                Profile::Landlock(landlock::Profile::new(view, home, policy)),
                None,
            ));
        };
        launch.file_rules.frozen = view.frozen();
        if let Some(worktree) = &policy.base.worktree {
            launch.folder = worktree.in_project(&launch.folder);
            launch.file_rules.worktree = Some(worktree.clone());
        }
        let network = Network::new(policy, &mounts::places(policy).1);
        let profile = bubblewrap.profile(launch, policy, view, home, (namespace, &network))?;
        Ok((Profile::Bubblewrap(Box::new(profile)), Some(network)))
    }
}

fn diagnose(bubblewrap: &Bubblewrap, error: &anyhow::Error) -> Obstacle {
    let probe = openat2(
        CWD,
        "/",
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::empty(),
    );
    if probe.err() == Some(Errno::NOSYS) {
        return Obstacle {
            why: "`openat2` is missing, as inside Tidecell's own sandbox or before Linux 5.6"
                .into(),
            remedy: "Run this outside that sandbox, or upgrade the kernel".into(),
        };
    }
    let message = format!("{error:#}");
    let is_restricted =
        std::fs::read_to_string(APPARMOR_SWITCH).is_ok_and(|value| value.trim() == "1");
    if !is_restricted && !APPARMOR_SIGNS.iter().any(|sign| message.contains(sign)) {
        return Obstacle {
            why: format!("bubblewrap does not work here ({message})"),
            remedy: ALLOW_NAMESPACES.into(),
        };
    }
    // A profile for a path that the user can write would let any of their programs past AppArmor.
    let (first_step, program) = if bundled_bubblewrap().as_ref() == Some(&bubblewrap.program) {
        ("sudo apt install bubblewrap && ", "/usr/bin/bwrap".into())
    } else {
        let real = bubblewrap.program.canonicalize();
        ("", real.unwrap_or(bubblewrap.program.clone()))
    };
    let profile = format!(
        "abi <abi/4.0>, profile bwrap {} flags=(unconfined) {{ userns, }}",
        program.display()
    );
    Obstacle {
        why: "AppArmor stops bubblewrap".into(),
        remedy: format!(
            "To allow it, run: {first_step}echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && \
             sudo apparmor_parser -r /etc/apparmor.d/bwrap"
        ),
    }
}
