//! The tables that say who changed what.
//!
//! A row opens before a change and closes after it. Ids only grow, so its own id and the highest
//! one at its closing tell which rows were open at the same time, with no clock.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{OptionalExtension, Params};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use tidecell_core::sync::lock;

use super::objects::{Store, now};
use crate::tree::{Id, Node};

const HIGHEST_ID: &str = "(SELECT max(id) FROM journal)";

/// Whose a row is.
#[derive(Clone, Copy, Default)]
pub(crate) struct Signature {
    /// The work on one message.
    pub work: Id,
    pub run: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowKind {
    /// A path that a call announced.
    Path = 0,
    /// The snapshot of a git folder, as the other rows of its unit found it.
    Repository = 1,
    /// Two snapshots of a folder, around work that announced nothing.
    Window = 2,
}

pub(crate) struct Row {
    pub id: i64,
    pub run: i64,
    /// The first of the rows that opened and closed together with it.
    pub unit: i64,
    pub kind: RowKind,
    pub path: PathBuf,
    pub before: Option<Node>,
    /// `None` if the work still goes on, or was killed.
    pub after: Option<Option<Node>>,
    pub is_running: bool,
    /// Whether a program of somebody else's may have made the change.
    pub is_shared: bool,
    closed: Option<i64>,
}

impl Row {
    pub fn last_id(&self) -> i64 {
        self.closed.unwrap_or(i64::MAX)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.id <= other.last_id() && other.id <= self.last_id()
    }
}

fn path_of(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

fn is_alive(process: i32) -> bool {
    Pid::from_raw(process).is_some_and(|process| test_kill_process(process) != Err(Errno::SRCH))
}

impl Store {
    fn execute(&self, statement: &str, values: impl Params) -> Result<()> {
        lock(&self.connection)
            .prepare_cached(statement)?
            .execute(values)?;
        Ok(())
    }

    pub fn open_row(
        &self,
        by: Signature,
        unit: Option<i64>,
        kind: RowKind,
        path: &Path,
        before: Option<&Node>,
    ) -> Result<i64> {
        let path = path.as_os_str().as_bytes();
        let before = postcard::to_allocvec(&before)?;
        let values = (
            by.work,
            by.run,
            std::process::id(),
            unit,
            kind as u8,
            path,
            before,
        );
        let insert = "INSERT INTO journal (work, run, process, unit, kind, path, before) VALUES \
                      (?, ?, ?, ?, ?, ?, ?)";
        Ok(lock(&self.connection)
            .prepare_cached(insert)?
            .insert(values)?)
    }

    pub fn close_row(&self, id: i64, after: Option<&Node>) -> Result<()> {
        let update = format!("UPDATE journal SET after = ?, closed = {HIGHEST_ID} WHERE id = ?");
        self.execute(&update, (postcard::to_allocvec(&after)?, id))
    }

    pub fn reopen_row(&self, id: i64, before: Option<&Node>) -> Result<()> {
        let update = "UPDATE journal SET before = ?, after = NULL, closed = NULL WHERE id = ?";
        self.execute(update, (postcard::to_allocvec(&before)?, id))
    }

    pub fn share_row(&self, id: i64) -> Result<()> {
        self.execute("UPDATE journal SET is_shared = 1 WHERE id = ?", [id])
    }

    /// If their rows stayed open, all later work would seem to overlap with them. What those
    /// processes left stays unknown.
    pub fn close_rows_of_dead_processes(&self) -> Result<()> {
        let processes: Vec<i32> = {
            let connection = lock(&self.connection);
            let mut query = connection
                .prepare_cached("SELECT DISTINCT process FROM journal WHERE closed IS NULL")?;
            query
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?
        };
        let update = format!(
            "UPDATE journal SET closed = {HIGHEST_ID} WHERE closed IS NULL AND process = ?"
        );
        for process in processes {
            if !is_alive(process) {
                self.execute(&update, [process])?;
            }
        }
        Ok(())
    }

    pub fn rows_of(&self, work: Id) -> Result<Vec<Row>> {
        self.rows("work = ?", [work])
    }

    /// Those of other runs that were open at some time between two ids.
    pub fn rows_of_others(&self, run: i64, first: i64, last: i64) -> Result<Vec<Row>> {
        self.rows(
            "run != ? AND (closed >= ? OR closed IS NULL) AND id <= ?",
            (run, first, last),
        )
    }

    /// How many rows need each kept file.
    pub fn uses_of_kept(&self) -> Result<HashMap<u64, usize>> {
        let mut uses = HashMap::new();
        for number in self
            .rows("1", [])?
            .iter()
            .filter_map(|row| row.before.as_ref()?.kept())
        {
            *uses.entry(number).or_default() += 1;
        }
        Ok(uses)
    }

    pub(super) fn rows(&self, condition: &str, values: impl Params) -> Result<Vec<Row>> {
        let columns =
            "id, run, coalesce(unit, id), kind, path, before, after, closed, process, is_shared";
        let connection = lock(&self.connection);
        let mut query = connection.prepare(&format!(
            "SELECT {columns} FROM journal WHERE {condition} ORDER BY id"
        ))?;
        let read = |row: &rusqlite::Row| {
            let closed: Option<i64> = row.get(7)?;
            anyhow::Ok(Row {
                id: row.get(0)?,
                run: row.get(1)?,
                unit: row.get(2)?,
                kind: match row.get(3)? {
                    1 => RowKind::Repository,
                    2 => RowKind::Window,
                    _ => RowKind::Path,
                },
                path: path_of(row.get(4)?),
                before: postcard::from_bytes(row.get_ref(5)?.as_blob()?)?,
                after: row
                    .get_ref(6)?
                    .as_blob_or_null()?
                    .map(postcard::from_bytes)
                    .transpose()?,
                is_running: closed.is_none() && is_alive(row.get(8)?),
                is_shared: row.get(9)?,
                closed,
            })
        };
        query.query_and_then(values, read)?.collect()
    }

    /// A folder's last snapshot, which spares reading what has not changed.
    pub fn latest(&self, folder: &Path) -> Result<Option<Node>> {
        let connection = lock(&self.connection);
        let mut query = connection.prepare_cached("SELECT node FROM latest WHERE path = ?")?;
        let node: Option<Vec<u8>> = query
            .query_row([folder.as_os_str().as_bytes()], |row| row.get(0))
            .optional()?;
        Ok(node.and_then(|node| postcard::from_bytes(&node).ok()))
    }

    pub fn set_latest(&self, folder: &Path, node: &Node) -> Result<()> {
        let values = (
            folder.as_os_str().as_bytes(),
            postcard::to_allocvec(node)?,
            now(),
        );
        self.execute("INSERT OR REPLACE INTO latest VALUES (?, ?, ?)", values)
    }

    /// Every path that some work has changed. Of a command's changes in a cache, that is the cache.
    pub fn changed_paths(&self) -> Result<Vec<PathBuf>> {
        let connection = lock(&self.connection);
        let mut query = connection.prepare_cached("SELECT DISTINCT path FROM journal")?;
        Ok(query
            .query_map([], |row| row.get(0).map(path_of))?
            .collect::<Result<_, _>>()?)
    }

    /// The user's folders that some work has made look like caches.
    pub fn covered(&self) -> Result<BTreeSet<PathBuf>> {
        let connection = lock(&self.connection);
        let mut query = connection.prepare_cached("SELECT path FROM covered")?;
        Ok(query
            .query_map([], |row| row.get(0).map(path_of))?
            .collect::<Result<_, _>>()?)
    }

    pub fn cover(&self, folder: &Path) -> Result<()> {
        self.execute(
            "INSERT OR IGNORE INTO covered VALUES (?)",
            [folder.as_os_str().as_bytes()],
        )
    }
}
