//! The helper process that stands between the host and one command.
//!
//! Its standard input is the lifeline: a [`Launch`] as one line of JSON, the command's input, and
//! then silence until the host hangs up. It exits with the command's status, once nothing is left.

use std::io::{self, BufRead, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, setsid, wait};

use super::{Launch, platform};

pub(crate) fn supervise() -> Result<i32> {
    // Away from the user's terminal, which a command could otherwise read from or type into.
    setsid()?;
    let mut request = String::new();
    io::stdin().lock().read_line(&mut request)?;
    let launch: Launch = serde_json::from_str(&request)?;
    let command = Pid::from_child(&platform::start(&launch, input(launch.stdin_bytes)?)?);

    let kill = move || {
        // Either may be gone already.
        let _ = (kill_process_group(command, Signal::KILL), kill_process(command, Signal::KILL));
    };
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        kill();
    });
    let status = loop {
        match rustix::io::retry_on_intr(|| wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == command => break status,
            _an_orphan => {}
        }
    };
    let _ = kill_process_group(command, Signal::KILL);
    platform::kill_orphans();
    for file in launch.forbidden_files.iter().filter(|file| std::fs::remove_file(file).is_ok()) {
        let _ = writeln!(io::stderr(), "[{} was removed: it would change which hooks git runs]", file.display());
    }
    Ok(status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1))
}

fn input(bytes: u64) -> Result<Stdio> {
    if bytes == 0 {
        return Ok(Stdio::null());
    }
    let mut file = tempfile::tempfile()?;
    io::copy(&mut io::stdin().take(bytes), &mut file)?;
    file.rewind()?;
    Ok(file.into())
}

pub(super) fn start(command: &mut Command) -> Result<Child> {
    command.process_group(0).spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
}
