//! The sockets of running sessions. They lie in Tidecell's state, which no grant can reach, each in
//! a private folder that goes with its process.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tidecell_core::home::create_private_dir;
use tidecell_core::temp::TempFolder;
use tidecell_runtime::Home;
use tokio::net::{UnixListener, UnixStream};

const SOCKET_FILE: &str = "socket";
/// A socket that refuses for this long was left by a power cut.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

fn folder_of_all(home: &Home) -> PathBuf {
    home.state().join("running")
}

/// An address holds only about 100 bytes. On Linux, a descriptor gives any folder a short name.
fn address(folder: &Path) -> io::Result<(PathBuf, File)> {
    let opened = File::open(folder)?;
    let short = if cfg!(target_os = "linux") {
        format!("/proc/self/fd/{}", opened.as_raw_fd()).into()
    } else {
        folder.to_owned()
    };
    Ok((short.join(SOCKET_FILE), opened))
}

fn is_own_users(stream: &UnixStream) -> bool {
    let own = rustix::process::geteuid().as_raw();
    stream.peer_cred().is_ok_and(|peer| peer.uid() == own)
}

pub struct Socket {
    listener: UnixListener,
    folder: TempFolder,
}

impl Socket {
    pub fn bind(home: &Home, session: &str) -> Result<Self> {
        let all = folder_of_all(home);
        create_private_dir(&all)?;
        // The folder of a process that was killed may be deleted only after the next has started.
        let path = all
            .canonicalize()?
            .join(format!("{session}.{}", std::process::id()));
        let bind = || {
            let _ = std::fs::remove_dir_all(&path);
            let folder = TempFolder::at(path.clone())?;
            let (address, _opened) = address(folder.path())?;
            let listener = UnixListener::bind(&address)?;
            std::fs::set_permissions(address, Permissions::from_mode(0o600))?;
            io::Result::Ok(Self { listener, folder })
        };
        bind().with_context(|| format!("cannot make the session's socket in {}", all.display()))
    }

    pub async fn accept(&self) -> UnixStream {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) if is_own_users(&stream) => return stream,
                Ok(_) => {}
                // The process has run out of descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // At once, as its cleaner works only after this process has ended.
        let _ = std::fs::remove_dir_all(self.folder.path());
    }
}

/// Each socket's folder, with its session's id.
pub fn all(home: &Home) -> Vec<(String, PathBuf)> {
    let entries = std::fs::read_dir(folder_of_all(home)).into_iter().flatten();
    let with_session = |entry: std::fs::DirEntry| {
        let session = entry.file_name().to_str()?.split_once('.')?.0.to_owned();
        Some((session, entry.path()))
    };
    entries.flatten().filter_map(with_session).collect()
}

/// `None` if no process listens there.
pub async fn connect(folder: &Path) -> Option<UnixStream> {
    let (address, opened) = address(folder).ok()?;
    match UnixStream::connect(address).await {
        Ok(stream) => Some(stream).filter(is_own_users),
        Err(error) => {
            let age = opened.metadata().ok()?.modified().ok()?.elapsed().ok()?;
            if error.kind() == io::ErrorKind::ConnectionRefused && age > ABANDONED_AFTER {
                let _ = std::fs::remove_dir_all(folder);
            }
            None
        }
    }
}
