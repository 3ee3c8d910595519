//! A supervisor announces each of a command's changes to the host, and holds it until the host has kept the file.
//!
//! They talk over a socket of their own, in messages that start with their length.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::sandbox::capability::process::command::Launch;
use crate::sandbox::policy::{Author, Monitor, SystemCall, Touch};

#[derive(Serialize, Deserialize)]
pub(super) enum Announcement {
    Touch(Touch, SystemCall),
    /// The command is about to change something, and what that is cannot be told.
    Unseen,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Verdict {
    Allowed,
    /// And so is all else in this cache.
    InCache(#[serde(with = "crate::raw_path")] PathBuf),
    Refused,
}

/// Serves one command until it ends, and gives the supervisor's end of the socket.
pub(crate) fn hear_announcements(monitor: &Arc<Monitor>, launch: &Launch) -> io::Result<Option<OwnedFd>> {
    let (socket, far_end) = UnixStream::pair()?;
    let (monitor, folders, guard) = (monitor.clone(), launch.writable.clone(), launch.git.clone());
    let judge = move |announcement| {
        let recorded = match announcement {
            Announcement::Touch(touch, system_call) => {
                let (is_swept, system_call) = (guard.sweeps(touch.paths()[1]), Some(system_call));
                monitor.record_for_command(&touch, Author { is_swept, system_call, ..monitor.command_in(&folders) })
            }
            Announcement::Unseen => monitor.record_all(&folders, true).map(|()| None),
        };
        match recorded {
            Ok(cache) => cache.map_or(Verdict::Allowed, Verdict::InCache),
            Err(_) => Verdict::Refused,
        }
    };
    // Not on the pool for blocking work, which long commands would use up.
    std::thread::Builder::new().name("announcements".into()).spawn(move || {
        while receive(&socket).and_then(|announcement| send(&socket, &judge(announcement))).is_ok() {}
    })?;
    Ok(Some(far_end.into()))
}

/// A host that has gone keeps nothing, so it allows nothing.
pub(super) fn announce(host: &UnixStream, announcement: &Announcement) -> Verdict {
    send(host, announcement).and_then(|()| receive(host)).unwrap_or(Verdict::Refused)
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
