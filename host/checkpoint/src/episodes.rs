//! Reads from the journal what the work on a message has changed, and of what that is not certain.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::git::GitFolders;
use super::read::{Need, Reader};
use super::store::{Row, RowKind, Store};
use super::tree::{Change, Listing, Node, is_same};

/// The work on one message, as a session's log names it.
pub enum Work {
    Journal(String),
    /// Format 1 has a snapshot before it, and the next one that was taken.
    Snapshots {
        before: String,
        after: Option<String>,
        is_cut_short: bool,
        /// What its tools could write. Any other change was not its doing.
        writable: Vec<PathBuf>,
    },
}

/// Changes that were made together.
#[derive(Default)]
pub(super) struct Episode {
    /// A snapshot of the state before them, where they need one.
    pub context: Listing,
    pub changes: Vec<Change>,
    /// Whether each was announced. If not, anybody may have made one.
    pub is_announced: bool,
    /// Those that somebody else may have made.
    pub shared: BTreeSet<PathBuf>,
    /// Those whose end nobody saw. They have the present state in its place.
    pub unfinished: BTreeSet<PathBuf>,
    /// Whether they are unfinished only because the work goes on.
    pub is_running: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("the work is unfinished")]
pub(super) struct NeedsReader;

pub(super) struct EpisodeReader<'a> {
    pub store: &'a Store,
    /// For the present state, which only unfinished work needs.
    pub reader: Option<Reader<'a>>,
}

/// The top listing of a snapshot that has one root.
fn top(path: &Path, node: Option<&Node>) -> Listing {
    match node {
        Some(node) => vec![(path.into(), node.clone())],
        None => Listing::new(),
    }
}

/// Whether it has changed anything, or may have.
fn has_effect(row: &Row) -> bool {
    row.after
        .as_ref()
        .is_none_or(|after| !is_same(row.before.as_ref(), after.as_ref()))
}

impl EpisodeReader<'_> {
    /// In their order.
    pub fn episodes(&self, work: &[Work]) -> Result<Vec<Episode>> {
        let mut episodes = Vec::new();
        for work in work {
            match work {
                Work::Journal(name) => {
                    let id = self.store.find(name)?;
                    let rows = self.store.rows_of(id)?;
                    episodes.extend(self.of_journal(rows)?);
                }
                Work::Snapshots {
                    before,
                    after,
                    is_cut_short,
                    writable,
                } => {
                    let load = |name: &String| self.store.listing(Some(self.store.find(name)?));
                    let before = load(before)?;
                    let after = after.as_ref().map(load).transpose()?;
                    let mut episode = self.between(before, after)?;
                    let could_write =
                        |change: &Change| writable.iter().any(|root| change.path.starts_with(root));
                    episode
                        .changes
                        .retain(|change| change.part().is_some() || could_write(change));
                    if *is_cut_short {
                        episode.unfinished = episode.paths();
                    }
                    episodes.push(episode);
                }
            }
        }
        episodes.retain(|episode| !episode.changes.is_empty());
        Ok(episodes)
    }

    fn of_journal(&self, rows: Vec<Row>) -> Result<Vec<Episode>> {
        let (Some(first), Some(last)) = (rows.first(), rows.iter().map(Row::last_id).max()) else {
            return Ok(Vec::new());
        };
        let others = self.store.rows_of_others(first.run, first.id, last)?;
        let mut by_path: HashMap<&Path, Vec<&Row>> = HashMap::new();
        for row in others
            .iter()
            .filter(|row| row.kind == RowKind::Path && has_effect(row))
        {
            by_path.entry(&row.path).or_default().push(row);
        }
        let meanwhile = |row: &Row, path: &Path| -> Vec<&Row> {
            by_path
                .get(path)
                .into_iter()
                .flatten()
                .copied()
                .filter(|other| other.overlaps(row))
                .collect()
        };

        let mut units: BTreeMap<i64, Episode> = BTreeMap::new();
        let mut windows: Vec<(&Row, BTreeSet<PathBuf>)> = Vec::new();
        for row in &rows {
            let episode = units.entry(row.unit).or_insert_with(|| Episode {
                is_announced: true,
                ..Episode::default()
            });
            match row.kind {
                RowKind::Repository => episode.context = top(&row.path, row.before.as_ref()),
                RowKind::Window => {
                    *episode = self.of_window(row)?;
                    episode.leave_to_others(|path| meanwhile(row, path));
                    for other in &others {
                        if other.kind == RowKind::Window && other.overlaps(row) {
                            self.mark_shared(episode, other)?;
                        }
                    }
                    windows.push((row, episode.paths()));
                }
                // A window holds all that happened while it was open.
                RowKind::Path
                    if windows.iter().any(|(window, paths)| {
                        window.overlaps(row) && paths.contains(&row.path)
                    }) => {}
                RowKind::Path => {
                    if has_effect(row) && (row.is_shared || !meanwhile(row, &row.path).is_empty()) {
                        episode.shared.insert(row.path.clone());
                    }
                    self.add(episode, row)?;
                }
            }
            episode.is_running |= row.is_running;
        }
        Ok(units.into_values().collect())
    }

    fn add(&self, episode: &mut Episode, row: &Row) -> Result<()> {
        let after = match &row.after {
            Some(after) => after.clone(),
            None => {
                episode.unfinished.insert(row.path.clone());
                let depth = GitFolders::default().depth(&row.path);
                let reader = self.reader.context(NeedsReader)?;
                reader.look(&row.path, depth, Need::Compare, row.before.as_ref())?
            }
        };
        episode.changes.push(Change {
            path: row.path.clone(),
            before: row.before.clone(),
            after,
        });
        Ok(())
    }

    fn of_window(&self, row: &Row) -> Result<Episode> {
        let before = top(&row.path, row.before.as_ref());
        let after = row
            .after
            .as_ref()
            .map(|after| top(&row.path, after.as_ref()));
        self.between(before, after)
    }

    /// With no `after`, up to now.
    fn between(&self, before: Listing, after: Option<Listing>) -> Result<Episode> {
        let is_unfinished = after.is_none();
        let after = match after {
            Some(after) => after,
            None => self.now(&before)?,
        };
        let mut episode = Episode {
            changes: self.store.changes(&before, &after)?,
            context: before,
            ..Episode::default()
        };
        if is_unfinished {
            episode.unfinished = episode.paths();
        }
        Ok(episode)
    }

    fn now(&self, like: &Listing) -> Result<Listing> {
        let reader = self.reader.context(NeedsReader)?;
        let mut now = Listing::new();
        for (root, last) in like {
            let snapshot =
                reader.snapshot_after(Some(last), root.as_ref(), last.git_depth, Need::Compare)?;
            now.extend(top(root.as_ref(), snapshot.root.as_ref()));
        }
        Ok(now)
    }

    /// What has changed in another session's window too may be either's.
    fn mark_shared(&self, episode: &mut Episode, other: &Row) -> Result<()> {
        let theirs = if other.after.is_some() {
            Some(self.of_window(other)?.paths())
        } else {
            None
        };
        let is_shared = |path: &PathBuf| match &theirs {
            Some(theirs) => theirs.contains(path),
            None => path.starts_with(&other.path),
        };
        episode
            .shared
            .extend(episode.paths().into_iter().filter(is_shared));
        Ok(())
    }
}

impl Episode {
    fn paths(&self) -> BTreeSet<PathBuf> {
        self.changes
            .iter()
            .map(|change| change.path.clone())
            .collect()
    }

    /// Drops the changes that other sessions' rows explain in full. Those that they explain in part
    /// are shared.
    fn leave_to_others<'a>(&mut self, rows_at: impl Fn(&Path) -> Vec<&'a Row>) {
        self.changes.retain(|change| {
            let rows = rows_at(&change.path);
            if rows.is_empty() {
                return true;
            }
            if explain_in_full(&rows, change) {
                return false;
            }
            self.shared.insert(change.path.clone());
            true
        });
    }
}

/// Whether the rows, one after another, lead from the state before a change to the one after it.
fn explain_in_full(rows: &[&Row], change: &Change) -> bool {
    let mut state = change.before.as_ref();
    for row in rows {
        let Some(after) = &row.after else {
            return false;
        };
        if !is_same(state, row.before.as_ref()) {
            return false;
        }
        state = after.as_ref();
    }
    is_same(state, change.after.as_ref())
}
