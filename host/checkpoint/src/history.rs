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

pub(super) struct History<'a> {
    pub store: &'a Store,
    /// For the present state, which only unfinished work needs.
    pub reader: Option<Reader<'a>>,
}

fn top(path: &Path, node: Option<&Node>) -> Listing {
    node.map(|node| (path.into(), node.clone()))
        .into_iter()
        .collect()
}

/// Whether it has changed anything, or may have.
fn has_effect(row: &Row) -> bool {
    row.after
        .as_ref()
        .is_none_or(|after| !is_same(row.before.as_ref(), after.as_ref()))
}

impl History<'_> {
    /// In their order.
    pub fn episodes(&self, work: &[Work]) -> Result<Vec<Episode>> {
        let mut episodes = Vec::new();
        for work in work {
            match work {
                Work::Journal(name) => {
                    episodes.extend(self.of_journal(self.store.rows_of(self.store.find(name)?)?)?)
                }
                Work::Snapshots {
                    before,
                    after,
                    is_cut_short,
                    writable,
                } => {
                    let load = |name: &String| self.store.listing(Some(self.store.find(name)?));
                    let mut episode =
                        self.between(load(before)?, after.as_ref().map(load).transpose()?)?;
                    let could_write =
                        |change: &Change| writable.iter().any(|own| change.path.starts_with(own));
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
        let meanwhile = |own: &Row, path: &Path| -> Vec<&Row> {
            by_path
                .get(path)
                .into_iter()
                .flatten()
                .copied()
                .filter(|other| other.overlaps(own))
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
                    for other in others
                        .iter()
                        .filter(|other| other.kind == RowKind::Window && other.overlaps(row))
                    {
                        self.share(episode, other)?;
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
                self.reader.context(NeedsReader)?.look(
                    &row.path,
                    depth,
                    Need::Compare,
                    row.before.as_ref(),
                )?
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
        self.between(
            top(&row.path, row.before.as_ref()),
            row.after
                .as_ref()
                .map(|after| top(&row.path, after.as_ref())),
        )
    }

    /// With no `after`, up to now.
    fn between(&self, before: Listing, after: Option<Listing>) -> Result<Episode> {
        let is_unfinished = after.is_none();
        let after = after.map_or_else(|| self.now(&before), Ok)?;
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
    fn share(&self, episode: &mut Episode, other: &Row) -> Result<()> {
        let theirs = if other.after.is_some() {
            Some(self.of_window(other)?.paths())
        } else {
            None
        };
        let is_shared = |path: &PathBuf| {
            theirs
                .as_ref()
                .map_or(path.starts_with(&other.path), |theirs| {
                    theirs.contains(path)
                })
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
        self.changes.retain(
            |Change {
                 path,
                 before,
                 after,
             }| {
                let rows = rows_at(path);
                let mut state = Some(before);
                for row in &rows {
                    state = state
                        .filter(|state| is_same(state.as_ref(), row.before.as_ref()))
                        .and(row.after.as_ref());
                }
                let is_theirs = !rows.is_empty()
                    && state.is_some_and(|state| is_same(state.as_ref(), after.as_ref()));
                if !rows.is_empty() && !is_theirs {
                    self.shared.insert(path.clone());
                }
                !is_theirs
            },
        );
    }
}
