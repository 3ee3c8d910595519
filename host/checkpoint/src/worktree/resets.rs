//! Finds where the work has only thrown away what the user had not committed, as `git checkout .`,
//! `git stash` and `git clean` do. In a copy those look harmless, and a merge must keep them so.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::base::Base;
use super::entry::Kind;
use super::git::{Git, fields, path_of};
use super::merge::Work;
use super::repository::Start;

pub(super) fn find(
    copy: &Path,
    target: &Path,
    start: &Start,
    base: &Base,
    work: &Work,
) -> Result<BTreeSet<PathBuf>> {
    let git = Git::new(target);
    let mut rewritten = Vec::new();
    let mut deleted = Vec::new();
    for (path, version) in work {
        let old = base.version(path)?;
        match version {
            None if old.as_ref().is_some_and(|old| !old.entry.is_folder()) => deleted.push(path),
            Some(new)
                if new.entry.kind == Kind::File
                    && !old.as_ref().is_some_and(|old| old.has_contents_of(new)) =>
            {
                rewritten.push(path)
            }
            _ => {}
        }
    }
    let committed = match start.refs.get("HEAD") {
        Some(commit) => objects_of(&git, commit, rewritten.iter().chain(&deleted).copied())?,
        None => HashMap::new(),
    };

    let mut resets = git.ignored(deleted.iter().copied())?;
    let in_copy = Git::on_files(copy, target)?;
    let has_stashed = git.refs_of(copy)?.get("refs/stash") != start.refs.get("refs/stash");
    deleted.retain(|path| !committed.contains_key(*path) && !resets.contains(*path));
    if !deleted.is_empty() && (has_stashed || !has_untracked_left(&in_copy, base, work)?) {
        for path in deleted {
            if !is_moved(path, base, work)? {
                resets.insert(path.clone());
            }
        }
    }

    rewritten.retain(|path| committed.contains_key(*path));
    let hashes = in_copy.for_paths(&["hash-object", "--"], rewritten.iter().copied())?;
    for (path, hash) in rewritten
        .into_iter()
        .zip(hashes.split(|byte| *byte == b'\n'))
    {
        if committed.get(path).is_some_and(|object| object == hash) {
            resets.insert(path.clone());
        }
    }
    Ok(resets)
}

/// Whether any of the user's untracked files is untouched, as none is after a `git clean`.
fn has_untracked_left(in_copy: &Git, base: &Base, work: &Work) -> Result<bool> {
    let untracked = in_copy.bytes(&["ls-files", "-z", "--others", "--exclude-standard"])?;
    Ok(fields(&untracked).map(path_of).any(|path| {
        let old = base.entries.get(&path);
        old.is_some_and(|old| !old.is_folder()) && !work.contains_key(&path)
    }))
}

/// Whether a deleted file's contents are at another path now.
fn is_moved(path: &Path, base: &Base, work: &Work) -> Result<bool> {
    let mut written = work.values().flatten();
    let old = base.version(path)?.filter(|old| old.entry.bytes > 0);
    Ok(old.is_some_and(|old| written.any(|new| new.has_contents_of(&old))))
}

/// The ids of those of these files that a commit has.
fn objects_of<'a>(
    git: &Git,
    commit: &str,
    paths: impl Iterator<Item = &'a PathBuf>,
) -> Result<HashMap<PathBuf, Vec<u8>>> {
    let listed = git.for_paths(&["ls-tree", "-z", commit, "--"], paths)?;
    let parse = |line: &[u8]| {
        let (facts, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
        let object = facts.rsplit(|byte| *byte == b' ').next()?;
        Some((path_of(&path[1..]), object.to_vec()))
    };
    Ok(fields(&listed).filter_map(parse).collect())
}
