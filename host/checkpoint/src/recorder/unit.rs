//! Rows that open and close together: a file alone, a database with the files beside it, or all of
//! a git folder.
//!
//! They close as soon as their change is over, so that what anybody does afterwards is not taken
//! for the work's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use tidecell_policy::{SystemCall, is_being_written};

use crate::git::GitFolders;
use crate::read::{Need, Reader};
use crate::store::{RowKind, Signature};
use crate::tree::{Node, has_same_contents, is_same};
use crate::{database, disk};

/// A unit closes once it has been left alone for this long.
pub(super) const QUIET: Duration = Duration::from_millis(100);
/// A change that neither shows nor is known to be over has most likely failed, but may be waiting
/// for its turn. If it shows only after this long, its author is in doubt.
const LATE: Duration = Duration::from_millis(500);
/// A change that shows only after this long is somebody else's.
const TOO_LATE: Duration = Duration::from_secs(5);

/// What is the same for all paths of one change.
#[derive(Clone, Copy)]
pub(super) struct Opening<'a> {
    pub reader: Reader<'a>,
    pub signature: Signature,
    pub git: &'a GitFolders,
    pub call: u64,
    pub is_command: bool,
    pub is_swept: bool,
    /// Whether the call may have the file open already.
    pub may_hold: bool,
    pub system_call: Option<SystemCall>,
}

pub(super) struct Unit {
    first_row: Option<i64>,
    rows: BTreeMap<PathBuf, OpenRow>,
    pub calls: BTreeSet<u64>,
    /// When its latest change was let through.
    pub touched: Instant,
    pub is_repository: bool,
    pub is_swept: bool,
}

/// A change that may still be going on.
pub(super) struct UnfinishedChange<'a> {
    pub path: &'a Path,
    pub need: Need,
    pub is_by_command: bool,
}

struct OpenRow {
    id: i64,
    before: Option<Node>,
    after: Option<Node>,
    need: Need,
    is_by_command: bool,
    /// `None` if no change has been announced since the row opened.
    awaited: Option<Awaited>,
    /// Whether somebody else may be its author.
    is_shared: bool,
}

struct Awaited {
    /// The file's stamp before the change.
    stamp: Option<u64>,
    system_call: Option<SystemCall>,
    is_late: bool,
    /// What it will leave, if that is known beforehand.
    outcome: Option<Option<Node>>,
}

impl Awaited {
    /// Whether the change has been made, and somebody else has made another after it.
    fn is_overtaken(&self, path: &Path) -> bool {
        let Some(outcome) = &self.outcome else {
            return false;
        };
        let stat = disk::stat_real(path).ok();
        self.stamp != stat.as_ref().map(disk::stamp)
            && outcome.as_ref().map(|node| node.identity) != stat.as_ref().map(disk::identity)
    }
}

fn stamp(path: &Path) -> Option<u64> {
    disk::stat_real(path).ok().as_ref().map(disk::stamp)
}

impl Opening<'_> {
    fn look(&self, path: &Path, need: Need, last: Option<&Node>) -> Result<Option<Node>> {
        self.reader.look(path, self.git.depth(path), need, last)
    }

    fn outlasts(&self, node: Option<&Node>, path: &Path, need: Need) -> bool {
        node.is_none_or(|node| {
            disk::stat_real(path).map_or(true, |stat| self.reader.outlasts(node, &stat, need))
        })
    }
}

impl Unit {
    pub fn new(opening: Opening, repository: Option<&Path>) -> Result<Self> {
        let reader = opening.reader;
        let mut first_row = None;
        // Refs are taken back by their values, and may then need objects that git has pruned since.
        if let Some(git) = repository {
            let snapshot = reader.snapshot(git, Some(0), Need::Compare)?.root;
            let row = reader.store.open_row(
                opening.signature,
                None,
                RowKind::Repository,
                git,
                snapshot.as_ref(),
            )?;
            reader.store.close_row(row, snapshot.as_ref())?;
            first_row = Some(row);
        }
        Ok(Self {
            first_row,
            rows: BTreeMap::new(),
            calls: BTreeSet::new(),
            touched: Instant::now(),
            is_repository: repository.is_some(),
            is_swept: false,
        })
    }

    /// `None` if somebody else has changed it since it closed.
    pub fn reopened(self, opening: Opening) -> Result<Option<Self>> {
        for (path, row) in &self.rows {
            let now = opening.look(path, Need::Compare, row.after.as_ref())?;
            if !is_same(now.as_ref(), row.after.as_ref()) {
                return Ok(None);
            }
        }
        let store = opening.reader.store;
        for row in self.rows.values() {
            store.reopen_row(row.id, row.before.as_ref())?;
        }
        Ok(Some(self))
    }

    /// Says whether the file's first state will outlast the change. `key` is the unit's own path.
    pub fn touch(&mut self, opening: Opening, key: &Path, path: &Path, need: Need) -> Result<bool> {
        let has_writer = need != Need::Compare && is_being_written(path) == Some(true);
        let is_first = self.rows.values().all(|row| row.awaited.is_none());
        let files = database::files(key);
        let beside = || files.iter().filter(|file| *file != path && file.is_file());
        if !self.is_repository && beside().next().is_some() && database::could_be_on_disk(key) {
            for file in beside() {
                self.add(opening, file, Need::Compare)?;
            }
        }
        // A writer goes on changing a file that has only a second name in the store.
        let row_need = if has_writer {
            Need::ChangeInPlace
        } else {
            need
        };
        self.add(opening, path, row_need)?;
        if has_writer && is_first && need == Need::ChangeInPlace && !opening.may_hold {
            for row in self.rows.values_mut() {
                row.is_shared = true;
            }
        }
        let Some(row) = self.rows.get_mut(path) else {
            return Ok(true);
        };
        row.awaited = Some(Awaited {
            stamp: stamp(path),
            system_call: opening.system_call,
            is_late: false,
            outcome: None,
        });
        row.is_by_command &= opening.is_command;
        Ok(opening.outlasts(row.before.as_ref(), path, need)
            && !is_live(opening.reader, path, need))
    }

    fn add(&mut self, opening: Opening, path: &Path, need: Need) -> Result<()> {
        let Opening {
            reader,
            signature,
            is_command: is_by_command,
            ..
        } = opening;
        let Some(row) = self.rows.get_mut(path) else {
            let before = opening.look(path, need, None)?;
            let id = reader.store.open_row(
                signature,
                self.first_row,
                RowKind::Path,
                path,
                before.as_ref(),
            )?;
            self.first_row.get_or_insert(id);
            let is_shared = !self.is_repository && self.rows.values().any(|row| row.is_shared);
            let row = OpenRow {
                id,
                before,
                after: None,
                need,
                is_by_command,
                awaited: None,
                is_shared,
            };
            self.rows.insert(path.into(), row);
            return Ok(());
        };
        row.need = row.need.max(need);
        if opening.outlasts(row.before.as_ref(), path, need) && !is_live(reader, path, need) {
            return Ok(());
        }
        // An earlier change needed less of the file, or has moved a kept file here.
        let now = opening.look(path, need, None)?;
        if let Some(before) = &mut row.before
            && let Some(now) = now
            && has_same_contents(before, &now)
        {
            before.kind = now.kind;
            reader.store.reopen_row(row.id, Some(before))?;
        }
        Ok(())
    }

    /// Notes that the path is to get the file that is at `source` now, or with none to be removed.
    pub fn expect_outcome(
        &mut self,
        opening: Opening,
        path: &Path,
        source: Option<&Path>,
    ) -> Result<()> {
        if let Some(awaited) = self.rows.get_mut(path).and_then(|row| row.awaited.as_mut()) {
            let outcome = match source {
                Some(source) => {
                    let git_depth = opening.git.depth(path);
                    opening
                        .reader
                        .look(source, git_depth, Need::Compare, None)?
                }
                None => None,
            };
            awaited.outcome = Some(outcome);
        }
        Ok(())
    }

    pub fn is_overtaken(&self, path: &Path) -> bool {
        self.rows
            .get(path)
            .and_then(|row| row.awaited.as_ref())
            .is_some_and(|awaited| awaited.is_overtaken(path))
    }

    /// Whether its changes are over.
    pub fn is_quiet(&mut self) -> bool {
        let quiet_for = self.touched.elapsed();
        if quiet_for < QUIET || (self.is_swept && !self.calls.is_empty()) {
            return false;
        }
        // Any of a git folder's files would hold all the others open.
        let lock_wait = if self.is_repository {
            2 * LATE
        } else {
            TOO_LATE
        };
        let mut is_quiet = true;
        for (path, row) in &mut self.rows {
            // The system call is checked before the writers. Otherwise the call could open the file
            // between the two checks.
            let pending = row
                .awaited
                .as_mut()
                .filter(|awaited| !awaited.system_call.is_some_and(SystemCall::has_returned));
            if is_being_written(path) != Some(false) {
                is_quiet = false;
            } else if let Some(awaited) = pending.filter(|awaited| awaited.stamp == stamp(path)) {
                awaited.is_late = quiet_for > LATE;
                // Git tries to remove each folder that it may have emptied.
                is_quiet &=
                    quiet_for > lock_wait || (self.is_repository && disk::is_real_folder(path));
            }
        }
        is_quiet || self.calls.is_empty()
    }

    pub fn close(&mut self, reader: Reader, git: &GitFolders) -> Result<()> {
        for (path, row) in &mut self.rows {
            if row.before.as_ref().is_some_and(Node::is_cache) {
                reader.caches.forget(path);
            }
            // A folder shows that it is a cache only after its first few files.
            let is_in_new_cache =
                row.is_by_command && row.before.is_none() && reader.caches.around(path).is_some();
            let awaited = row.awaited.take();
            let came_late = awaited
                .as_ref()
                .is_some_and(|awaited| awaited.is_late && awaited.stamp != stamp(path));
            row.after = match awaited.filter(|awaited| awaited.is_overtaken(path)) {
                _ if is_in_new_cache => None,
                Some(awaited) => awaited.outcome.flatten(),
                None => reader.look(path, git.depth(path), Need::Compare, row.before.as_ref())?,
            };
            if row.is_shared || (came_late && !disk::is_real_folder(path)) {
                reader.store.share_row(row.id)?;
            }
            reader.store.close_row(row.id, row.after.as_ref())?;
        }
        Ok(())
    }

    pub fn unfinished(&self) -> impl Iterator<Item = UnfinishedChange<'_>> {
        let is_going_on = |path: &Path, awaited: &Awaited| {
            is_being_written(path) != Some(false)
                || (awaited.stamp == stamp(path) && !awaited.is_late)
        };
        let rows = self.rows.iter().filter(move |(path, row)| {
            row.awaited
                .as_ref()
                .is_some_and(|awaited| is_going_on(path, awaited))
        });
        rows.map(|(path, row)| UnfinishedChange {
            path: path.as_path(),
            need: row.need,
            is_by_command: row.is_by_command,
        })
    }
}

/// Whether a change in place would reach what the store keeps, perhaps for another name.
fn is_live(reader: Reader, path: &Path, need: Need) -> bool {
    need == Need::ChangeInPlace
        && disk::stat_real(path).is_ok_and(|stat| reader.store.kept.is_live(&stat))
}
