//! The weaker tier, which needs nothing installed: Landlock confines files, and seccomp removes the
//! network.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope, path_beneath_rules,
};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use serde::{Deserialize, Serialize};
use tidecell_policy::Policy;

use super::gate::Gate;
use super::intercept::Server;
use super::seccomp;
use crate::capability::process::command::Launch;
use crate::capability::process::home::HomeFolder;
use crate::capability::process::view::View;

/// The first that lets files move between folders.
const REQUIRED: ABI = ABI::V2;
/// The first that can keep signals inside.
const WANTED: ABI = ABI::V6;
const DEVICES: [&str; 5] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
];

#[derive(Serialize, Deserialize)]
pub(crate) struct Profile {
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    /// With whether each is writable. These must hold no link.
    granted: Vec<(PathBuf, bool)>,
}

impl Profile {
    pub(super) fn new(view: &View, home: &HomeFolder, policy: &Policy) -> Self {
        let mut readable = vec![PathBuf::from("/proc")];
        for path in &view.tools {
            all_but_hidden(path, &view.hidden, &mut readable);
        }
        for (name, cache) in home.shared_caches() {
            home.point_cache(name, cache);
            readable.push(cache.clone());
        }
        // Python's multiprocessing keeps its semaphores in /dev/shm.
        let writable = DEVICES
            .iter()
            .chain(&["/dev/shm"])
            .map(PathBuf::from)
            .chain([home.path(), policy.tmp.path().into()])
            .collect();
        Self {
            readable,
            writable,
            granted: view.granted.clone(),
        }
    }

    /// Restrictions bind a thread and its children. One that ends here leaves the supervisor itself
    /// outside them.
    pub(super) fn start(
        &self,
        launch: &Launch,
        stdin: Stdio,
        gate: Option<&Arc<Gate>>,
    ) -> Result<std::process::Child> {
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let start = || {
            self.restrict()
                .context("this kernel lacks Landlock ABI 2 (Linux 5.19)")?;
            seccomp::drop_capabilities()?;
            // It acts for the command, and so has the same rules.
            let server = gate.map(|_| Server::start()).transpose()?;
            if server.is_some() {
                enter_nested_domain()?;
            }
            seccomp::apply(seccomp::Tier::Landlock)?;
            if let Some(server) = server {
                server.intercept(seccomp::Tier::Landlock, gate.cloned(), None)?;
            }
            launch.start(stdin)
        };
        std::thread::scope(|scope| scope.spawn(start).join())
            .map_err(|_| anyhow!("confinement failed"))?
    }

    fn restrict(&self) -> Result<()> {
        let read = AccessFs::from_read(WANTED);
        let all = AccessFs::from_all(WANTED);
        let is_real = |path: &Path| path.canonicalize().is_ok_and(|real| real == path);
        let granted = |writable| {
            self.granted
                .iter()
                .filter(move |(path, is_writable)| *is_writable == writable && is_real(path))
                .map(|(path, _)| path)
        };
        Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(AccessFs::from_all(REQUIRED))?
            .set_compatibility(CompatLevel::BestEffort)
            .handle_access(all)?
            .scope(Scope::from_all(WANTED))?
            .create()?
            .add_rules(path_beneath_rules(
                self.readable.iter().chain(granted(false)),
                read,
            ))?
            .add_rules(path_beneath_rules(
                self.writable.iter().chain(granted(true)),
                all,
            ))?
            .restrict_self()?;
        Ok(())
    }
}

/// Enters a further domain, which takes no file away. From there, no thread that is left behind can
/// be traced or signalled.
fn enter_nested_domain() -> Result<()> {
    Ruleset::default()
        .handle_access(AccessFs::Refer)?
        .scope(Scope::from_all(WANTED))?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::Refer))?
        .restrict_self()?;
    Ok(())
}

/// Landlock can only allow, so a folder that holds something hidden is allowed entry by entry.
fn all_but_hidden(path: &Path, hidden: &[PathBuf], allowed: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        allowed.push(path.into());
    } else if !hidden.iter().any(|secret| secret == path) {
        let entries = std::fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for entry in entries {
            if !entry.is_symlink() {
                all_but_hidden(&entry, hidden, allowed);
            }
        }
    }
}
