//! The stored state of a file, and of a tree of them. A folder is stored once, under the digest of
//! its listing.
//!
//! These types are written by `postcard`, so an enum grows only at its end, and a struct not at
//! all.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The SHA-256 of a stored object.
pub(super) type Id = [u8; 32];

/// Stands for an empty listing, and is not stored.
pub(super) const NO_LISTING: Id = [0; 32];

/// A folder's entries, by name. At a snapshot's top, the names are the roots' real paths.
pub(super) type Listing = Vec<(OsString, Node)>;

/// Files and folders, by their real paths.
pub(super) type Files = BTreeMap<PathBuf, Node>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Node {
    pub kind: Kind,
    pub mode: u32,
    /// Changes whenever the file does. Zero for a folder.
    pub stamp: u64,
    /// Whether it was old enough that a later change must alter its stamp, as file times are
    /// coarse.
    pub is_settled: bool,
    /// Stays the same when it is renamed.
    pub identity: u64,
    /// How far below its git folder it is, if it is in one.
    pub git_depth: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    File {
        size: u64,
        chunks: Vec<Id>,
    },
    Link(OsString),
    Folder(Id),
    LeftOut(Reason),
    /// A file that would take long to copy or to compare. Its identity stands for its bytes.
    Large {
        size: u64,
        modified: Modified,
        bytes: Bytes,
    },
}

/// Seconds and nanoseconds.
pub(super) type Modified = (i64, u32);

/// Where a large file's bytes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Bytes {
    NotStored,
    Chunks(Vec<Id>),
    /// In the store's folder of kept files, under this number.
    LargeFiles(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Reason {
    /// Only in format 1.
    Ignored,
    /// Likewise.
    TooLarge,
    TooDeep,
    Unreadable,
    Cache,
}

/// One path in two states.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    /// A `PathBuf` is stored only if it is UTF-8.
    #[serde(with = "tidecell_core::raw_path")]
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
}

impl Node {
    /// One that has not been on disk.
    pub fn new(kind: Kind, mode: u32) -> Self {
        Self {
            kind,
            mode,
            stamp: 0,
            is_settled: false,
            identity: 0,
            git_depth: None,
        }
    }

    /// A folder, without what it holds.
    pub fn folder(mode: u32) -> Self {
        Self::new(Kind::Folder(NO_LISTING), mode)
    }

    pub fn chunks(&self) -> Option<&[Id]> {
        match &self.kind {
            Kind::File { chunks, .. }
            | Kind::Large {
                bytes: Bytes::Chunks(chunks),
                ..
            } => Some(chunks),
            _ => None,
        }
    }

    pub fn kept(&self) -> Option<u64> {
        if let Kind::Large {
            bytes: Bytes::LargeFiles(number),
            ..
        } = self.kind
        {
            Some(number)
        } else {
            None
        }
    }

    /// `None` unless it is a regular file.
    pub fn size(&self) -> Option<u64> {
        if let Kind::File { size, .. } | Kind::Large { size, .. } = self.kind {
            Some(size)
        } else {
            None
        }
    }

    pub fn is_cache(&self) -> bool {
        self.left_out() == Some(Reason::Cache)
    }

    /// Why it cannot be brought back, if it cannot.
    pub fn why_not_stored(&self) -> Option<Reason> {
        let is_too_large = matches!(
            self.kind,
            Kind::Large {
                bytes: Bytes::NotStored,
                ..
            }
        );
        self.left_out().or(is_too_large.then_some(Reason::TooLarge))
    }

    pub fn listing(&self) -> Option<Id> {
        if let Kind::Folder(id) = self.kind {
            Some(id)
        } else {
            None
        }
    }

    pub fn left_out(&self) -> Option<Reason> {
        if let Kind::LeftOut(reason) = self.kind {
            Some(reason)
        } else {
            None
        }
    }
}

impl Reason {
    pub fn explain(self) -> &'static str {
        match self {
            Self::Ignored => "an ignored folder",
            Self::TooLarge => "too large to keep",
            Self::TooDeep => "nested too deep to keep",
            Self::Unreadable => "unreadable",
            Self::Cache => "a cache",
        }
    }
}

pub(super) fn is_folder(node: Option<&Node>) -> bool {
    node.is_some_and(|node| node.listing().is_some())
}

/// Whether a user would see no difference. What two folders hold is not compared.
pub(super) fn is_same(a: Option<&Node>, b: Option<&Node>) -> bool {
    let (Some(a), Some(b)) = (a, b) else {
        return a.is_none() && b.is_none();
    };
    a.mode == b.mode && has_same_contents(a, b)
}

pub(super) fn has_same_contents(a: &Node, b: &Node) -> bool {
    if let (Some(a), Some(b)) = (a.chunks(), b.chunks()) {
        return a == b;
    }
    match (&a.kind, &b.kind) {
        (Kind::LeftOut(_), _) | (_, Kind::LeftOut(_)) => a.stamp == b.stamp,
        (Kind::Folder(_), Kind::Folder(_)) => true,
        (Kind::Large { .. }, _) | (_, Kind::Large { .. }) => a.identity == b.identity,
        _ => a.kind == b.kind,
    }
}

/// Whether a file is still in a state. One that an undo has copied back is another file, with the
/// same size and time.
pub(super) fn is_still(current: Option<&Node>, state: Option<&Node>) -> bool {
    let outline = |node: &Node| match node.kind {
        Kind::Large { size, modified, .. } => Some((size, modified, node.mode)),
        _ => None,
    };
    let is_unread = [current, state]
        .into_iter()
        .any(|node| node.and_then(Node::chunks).is_none());
    is_same(current, state)
        || (is_unread
            && current
                .and_then(outline)
                .is_some_and(|now| Some(now) == state.and_then(outline)))
}

/// Puts a node into `files`, or takes it out.
pub(super) fn put(files: &mut Files, path: &Path, node: Option<&Node>) {
    match node {
        Some(node) => files.insert(path.into(), node.clone()),
        None => files.remove(path),
    };
}

pub(super) fn below<'a>(
    files: &'a Files,
    folder: &Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a Node)> {
    let later = files.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
    later.take_while(move |(path, _)| path.starts_with(folder))
}

/// What differs, each folder before what it holds.
pub(super) fn differences(old: &Files, new: &Files) -> Vec<Change> {
    let paths = old
        .keys()
        .chain(new.keys().filter(|path| !old.contains_key(*path)));
    let mut paths: Vec<_> = paths
        .filter(|path| !is_same(old.get(*path), new.get(*path)))
        .collect();
    paths.sort();
    let change = |path: &PathBuf| Change {
        path: path.clone(),
        before: old.get(path).cloned(),
        after: new.get(path).cloned(),
    };
    paths.into_iter().map(change).collect()
}

pub(super) fn find<'a>(listing: &'a Listing, name: &OsStr) -> Option<&'a Node> {
    listing
        .binary_search_by(|(entry, _)| entry.as_os_str().cmp(name))
        .ok()
        .map(|place| &listing[place].1)
}
