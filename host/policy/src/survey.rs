//! Finds files anywhere in a project, however large. A later look lists only the folders that have
//! changed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tidecell_core::home::write_atomically;

/// With fewer folders, listing them again is quicker than storing their listings.
const WORTH_STORING: usize = 200;

/// Tells one state of a file or folder from the next.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    inode: u64,
    changed: Duration,
}

impl Stamp {
    /// `None` if it is so new that another change could get the same time.
    pub fn of(file: &Metadata) -> Option<Self> {
        let changed = Duration::new(
            file.ctime().try_into().ok()?,
            file.ctime_nsec().try_into().ok()?,
        );
        let tick = if file.ctime_nsec() == 0 {
            Duration::from_secs(2)
        } else {
            Duration::from_millis(20)
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?;
        if changed + tick >= now {
            return None;
        }
        Some(Self {
            inode: file.ino(),
            changed,
        })
    }
}

pub struct Survey {
    /// Whether to give a file or link.
    wants: fn(&Path) -> bool,
    enters: fn(&Path) -> bool,
    listings: HashMap<OsString, Listing>,
    /// How many folders the last look had to list.
    listed: usize,
    /// The folders that the last look could not list.
    pub closed: Vec<PathBuf>,
}

/// The entries of one folder, by name.
#[derive(Default, Serialize, Deserialize)]
struct Listing {
    stamp: Option<Stamp>,
    wanted: Vec<OsString>,
    folders: Vec<OsString>,
}

impl Survey {
    pub fn new(wants: fn(&Path) -> bool, enters: fn(&Path) -> bool) -> Self {
        Self {
            wants,
            enters,
            listings: HashMap::new(),
            listed: 0,
            closed: Vec::new(),
        }
    }

    /// It follows no link.
    pub fn look(&mut self, roots: &[PathBuf]) -> Vec<PathBuf> {
        let mut earlier = std::mem::take(&mut self.listings);
        self.listings.reserve(earlier.len());
        self.listed = 0;
        self.closed.clear();
        let mut found = Vec::new();
        let mut pending = roots.to_vec();
        while let Some(folder) = pending.pop() {
            let Some(metadata) = folder.symlink_metadata().ok().filter(Metadata::is_dir) else {
                continue;
            };
            let stamp = Stamp::of(&metadata);
            let known = earlier.remove(folder.as_os_str());
            let unchanged = known.filter(|listing| stamp.is_some() && listing.stamp == stamp);
            let listing = unchanged.unwrap_or_else(|| self.list(&folder, stamp));
            found.extend(listing.wanted.iter().map(|name| folder.join(name)));
            pending.extend(listing.folders.iter().map(|name| folder.join(name)));
            self.listings.insert(folder.into(), listing);
        }
        found
    }

    /// A first look, which starts from the listings that an earlier run has left in `cache`.
    pub(super) fn look_with_cache(&mut self, root: &Path, cache: &Path) -> Vec<PathBuf> {
        let stored = std::fs::read(cache)
            .ok()
            .and_then(|bytes| postcard::from_bytes(&bytes).ok());
        self.listings = stored.unwrap_or_default();
        let found = self.look(&[root.into()]);
        if self.listed >= WORTH_STORING
            && let Ok(bytes) = postcard::to_allocvec(&self.listings)
        {
            // Without it, the next run lists them again.
            let _ = write_atomically(cache, &bytes);
        }
        found
    }

    fn list(&mut self, folder: &Path, stamp: Option<Stamp>) -> Listing {
        self.listed += 1;
        // With the `.`, this also fails without the search permission that the entries need.
        let Ok(entries) = std::fs::read_dir(folder.join(".")) else {
            self.closed.push(folder.into());
            return Listing::default();
        };
        let mut listing = Listing {
            stamp,
            ..Listing::default()
        };
        for entry in entries.flatten() {
            let name = entry.file_name();
            let path = folder.join(&name);
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if (self.enters)(&path) {
                    listing.folders.push(name);
                }
            } else if (self.wants)(&path) {
                listing.wanted.push(name);
            }
        }
        listing
    }
}

/// `root` and all that lies below it, with the type of each. It follows no link.
pub fn walk(root: &Path) -> impl Iterator<Item = ignore::DirEntry> + use<> {
    ignore::WalkBuilder::new(root)
        .standard_filters(false)
        .build()
        .flatten()
}
