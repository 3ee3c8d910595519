//! The last look at a plan's steps: none may write wrong bytes, or remove what could not be brought
//! back.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;

use super::git::GitPart;
use super::plan::UndoPlan;
use super::read::{Need, Reader};
use super::store::Store;
use super::tree::{Change, Node, has_same_contents};
use super::{database, disk};

/// Checks all that the steps would write, and drops those that would write wrong bytes. Gives their
/// paths.
pub(super) fn drop_damaged(
    store: &Store,
    plan: &mut UndoPlan,
    steps: &mut Vec<Change>,
) -> BTreeSet<PathBuf> {
    let mut damaged = BTreeSet::new();
    let mut remains = BTreeSet::new();
    for Change { path, after, .. } in steps.iter().filter(|step| is_damaged(store, step)) {
        let mut why = "damaged in the checkpoints".to_owned();
        let kept = after
            .as_ref()
            .and_then(Node::kept)
            .map(|number| store.kept.path(number));
        if let Some(kept) = kept
            && let Ok(stat) = rustix::fs::lstat(&kept)
        {
            why += &format!(". What is left of it is {}", kept.display());
            remains.insert(disk::identity(&stat));
        }
        plan.left.insert((path.clone(), why));
        damaged.insert(path.clone());
    }
    let groups: BTreeSet<_> = damaged
        .iter()
        .map(|path| database::main_file(path))
        .collect();
    // The work has only renamed that file, and somebody has changed it since.
    let is_remains = |step: &Change| {
        step.before
            .as_ref()
            .is_some_and(|old| remains.contains(&old.identity))
    };
    steps.retain(|step| !groups.contains(database::main_file(&step.path)) && !is_remains(step));
    damaged
}

fn is_damaged(store: &Store, step: &Change) -> bool {
    let Some(new) = &step.after else {
        return false;
    };
    if let Some(old) = &step.before
        && has_same_contents(old, new)
    {
        return false;
    }
    if new.kept().is_some() {
        let is_object = step.part() == Some(GitPart::Object);
        return !store.kept.is_intact(new, is_object);
    }
    let chunks = new.chunks().unwrap_or_default();
    chunks.iter().any(|id| store.get(*id).is_err())
}

/// So far, a large file has only been compared. A redo needs its bytes, and one that cannot be kept
/// is not removed.
pub(super) fn keep_what_goes(
    reader: Reader,
    plan: &mut UndoPlan,
    steps: &mut Vec<Change>,
) -> Result<()> {
    let is_unstored = |node: &Node| node.size().is_some() && node.why_not_stored().is_some();
    for Change {
        path,
        before,
        after,
    } in steps.iter_mut()
    {
        if let Some(old) = before.as_mut().filter(|old| is_unstored(old))
            && !after
                .as_ref()
                .is_some_and(|new| has_same_contents(old, new))
            && let Some(kept) = reader.look(path, old.git_depth, Need::SecondName, None)?
            && has_same_contents(old, &kept)
        {
            *old = kept.clone();
            plan.now.insert(path.clone(), kept);
        }
    }
    for step in steps.extract_if(.., |step| {
        step.after.is_none() && step.before.as_ref().is_some_and(is_unstored)
    }) {
        plan.left
            .insert((step.path, "too large to keep a copy of".into()));
    }
    Ok(())
}
