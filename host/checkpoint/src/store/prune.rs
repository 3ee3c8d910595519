//! Removes what is too old to be undone.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tidecell_core::sync::lock;

use super::objects::{Store, now};
use crate::tree::{Id, Kind, Node};

const KEPT_FOR: Duration = Duration::from_secs(30 * 86_400);
const MOST_KEPT: u32 = 200;
/// Pruning reads every listing, so it waits until this many are due.
const PRUNED_AT_ONCE: u32 = 20;

/// What is still needed.
#[derive(Default)]
struct Used {
    /// A file may hold the very bytes of a listing, so the two kinds are told apart.
    listings: HashSet<Id>,
    others: HashSet<Id>,
    kept: HashSet<u64>,
}

impl Store {
    pub fn prune(&self) -> Result<()> {
        if !self.remove_due_roots()? {
            return Ok(());
        }
        let used = self.used()?;
        for id in self.column::<Id>("SELECT id FROM objects")? {
            if !used.listings.contains(&id) && !used.others.contains(&id) {
                lock(&self.connection)
                    .prepare_cached("DELETE FROM objects WHERE id = ?")?
                    .execute([id])?;
            }
        }
        let kept: HashSet<_> = used
            .kept
            .iter()
            .map(|number| self.kept.path(*number))
            .collect();
        for entry in self
            .kept
            .folder
            .read_dir()?
            .flatten()
            .filter(|entry| !kept.contains(&entry.path()))
        {
            let _ = std::fs::remove_file(entry.path());
        }
        Ok(())
    }

    fn remove_due_roots(&self) -> Result<bool> {
        let oldest = now() - KEPT_FOR.as_millis() as i64;
        let due = "FROM roots WHERE time < ? OR rowid NOT IN (SELECT rowid FROM roots ORDER BY \
                   rowid DESC LIMIT ?)";
        let connection = lock(&self.connection);
        if !connection
            .prepare(&format!("SELECT 1 {due}"))?
            .exists((oldest, MOST_KEPT + PRUNED_AT_ONCE))?
        {
            return Ok(false);
        }
        connection.execute(&format!("DELETE {due}"), (oldest, MOST_KEPT))?;
        connection.execute(
            "DELETE FROM journal WHERE work NOT IN (SELECT id FROM roots)",
            [],
        )?;
        connection.execute("DELETE FROM latest WHERE time < ?", [oldest])?;
        Ok(true)
    }

    fn used(&self) -> Result<Used> {
        let mut used = Used::default();
        used.others
            .extend(self.column::<Id>("SELECT id FROM roots")?);
        let trees = self.column::<Id>("SELECT id FROM roots WHERE is_tree")?;
        let mut left: Vec<_> = trees
            .into_iter()
            .map(|id| Node::new(Kind::Folder(id), 0))
            .collect();
        for node in self.column::<Vec<u8>>("SELECT node FROM latest")? {
            left.extend(postcard::from_bytes::<Node>(&node).ok());
        }
        for row in self.rows("1", [])? {
            left.extend(row.before.into_iter().chain(row.after.flatten()));
        }
        while let Some(node) = left.pop() {
            used.others.extend(node.chunks().unwrap_or_default());
            used.kept.extend(node.kept());
            if node.listing().is_some_and(|id| used.listings.insert(id)) {
                // One that is damaged must not stop all later work.
                left.extend(
                    self.listing(node.listing())
                        .unwrap_or_default()
                        .into_iter()
                        .map(|(_, node)| node),
                );
            }
        }
        Ok(used)
    }

    fn column<T: rusqlite::types::FromSql>(&self, query: &str) -> Result<Vec<T>> {
        Ok(lock(&self.connection)
            .prepare(query)?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }
}

/// Of the projects in which nothing has been done for as long as checkpoints are kept.
pub(crate) fn remove_unused_stores(folder: &Path) {
    let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let [file, log, index] =
            ["sqlite", "sqlite-wal", "sqlite-shm"].map(|end| entry.path().with_extension(end));
        let youngest = [&file, &log, &entry.path()]
            .into_iter()
            .filter_map(|path| age(path))
            .min();
        if youngest.is_some_and(|age| age > KEPT_FOR) {
            let _ = std::fs::remove_dir_all(file.with_extension("kept"));
            for path in [file, log, index] {
                let _ = std::fs::remove_file(path);
            }
        }
    }
}
