//! The helper process that stands between the host and one command. It exits with the command's
//! status, once nothing is left. `lifeline.rs` describes how the two talk.

use std::io::{self, Read};
use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getrlimit, kill_process, kill_process_group, setrlimit, setsid,
};
use tidecell_core::limit::Limit;

use super::command::Launch;
use super::fd_passing;
#[cfg(target_os = "linux")]
use super::linux as platform;
#[cfg(not(target_os = "linux"))]
use super::macos as platform;

static IS_KILLED: AtomicBool = AtomicBool::new(false);

pub(crate) fn supervise() -> Result<i32> {
    // Away from the user's terminal, which a command could otherwise read from or type into.
    setsid()?;
    let input = fd_passing::receive(io::stdin())?
        .and_then(|mut sent| sent.pop())
        .map_or_else(Stdio::null, Stdio::from);
    let host = fd_passing::receive(io::stdin())?.and_then(|mut sent| sent.pop());
    let (launch, profile): (Launch, Option<platform::Profile>) =
        serde_json::from_slice(&read_request()?)?;
    if let Some(bytes) = launch.limit(Limit::CommandWriteMb) {
        limit_file_size(bytes)?;
    }
    if profile.is_some() {
        withhold_descriptors()?;
    }
    let running = platform::Running::start(&launch, profile.as_ref(), input, host)?;

    let command = running.command;
    running.watch_limits(move || kill(command));
    std::thread::spawn(move || obey_host(command));
    let status = running.wait()?;
    if !launch.leaves_running && !IS_KILLED.load(SeqCst) {
        running.report_leftovers();
    }
    if !launch.leaves_running || IS_KILLED.load(SeqCst) {
        let _ = kill_process_group(command, Signal::KILL);
        running.clean_up();
    }
    Ok(status
        .exit_status()
        .or(status.terminating_signal().map(|signal| 128 + signal))
        .unwrap_or(1))
}

/// Whoever started Tidecell may have left it open files and sockets, which no sandbox would judge.
fn withhold_descriptors() -> io::Result<()> {
    let open = if cfg!(target_os = "linux") {
        "/proc/self/fd"
    } else {
        "/dev/fd"
    };
    for entry in std::fs::read_dir(open)? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<i32>() {
            // SAFETY: it only sets a flag of a descriptor, and touches no memory.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

fn limit_file_size(bytes: u64) -> rustix::io::Result<()> {
    let current = getrlimit(Resource::Fsize).current;
    let lowest = current.map_or(bytes, |current| current.min(bytes));
    let limit = Rlimit {
        current: Some(lowest),
        maximum: Some(lowest),
    };
    setrlimit(Resource::Fsize, limit)
}

/// Peeks before each read, because a byte read past the line would lose its descriptor.
fn read_request() -> io::Result<Vec<u8>> {
    let socket = std::fs::File::from(std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?);
    let mut request = Vec::new();
    let mut ahead = vec![0; 64 << 10];
    while !request.ends_with(b"\n") {
        let (length, _) = rustix::net::recv(&socket, &mut ahead[..], rustix::net::RecvFlags::PEEK)?;
        let wanted = memchr::memchr(b'\n', &ahead[..length]).map_or(length, |end| end + 1);
        if (&socket).take(wanted as u64).read_to_end(&mut request)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(request)
}

fn obey_host(command: Pid) {
    while let Ok(Some(mut sent)) = fd_passing::receive(io::stdin()) {
        match sent.pop() {
            Some(listener) => platform::relay(listener.into()),
            None => std::process::exit(0),
        }
    }
    kill(command);
}

fn kill(command: Pid) {
    IS_KILLED.store(true, SeqCst);
    // Either may be gone already.
    let _ = kill_process_group(command, Signal::KILL);
    let _ = kill_process(command, Signal::KILL);
}
