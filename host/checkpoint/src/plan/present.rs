//! The present state of all that a plan must know.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use crate::read::{Need, Reader};
use crate::tree::{Change, Files, Node, is_folder};
use crate::{database, disk};

/// The changed paths, the folders above them, and whatever belongs with them or is in their way.
pub(crate) fn present<'a>(
    reader: Reader,
    changes: impl Iterator<Item = &'a Change>,
) -> Result<Files> {
    let mut changes: Vec<_> = changes.collect();
    let repositories: BTreeSet<_> = changes
        .iter()
        .filter_map(|change| change.outer_git_folder())
        .collect();
    let mut now = Files::new();
    for git in &repositories {
        if let Some(root) = reader.snapshot(git, Some(0), Need::Compare)?.root {
            now.extend(reader.store.files(&vec![(git.into(), root)])?);
        }
    }

    let mut seen = BTreeSet::new();
    let mut look = |now: &mut Files, path: &Path, last: Option<&Node>| {
        if !now.contains_key(path) && seen.insert(path.to_owned()) {
            let found = reader.look(path, None, Need::Compare, last)?;
            now.extend(found.map(|node| (path.into(), node)));
        }
        anyhow::Ok(())
    };
    // The latest change knows the file best.
    changes.reverse();
    for change in &changes {
        look(&mut now, &change.path, change.after.as_ref())?;
    }
    for Change { path, before, .. } in &changes {
        for other in database::files(database::main_file(path)) {
            look(&mut now, &other, None)?;
        }
        // Any entry keeps a folder from being removed. One that must give way to a file goes with
        // all that it holds.
        let mut folders = vec![path.clone()];
        while !is_folder(before.as_ref())
            && let Some(folder) = folders.pop()
        {
            let entries = if is_folder(now.get(&folder)) {
                disk::entries(&folder)
            } else {
                Vec::new()
            };
            for inner in &entries {
                look(&mut now, inner, None)?;
            }
            if before.is_some() {
                folders.extend(entries);
            }
        }
        for folder in path
            .ancestors()
            .skip(1)
            .filter(|folder| folder.parent().is_some())
        {
            look(&mut now, folder, None)?;
            // A file tool's change is recorded in a cache too.
            if let Some(cache) = now.get_mut(folder).filter(|node| node.is_cache()) {
                *cache = Node::folder(cache.mode);
            }
        }
    }
    Ok(now)
}
