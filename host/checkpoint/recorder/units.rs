//! The journal's rows for announced changes. A row closes as soon as its change is over, so that what anybody does
//! to the file afterwards is not taken for the work's.
//!
//! Rows open and close by the unit: a file alone, a database with the files beside it, or all of a git folder.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::checkpoint::git::{GitFolders, GitPart};
use crate::checkpoint::read::{Need, Reader};
use crate::checkpoint::store::{RowKind, Signature};
use crate::checkpoint::tree::{Node, Reason, has_same_contents, is_same};
use crate::checkpoint::{database, disk};
use crate::sandbox::policy::is_being_written;

/// A unit closes once it has been left alone for this long.
pub(super) const QUIET: Duration = Duration::from_millis(100);
/// A change that does not show yet may have failed, or its process may be waiting for its turn.
const QUIET_IF_UNCHANGED: Duration = Duration::from_secs(5);

/// What is the same for all paths of one change.
#[derive(Clone, Copy)]
pub(super) struct Opening<'a> {
    pub reader: Reader<'a>,
    pub signature: Signature,
    pub git: &'a GitFolders,
    pub call: u64,
    pub is_command: bool,
    pub is_swept: bool,
}

/// By the unit's own path.
#[derive(Default)]
pub(super) struct Units {
    open: HashMap<PathBuf, Unit>,
    /// The work on a message often comes back to a file, whose first state is then all that must be kept.
    closed: HashMap<PathBuf, Unit>,
}

struct Unit {
    first_row: Option<i64>,
    rows: BTreeMap<PathBuf, OpenRow>,
    calls: BTreeSet<u64>,
    touched: Instant,
    is_repository: bool,
    is_swept: bool,
}

struct OpenRow {
    id: i64,
    before: Option<Node>,
    after: Option<Node>,
    need: Need,
    /// The file's stamp before the latest change. `None` if the row is only there for its unit's sake.
    awaited: Option<Option<u64>>,
    is_by_command: bool,
}

impl Units {
    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Opens the path's row, and says whether its first state will outlast the change.
    pub fn open(&mut self, opening: Opening, path: &Path, need: Need) -> Result<bool> {
        let git = opening.git.locate(path);
        let part = GitPart::of(path, git.map(|(_, depth)| depth));
        if part == Some(GitPart::Draft) {
            return Ok(true);
        }
        let is_swept = opening.is_swept || self.open.get(path).is_some_and(|unit| unit.is_swept);
        // Git takes locks even to read, which is not worth a snapshot.
        let repository = git.map(|(folder, _)| folder).filter(|_| !is_swept && part != Some(GitPart::Lock));
        let main = Some(database::main_file(path)).filter(|main| *main == path || database::could_be_on_disk(main));
        let key = repository.or(main).unwrap_or(path);

        let mut unit = match self.open.remove(key) {
            Some(unit) => unit,
            None => self.reopened(opening, key)?.map_or_else(|| Unit::new(opening, repository), Ok)?,
        };
        unit.calls.insert(opening.call);
        unit.touched = Instant::now();
        unit.is_swept |= is_swept;
        let is_safe = unit.touch(opening, key, path, need);
        self.open.insert(key.into(), unit);
        is_safe
    }

    /// The unit as it was, unless somebody else has changed it since.
    fn reopened(&mut self, opening: Opening, key: &Path) -> Result<Option<Unit>> {
        let Some(unit) = self.closed.remove(key) else { return Ok(None) };
        for (path, row) in &unit.rows {
            if !is_same(opening.look(path, Need::Compare, row.after.as_ref())?.as_ref(), row.after.as_ref()) {
                return Ok(None);
            }
        }
        unit.rows.values().try_for_each(|row| opening.reader.store.reopen_row(row.id, row.before.as_ref()))?;
        Ok(Some(unit))
    }

    /// The open units whose changes are over.
    pub fn quiet(&self) -> Vec<PathBuf> {
        self.open.iter().filter(|(_, unit)| unit.is_quiet()).map(|(key, _)| key.clone()).collect()
    }

    /// Gives the units that no other call has touched.
    pub fn release(&mut self, call: u64) -> Vec<PathBuf> {
        let is_left = |(key, unit): (&PathBuf, &mut Unit)| {
            (unit.calls.remove(&call) && unit.calls.is_empty()).then(|| key.clone())
        };
        self.open.iter_mut().filter_map(is_left).collect()
    }

    pub fn all_open(&self) -> Vec<PathBuf> {
        self.open.keys().cloned().collect()
    }

    pub fn close(&mut self, reader: Reader, git: &GitFolders, keys: &[PathBuf]) -> Result<()> {
        for key in keys {
            if let Some(unit) = self.open.get_mut(key) {
                unit.close(reader, git)?;
            }
        }
        for (key, unit) in keys.iter().filter_map(|key| self.open.remove_entry(key)) {
            // Its snapshot would no longer be true.
            if !unit.is_repository {
                self.closed.insert(key, Unit { calls: BTreeSet::new(), ..unit });
            }
        }
        Ok(())
    }

    /// Later changes get rows of their own.
    pub fn forget_closed(&mut self) {
        self.closed.clear();
    }

    /// Ends the open rows, and goes on with new ones for another message, as a file may be held open for days.
    pub fn hand_over(&mut self, reader: Reader, git: &GitFolders, signature: Signature) -> Result<()> {
        let keys: Vec<_> = self.open.iter().filter(|(_, unit)| !unit.is_swept).map(|(key, _)| key.clone()).collect();
        let mut pending = Vec::new();
        for unit in keys.iter().filter_map(|key| self.open.get(key)) {
            for (path, row) in unit.rows.iter().filter(|(_, row)| row.awaited.is_some()) {
                let opening =
                    |&call| Opening { reader, signature, git, call, is_command: row.is_by_command, is_swept: false };
                pending.extend(unit.calls.iter().map(|call| (opening(call), path.clone(), row.need)));
            }
        }
        self.close(reader, git, &keys)?;
        self.forget_closed();
        pending.into_iter().try_for_each(|(opening, path, need)| self.open(opening, &path, need).map(drop))
    }
}

impl Opening<'_> {
    fn look(&self, path: &Path, need: Need, last: Option<&Node>) -> Result<Option<Node>> {
        self.reader.look(path, self.git.depth(path), need, last)
    }
}

impl Unit {
    fn new(Opening { reader, signature, .. }: Opening, repository: Option<&Path>) -> Result<Self> {
        let mut first_row = None;
        // Refs are taken back by their values, and may then need objects that git has pruned since.
        if let Some(git) = repository {
            let snapshot = reader.snapshot(git, Some(0), Need::Removal)?.root;
            let row = reader.store.open_row(signature, None, RowKind::Repository, git, snapshot.as_ref())?;
            reader.store.close_row(row, snapshot.as_ref())?;
            first_row = Some(row);
        }
        let (rows, calls) = Default::default();
        Ok(Self {
            first_row,
            rows,
            calls,
            touched: Instant::now(),
            is_repository: repository.is_some(),
            is_swept: false,
        })
    }

    fn touch(&mut self, opening: Opening, key: &Path, path: &Path, need: Need) -> Result<bool> {
        let files = database::files(key);
        let beside = || files.iter().filter(|file| *file != path && file.is_file());
        if !self.is_repository && beside().next().is_some() && database::could_be_on_disk(key) {
            for file in beside() {
                self.add(opening, file, Need::Compare)?;
            }
        }
        let stat = disk::stat_real(path).ok();
        let is_safe = self.add(opening, path, need)?;
        if let Some(row) = self.rows.get_mut(path) {
            // Keeping a file may give it a second name, and so a new stamp.
            let is_linked = row.before.as_ref().is_some_and(|before| before.kept().is_some());
            let stat = if is_linked { disk::stat_real(path).ok() } else { stat };
            row.awaited = Some(stat.as_ref().map(disk::stamp));
            row.is_by_command &= opening.is_command;
        }
        Ok(is_safe)
    }

    fn add(&mut self, opening: Opening, path: &Path, need: Need) -> Result<bool> {
        let Opening { reader, signature, is_command, .. } = opening;
        let stat = disk::stat_real(path).ok();
        let outlasts =
            |node: &Option<Node>| node.as_ref().zip(stat).is_none_or(|(node, stat)| reader.outlasts(node, &stat, need));
        let Some(row) = self.rows.get_mut(path) else {
            let before = opening.look(path, need, None)?;
            let id = reader.store.open_row(signature, self.first_row, RowKind::Path, path, before.as_ref())?;
            self.first_row.get_or_insert(id);
            let is_safe = before.is_none() || is_safe(reader, before.as_ref(), path, need);
            self.rows.insert(
                path.into(),
                OpenRow { id, before, after: None, need, awaited: None, is_by_command: is_command },
            );
            return Ok(is_safe);
        };
        row.need = row.need.max(need);
        let is_live = need == Need::ChangeInPlace && stat.is_some_and(|stat| reader.store.kept.is_live(&stat));
        if outlasts(&row.before) && !is_live {
            return Ok(true);
        }
        // An earlier change needed less of the file, or has moved a kept file here.
        let now = opening.look(path, need, None)?;
        if let Some((before, now)) = row.before.as_mut().zip(now.as_ref())
            && has_same_contents(before, now)
        {
            before.kind = now.kind.clone();
            reader.store.reopen_row(row.id, Some(before))?;
        }
        Ok(is_safe(reader, now.as_ref(), path, need))
    }

    fn is_quiet(&self) -> bool {
        let quiet_for = self.touched.elapsed();
        let is_over = |(path, row): (&PathBuf, &OpenRow)| {
            let shows = row.awaited != Some(disk::stat_real(path).ok().as_ref().map(disk::stamp));
            let is_folder = row.before.as_ref().is_some_and(|before| before.size().is_none());
            (shows || quiet_for > QUIET_IF_UNCHANGED || (is_folder && self.is_repository))
                && is_being_written(path) == Some(false)
        };
        let is_held_for_sweep = self.is_swept && !self.calls.is_empty();
        quiet_for > QUIET && !is_held_for_sweep && (self.calls.is_empty() || self.rows.iter().all(is_over))
    }

    fn close(&mut self, reader: Reader, git: &GitFolders) -> Result<()> {
        for (path, row) in &mut self.rows {
            // A folder shows that it is a cache only after its first few files.
            let is_in_new_cache = row.is_by_command && row.before.is_none() && reader.caches.around(path).is_some();
            if row.before.as_ref().and_then(Node::left_out) == Some(Reason::Cache) {
                reader.caches.forget(path);
            }
            row.after = match is_in_new_cache {
                true => None,
                false => reader.look(path, git.depth(path), Need::Compare, row.before.as_ref())?,
            };
            reader.store.close_row(row.id, row.after.as_ref())?;
        }
        Ok(())
    }
}

fn is_safe(reader: Reader, node: Option<&Node>, path: &Path, need: Need) -> bool {
    node.zip(disk::stat_real(path).ok()).is_none_or(|(node, stat)| reader.outlasts(node, &stat, need))
}
