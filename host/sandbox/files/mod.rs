//! Files. A guest holds no handle to any folder: it names paths, and each is judged here.
//!
//! A path is resolved only to choose the grant. The file is then reached through that grant's own
//! handle, by steps that follow no link, so a guest that swaps a link in between gains nothing.

mod place;
mod wasi;
mod whole;
mod writer;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_primitives::fs::{OpenOptions, OpenOptionsExt};
use tokio::sync::OwnedSemaphorePermit;

use place::Spot;
pub(super) use place::{Place, resolve};
pub(super) use wasi::link;

use super::admission::{RESERVED_FILES, Spare};
use super::{Limit, Monitor};
use crate::event::Effect;
use crate::grant::Grant;

/// One call's open files.
pub(super) struct Files {
    is_command: bool,
    /// A stream keeps its file open after the guest has dropped the descriptor, so the files themselves are watched.
    open: Vec<Weak<File>>,
    spare: Vec<OwnedSemaphorePermit>,
}

impl Files {
    pub fn new(is_command: bool) -> Self {
        Self { is_command, open: Vec::new(), spare: Vec::new() }
    }

    /// Waits until one more file may be open.
    async fn make_room(&mut self, spare: &Spare) -> io::Result<()> {
        self.open.retain(|file| file.strong_count() > 0);
        let needed = (self.open.len() + 1).saturating_sub(RESERVED_FILES as usize);
        self.spare.truncate(needed);
        if self.spare.len() < needed {
            self.spare.push(spare.take(1).await.map_err(io::Error::other)?);
        }
        Ok(())
    }

    fn watch(&mut self, file: &Arc<File>) {
        self.open.push(Arc::downgrade(file));
    }
}

/// What a guest means to do with a path.
#[derive(Clone, Copy, PartialEq)]
enum Intent {
    /// Read its metadata.
    Look,
    Read,
    /// Change or create the file.
    Write,
    /// Create, move or remove the name itself.
    Relink,
}

fn refused() -> io::Error {
    rustix::io::Errno::ACCESS.into()
}

fn options(follow: FollowSymlinks) -> OpenOptions {
    let mut options = OpenOptions::new();
    // Without this, opening a FIFO would block the thread for ever.
    options.custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).follow(follow);
    options
}

/// The file policy of one call.
struct Judge<'a>(&'a Monitor);

impl Judge<'_> {
    /// Whether every guest may know that this is a folder: it leads to the workspace or to a grant.
    fn is_on_the_way(&self, path: &Path) -> bool {
        let access = &self.0.access;
        access.ground.workspace.starts_with(path)
            || access.places.iter().any(|place| place.path != path && place.path.starts_with(path))
    }

    /// Opens a file or folder for reading.
    fn open(&self, path: &Path, follow: bool) -> io::Result<(File, std::fs::Metadata)> {
        let links = if follow { FollowSymlinks::Yes } else { FollowSymlinks::No };
        // Nearly every path stays inside its folder, and the kernel can check that in one call.
        let file =
            match self.0.access.places.iter().find_map(|place| place.open_beneath(path, options(links).read(true))) {
                Some(opened) if !opened.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) => {
                    opened
                }
                _ => self.locate(path, follow, Intent::Read)?.open(options(FollowSymlinks::No).read(true)),
            };
        self.refuse_special(path, file)
    }

    fn refuse_special(&self, path: &Path, opened: io::Result<File>) -> io::Result<(File, std::fs::Metadata)> {
        // A socket, or a pipe that nobody reads, does not even open.
        if !opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO)) {
            let file = opened?;
            let metadata = file.metadata()?;
            if metadata.is_file() || metadata.is_dir() {
                return Ok((file, metadata));
            }
        }
        self.0.deny(&format!("open {}", path.display()), Err("it is a pipe, socket or device".into()));
        Err(refused())
    }

    /// The folder handle and name at which `intent` may be carried out.
    fn locate(&self, path: &Path, follow: bool, intent: Intent) -> io::Result<Spot> {
        let real = resolve(path, follow)?;
        self.place_of(&real, intent)?.walk(&real, &mut |_, _| Err(ErrorKind::NotFound.into()))
    }

    fn place_of(&self, real: &Path, intent: Intent) -> io::Result<&Place> {
        let access = &self.0.access;
        let writes = matches!(intent, Intent::Write | Intent::Relink);
        let serves = |place: &&Place| {
            real.starts_with(&place.path)
                && (place.writable || !writes)
                && (intent != Intent::Relink || place.path != real)
        };
        let objection = writes.then(|| self.objection_to_writing(real, intent)).flatten();
        if let (None, Some(place)) = (objection, access.places.iter().find(serves)) {
            self.0.charge(Limit::FilesWritten, writes.into()).map_err(io::Error::other)?;
            return Ok(place);
        }
        // Language runtimes look for their own virtual folders, which no grant could supply.
        if !writes && !real.iter().take(2).collect::<PathBuf>().exists() {
            return Err(rustix::io::Errno::NOENT.into());
        }
        let what = format!("{} {}", if writes { "change" } else { "read" }, real.display());
        // An `edits` tool reads a file in order to change it.
        let remedy = objection.map_or_else(
            || self.grant_for(real, intent, writes || self.0.effect == Effect::Edits),
            |why| Err(why.into()),
        );
        if intent == Intent::Look {
            self.0.hint(&what, remedy)
        } else {
            drop(self.0.deny(&what, remedy))
        }
        Err(refused())
    }

    fn objection_to_writing(&self, real: &Path, intent: Intent) -> Option<&'static str> {
        let access = &self.0.access;
        if access.ground.read_only {
            Some("this run is --read-only")
        } else if self.0.effect == Effect::Reads {
            Some("the tool declares that it only reads")
        } else if !access.unconfined && access.ground.is_git(real) {
            Some("no plugin writes inside .git, where a hook would run outside the sandbox")
        } else if intent == Intent::Relink && real == access.ground.workspace {
            Some("it is the workspace itself")
        } else {
            None
        }
    }

    /// The grant that a user would give for a path: the workspace, its folder, or failing that the file alone.
    fn grant_for(&self, real: &Path, intent: Intent, writable: bool) -> Result<Grant, String> {
        let ground = &self.0.access.ground;
        if real.starts_with(&ground.workspace) && ground.check_grantable(&ground.workspace).is_ok() {
            return Ok(Grant::files(".", writable));
        }
        let folder =
            real.ancestors().skip((intent == Intent::Relink).into()).find(|path| path.is_dir()).unwrap_or(real);
        let path = match ground.check_grantable(folder) {
            Ok(()) => folder,
            Err(_) if intent != Intent::Relink && real.is_file() && ground.check_grantable(real).is_ok() => real,
            Err(why) => return Err(format!("{} cannot be granted, as {why}", folder.display())),
        };
        // A name that the grant syntax refuses, such as one with an escape in it, is never offered.
        Grant::files(path, writable)
            .to_string()
            .parse()
            .map_err(|_| "its folder has a name that no grant can spell".into())
    }
}
