//! Takes those of a command's system calls that the supervisor must see: `listen`, each that
//! changes a file, and bubblewrap's last one.
//!
//! Which folders a command can reach does not depend on this. The guards on single files inside
//! those folders do.

use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};

use anyhow::{Result, anyhow, ensure};
use libc::{c_long, seccomp_notif};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::fstat;
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tidecell_policy::SystemCall;

use super::gate::Gate;
use super::leftovers;
use super::perform::Reply;
use super::seccomp::{self, Listener, Tier};
use super::syscalls::{self, FileOperation};
use super::thread::{CallError, Thread};
use super::thread_pool::{ThreadPool, is_leading};
use crate::capability::process::lifeline::Report;

/// From Linux 6.6, it has a caller and its server run on one processor, which is much quicker.
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
const SYNC_WAKE_UP: libc::c_ulong = 1;

struct Interceptor {
    listener: Listener,
    gate: Option<Arc<Gate>>,
    tier: Tier,
    /// The command's mount namespace. Bubblewrap's own calls go through, up to the `setsid` with
    /// which it ends its work.
    mounts: OnceLock<PathBuf>,
    /// Its `/`, under bubblewrap.
    root: OnceLock<Arc<OwnedFd>>,
}

/// A thread that is outside the filter that it will serve.
pub(super) struct Server(mpsc::Sender<Interceptor>);

impl Server {
    /// It has the Landlock rules of the calling thread.
    pub fn start() -> Result<Self> {
        let (sender, receiver) = mpsc::channel::<Interceptor>();
        std::thread::Builder::new().spawn(move || {
            // Without this it could do more than the command. The command's calls then fail.
            if let (Ok(()), Ok(interceptor)) = (give_up_privileges(), receiver.recv()) {
                ThreadPool::serve(move || interceptor.serve_one());
            }
        })?;
        Ok(Self(sender))
    }

    /// Binds the calling thread and its children. Bubblewrap writes its end to `status`.
    pub fn intercept(self, tier: Tier, gate: Option<Arc<Gate>>, status: Option<i32>) -> Result<()> {
        let mut calls = if tier == Tier::Bubblewrap {
            vec![libc::SYS_listen, libc::SYS_setsid]
        } else {
            Vec::new()
        };
        let mut opening = &[][..];
        if let Some(gate) = &gate {
            calls.extend(syscalls::CHANGING.iter().chain(syscalls::OLDER));
            if gate.file_rules.judged_reads.is_empty() {
                opening = syscalls::OPENING;
            } else {
                calls.extend(syscalls::OPENING.iter().map(|(call, _)| call));
            }
        }
        let mounts = OnceLock::new();
        if tier == Tier::Landlock {
            mounts
                .get_or_init(|| std::fs::read_link("/proc/thread-self/ns/mnt").unwrap_or_default());
        }
        // The kernel refuses if something else, such as another sandbox, intercepts calls already.
        let Ok(listener) = seccomp::intercept(&calls, opening, &syscalls::WRITING_FLAGS, status)
        else {
            let may_start = gate.is_none_or(|gate| gate.pass_unseen());
            ensure!(
                may_start,
                "the command did not start, as its use of files cannot be followed here"
            );
            return Ok(());
        };
        // SAFETY: this operation takes a number, and touches no memory.
        unsafe { libc::ioctl(listener.calls.as_raw_fd(), SET_FLAGS, SYNC_WAKE_UP) };
        let interceptor = Interceptor {
            listener,
            gate,
            tier,
            mounts,
            root: OnceLock::new(),
        };
        self.0
            .send(interceptor)
            .map_err(|_| anyhow!("the supervisor's thread has ended"))
    }
}

fn give_up_privileges() -> std::io::Result<()> {
    // A file that grows past the command's limit must not end the supervisor.
    // SAFETY: the set is plain data, which these calls fill in and read, and which outlives them.
    unsafe {
        let mut signals: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
    seccomp::drop_capabilities()
}

impl Interceptor {
    /// Says whether more calls can come.
    fn serve_one(&self) -> bool {
        let Some(call) = self.next_call() else {
            return false;
        };
        let reply = match self.answer(&call) {
            Ok(reply) => reply,
            Err(CallError::Failed(errno)) => Reply::Failed(errno),
            // A thread that has been killed is unreadable too.
            Err(CallError::Unseen)
                if self.is_waiting(&call) && self.gate.iter().all(|gate| gate.pass_unseen()) =>
            {
                Reply::GoOn
            }
            Err(CallError::Unseen) => Reply::Failed(Errno::PERM),
        };
        self.reply(&call, reply);
        true
    }

    fn answer(&self, call: &seccomp_notif) -> Result<Reply, CallError> {
        let mut thread = Thread::new(call.pid);
        let number = c_long::from(call.data.nr);
        if number == libc::SYS_listen {
            if let Some(port) = port_of(&thread, call.data.args[0]) {
                Report::Listening(port).send();
            }
            return Ok(Reply::GoOn);
        }
        if number == libc::SYS_write {
            let is_bubblewrap = || thread.status("PPid") == Some(std::process::id().to_string());
            if self.mounts.get().is_some() && is_bubblewrap() {
                leftovers::report(&call.pid.to_string());
            }
            return Ok(Reply::GoOn);
        }
        if number == libc::SYS_setsid {
            // If that cannot be read, no later call matches it.
            self.mounts
                .get_or_init(|| thread.link("ns/mnt").unwrap_or_default());
            return Ok(Reply::GoOn);
        }
        let (Some(gate), Some(mounts)) = (&self.gate, self.mounts.get()) else {
            return Ok(Reply::GoOn);
        };
        // A thread with mounts or a root of its own could know a file by any name.
        if thread.link("ns/mnt")? != *mounts || thread.link("root")? != Path::new("/") {
            return Err(CallError::Unseen);
        }
        if self.tier == Tier::Bubblewrap {
            let root = match self.root.get() {
                Some(root) => root.clone(),
                None => Arc::new(thread.open_root()?),
            };
            let worktree = gate.file_rules.worktree.clone();
            thread.enter(self.root.get_or_init(|| root).clone(), worktree);
        }
        let Some(operation) = FileOperation::decode(&thread, number, call.data.args)? else {
            return Ok(Reply::GoOn);
        };
        // Otherwise its id could be another thread's by now.
        if !self.is_waiting(call) {
            return Err(Errno::INTR.into());
        }
        // Where a signal can break a call off, the command would make it again.
        let may_perform = self.listener.is_uninterrupted || operation.is_repeatable();
        gate.pass(
            &operation,
            &thread,
            SystemCall {
                thread: call.pid,
                number: call.data.nr,
            },
            may_perform,
        )
    }

    fn next_call(&self) -> Option<seccomp_notif> {
        loop {
            // SAFETY: it is plain data, and the kernel wants it zeroed.
            let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this operation writes one `seccomp_notif`, which outlives the call.
            let result = unsafe {
                libc::ioctl(
                    self.listener.calls.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_RECV,
                    &mut call,
                )
            };
            if result >= 0 {
                return Some(call);
            }
            // The caller was interrupted, or this thread was.
            let is_transient = matches!(
                std::io::Error::last_os_error().raw_os_error(),
                Some(libc::ENOENT | libc::EINTR)
            );
            if !is_transient || self.has_no_callers() {
                return None;
            }
        }
    }

    fn has_no_callers(&self) -> bool {
        let mut polled = [PollFd::new(&self.listener.calls, PollFlags::empty())];
        poll(&mut polled, Some(&Timespec::default())).is_ok()
            && polled[0].revents().contains(PollFlags::HUP)
    }

    fn is_waiting(&self, call: &seccomp_notif) -> bool {
        // SAFETY: this operation only reads one number.
        unsafe {
            libc::ioctl(
                self.listener.calls.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ID_VALID,
                &call.id,
            ) >= 0
        }
    }

    fn reply(&self, call: &seccomp_notif, reply: Reply) {
        let mut answer = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        match reply {
            Reply::GoOn => answer.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Reply::Done => {}
            Reply::Failed(errno) => answer.error = -errno.raw_os_error(),
            Reply::Opened {
                file,
                closes_on_exec,
            } => {
                // A program cannot be run while it has a writer, so that is closed here before the
                // command goes on. Any other file can become one only by a later call, which this
                // thread takes.
                let is_program = fstat(&file).is_ok_and(|found| found.st_mode & 0o111 != 0);
                let ends_call = self.listener.is_uninterrupted && is_leading() && !is_program;
                match self.hand_over(call, file, closes_on_exec, ends_call) {
                    Ok(_) if ends_call => return,
                    Ok(number) => answer.val = number.into(),
                    Err(error) => answer.error = -error.raw_os_error().unwrap_or(libc::EMFILE),
                }
            }
        }
        // SAFETY: this operation only reads one `seccomp_notif_resp`. It fails if the caller has
        // gone.
        unsafe {
            libc::ioctl(
                self.listener.calls.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &mut answer,
            )
        };
    }

    /// Gives the number under which the caller has the file. With `ends_call`, that also ends the
    /// call.
    fn hand_over(
        &self,
        call: &seccomp_notif,
        file: OwnedFd,
        closes_on_exec: bool,
        ends_call: bool,
    ) -> std::io::Result<i32> {
        let flags = if ends_call {
            libc::SECCOMP_ADDFD_FLAG_SEND as u32
        } else {
            0
        };
        let newfd_flags = if closes_on_exec {
            libc::O_CLOEXEC.cast_unsigned()
        } else {
            0
        };
        let srcfd = file.as_raw_fd().cast_unsigned();
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags,
            srcfd,
            newfd: 0,
            newfd_flags,
        };
        // SAFETY: this operation only reads one `seccomp_notif_addfd`, whose descriptor is open.
        let number = unsafe {
            libc::ioctl(
                self.listener.calls.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_ADDFD,
                &request,
            )
        };
        if number < 0 {
            Err(std::io::Error::last_os_error())
        } else {
            Ok(number)
        }
    }
}

fn port_of(thread: &Thread, descriptor: u64) -> Option<u16> {
    let pid = Pid::from_raw(thread.status("Tgid")?.parse().ok()?)?;
    let process = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    let socket = pidfd_getfd(process, descriptor as i32, PidfdGetfdFlags::empty()).ok()?;
    let address = SocketAddr::try_from(rustix::net::getsockname(socket).ok()?).ok()?;
    Some(address.port()).filter(|port| *port != 0)
}
