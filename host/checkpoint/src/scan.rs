//! Takes a snapshot of a whole folder. Commands may be changing it meanwhile, so no link is ever
//! followed.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use rayon::prelude::*;
use rustix::fs::FileType;
use tidecell_core::sync::lock;

use super::disk::{self, node};
use super::git::{GitPart, looks_like_git_folder};
use super::read::{Entry, Need, Reader, is_denied, or_gone};
use super::tree::{Kind, Listing, Node, Reason, find};

/// Each level takes a descriptor, and a part of the stack.
const MAX_DEPTH: usize = 100;

pub(super) struct Snapshot {
    pub root: Option<Node>,
    /// The files that would not outlast the change.
    pub at_risk: Vec<PathBuf>,
}

struct Scan<'a> {
    reader: Reader<'a>,
    need: Need,
    at_risk: Mutex<Vec<PathBuf>>,
}

/// One folder of the scan.
struct Place<'a> {
    folder: BorrowedFd<'a>,
    path: &'a Path,
    depth: usize,
    /// That of its entries, if it is in a git folder.
    git_depth: Option<u8>,
}

impl Reader<'_> {
    /// Notes it as the folder's latest snapshot.
    pub fn snapshot(&self, root: &Path, git_depth: Option<u8>, need: Need) -> Result<Snapshot> {
        // It only saves time, so one that is damaged must not stop all later work.
        let last = self
            .store
            .latest(root)?
            .filter(|last| self.store.listing(last.listing()).is_ok());
        let snapshot = self.snapshot_after(last.as_ref(), root, git_depth, need)?;
        if let Some(node) = &snapshot.root {
            self.store.set_latest(root, node)?;
        }
        Ok(snapshot)
    }

    /// `last` spares reading what has not changed.
    pub fn snapshot_after(
        &self,
        last: Option<&Node>,
        root: &Path,
        git_depth: Option<u8>,
        need: Need,
    ) -> Result<Snapshot> {
        let scan = Scan {
            reader: *self,
            need,
            at_risk: Mutex::default(),
        };
        let read = || {
            let (folder, name) = disk::parent(root)?;
            let place = Place {
                folder: folder.as_fd(),
                path: root.parent().unwrap_or(root),
                depth: 0,
                git_depth,
            };
            scan.entry(&place, name, last)
        };
        let root = or_gone(read())?;
        Ok(Snapshot {
            root,
            at_risk: std::mem::take(&mut lock(&scan.at_risk)),
        })
    }
}

impl Scan<'_> {
    fn entry(&self, place: &Place, name: &OsStr, last: Option<&Node>) -> Result<Option<Node>> {
        let Ok(stat) = disk::stat(place.folder, name) else {
            return Ok(None);
        };
        if let Some(last) = last
            && last.is_settled
            && last.stamp == disk::stamp(&stat)
            && last.chunks().is_some()
        {
            return Ok(Some(Node {
                git_depth: place.git_depth,
                ..last.clone()
            }));
        }
        let entry = Entry {
            folder: place.folder,
            name,
            stat: &stat,
        };
        let path = place.path.join(name);
        let part = GitPart::of(&path, place.git_depth);
        if part == Some(GitPart::Draft)
            || name.as_encoded_bytes().starts_with(disk::DRAFT.as_bytes())
        {
            return Ok(None);
        }
        let need = match part {
            // Git never changes an object in place, and needs none of LFS's to be sound.
            Some(GitPart::Object) if path.iter().any(|name| name == "lfs") => {
                self.need.min(Need::SecondName)
            }
            Some(GitPart::Object) => Need::SecondName,
            _ => self.need.for_part(part),
        };
        // What did not fit is not tried again, or each message would copy some more.
        let is_kept = |last: &&Node| {
            last.identity == disk::identity(&stat)
                && last.kept() == self.reader.store.kept.find(&stat)
        };
        let kept = last.filter(|last| last.kept().is_some()).filter(is_kept);
        let read = match disk::file_type(&stat) {
            FileType::Directory => self.folder(place, entry, &path, last).map(Some),
            _ if let Some(kept) = kept => Ok(Some(node(kept.kind.clone(), &stat))),
            _ => self.reader.leaf(entry, need, last),
        };
        let read = match or_gone(read) {
            Err(error) if is_denied(&error) => Some(node(Kind::LeftOut(Reason::Unreadable), &stat)),
            read => read?,
        };
        let Some(node) = read else { return Ok(None) };
        if node.left_out() != Some(Reason::Unreadable) && !self.reader.outlasts(&node, &stat, need)
        {
            lock(&self.at_risk).push(path);
        }
        Ok(Some(Node {
            git_depth: node.git_depth.or(place.git_depth),
            ..node
        }))
    }

    fn folder(
        &self,
        place: &Place,
        entry: Entry,
        path: &Path,
        last: Option<&Node>,
    ) -> Result<Node> {
        let Reader {
            store,
            caches,
            lock_wait,
            ..
        } = self.reader;
        lock_wait.check()?;
        if place.depth > MAX_DEPTH {
            return Ok(node(Kind::LeftOut(Reason::TooDeep), entry.stat));
        }
        if let Some(ignored) = last.filter(|last| last.left_out() == Some(Reason::Ignored)) {
            return Ok(ignored.clone());
        }
        let folder = disk::open_folder(place.folder, entry.name)?;
        let names = disk::names(&folder)?;
        let holds = |name: &str| names.binary_search(&name.into()).is_ok();
        let last_id = last.and_then(Node::listing);
        let last = store.listing(last_id).unwrap_or_default();
        if place.depth > 0 && caches.would_be_cache(path, &holds) {
            if last.is_empty() {
                return Ok(node(Kind::LeftOut(Reason::Cache), entry.stat));
            }
            caches.cover(path);
        }

        let git_depth = if looks_like_git_folder(entry.name, place.git_depth.is_some(), &holds) {
            Some(0)
        } else {
            place.git_depth
        };
        let inner = Place {
            folder: folder.as_fd(),
            path,
            depth: place.depth + 1,
            git_depth: git_depth.map(|depth| depth + 1),
        };
        let read = |name: OsString| {
            self.entry(&inner, &name, find(&last, &name))
                .map(|node| Some((name, node?)))
                .transpose()
        };
        let listing = names
            .into_par_iter()
            .filter_map(read)
            .collect::<Result<Listing>>()?;
        let id = match last_id {
            Some(id) if listing == last && !last.is_empty() => id,
            _ => store.save(&listing)?,
        };
        Ok(Node {
            stamp: 0,
            is_settled: false,
            identity: 0,
            git_depth,
            ..node(Kind::Folder(id), entry.stat)
        })
    }
}
