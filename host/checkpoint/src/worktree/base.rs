//! The files with which a copy started, which is the third side of its merge.
//!
//! One file holds the contents of the small ones, then the list of all, and last where that starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use tidecell_core::sync::lock;
use tidecell_policy::open_real_file;

use super::entry::{Entry, Kind};
use super::listing::Entries;

const BASE_FILE: &str = ".base";
const CHUNK_BYTES: u64 = 1 << 20;

/// Each entry with its path, and with where its contents start.
type Index = Vec<(OsString, Entry, u64)>;

/// One side's state of a path.
#[derive(Clone)]
pub(super) struct Version {
    pub entry: Entry,
    /// Those of a small file. A large one is read from `place`.
    pub contents: Vec<u8>,
    /// `None` for one that is only remembered.
    pub place: Option<PathBuf>,
}

impl Version {
    /// What is at a real path now.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let read = || {
            Entry::at(path)?
                .map(|entry| Self::of(path, entry))
                .transpose()
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn of(path: &Path, mut entry: Entry) -> io::Result<Self> {
        let mut contents = Vec::new();
        if entry.is_small_file() {
            contents.reserve(entry.bytes as usize + 1);
            // One byte more tells of a file that has grown since it was listed.
            let most = super::entry::MAX_TEXT_BYTES + 1;
            open_real_file(path)?
                .take(most)
                .read_to_end(&mut contents)?;
            entry.bytes = contents.len() as u64;
        }
        Ok(Self {
            entry,
            contents,
            place: Some(path.into()),
        })
    }

    /// A small file like this one.
    pub fn with_contents(&self, contents: Vec<u8>) -> Self {
        Self {
            entry: Entry {
                bytes: contents.len() as u64,
                ..self.entry.clone()
            },
            contents,
            place: None,
        }
    }

    pub fn has_contents_of(&self, other: &Self) -> bool {
        let own = &self.entry;
        let others = &other.entry;
        if own.kind != others.kind || own.bytes != others.bytes {
            return false;
        }
        match (&self.place, &other.place) {
            _ if own.kind != Kind::File || own.is_small_file() => self.contents == other.contents,
            (Some(own), Some(others)) => have_same_bytes(own, others).unwrap_or(false),
            _ => own.modified == others.modified,
        }
    }
}

/// Whether two sides agree. `None` means that the path does not exist.
pub(super) fn is_same(one: Option<&Version>, other: Option<&Version>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => {
            let has_same_mode = one.entry.kind != Kind::File || one.entry.mode == other.entry.mode;
            has_same_mode && one.has_contents_of(other)
        }
        (one, other) => one.is_none() && other.is_none(),
    }
}

fn have_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let files = [open_real_file(one)?, open_real_file(other)?];
    loop {
        let mut chunks = [Vec::new(), Vec::new()];
        for (file, chunk) in files.iter().zip(&mut chunks) {
            file.take(CHUNK_BYTES).read_to_end(chunk)?;
        }
        if chunks[0] != chunks[1] || chunks[0].is_empty() {
            return Ok(chunks[0] == chunks[1]);
        }
    }
}

pub(super) struct Base {
    pub entries: Entries,
    starts: BTreeMap<PathBuf, u64>,
    file: File,
}

impl Base {
    /// That of the worktree whose records are in `folder`.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(BASE_FILE);
        let read = || {
            let file = File::open(&path)?;
            let mut start = [0; size_of::<u64>()];
            let end = file.metadata()?.len().saturating_sub(start.len() as u64);
            file.read_exact_at(&mut start, end)?;
            let start = u64::from_le_bytes(start);
            let mut index = vec![0; end.saturating_sub(start).try_into()?];
            file.read_exact_at(&mut index, start)?;
            anyhow::Ok(Self::new(file, postcard::from_bytes(&index)?))
        };
        read().with_context(|| {
            format!(
                "cannot read {}, without which no merge is safe. Take your changes from the copy \
                 beside it",
                path.display()
            )
        })
    }

    fn new(file: File, index: Index) -> Self {
        let mut base = Self {
            entries: Entries::new(),
            starts: BTreeMap::new(),
            file,
        };
        for (path, entry, start) in index {
            base.starts.insert(path.clone().into(), start);
            base.entries.insert(path.into(), entry);
        }
        base
    }

    pub fn version(&self, path: &Path) -> Result<Option<Version>> {
        let Some((entry, start)) = self.entries.get(path).zip(self.starts.get(path)) else {
            return Ok(None);
        };
        let mut contents = Vec::new();
        if entry.is_small_file() {
            contents.resize(entry.bytes as usize, 0);
            self.file.read_exact_at(&mut contents, *start)?;
        }
        Ok(Some(Version {
            entry: entry.clone(),
            contents,
            place: None,
        }))
    }
}

/// A base in the making, to which several threads can add.
pub(super) struct NewBase {
    draft: NamedTempFile,
    end: AtomicU64,
    index: Mutex<Index>,
}

impl NewBase {
    pub fn new(folder: &Path) -> Result<Self> {
        Ok(Self {
            draft: NamedTempFile::new_in(folder)?,
            end: AtomicU64::default(),
            index: Mutex::default(),
        })
    }

    pub fn add(&self, path: &Path, version: &Version) -> io::Result<()> {
        let start = self.end.fetch_add(version.contents.len() as u64, Relaxed);
        self.draft
            .as_file()
            .write_all_at(&version.contents, start)?;
        lock(&self.index).push((path.into(), version.entry.clone(), start));
        Ok(())
    }

    pub fn remove(&self, path: &Path) {
        lock(&self.index).retain(|(other, ..)| other != path);
    }

    /// Replaces the one before it.
    pub fn save(self) -> Result<()> {
        let start = self.end.into_inner();
        let mut index = postcard::to_allocvec(&*lock(&self.index))?;
        index.extend(start.to_le_bytes());
        self.draft.as_file().write_all_at(&index, start)?;
        let path = self.draft.path().with_file_name(BASE_FILE);
        self.draft.persist(path)?;
        Ok(())
    }
}
