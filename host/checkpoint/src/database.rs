//! An SQLite database and the files beside it, which make sense only together.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tidecell_policy::open_real_file;

use super::store::Store;
use super::tree::Node;

const HEADER: &[u8; 16] = b"SQLite format 3\0";
/// An index of the write-ahead log, which even a reader changes and SQLite makes again.
const INDEX: &str = "-shm";
const ENDINGS: [&str; 3] = ["-wal", "-journal", INDEX];

/// The database that this would be, or belong to.
pub(super) fn main_file(path: &Path) -> &Path {
    let stem = ENDINGS
        .iter()
        .find_map(|ending| path.as_os_str().as_bytes().strip_suffix(ending.as_bytes()));
    stem.filter(|stem| !stem.ends_with(b"/"))
        .map_or(path, |stem| OsStr::from_bytes(stem).as_ref())
}

/// The main file comes first.
pub(super) fn files(main: &Path) -> [PathBuf; 4] {
    ["", ENDINGS[0], ENDINGS[1], ENDINGS[2]].map(|ending| {
        let mut path = main.as_os_str().to_owned();
        path.push(ending);
        path.into()
    })
}

pub(super) fn is_index(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(INDEX.as_bytes())
}

/// A new database is empty until its first commit.
pub(super) fn could_be_on_disk(main: &Path) -> bool {
    match main.symlink_metadata() {
        Ok(found) if found.is_file() && found.len() > 0 => {
            let mut start = [0; HEADER.len()];
            open_real_file(main)
                .and_then(|mut file| file.read_exact(&mut start))
                .is_ok()
                && start == *HEADER
        }
        found => found.is_err() || found.is_ok_and(|found| found.is_file()),
    }
}

pub(super) fn could_be(store: &Store, main: &Node) -> bool {
    match main.chunks() {
        Some([first, ..]) => store
            .get(*first)
            .is_ok_and(|bytes| bytes.starts_with(HEADER)),
        _ => main.size().is_some() || main.left_out().is_some(),
    }
}
