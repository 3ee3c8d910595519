//! A call announces each change to a file before it makes it, so that the change can be undone.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidecell_core::grant::{Grant, Permission};

use super::guarded::spelled;
use super::policy::Policy;

/// A file up to this size is always copied, so that it can be compared and shown. A larger one may
/// be known by its time.
pub const SMALL_FILE_BYTES: u64 = 256 << 10;

/// What a call is about to do. Its paths are real.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Touch {
    /// Make a name, unless it exists.
    Create(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    /// Open a file to change it in place, or to make it.
    Write(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    /// Put a new file under this name.
    Replace(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    Remove(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    Chmod(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    /// Set its times.
    Retime(#[serde(with = "tidecell_core::raw_path")] PathBuf),
    Move(
        #[serde(with = "tidecell_core::raw_path")] PathBuf,
        #[serde(with = "tidecell_core::raw_path")] PathBuf,
    ),
    /// Give the first a second name.
    Link(
        #[serde(with = "tidecell_core::raw_path")] PathBuf,
        #[serde(with = "tidecell_core::raw_path")] PathBuf,
    ),
}

impl Touch {
    /// Where it starts and where it ends, which differ only for a move or a link.
    pub fn paths(&self) -> [&Path; 2] {
        match self {
            Self::Create(path)
            | Self::Write(path)
            | Self::Replace(path)
            | Self::Remove(path)
            | Self::Chmod(path)
            | Self::Retime(path) => [path, path],
            Self::Move(from, to) | Self::Link(from, to) => [from, to],
        }
    }
}

/// The system call by which a command makes a change, on Linux.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SystemCall {
    pub thread: u32,
    pub number: i32,
}

impl SystemCall {
    /// Whether its thread has ended, or waits in another.
    pub fn has_returned(self) -> bool {
        match std::fs::read_to_string(format!("/proc/{}/syscall", self.thread)) {
            Ok(state) => state
                .split(' ')
                .next()
                .and_then(|first| first.parse::<i32>().ok())
                .is_some_and(|now| now != self.number),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        }
    }
}

/// Who makes a change.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub policy: &'a Policy,
    /// What it can write.
    pub folders: &'a [PathBuf],
    /// Builds and installs are commands, so only a command's changes to a cache go unrecorded.
    pub is_command: bool,
    /// Whether the supervisor may take this change back before the command ends. Until then it is
    /// no state to return to.
    pub is_swept: bool,
    pub system_call: Option<SystemCall>,
}

impl Author<'_> {
    /// Whether it can write there, and the file is the user's and not Tidecell's.
    pub fn covers(&self, path: &Path) -> bool {
        !self.is_private(path) && self.folders.iter().any(|folder| path.starts_with(folder))
    }

    /// Whether a move from there could succeed. A command can name any path, and the host must not
    /// look at the others.
    pub fn could_move(&self, path: &Path) -> bool {
        self.is_private(path) || self.covers(path)
    }

    fn is_private(&self, path: &Path) -> bool {
        let Policy { paths, base, .. } = self.policy;
        let is_in_private_folder = paths
            .iter()
            .any(|granted| granted.is_private && path.starts_with(&granted.path));
        is_in_private_folder || base.is_state(path)
    }

    /// Whether the user accepts a change there that cannot be undone.
    pub fn may_lose(&self, path: &Path) -> bool {
        self.policy
            .irreversible
            .iter()
            .any(|granted| path.starts_with(granted))
    }
}

/// A change that is refused, as its file cannot be kept.
#[derive(Debug)]
pub struct Irreversible {
    pub path: PathBuf,
    pub why: String,
}

impl Irreversible {
    /// What was refused, and the grant that allows it. The files of a folder tend to change
    /// together, so the grant names the folder if it can.
    pub(super) fn denial(&self, policy: &Policy) -> (String, Result<Grant, String>) {
        let is_narrow = |folder: &&Path| {
            policy
                .host_paths()
                .all(|granted| !granted.path.starts_with(folder))
        };
        let folder = self
            .path
            .parent()
            .filter(|folder| is_narrow(folder) && !policy.base.workspace.starts_with(folder));
        let grant = Grant(Permission::Irreversible(
            folder.unwrap_or(&self.path).into(),
        ));
        let what = format!(
            "change {} with no way back ({})",
            self.path.display(),
            self.why
        );
        (what, spelled(grant))
    }
}

/// Keeps what one call is about to change. Its methods block.
pub trait Journal: Send + Sync {
    /// If the change is in a cache, gives that cache. Further changes there need not be recorded.
    fn record(&self, touch: &Touch, author: Author) -> Result<Option<PathBuf>, Irreversible>;

    /// Whether one of the file's names is the journal's own.
    fn has_name_for(&self, real: &Path, author: Author) -> bool;

    /// For a call whose changes nobody sees: keeps all that it can write. If it is not confined,
    /// that is the project too.
    fn record_all(&self, author: Author, is_confined: bool) -> Result<(), Irreversible>;
}
