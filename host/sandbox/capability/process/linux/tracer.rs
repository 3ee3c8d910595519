//! Picks those of a command's system calls of which the host must hear.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock};

use super::announce::{Announcement, Verdict, announce};
use super::syscalls::{Thread, Unknown};
use crate::sandbox::policy::{SystemCall, Touch};
use crate::sync::lock;

pub(super) struct Tracer {
    host: UnixStream,
    writable: Vec<PathBuf>,
    /// Those that the host has named.
    caches: Mutex<HashSet<PathBuf>>,
    /// The mount namespace of the supervisor, and the first other one, which is bubblewrap's.
    own_mounts: Option<PathBuf>,
    sandbox_mounts: OnceLock<PathBuf>,
    /// Before and after the command, only the supervisor's own git runs.
    is_command_running: AtomicBool,
    has_kept_all: AtomicBool,
}

impl Tracer {
    pub fn new(host: UnixStream, writable: Vec<PathBuf>) -> Self {
        Self {
            host,
            writable,
            caches: Mutex::default(),
            own_mounts: std::fs::read_link("/proc/self/ns/mnt").ok(),
            sandbox_mounts: OnceLock::new(),
            is_command_running: false.into(),
            has_kept_all: false.into(),
        }
    }

    pub fn set_command_running(&self, is_running: bool) {
        self.is_command_running.store(is_running, SeqCst);
    }

    /// What the host must hear before this call goes on, or the error with which it fails.
    pub fn announcements(&self, call: &libc::seccomp_notif) -> Result<Vec<Announcement>, i32> {
        // The sweep must never be held up.
        if call.pid == std::process::id() {
            return Ok(Vec::new());
        }
        let thread = Thread::new(call.pid);
        match self.check_view(&thread).and_then(|()| thread.touches(call.data.nr.into(), call.data.args)) {
            Ok(mut touches) => {
                touches.retain(|touch| touch.paths().into_iter().any(|path| self.is_recorded(path)));
                let system_call = SystemCall { thread: call.pid, number: call.data.nr };
                Ok(touches.into_iter().map(|touch| Announcement::Touch(touch, system_call)).collect())
            }
            Err(Unknown::Unseen) if self.has_kept_all.load(SeqCst) => Ok(Vec::new()),
            Err(Unknown::Unseen) => Ok(vec![Announcement::Unseen]),
            Err(Unknown::BadAddress) => Err(libc::EFAULT),
        }
    }

    /// A thread with mounts or a root of its own could know a file by any name.
    fn check_view(&self, thread: &Thread) -> Result<(), Unknown> {
        if !self.is_command_running.load(SeqCst) {
            return Ok(());
        }
        let mounts = thread.link("ns/mnt")?;
        let is_known =
            Some(&mounts) == self.own_mounts.as_ref() || mounts == *self.sandbox_mounts.get_or_init(|| mounts.clone());
        if is_known && thread.link("root")? == Path::new("/") { Ok(()) } else { Err(Unknown::Unseen) }
    }

    fn is_recorded(&self, path: &Path) -> bool {
        let caches = lock(&self.caches);
        self.writable.iter().any(|folder| path.starts_with(folder))
            && !path.ancestors().skip(1).any(|folder| caches.contains(folder))
    }

    /// Waits for the host, and says whether the call may go on.
    pub fn announce(&self, announcement: &Announcement) -> bool {
        match (announce(&self.host, announcement), announcement) {
            (Verdict::Refused, _) => return !self.is_command_running.load(SeqCst),
            (_, Announcement::Unseen) => self.has_kept_all.store(true, SeqCst),
            // It may bring the user's files into a cache, or to where one was.
            (_, Announcement::Touch(Touch::Move(_, to), _)) => {
                lock(&self.caches).retain(|cache| !to.starts_with(cache) && !cache.starts_with(to));
            }
            (Verdict::InCache(cache), _) => _ = lock(&self.caches).insert(cache),
            (Verdict::Allowed, _) => {}
        }
        true
    }
}
