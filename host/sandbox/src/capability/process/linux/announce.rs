//! A supervisor announces what a command is about to do with the user's files, and holds it until
//! the host has answered.
//!
//! They talk over a socket of their own, in messages that start with their length.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidecell_core::event::AccessKind;
use tidecell_core::grant::PrivateFile;
use tidecell_policy::{Author, Monitor, SystemCall, Touch, read_real, without_logins};
use tokio::runtime::Handle;

use crate::capability::process::command::FileRules;
use crate::capability::process::hints::HALFWAY;

#[derive(Serialize, Deserialize)]
pub(super) enum Announcement {
    /// With whether the supervisor may take it back.
    Touch {
        touch: Touch,
        call: SystemCall,
        is_watched: bool,
    },
    /// A third party's command opens a file to read.
    Read(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    /// A third party's command has made this change.
    Done(Touch),
    /// Whether one of this file's names is the journal's.
    IsKept(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    /// It would change a file that runs unasked. A grant for `whole` allows that.
    Autorun {
        #[serde(with = "tidecell_core::raw_path")]
        path: PathBuf,
        #[serde(with = "tidecell_core::raw_path")]
        whole: PathBuf,
        /// What is wrong with a change to git's config.
        risk: Option<String>,
        /// Whether the user's yes would still help this command.
        can_wait: bool,
    },
    /// The command is about to use files, and which cannot be told.
    Unseen,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    Allowed,
    /// And so is all else in this cache.
    InCache(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    /// The command reads this in the file's place.
    Substitute(Vec<u8>),
    /// It holds tokens that the command may not have.
    Withheld,
    Refused,
}

/// The host's side, for one command.
struct Judge {
    monitor: Arc<Monitor>,
    writable: Vec<PathBuf>,
    runtime: Handle,
}

/// Serves one command until it ends, and gives the supervisor's end of the socket.
pub(crate) fn serve_announcements(
    monitor: &Arc<Monitor>,
    file_rules: &FileRules,
) -> io::Result<Option<OwnedFd>> {
    let (socket, far_end) = UnixStream::pair()?;
    let writable = file_rules.scope.writable.clone();
    let judge = Judge {
        monitor: monitor.clone(),
        writable,
        runtime: Handle::current(),
    };
    // Not on the pool for blocking work, which long commands would use up.
    std::thread::Builder::new()
        .name("announcements".into())
        .spawn(move || judge.serve(&socket))?;
    Ok(Some(far_end.into()))
}

impl Judge {
    /// Answers announcements until the socket fails or closes.
    fn serve(&self, socket: &UnixStream) {
        while let Ok(announcement) = receive(socket) {
            let verdict = self.judge(announcement);
            if send(socket, &verdict).is_err() {
                return;
            }
        }
    }

    fn judge(&self, announcement: Announcement) -> Verdict {
        match announcement {
            Announcement::Touch {
                touch,
                call,
                is_watched,
            } => self.judge_change(&touch, call, is_watched),
            Announcement::Read(path) => self.judge_read(&path),
            Announcement::Autorun {
                path,
                whole,
                risk,
                can_wait,
            } => self.judge_autorun(&path, &whole, risk, can_wait),
            Announcement::Done(touch) => {
                for path in touch.paths() {
                    self.monitor.audit.accessed_file(AccessKind::Change, path);
                }
                Verdict::Allowed
            }
            Announcement::IsKept(path) if self.monitor.recording().is_kept_by_name(&path) => {
                Verdict::Allowed
            }
            Announcement::IsKept(_) => Verdict::Refused,
            Announcement::Unseen => self.judge_unseen(),
        }
    }

    fn judge_change(&self, touch: &Touch, call: SystemCall, is_swept: bool) -> Verdict {
        let monitor = &self.monitor;
        let policy = self.monitor.policy.latest();
        if policy.is_kept_from_tokens()
            && let Some(file) = touch
                .paths()
                .into_iter()
                .find_map(|path| policy.withheld_at(path))
        {
            monitor
                .refusals
                .report(&monitor.guard().tokens_denial(&file, true));
            return Verdict::Withheld;
        }
        let author = Author {
            is_swept,
            system_call: Some(call),
            ..monitor.recording().command_in(&self.writable)
        };
        let Ok(cache) = monitor.recording().record_for_command(touch, author) else {
            return Verdict::Refused;
        };
        match cache {
            Some(cache) if policy.is_builtin => Verdict::InCache(cache),
            _ => Verdict::Allowed,
        }
    }

    /// Many programs read `.env` or git's config in passing, and would stop at an error.
    fn judge_read(&self, path: &Path) -> Verdict {
        let monitor = &self.monitor;
        let policy = self.monitor.policy.latest();
        if !policy.withholds(path, false) {
            if path.is_file() {
                monitor.audit.accessed_file(AccessKind::Read, path);
            }
            return Verdict::Allowed;
        }
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        // Every run of git reads its config, and works without the tokens.
        if name != "config" {
            monitor
                .refusals
                .report_incidental(&monitor.guard().tokens_denial(path, false), vec![name]);
        }
        if policy.base.secrets.kind_of(path) != Some(PrivateFile::Settings) {
            return Verdict::Substitute(Vec::new());
        }
        Verdict::Substitute(without_logins(&read_real(path).unwrap_or_default()))
    }

    fn judge_autorun(
        &self,
        path: &Path,
        whole: &Path,
        risk: Option<String>,
        can_wait: bool,
    ) -> Verdict {
        let monitor = &self.monitor;
        let is_allowed = || can_wait && monitor.policy.latest().may_change_autorun(path);
        if is_allowed() {
            return Verdict::Allowed;
        }
        let denial = monitor.guard().autorun_denial(path, whole, risk.as_deref());
        monitor.refusals.report(&denial);
        if can_wait && denial.grant.is_some() {
            self.runtime.block_on(monitor.ask_to_lift(&denial));
        }
        if is_allowed() {
            return Verdict::Allowed;
        }
        // Only a file of the work tree is among those that a switch or a stash writes.
        if can_wait && risk.is_none() && !path.iter().any(|part| part == ".git") {
            monitor.observer.note(HALFWAY);
        }
        Verdict::Refused
    }

    fn judge_unseen(&self) -> Verdict {
        let monitor = &self.monitor;
        // The command could read a withheld file unnoticed.
        if let Some(file) = monitor.policy.latest().withheld_files().next() {
            monitor
                .refusals
                .report(&monitor.guard().tokens_denial(&file, false));
            return Verdict::Refused;
        }
        let is_kept = self.writable.is_empty()
            || monitor.recording().record_all(&self.writable, true).is_ok();
        if is_kept {
            Verdict::Allowed
        } else {
            Verdict::Refused
        }
    }
}

/// If the host has gone, nothing can be recorded, so everything is refused.
pub(super) fn announce(host: &UnixStream, announcement: &Announcement) -> Verdict {
    send(host, announcement)
        .and_then(|()| receive(host))
        .unwrap_or(Verdict::Refused)
}

fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_allocvec(message).map_err(io::Error::other)?;
    socket.write_all(&[&bytes.len().to_ne_bytes()[..], &bytes].concat())
}

fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let mut length = [0; size_of::<usize>()];
    socket.read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    socket.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
