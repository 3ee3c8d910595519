//! The supervisor's side: starts a command under its profile, and ends what it leaves behind.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, wait, waitpid};
use serde::{Deserialize, Serialize};

use super::announce::Announcement;
use super::skip_worktree::MaskedInGit;
use super::tracer::Tracer;
use super::{bubblewrap, intercept, landlock, seccomp, usage};
use crate::limit::Limit;
use crate::sandbox::capability::process::command::Launch;
use crate::sandbox::capability::process::git::Guard;
use crate::sandbox::capability::process::lifeline::Report;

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
    tracer: Option<Arc<Tracer>>,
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
        let tracer = host.map(|host| Arc::new(Tracer::new(host.into(), launch.writable.clone())));
        let begin = || tracer.iter().for_each(|tracer| tracer.set_command_running(true));
        let plain = |child| {
            let command = Pid::from_child(&child);
            Self { command, launch, bubblewrap: None, skipped: None, tracer: tracer.clone() }
        };
        let profile = match profile {
            Some(Profile::Bubblewrap(profile)) => profile,
            Some(Profile::Landlock(profile)) => {
                if tracer.is_some() {
                    start_intercepting(None, tracer.as_ref())?;
                }
                begin();
                return profile.start(launch, stdin).map(plain);
            }
            None => return launch.start(stdin).map(plain),
        };
        let proxy = profile.enter()?;
        if let Some(most) = launch.limit(Limit::CommandProcesses) {
            usage::cap_processes(most);
        }
        seccomp::apply(seccomp::Tier::Bubblewrap)?;
        start_intercepting(Some(&launch.git), tracer.as_ref())?;
        let git = |tree: &Path, args: &[&str], input: &[u8]| run_git(profile, launch, tree, args, input);
        let skipped = profile.masked.as_ref().map(|masked| masked.mark(&git)).transpose()?;
        begin();
        Ok(Self { bubblewrap: Some(profile), skipped, ..plain(profile.start(launch, proxy, stdin)?) })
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
            // Bubblewrap reaps the orphans itself, and another thread here waits for children of its own.
            let reap = || match self.bubblewrap {
                Some(_) => waitpid(Some(self.command), WaitOptions::empty()),
                None => wait(WaitOptions::empty()),
            };
            if let Some((_, status)) = retry_on_intr(reap)?.filter(|(pid, _)| *pid == self.command) {
                return Ok(status);
            }
        }
    }

    pub fn clean_up(self) {
        kill_orphans();
        if let Some(tracer) = &self.tracer {
            tracer.set_command_running(false);
        }
        let Some((profile, record)) = self.bubblewrap.zip(self.skipped) else { return };
        let git = |tree: &Path, args: &[&str], input: &[u8]| run_git(profile, self.launch, tree, args, input);
        if let Err(error) = MaskedInGit::unmark(record, &git) {
            Report::Warning(format!("{error:#}")).send();
        }
    }
}

/// The kernel refuses if something else, such as another sandbox, intercepts calls already.
fn start_intercepting(guard: Option<&Guard>, tracer: Option<&Arc<Tracer>>) -> Result<()> {
    if intercept::start(guard, tracer).is_err()
        && let Some(tracer) = tracer
    {
        tracer.set_command_running(true);
        ensure!(tracer.announce(&Announcement::Unseen), "the command did not start, as it could not be undone");
    }
    Ok(())
}

/// Confined, because a repository that a command has made can have git run anything.
fn run_git(
    profile: &bubblewrap::Profile,
    launch: &Launch,
    tree: &Path,
    args: &[&str],
    input: &[u8],
) -> Option<Vec<u8>> {
    let started = profile.spawn(launch, &[], |command| {
        command.args(["git", "--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
        command.arg("-C").arg(tree).args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    });
    let mut child = started.ok()?;
    let _ = child.stdin.take()?.write_all(input);
    child.wait_with_output().ok().filter(|output| output.status.success()).map(|output| output.stdout)
}

/// Kills the supervisor's children, and those that their deaths hand to it, until it has none.
fn kill_orphans() {
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_none() {
            for child in children() {
                let _ = kill_process(child, Signal::KILL);
            }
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
