//! What a repository's index lists.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tidecell_core::sync::lock;
use tidecell_policy::git::work_tree_of;
use tidecell_policy::{open_real_file, read_real};

use super::index_file::{IndexEntry, parse};

const MAX_INDEX_BYTES: u64 = 256 << 20;

/// Whether two states of an index stage the same. Git also keeps file times in it.
pub(crate) fn stages_the_same(
    a: &[u8],
    b: &[u8],
    beside: impl Fn(&str) -> Option<Vec<u8>>,
) -> bool {
    parse(a, &beside).is_some_and(|a| Some(a) == parse(b, &beside))
}

/// By the root of each work tree. An index is read when it is first needed.
#[derive(Default)]
pub(crate) struct TrackedFiles {
    indexes: Mutex<HashMap<PathBuf, Option<Vec<IndexEntry>>>>,
    listed: Mutex<BTreeSet<PathBuf>>,
}

impl TrackedFiles {
    pub fn has_any_in(&self, folder: &Path) -> bool {
        let Some(root) = folder.parent().and_then(work_tree_of) else {
            return false;
        };
        let mut prefix = folder
            .strip_prefix(root)
            .unwrap_or(folder)
            .as_os_str()
            .as_encoded_bytes()
            .to_vec();
        prefix.push(b'/');
        let mut indexes = lock(&self.indexes);
        let index = indexes
            .entry(root.into())
            .or_insert_with(|| read_index(root));
        let entries = index.as_deref().unwrap_or_default();
        let first = entries.partition_point(|entry| entry.path < prefix);
        entries
            .get(first)
            .is_some_and(|entry| entry.path.starts_with(&prefix))
    }

    /// The folders with tracked files whose names are `wanted`. Only the first call gives any.
    pub fn folders_named(&self, root: &Path, wanted: impl Fn(&str) -> bool) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        if !lock(&self.listed).insert(root.into()) {
            return found;
        }
        let mut indexes = lock(&self.indexes);
        let Some(index) = indexes
            .entry(root.into())
            .or_insert_with(|| read_index(root))
        else {
            return found;
        };
        let mut folders: Vec<_> = index
            .iter()
            .filter_map(|entry| Path::new(OsStr::from_bytes(&entry.path)).parent())
            .collect();
        folders.dedup();
        let is_wanted = |folder: &&Path| {
            folder
                .file_name()
                .and_then(OsStr::to_str)
                .is_some_and(&wanted)
        };
        found.extend(
            folders
                .into_iter()
                .flat_map(Path::ancestors)
                .filter(is_wanted)
                .map(|folder| root.join(folder)),
        );
        found
    }
}

fn read_index(root: &Path) -> Option<Vec<IndexEntry>> {
    let pointer = String::from_utf8(read_real(&root.join(".git")).unwrap_or_default()).ok()?;
    let target = pointer.trim_end().strip_prefix("gitdir: ");
    let git = root.join(target.unwrap_or(".git")).canonicalize().ok()?;
    let read = |name: &str| {
        let mut bytes = Vec::new();
        open_real_file(&git.join(name))
            .ok()?
            .take(MAX_INDEX_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(bytes)
    };
    parse(&read("index")?, read)
}
