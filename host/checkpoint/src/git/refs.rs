//! A repository's refs by their values. Git moves them between loose files and `packed-refs`, or
//! between tables, as it likes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::reftable::Reftable;
use crate::store::Store;
use crate::tree::{Files, below};

const PACKED: &str = "packed-refs";

/// By name, as in `refs/heads/main`. A reftable holds `HEAD` too.
pub(crate) fn read(store: &Store, files: &Files, git: &Path) -> BTreeMap<PathBuf, String> {
    if let Some(table) = Reftable::read(store, files, git) {
        return table.values();
    }
    let mut refs = BTreeMap::new();
    for line in store.text(files.get(&git.join(PACKED))).lines() {
        if let Some((value, name)) = line.split_once(' ').filter(|(_, name)| is_name(name)) {
            refs.insert(name.into(), value.into());
        }
    }
    for (path, node) in below(files, &git.join("refs")).filter(|(_, node)| node.size().is_some()) {
        refs.extend(
            path.strip_prefix(git)
                .map(|name| (name.into(), store.text(Some(node)).trim_end().into())),
        );
    }
    refs
}

/// A command may have written the list, and a name becomes a path.
fn is_name(name: &str) -> bool {
    name.starts_with("refs/")
        && name
            .split('/')
            .all(|part| !part.is_empty() && !part.starts_with('.'))
}

/// Sets each ref, or removes it, where refs are files.
pub(crate) fn write(
    store: &Store,
    files: &mut Files,
    git: &Path,
    refs: &BTreeMap<PathBuf, Option<String>>,
) -> Result<()> {
    let file = |text: &str, depth: usize| store.put_file(text.as_bytes(), depth.try_into().ok());
    for (name, value) in refs {
        match value {
            Some(value) => files.insert(
                git.join(name),
                file(&format!("{value}\n"), name.iter().count())?,
            ),
            None => files.remove(&git.join(name)),
        };
    }
    let packed = store.text(files.get(&git.join(PACKED)));
    let mut kept = String::new();
    let mut is_removed = false;
    for line in packed.split_inclusive('\n') {
        // A line with `^` goes with the one before it.
        if let Some((_, name)) = line.trim_end().split_once(' ') {
            is_removed = refs.get(Path::new(name)) == Some(&None);
        }
        if !is_removed {
            kept += line;
        }
    }
    if kept != packed {
        files.insert(git.join(PACKED), file(&kept, 1)?);
    }
    Ok(())
}

pub(crate) fn head(store: &Store, files: &Files, git: &Path) -> String {
    let in_table = Reftable::read(store, files, git)
        .and_then(|table| table.values().remove(Path::new("HEAD")));
    in_table.unwrap_or_else(|| store.text(files.get(&git.join("HEAD"))).trim_end().into())
}

/// The branch of each worktree, with that worktree's git folder.
pub(crate) fn checked_out(
    store: &Store,
    files: &Files,
    git: &Path,
) -> BTreeSet<(PathBuf, PathBuf)> {
    let worktrees = git.join("worktrees");
    let linked = below(files, &worktrees)
        .map(|(path, _)| &**path)
        .filter(|path| path.parent() == Some(&worktrees));
    let branch = |worktree: &Path| {
        let head = head(store, files, worktree);
        let name = head.strip_prefix("ref: ")?;
        Some((name.into(), worktree.into()))
    };
    linked.chain([git]).filter_map(branch).collect()
}
