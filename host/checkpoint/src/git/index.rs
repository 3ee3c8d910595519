//! What a repository's index lists.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use gix_index::entry::Flags;
use gix_index::hash::Kind as Hash;
use gix_index::{Entry, State};
use tidecell_core::sync::lock;
use tidecell_policy::{open_real_file, read_real};

const MAX_INDEX_BYTES: u64 = 256 << 20;

/// `beside` reads a file of the same git folder, which a split index needs.
fn parse(bytes: &[u8], beside: impl Fn(&str) -> Option<Vec<u8>>) -> Option<State> {
    let options = gix_index::decode::Options { alloc_limit_bytes: Some(1 << 30), ..Default::default() };
    let decode = |hash| State::from_bytes(bytes, filetime::FileTime::zero(), hash, options).ok();
    // Nothing in the file says how long its digests are.
    let (index, _) = [Hash::Sha1, Hash::Sha256].into_iter().find_map(decode)?;
    let Some(link) = index.link() else { return Some(index) };
    // The library joins the two parts only from files.
    let (folder, shared) = (tempfile::tempdir().ok()?, format!("sharedindex.{}", link.shared_index_checksum));
    std::fs::write(folder.path().join(&shared), beside(&shared)?).ok()?;
    std::fs::write(folder.path().join("index"), bytes).ok()?;
    Some(gix_index::File::at(folder.path().join("index"), index.object_hash(), true, options).ok()?.into())
}

/// Whether two states of an index stage the same. Git also keeps file times in it.
pub(crate) fn stages_the_same(a: &[u8], b: &[u8], beside: impl Fn(&str) -> Option<Vec<u8>>) -> bool {
    let telling = Flags::STAGE_MASK | Flags::SKIP_WORKTREE | Flags::ASSUME_VALID | Flags::INTENT_TO_ADD;
    let staged = |bytes| {
        let index = parse(bytes, &beside)?;
        let entry = |entry: &Entry| (entry.path(&index).to_vec(), entry.id, entry.mode, entry.flags & telling);
        Some(index.entries().iter().map(entry).collect::<Vec<_>>())
    };
    staged(a).is_some_and(|a| Some(a) == staged(b))
}

/// By the root of each work tree. An index is read when it is first needed.
#[derive(Default)]
pub(crate) struct TrackedFiles {
    indexes: Mutex<HashMap<PathBuf, Option<State>>>,
    listed: Mutex<BTreeSet<PathBuf>>,
}

impl TrackedFiles {
    pub fn has_any_in(&self, folder: &Path) -> bool {
        let Some(root) = folder.parent().and_then(work_tree_of) else { return false };
        let mut prefix = folder.strip_prefix(root).unwrap_or(folder).as_os_str().as_encoded_bytes().to_vec();
        prefix.push(b'/');
        let mut indexes = lock(&self.indexes);
        let index = indexes.entry(root.into()).or_insert_with(|| read_index(root));
        index.as_ref().is_some_and(|index| index.prefixed_entries(prefix[..].into()).is_some())
    }

    /// The folders with tracked files whose names are `wanted`. Only the first call gives any.
    pub fn folders_named(&self, root: &Path, wanted: impl Fn(&str) -> bool) -> BTreeSet<PathBuf> {
        let mut found = BTreeSet::new();
        if !lock(&self.listed).insert(root.into()) {
            return found;
        }
        let mut indexes = lock(&self.indexes);
        let Some(index) = indexes.entry(root.into()).or_insert_with(|| read_index(root)) else { return found };
        let mut folders: Vec<_> = index
            .entries()
            .iter()
            .filter_map(|entry| Path::new(OsStr::from_bytes(entry.path(index))).parent())
            .collect();
        folders.dedup();
        let is_wanted = |folder: &&Path| folder.file_name().and_then(OsStr::to_str).is_some_and(&wanted);
        found.extend(folders.into_iter().flat_map(Path::ancestors).filter(is_wanted).map(|folder| root.join(folder)));
        found
    }
}

pub(crate) fn work_tree_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|root| root.join(".git").exists())
}

fn read_index(root: &Path) -> Option<State> {
    let pointer = String::from_utf8(read_real(&root.join(".git")).unwrap_or_default()).ok()?;
    let git = root.join(pointer.trim_end().strip_prefix("gitdir: ").unwrap_or(".git")).canonicalize().ok()?;
    let read = |name: &str| {
        let mut bytes = Vec::new();
        open_real_file(&git.join(name)).ok()?.take(MAX_INDEX_BYTES).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    };
    parse(&read("index")?, read)
}
