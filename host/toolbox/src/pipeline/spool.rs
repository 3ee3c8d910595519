//! Where long output goes: a session's folder, or else a temporary one.
//!
//! It is written on the call's own thread. Nothing is synced, so each piece is one short copy into
//! the page cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

use sha2::{Digest, Sha256};
use tidecell_core::sync::lock;
use tidecell_core::temp::TempFolder;

/// How much of a run's output is kept. The oldest makes room for the newest.
const MAX_BYTES: u64 = 1 << 30;

pub(crate) struct Spool {
    folder: Option<PathBuf>,
    temporary: Mutex<Option<TempFolder>>,
    kept: Mutex<Kept>,
    max_bytes: u64,
}

#[derive(Default)]
struct Kept {
    /// Each file's path and size, oldest first.
    files: BTreeMap<u64, (PathBuf, u64)>,
    bytes: u64,
    created: u64,
}

pub(crate) struct SpoolFile {
    file: File,
    number: u64,
}

impl Spool {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            temporary: Mutex::default(),
            kept: Mutex::default(),
            max_bytes: MAX_BYTES,
        }
    }

    /// Where a call's output is, if it has any.
    pub fn path(&self, call: &str) -> Option<PathBuf> {
        let name = output_file_name(call);
        match &self.folder {
            Some(folder) => Some(folder.join(name)),
            None => Some(
                lock(&self.temporary)
                    .as_ref()
                    .filter(|folder| folder.exists())?
                    .path()
                    .join(name),
            ),
        }
    }

    pub fn create(&self, call: &str) -> Option<SpoolFile> {
        self.make_folder().ok()?;
        let path = self.path(call)?;
        let mut kept = lock(&self.kept);
        if path.exists() {
            let replaced = kept.files.extract_if(.., |_, (other, _)| *other == path);
            let freed: u64 = replaced.map(|(_, (_, size))| size).sum();
            kept.bytes -= freed;
        }
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&path)
            .ok()?;
        kept.created += 1;
        let number = kept.created;
        kept.files.insert(number, (path, 0));
        Some(SpoolFile { file, number })
    }

    fn make_folder(&self) -> anyhow::Result<()> {
        if let Some(folder) = &self.folder {
            return tidecell_core::home::create_private_dir(folder);
        }
        let mut temporary = lock(&self.temporary);
        if !temporary.as_ref().is_some_and(TempFolder::exists) {
            *temporary = Some(TempFolder::new()?);
        }
        Ok(())
    }

    /// Fails if the disk is full, or the file has been deleted to make room.
    pub fn append(&self, to: &mut SpoolFile, bytes: &[u8]) -> Option<()> {
        let mut kept = lock(&self.kept);
        kept.files.get_mut(&to.number)?.1 += bytes.len() as u64;
        kept.bytes += bytes.len() as u64;
        while kept.bytes > self.max_bytes
            && let Some((_, (path, size))) = kept.files.pop_first()
        {
            kept.bytes -= size;
            let _ = std::fs::remove_file(path);
        }
        drop(kept);
        to.file.write_all(bytes).ok()
    }
}

/// Of a call's long output, in its session's folder for those.
pub fn output_file_name(call: &str) -> String {
    format!("{:.16x}", Sha256::digest(call))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_output_makes_room_for_the_newest() {
        let spool = Spool {
            max_bytes: 25,
            ..Spool::new(None)
        };
        let calls = ["a", "b", "b", "c", "d"];
        for call in calls {
            spool
                .append(&mut spool.create(call).unwrap(), &[0; 8])
                .unwrap();
        }
        assert_eq!(
            calls.map(|call| spool.path(call).unwrap().exists()),
            [false, true, true, true, true]
        );
    }
}
