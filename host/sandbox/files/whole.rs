//! `tidecell:tool/files`: reads a whole file, and replaces one atomically.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cap_fs_ext::FollowSymlinks;
use cap_primitives::fs::{self as beneath, DirOptions, OpenOptionsExt};

use super::place::Spot;
use super::{Intent, Judge, options, resolve};
use crate::sandbox::Limit;
use crate::sandbox::cell::State;
use crate::sandbox::contract::files::{Host, Snapshot};

/// The host holds a copy meanwhile. A larger file can be streamed through WASI.
const MAX_READ_BYTES: u64 = 64 << 20;

impl Host for State {
    fn read(&mut self, path: String) -> wasmtime::Result<Result<Snapshot, String>> {
        let read = Judge(&self.monitor).read(&self.monitor.access.ground.workspace.join(&path));
        Ok(read.map_err(|error| format!("cannot read {path}: {error}")))
    }

    fn replace(
        &mut self,
        path: String,
        contents: Vec<u8>,
        stamp: Option<String>,
    ) -> wasmtime::Result<Result<(), String>> {
        self.monitor.charge(Limit::WriteMb, contents.len() as u64)?;
        let replaced =
            Judge(&self.monitor).replace(&self.monitor.access.ground.workspace.join(&path), &contents, stamp);
        Ok(replaced.map_err(|error| format!("cannot write {path}: {error}")))
    }
}

fn stamp_of(file: &Metadata) -> String {
    format!("{}-{}-{}.{}", file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

impl Judge<'_> {
    fn read(&self, path: &Path) -> io::Result<Snapshot> {
        let (file, metadata) = self.open(path, true)?;
        if metadata.len() > MAX_READ_BYTES {
            return Err(io::Error::other(format!(
                "it is over {} MiB, too large to read at once",
                MAX_READ_BYTES >> 20
            )));
        }
        let mut contents = Vec::with_capacity(metadata.len() as usize + 1);
        // A folder can claim a length of zero, and must still fail.
        file.take(metadata.len() + 1).read_to_end(&mut contents)?;
        Ok(Snapshot { contents, stamp: stamp_of(&metadata) })
    }

    fn replace(&self, path: &Path, contents: &[u8], stamp: Option<String>) -> io::Result<()> {
        let real = resolve(path, true)?;
        let spot = self.place_of(&real, Intent::Write)?.walk(&real, &mut |parent, name| {
            self.0.charge(Limit::FilesWritten, 1).map_err(io::Error::other)?;
            let created = beneath::create_dir(parent, name.as_ref(), &DirOptions::new());
            created.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
        })?;
        let old = self.existing(&spot, &real)?;

        let draft = format!(".tidecell-{:016x}.tmp", fastrand::u64(..));
        let mode = old.as_ref().map_or(0o666, |old| old.mode() & 0o777);
        let file = beneath::open(
            &spot.folder,
            draft.as_ref(),
            options(FollowSymlinks::No).write(true).create_new(true).mode(mode),
        )?;
        let written = fill(file, contents, old.as_ref()).and_then(|()| {
            if stamp.is_some() && stamp != self.existing(&spot, &real)?.as_ref().map(stamp_of) {
                return Err(io::Error::other("it changed after it was read. Read it again, and repeat the change"));
            }
            beneath::rename(&spot.folder, draft.as_ref(), &spot.folder, spot.name.as_ref())
        });
        written.inspect_err(|_| drop(beneath::remove_file(&spot.folder, draft.as_ref())))
    }

    fn existing(&self, spot: &Spot, real: &Path) -> io::Result<Option<Metadata>> {
        match spot.open(options(FollowSymlinks::No).read(true)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => Ok(Some(self.refuse_special(real, opened)?.1)),
        }
    }
}

fn fill(mut file: File, contents: &[u8], old: Option<&Metadata>) -> io::Result<()> {
    file.write_all(contents)?;
    if let Some(old) = old {
        // Only root can give a file away, and only root would otherwise take one over.
        let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
        // Set-user-ID does not survive new contents, here as in the kernel.
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(old.mode() & 0o777))?;
    }
    file.sync_data()
}
