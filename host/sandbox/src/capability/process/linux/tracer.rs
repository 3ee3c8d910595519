//! The supervisor's end of the socket on which the host hears of a command's changes.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tidecell_core::sync::lock;
use tidecell_policy::{SystemCall, Touch};

use super::announce::{Announcement, Verdict, announce};
use super::thread_pool::yield_leadership;

pub(super) struct Tracer {
    host: Mutex<UnixStream>,
    /// Those that the host has named.
    caches: Mutex<HashSet<PathBuf>>,
    /// Before and after the command, only the supervisor's own git runs.
    is_command_running: AtomicBool,
}

impl Tracer {
    pub fn new(host: UnixStream) -> Self {
        Self {
            host: Mutex::new(host),
            caches: Mutex::default(),
            is_command_running: false.into(),
        }
    }

    pub fn set_command_running(&self, is_running: bool) {
        self.is_command_running.store(is_running, SeqCst);
    }

    /// Waits for the host.
    pub fn ask(&self, announcement: &Announcement) -> Verdict {
        yield_leadership();
        announce(&lock(&self.host), announcement)
    }

    /// Waits until the host has kept the file, and says whether the call may go on.
    pub fn announce(&self, touch: Touch, call: SystemCall, is_watched: bool) -> bool {
        if touch.paths().into_iter().all(|path| self.is_in_cache(path)) {
            return true;
        }
        let announcement = Announcement::Touch {
            touch: touch.clone(),
            call,
            is_watched,
        };
        let verdict = self.ask(&announcement);
        match (verdict, touch) {
            (Verdict::Withheld, _) => return false,
            // Git must be told again of the hidden files, also if the host has gone.
            (Verdict::Refused, _) => return !self.is_command_running.load(SeqCst),
            // It may bring the user's files into a cache, or to where one was.
            (_, Touch::Move(_, to)) => {
                lock(&self.caches)
                    .retain(|cache| !to.starts_with(cache) && !cache.starts_with(&to));
            }
            (Verdict::InCache(cache), _) => {
                lock(&self.caches).insert(cache);
            }
            _ => {}
        }
        true
    }

    fn is_in_cache(&self, path: &Path) -> bool {
        let caches = lock(&self.caches);
        path.ancestors()
            .skip(1)
            .any(|folder| caches.contains(folder))
    }
}
