//! Changes, as a user reads them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tidecell_core::event::FileChange;

use super::checkpoints::Checkpoints;
use super::episodes::{EpisodeReader, NeedsReader, Work};
use super::git::GitPart;
use super::store::{LockWait, Store};
use super::tree::{Change, Kind, Node, Reason, is_same};

/// Only unfinished work needs the store's lock, and somebody is waiting to read about it.
const PATIENCE: Duration = Duration::from_secs(2);

impl Checkpoints {
    /// What `work` has changed, and whether it has touched the repository too.
    pub fn describe(&self, work: &[Work], most_read: usize) -> Result<(Vec<FileChange>, bool)> {
        let lock_wait = &LockWait::at_most(PATIENCE);
        let store = &self.open(lock_wait)?;
        let journal = EpisodeReader {
            store,
            reader: None,
        };
        let episodes = match journal.episodes(work) {
            Err(error) if error.is::<NeedsReader>() => {
                self.reading(store, lock_wait, |reader| {
                    let journal = EpisodeReader {
                        store,
                        reader: Some(reader),
                    };
                    journal.episodes(work)
                })?
            }
            episodes => episodes?,
        };
        let changes: Vec<_> = episodes
            .into_iter()
            .flat_map(|episode| episode.changes)
            .collect();
        let has_git = touches_repository(&changes);
        Ok((describe(store, changes, most_read)?, has_git))
    }
}

/// The changes come in their order. Only the first `most_read` files have their lines compared.
/// A file that somebody else has changed in between is listed once for each part of the work.
pub(super) fn describe(
    store: &Store,
    changes: Vec<Change>,
    most_read: usize,
) -> Result<Vec<FileChange>> {
    let mut files = Vec::new();
    for (path, parts) in join_by_path(changes) {
        for (old, new) in parts {
            if !is_same(old.as_ref(), new.as_ref()) {
                let may_read = files.len() < most_read;
                files.push(describe_file(store, path.clone(), old, new, may_read)?);
            }
        }
    }
    Ok(files)
}

/// A file's state before a part of the work, and after it.
type States = (Option<Node>, Option<Node>);

/// Joins the changes to a file wherever one starts from the state that the last has left.
fn join_by_path(changes: Vec<Change>) -> BTreeMap<PathBuf, Vec<States>> {
    let is_file = |node: &Node| {
        node.listing().is_none()
            && !matches!(node.left_out(), Some(Reason::Cache | Reason::Ignored))
    };
    let mut by_path: BTreeMap<PathBuf, Vec<States>> = BTreeMap::new();
    for change in changes
        .into_iter()
        .filter(|change| change.part().is_none() && is_real(change))
    {
        let old = change.before.filter(is_file);
        let new = change.after.filter(is_file);
        let parts = by_path.entry(change.path).or_default();
        match parts
            .last_mut()
            .filter(|(_, end)| is_same(end.as_ref(), old.as_ref()))
        {
            Some((_, end)) => *end = new,
            None => parts.push((old, new)),
        }
    }
    by_path
}

fn describe_file(
    store: &Store,
    path: PathBuf,
    old: Option<Node>,
    new: Option<Node>,
    may_read: bool,
) -> Result<FileChange> {
    let nodes = || old.iter().chain(&new);
    let left_out = nodes().find_map(Node::left_out);
    let is_large = nodes().any(|node| matches!(node.kind, Kind::Large { .. }));
    let is_link = nodes().any(|node| matches!(node.kind, Kind::Link(_)));
    let is_read = may_read && left_out.is_none() && !is_large;
    let read = |node: &Node| {
        if is_read {
            store.contents(node)
        } else {
            Ok(Vec::new())
        }
    };
    let before = old.as_ref().map(read).transpose()?;
    let after = new.as_ref().map(read).transpose()?;
    let mut change = FileChange::new(path, before.as_deref(), after.as_deref());
    if let Some(reason) = left_out {
        change.note = Some(format!("{}, which undo does not cover", reason.explain()));
    } else if is_large {
        change.note = Some("too large to compare".into());
    } else if is_link {
        change.note = Some("a link".into());
        change.inexact = true;
    } else if let Some((old, new)) = old.zip(new).filter(|(old, new)| old.mode != new.mode) {
        let mode = format!("mode {:o} to {:o}", old.mode, new.mode);
        change.note = Some(match change.note {
            Some(note) => format!("{note}, {mode}"),
            None => mode,
        });
    }
    Ok(change)
}

/// The journal also has rows for files that were opened and left as they were.
fn is_real(change: &Change) -> bool {
    !is_same(change.before.as_ref(), change.after.as_ref())
}

/// Whether a branch, a tag, `HEAD` or the config differs.
pub(super) fn touches_repository(changes: &[Change]) -> bool {
    let is_file = |change: &&Change| {
        change
            .before
            .iter()
            .chain(&change.after)
            .any(|node| node.listing().is_none())
    };
    let mut files = changes
        .iter()
        .filter(|change| is_file(change) && is_real(change));
    files.any(|change| {
        matches!(
            change.part(),
            Some(GitPart::Ref | GitPart::RefTable | GitPart::Other)
        )
    })
}
