//! Makes the installs in a copy lead to its own sources.
//!
//! Bubblewrap shows the copy at the project's path. This serves the other sandboxes, and the user's
//! own shell and editor.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tidecell_core::worktree::moved;
use tidecell_policy::read_real;

use super::base::Version;
use super::copying::{copy_entry, write_entry};
use super::entry::{Entry, Kind};
use super::listing::Listing;

pub(super) struct Relocation<'a> {
    /// The paths under which installs know the project.
    pub old: Vec<&'a Path>,
    pub new: &'a Path,
}

impl Relocation<'_> {
    /// Copies an entry of a cache.
    pub fn copy(&self, from: &Path, to: &Path, entry: &Entry) -> io::Result<()> {
        if let Kind::Link(target) = &entry.kind {
            let relocate = |target: PathBuf, old: &&Path| moved(&target, old, self.new);
            let kind = Kind::Link(self.old.iter().fold(target.into(), relocate).into());
            return copy_entry(from, to, &Entry { kind, ..*entry });
        }
        if !entry.is_small_file() || !may_name_project(from) {
            return copy_entry(from, to, entry);
        }
        let mut contents = Version::of(from, entry.clone())?.contents;
        if !contents.contains(&0) {
            for old in &self.old {
                contents = replace_path(&contents, old, self.new);
            }
        }
        write_entry(to, entry, &contents)
    }
}

/// Leaves out Cargo's fingerprints of what has the project's path compiled in, so that this is
/// built again. Cargo does not notice by itself that such a path has changed.
pub(super) fn forget_pinned_builds(cache: &mut Listing) {
    let mut pinned = HashSet::new();
    for path in cache.files.keys() {
        if path.extension().is_some_and(|extension| extension == "d")
            && let Some(hash) = hash_in(path.file_stem())
            && read_real(&cache.root.join(path)).is_ok_and(|inputs| has_pinned_path(&inputs))
        {
            pinned.insert(hash.to_owned());
        }
    }
    cache.files.retain(|path, _| {
        let unit = path
            .iter()
            .skip_while(|name| *name != ".fingerprint")
            .nth(1);
        hash_in(unit).is_none_or(|hash| !pinned.contains(hash))
    });
}

/// Cargo names each unit of a build `NAME-HASH`.
fn hash_in(name: Option<&OsStr>) -> Option<&str> {
    Some(name?.to_str()?.rsplit_once('-')?.1)
}

/// `inputs` is the compiler's list of the files and variables that a unit has read.
fn has_pinned_path(inputs: &[u8]) -> bool {
    let variables = inputs.split(|byte| *byte == b'\n');
    let mut variables = variables.filter_map(|line| line.strip_prefix(b"# env-dep:CARGO_"));
    variables.any(|variable| {
        let is_path = [&b"MANIFEST_"[..], b"BIN_EXE_", b"TARGET_TMPDIR"]
            .iter()
            .any(|name| variable.starts_with(name));
        // A downloaded package stays where it is.
        is_path && memchr::memmem::find(variable, b"/registry/src/").is_none()
    })
}

/// Whether a file is a launcher, or tells Python where an editable install's sources are.
fn may_name_project(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_in = |folder: &str| file.parent().is_some_and(|parent| parent.ends_with(folder));
    let is_editable =
        name.ends_with(".pth") || name.ends_with(".egg-link") || name.contains("editable");
    is_in("bin") || is_in(".bin") || name == "pyvenv.cfg" || (is_in("site-packages") && is_editable)
}

/// Replaces `old` where it is a whole path or the start of one.
fn replace_path(text: &[u8], old: &Path, new: &Path) -> Vec<u8> {
    let old = old.as_os_str().as_bytes();
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let mut replaced = Vec::new();
    let mut done = 0;
    for start in memchr::memmem::find_iter(text, old) {
        let end = start + old.len();
        if !text[..start].last().is_some_and(is_in_name) && !text.get(end).is_some_and(is_in_name) {
            replaced.extend(&text[done..start]);
            replaced.extend(new.as_os_str().as_bytes());
            done = end;
        }
    }
    replaced.extend(&text[done..]);
    replaced
}
