//! Looks at system calls of a command before they run: `listen`, the `rename` with which git saves its config, and for
//! work that can be undone, each call that changes a file.
//!
//! Confinement does not rest on this. A call that is let through meets the same read-only mounts as before.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Arc, mpsc};

use anyhow::Result;
use libc::{c_long, seccomp_notif};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::announce::Announcement;
use super::seccomp;
use super::syscalls::{self, Thread};
use super::tracer::Tracer;
use crate::sandbox::capability::process::git::{Guard, commit_change};
use crate::sandbox::capability::process::lifeline::Report;
use crate::sandbox::policy::resolve;

/// The call behind the C library's `rename`, and which of its arguments is the new name.
#[cfg(target_arch = "x86_64")]
const RENAME: (c_long, usize) = (libc::SYS_rename, 1);
#[cfg(target_arch = "aarch64")]
const RENAME: (c_long, usize) = (syscalls::RENAMEAT, 3);
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
const RENAME: (c_long, usize) = (libc::SYS_renameat2, 3);

/// From Linux 6.6, it has a caller and its server run on one processor, which is much quicker.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

struct Interceptor {
    calls: OwnedFd,
    /// Under bubblewrap.
    guard: Option<Guard>,
    tracer: Option<Arc<Tracer>>,
}

/// Binds the calling thread and its children. If the kernel refuses, config files stay read-only and no port is offered.
pub(super) fn start(guard: Option<&Guard>, tracer: Option<&Arc<Tracer>>) -> Result<()> {
    let mut calls = if guard.is_some() { vec![RENAME.0, libc::SYS_listen] } else { Vec::new() };
    if tracer.is_some() {
        calls.extend(syscalls::CHANGING.iter().chain(syscalls::OLDER));
    }
    let opening = if tracer.is_some() { syscalls::OPENING } else { &[] };

    // They start first, so that they are outside the filter that they serve.
    let (begin, begun) = mpsc::channel::<Arc<Interceptor>>();
    let (hand_over, slow_calls) = mpsc::channel();
    std::thread::Builder::new().spawn(move || begun.recv().map(|own| own.serve(&hand_over)))?;
    std::thread::Builder::new().spawn(move || slow_calls.iter().for_each(SlowCall::answer))?;

    let calls = seccomp::intercept(&calls, opening, &syscalls::WRITING_FLAGS)?;
    // SAFETY: this operation takes a number, and touches no memory.
    unsafe { libc::ioctl(calls.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
    let _ = begin.send(Arc::new(Interceptor { calls, guard: guard.cloned(), tracer: tracer.cloned() }));
    Ok(())
}

impl Interceptor {
    /// It never waits for the host: a call that is not yet taken would be broken off by any signal.
    fn serve(self: Arc<Self>, hand_over: &mpsc::Sender<SlowCall>) {
        while let Some(call) = self.next_call() {
            if c_long::from(call.data.nr) == libc::SYS_listen {
                if let Some(port) = port_of(call.pid, call.data.args[0]) {
                    Report::Listening(port).send();
                }
                self.reply(&call, None);
                continue;
            }
            match self.tracer.as_ref().map_or(Ok(Vec::new()), |tracer| tracer.announcements(&call)) {
                Err(errno) => self.reply(&call, Some(errno)),
                Ok(announcements) if announcements.is_empty() && !self.may_save_config(&call) => {
                    self.reply(&call, None)
                }
                Ok(announcements) => drop(hand_over.send(SlowCall { interceptor: self.clone(), call, announcements })),
            }
        }
    }

    fn next_call(&self) -> Option<seccomp_notif> {
        loop {
            // SAFETY: it is plain data, and the kernel wants it zeroed.
            let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this operation writes one `seccomp_notif`, which outlives the call.
            if unsafe { libc::ioctl(self.calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } >= 0 {
                return Some(call);
            }
            // The caller was interrupted, or this thread was.
            if !matches!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT | libc::EINTR)) {
                return None;
            }
        }
    }

    /// Not if its thread has been killed, which also makes that unreadable.
    fn is_waiting(&self, call: &seccomp_notif) -> bool {
        // SAFETY: this operation only reads one number.
        unsafe { libc::ioctl(self.calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &call.id) >= 0 }
    }

    /// With no result, the call goes ahead.
    fn reply(&self, call: &seccomp_notif, errno: Option<i32>) {
        let flags = if errno.is_none() { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 } else { 0 };
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: -errno.unwrap_or(0), flags };
        // SAFETY: this operation only reads one `seccomp_notif_resp`. It fails if the caller has gone.
        unsafe { libc::ioctl(self.calls.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }

    fn may_save_config(&self, call: &seccomp_notif) -> bool {
        self.guard.is_some() && c_long::from(call.data.nr) == RENAME.0
    }

    fn save_config(&self, call: &seccomp_notif) -> Option<i32> {
        let guard = self.guard.as_ref().filter(|_| self.may_save_config(call))?;
        save_config(&Thread::new(call.pid), call.data.args[RENAME.1], guard)
    }
}

/// A call that must wait for the host, or for git.
struct SlowCall {
    interceptor: Arc<Interceptor>,
    call: seccomp_notif,
    announcements: Vec<Announcement>,
}

impl SlowCall {
    fn answer(self) {
        let Self { interceptor, call, announcements } = &self;
        if !interceptor.is_waiting(call) {
            return;
        }
        let is_allowed = interceptor.tracer.iter().all(|tracer| announcements.iter().all(|own| tracer.announce(own)));
        interceptor.reply(call, if is_allowed { interceptor.save_config(call) } else { Some(libc::EPERM) });
    }
}

fn port_of(thread: u32, descriptor: u64) -> Option<u16> {
    let status = std::fs::read(format!("/proc/{thread}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let process = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?.trim().parse().ok()?;
    let process = pidfd_open(Pid::from_raw(process)?, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(process, descriptor as i32, PidfdGetfdFlags::empty()).ok()?;
    let address = SocketAddr::try_from(rustix::net::getsockname(socket).ok()?).ok()?;
    Some(address.port()).filter(|port| *port != 0)
}

/// The call's result, unless it is no save of a guarded config file and should go ahead.
fn save_config(thread: &Thread, new_name: u64, guard: &Guard) -> Option<i32> {
    let name = thread.spelled(new_name).ok()?;
    let last = name.file_name()?;
    if last != "config" && guard.configs.iter().all(|config| config.file_name() != Some(last)) {
        return None;
    }
    // Granted folders have the same paths inside as outside.
    let config = resolve(&thread.link("cwd").ok()?.join(&name), false).ok()?;
    if !guard.configs.contains(&config) {
        Report::Repository(config.parent()?.into()).send();
        return None;
    }
    let Err(why) = commit_change(guard.program.as_ref()?, &config, &config.with_added_extension("lock")) else {
        return Some(0);
    };
    Report::Note(format!("{} was not changed: {why}. Such a change needs `outside`", config.display())).send();
    Some(libc::EPERM)
}
