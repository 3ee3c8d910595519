//! Reads one file's state into the store, and keeps as much of it as its change calls for.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rustix::fs::{FileType, Stat, readlinkat};
use rustix::io::Errno;
use tidecell_policy::SMALL_FILE_BYTES;

use super::caches::Caches;
use super::disk::{self, CHUNK_BYTES, node};
use super::git::GitPart;
use super::store::{LockWait, Store};
use super::tree::{Bytes, Id, Kind, NO_LISTING, Node, Reason};
use super::unlock::Unlocked;

const MAX_COPIED_BYTES: u64 = 4 << 30;
/// A file up to this size is copied like a small one, until all copies come to `QUICK_TOTAL`.
const MEDIUM_BYTES: u64 = 16 << 20;
/// Copying this much takes about a second. Until then a copy, which has a digest, is better than a
/// second name.
const QUICK_TOTAL: u64 = 256 << 20;

/// What a file must outlast.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// Nothing: it is only compared.
    Compare,
    /// Its removal, and a second name for it will do.
    SecondName,
    Removal,
    ChangeInPlace,
}

/// What may be copied for one message, or for one undo.
pub(super) struct Budget {
    total: u64,
    spent: AtomicU64,
}

impl Budget {
    pub fn new(store: &Store) -> Self {
        Self {
            total: MAX_COPIED_BYTES.min(store.free_bytes() / 10),
            spent: 0.into(),
        }
    }

    pub fn explain(&self) -> String {
        format!(
            "it does not fit into the {} MiB that may be copied for an undo",
            self.total >> 20
        )
    }

    fn take(&self, size: u64, ceiling: u64) -> bool {
        let add = |spent: u64| spent.checked_add(size).filter(|sum| *sum <= ceiling);
        self.spent.fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    fn take_if_cheap(&self, size: u64) -> bool {
        let ceiling = if size <= SMALL_FILE_BYTES {
            self.total / 2
        } else {
            QUICK_TOTAL.min(self.total / 2)
        };
        self.take(size, ceiling)
    }

    /// Large files must leave room for source files.
    fn take_if_fits(&self, size: u64) -> bool {
        let ceiling = if size <= SMALL_FILE_BYTES {
            self.total
        } else {
            self.total - self.total / 32
        };
        self.take(size, ceiling)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub store: &'a Store,
    pub budget: &'a Budget,
    pub caches: &'a Caches,
    pub lock_wait: &'a LockWait,
}

/// A name in an open folder.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub folder: BorrowedFd<'a>,
    pub name: &'a OsStr,
    pub stat: &'a Stat,
}

impl Reader<'_> {
    /// One path as it is now, and of a folder only the mode. `last` spares reading what has not
    /// changed.
    pub fn look(
        &self,
        path: &Path,
        git_depth: Option<u8>,
        need: Need,
        last: Option<&Node>,
    ) -> Result<Option<Node>> {
        let attempt = || {
            let (folder, name) = disk::parent(path)?;
            let entry = Entry {
                folder: folder.as_fd(),
                name,
                stat: &disk::stat(folder.as_fd(), name)?,
            };
            match disk::file_type(entry.stat) {
                FileType::Directory if self.caches.is_cache(path) => {
                    Ok(Some(node(Kind::LeftOut(Reason::Cache), entry.stat)))
                }
                FileType::Directory => Ok(Some(node(Kind::Folder(NO_LISTING), entry.stat))),
                _ => self.leaf(entry, need.for_part(GitPart::of(path, git_depth)), last),
            }
        };
        let mut found = or_gone(attempt());
        if found.as_ref().is_err_and(is_denied) {
            let unlocked = Unlocked::to_read(path);
            let with_mode = |node: Node| Node {
                mode: unlocked.mode_of(path).unwrap_or(node.mode),
                ..node
            };
            found = or_gone(attempt()).map(|node| node.map(with_mode));
        }
        if found.as_ref().is_err_and(is_denied) {
            found = Ok(disk::stat_real(path)
                .ok()
                .map(|stat| node(Kind::LeftOut(Reason::Unreadable), &stat)));
        }
        // A `.git` that is a file only points to a git folder.
        let git_depth =
            |node: &Node| git_depth.filter(|depth| *depth > 0 || node.listing().is_some());
        Ok(found?.map(|node| Node {
            git_depth: git_depth(&node),
            ..node
        }))
    }

    /// A file or a link. `None` for a pipe, a socket or a device.
    pub fn leaf(&self, entry: Entry, need: Need, last: Option<&Node>) -> Result<Option<Node>> {
        if let Some(last) = last
            && last.is_settled
            && last.stamp == disk::stamp(entry.stat)
            && last.left_out().is_none()
            && self.outlasts(last, entry.stat, need)
        {
            return Ok(Some(last.clone()));
        }
        // Before the reading, so that a change during it shows the next time.
        let unread = node(Kind::LeftOut(Reason::Unreadable), entry.stat);
        let kind = match disk::file_type(entry.stat) {
            FileType::RegularFile => self.file(entry, need, last)?,
            FileType::Symlink => {
                let target =
                    readlinkat(entry.folder, entry.name, Vec::new()).map_err(io::Error::from)?;
                Kind::Link(OsString::from_vec(target.into_bytes()))
            }
            _ => return Ok(None),
        };
        Ok(Some(Node { kind, ..unread }))
    }

    /// Whether a state can still be had after such a change to the file that has it now.
    pub fn outlasts(&self, node: &Node, stat: &Stat, need: Need) -> bool {
        match need {
            Need::Compare => true,
            _ if node.is_cache() => true,
            _ if node.why_not_stored().is_some() => false,
            Need::SecondName | Need::Removal => true,
            Need::ChangeInPlace => node.kept().is_none() || !self.store.kept.is_live(stat),
        }
    }

    fn file(&self, entry: Entry, need: Need, last: Option<&Node>) -> Result<Kind> {
        let Entry { folder, name, stat } = entry;
        let size = stat.st_size.cast_unsigned();
        let kept = &self.store.kept;
        let large = |bytes| Kind::Large {
            size,
            modified: disk::modified(stat),
            bytes,
        };
        // An earlier row may have kept the file under another name, and would lose it.
        if need == Need::ChangeInPlace && kept.is_live(stat) {
            let file = disk::open_file(folder, name)?;
            if kept.share_blocks(&file, stat).is_none() && self.budget.take_if_fits(size) {
                kept.copy(&file, stat, || self.lock_wait.check().is_ok())?;
            }
            return Ok(large(Bytes::LargeFiles(disk::identity(stat))));
        }
        let copy = || {
            let (size, chunks) = self.copy(entry)?;
            Ok(if size <= MEDIUM_BYTES {
                Kind::File { size, chunks }
            } else {
                large(Bytes::Chunks(chunks))
            })
        };
        if (size <= MEDIUM_BYTES || need >= Need::Removal) && self.budget.take_if_cheap(size) {
            return copy();
        }
        let looks_the_same = |last: &Node| match last.kind {
            Kind::Large {
                size: old,
                modified,
                ..
            } => old == size && modified == disk::modified(stat),
            _ => last.identity == disk::identity(stat),
        };
        // Its size and time would not show a change, if somebody has set the time back.
        let hides_change = last.is_some_and(|last| last.chunks().is_some() && looks_the_same(last));
        if need == Need::Compare && !hides_change {
            return Ok(large(Bytes::NotStored));
        }
        let link = || kept.find(stat).or_else(|| kept.link(folder, name, stat));
        let clone = || {
            kept.find(stat)
                .or_else(|| kept.share_blocks(&disk::open_file(folder, name).ok()?, stat))
        };
        let free = match need {
            _ if hides_change => None,
            Need::ChangeInPlace => clone(),
            _ => link().or_else(clone),
        };
        if let Some(number) = free {
            return Ok(large(Bytes::LargeFiles(number)));
        }
        if !self.budget.take_if_fits(size) {
            let linked = if need == Need::Compare { None } else { link() };
            return Ok(large(linked.map_or(Bytes::NotStored, Bytes::LargeFiles)));
        }
        copy()
    }

    /// The budget has been charged for all of it, and gets back what the store had already.
    fn copy(&self, Entry { folder, name, stat }: Entry) -> Result<(u64, Vec<Id>)> {
        let expected = stat.st_size.cast_unsigned();
        let mut file = disk::open_file(folder, name)?.take(expected);
        let mut chunk = Vec::with_capacity(expected.min(CHUNK_BYTES) as usize);
        let mut chunks = Vec::new();
        let mut size = 0;
        while (&mut file).take(CHUNK_BYTES).read_to_end(&mut chunk)? > 0 {
            // A small file is kept even then, for what tidies up after a cancelled command.
            if size > 0 {
                self.lock_wait.check()?;
            }
            let (id, is_new) = self.store.put(&chunk)?;
            if !is_new {
                self.budget.spent.fetch_sub(chunk.len() as u64, Relaxed);
            }
            chunks.push(id);
            size += chunk.len() as u64;
            chunk.clear();
        }
        Ok((size, chunks))
    }
}

impl Need {
    /// A plan reads these files of git's, however large they are. An object has a checksum of its
    /// own.
    pub fn for_part(self, part: Option<GitPart>) -> Self {
        if part == Some(GitPart::Object) && self == Self::Removal {
            return Self::SecondName;
        }
        let is_read = matches!(
            part,
            Some(GitPart::Index | GitPart::Ref | GitPart::RefTable | GitPart::Reflog)
        );
        if is_read { Self::ChangeInPlace } else { self }
    }
}

fn errno(error: &anyhow::Error) -> Option<Errno> {
    error.downcast_ref().and_then(Errno::from_io_error)
}

pub(super) fn is_denied(error: &anyhow::Error) -> bool {
    matches!(errno(error), Some(Errno::ACCESS | Errno::PERM))
}

/// `None` for what is not there, or has just become something else.
pub(super) fn or_gone(read: Result<Option<Node>>) -> Result<Option<Node>> {
    match read.as_ref().map_err(errno) {
        Err(Some(
            Errno::NOENT
            | Errno::LOOP
            | Errno::NOTDIR
            | Errno::INVAL
            | Errno::NXIO
            | Errno::NAMETOOLONG,
        )) => Ok(None),
        _ => read,
    }
}
