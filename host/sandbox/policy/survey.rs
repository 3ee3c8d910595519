//! Finds files anywhere in a project, however large. A later look lists only the folders that have changed.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Tells one state of a file or folder from the next.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp {
    inode: u64,
    changed: Duration,
}

impl Stamp {
    /// `None` if it is so new that another change could get the same time.
    pub fn of(file: &Metadata) -> Option<Self> {
        let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
        let tick = if file.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        (changed + tick < SystemTime::UNIX_EPOCH.elapsed().ok()?).then_some(Self { inode: file.ino(), changed })
    }
}

pub(crate) struct Survey {
    /// Whether to give a file or link.
    wants: fn(&Path) -> bool,
    enters: fn(&Path) -> bool,
    listings: HashMap<PathBuf, Listing>,
    /// The folders that the last look could not list.
    pub closed: Vec<PathBuf>,
}

#[derive(Default)]
struct Listing {
    stamp: Option<Stamp>,
    wanted: Vec<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Survey {
    pub fn new(wants: fn(&Path) -> bool, enters: fn(&Path) -> bool) -> Self {
        Self { wants, enters, listings: HashMap::new(), closed: Vec::new() }
    }

    /// It follows no link.
    pub fn look(&mut self, roots: &[PathBuf]) -> Vec<PathBuf> {
        let mut earlier = std::mem::take(&mut self.listings);
        self.closed.clear();
        let mut found = Vec::new();
        let mut left = roots.to_vec();
        while let Some(folder) = left.pop() {
            let Some(metadata) = folder.symlink_metadata().ok().filter(Metadata::is_dir) else { continue };
            let stamp = Stamp::of(&metadata);
            let unchanged = earlier.remove(&folder).filter(|listing| stamp.is_some() && listing.stamp == stamp);
            let listing = unchanged.unwrap_or_else(|| self.list(&folder, stamp));
            found.extend_from_slice(&listing.wanted);
            left.extend_from_slice(&listing.folders);
            self.listings.insert(folder, listing);
        }
        found
    }

    fn list(&mut self, folder: &Path, stamp: Option<Stamp>) -> Listing {
        // Listing takes the right to read, and looking at an entry that to search.
        let Ok(entries) = std::fs::read_dir(folder.join(".")) else {
            self.closed.push(folder.into());
            return Listing::default();
        };
        let mut listing = Listing { stamp, ..Listing::default() };
        for entry in entries.flatten() {
            let path = folder.join(entry.file_name());
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                listing.folders.extend(Some(path).filter(|path| (self.enters)(path)));
            } else if (self.wants)(&path) {
                listing.wanted.push(path);
            }
        }
        listing
    }
}

/// `root` and all that lies below it, with the type of each. It follows no link.
pub(crate) fn walk(root: &Path) -> impl Iterator<Item = ignore::DirEntry> + use<> {
    ignore::WalkBuilder::new(root).standard_filters(false).build().flatten()
}
