//! The supervisor's side: starts a command under its profile, and ends what it leaves behind.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, test_kill_process, wait, waitpid,
};
use serde::{Deserialize, Serialize};
use tidecell_core::limit::Limit;

use super::gate::Gate;
use super::skip_worktree::MaskedInGit;
use super::{bubblewrap, landlock, leftovers, usage};
use crate::capability::process::command::Launch;
use crate::capability::process::lifeline::Report;

/// The first process of a sandbox ends by itself, and mostly sooner than a search of `/proc` would
/// find it.
const DYING_TIME: Duration = Duration::from_millis(3);

/// How one command is confined.
#[derive(Serialize, Deserialize)]
pub(crate) enum Profile {
    Bubblewrap(Box<bubblewrap::Profile>),
    Landlock(landlock::Profile),
}

pub(crate) struct Running<'a> {
    pub command: Pid,
    launch: &'a Launch,
    bubblewrap: Option<&'a bubblewrap::Profile>,
    /// The record of the hidden files that git was told to skip.
    skipped: Option<File>,
    gate: Option<Arc<Gate>>,
}

impl<'a> Running<'a> {
    /// The command's changes are announced on `host`, if there is one.
    pub fn start(
        launch: &'a Launch,
        profile: Option<&'a Profile>,
        stdin: Stdio,
        host: Option<OwnedFd>,
    ) -> Result<Self> {
        // Orphans then become this process's children, where they can be found.
        rustix::process::set_child_subreaper(Some(getpid()))?;
        let gate = host
            .map(|host| Gate::new(&launch.file_rules, host).map(Arc::new))
            .transpose()?;
        let mark_running = || {
            if let Some(gate) = &gate {
                gate.tracer.set_command_running(true);
            }
        };
        let running = |child| {
            let command = Pid::from_child(&child);
            Self {
                command,
                launch,
                bubblewrap: None,
                skipped: None,
                gate: gate.clone(),
            }
        };
        let profile = match profile {
            Some(Profile::Bubblewrap(profile)) => profile,
            Some(Profile::Landlock(profile)) => {
                mark_running();
                return profile.start(launch, stdin, gate.as_ref()).map(running);
            }
            None => return launch.start(stdin).map(running),
        };
        let proxy = profile.enter()?;
        let status = leftovers::status_descriptor();
        if let Some(most) = launch.limit(Limit::CommandProcesses) {
            usage::cap_processes(most);
        }
        let git = |tree: &Path, args: &[&str], input: &[u8]| {
            run_git(profile, launch, gate.as_ref(), tree, args, input)
        };
        let skipped = profile
            .masked
            .as_ref()
            .map(|masked| masked.mark(&git))
            .transpose()?;
        mark_running();
        let child = profile.start(launch, gate.as_ref(), proxy, stdin, status)?;
        Ok(Self {
            bubblewrap: Some(profile),
            skipped,
            ..running(child)
        })
    }

    pub fn watch_limits(&self, kill: impl FnOnce() + Send + 'static) {
        let limits = self.launch.limits.clone();
        if !limits.is_empty() {
            std::thread::spawn(move || {
                Report::Breach(usage::await_breach(&limits)).send();
                kill();
            });
        }
    }

    pub fn wait(&self) -> Result<WaitStatus> {
        loop {
            // Bubblewrap reaps the orphans itself. Other threads here wait for children of their
            // own.
            let reap = || match self.bubblewrap {
                Some(_) => waitpid(Some(self.command), WaitOptions::empty()),
                None => wait(WaitOptions::from_bits_retain(
                    libc::__WNOTHREAD.cast_unsigned(),
                )),
            };
            match retry_on_intr(reap) {
                Ok(Some((pid, status))) if pid == self.command => return Ok(status),
                // The thread that started it is ending, and has yet to pass it on.
                Err(Errno::CHILD) if test_kill_process(self.command).is_ok() => {
                    std::thread::yield_now()
                }
                Ok(_) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// Bubblewrap has stopped them already, and they were reported then.
    pub fn report_leftovers(&self) {
        if self.bubblewrap.is_none() {
            leftovers::report("self");
        }
    }

    pub fn clean_up(self) {
        // The watch runs git, which would be killed with the orphans.
        if let Some(gate) = &self.gate {
            gate.watch.stop_polling();
        }
        kill_orphans();
        if let Some(gate) = &self.gate {
            gate.tracer.set_command_running(false);
        }
        if let Some((profile, record)) = self.bubblewrap.zip(self.skipped) {
            let launch = self.launch;
            let gate = self.gate.as_ref();
            let git = |tree: &Path, args: &[&str], input: &[u8]| {
                run_git(profile, launch, gate, tree, args, input)
            };
            if let Err(error) = MaskedInGit::unmark(record, &git) {
                Report::Warning(format!("{error:#}")).send();
            }
        }
        if let Some(gate) = &self.gate {
            // That git, too, may have left something running.
            kill_orphans();
            gate.finish();
        }
    }
}

/// Confined, because a repository that a command has made can have git run anything.
fn run_git(
    profile: &bubblewrap::Profile,
    launch: &Launch,
    gate: Option<&Arc<Gate>>,
    tree: &Path,
    args: &[&str],
    input: &[u8],
) -> Option<Vec<u8>> {
    let started = profile.spawn(launch, gate, &[], None, |command| {
        command.args([
            "git",
            "--literal-pathspecs",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.hooksPath=/dev/null",
        ]);
        command
            .arg("-C")
            .arg(tree)
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
    });
    let mut child = started.ok()?;
    let _ = child.stdin.take()?.write_all(input);
    child
        .wait_with_output()
        .ok()
        .filter(|output| output.status.success())
        .map(|output| output.stdout)
}

/// Kills the supervisor's children, and those that their deaths hand to it, until it has none.
fn kill_orphans() {
    let began = Instant::now();
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_some() {
            continue;
        }
        if began.elapsed() < DYING_TIME {
            std::thread::sleep(DYING_TIME / 30);
        } else {
            for child in children() {
                let _ = kill_process(child, Signal::KILL);
            }
            let _ = wait(WaitOptions::empty());
        }
    }
}

fn children() -> Vec<Pid> {
    let supervisor = getpid().as_raw_nonzero().to_string();
    let child = |entry: std::fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        // The parent's id is the second field after the name, which may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let parent = after_name.split(|&byte| byte == b' ').nth(2)?;
        (parent == supervisor.as_bytes()).then_some(pid)
    };
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(child)
        .collect()
}
