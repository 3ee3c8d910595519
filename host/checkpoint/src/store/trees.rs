//! Reads and compares stored trees.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;

use super::objects::Store;
use crate::tree::{Change, Files, Id, Listing, NO_LISTING, Node, find, is_same};

impl Store {
    pub fn listing(&self, id: Option<Id>) -> Result<Listing> {
        id.filter(|id| *id != NO_LISTING)
            .map_or(Ok(Listing::new()), |id| self.load(id))
    }

    /// All that a snapshot holds.
    pub fn files(&self, top: &Listing) -> Result<Files> {
        let all = self.changes(&Listing::new(), top)?;
        Ok(all
            .into_iter()
            .filter_map(|change| Some((change.path, change.after?)))
            .collect())
    }

    /// What differs between two snapshots, each folder before what it holds.
    pub fn changes(&self, before: &Listing, after: &Listing) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        self.compare(Path::new(""), before, after, &mut changes)?;
        Ok(changes)
    }

    fn compare(
        &self,
        folder: &Path,
        before: &Listing,
        after: &Listing,
        changes: &mut Vec<Change>,
    ) -> Result<()> {
        let names: BTreeSet<_> = before.iter().chain(after).map(|(name, _)| name).collect();
        for name in names {
            let path = folder.join(name);
            let old = find(before, name);
            let new = find(after, name);
            if !is_same(old, new) {
                changes.push(Change {
                    path: path.clone(),
                    before: old.cloned(),
                    after: new.cloned(),
                });
            }
            let old_listing = old.and_then(Node::listing);
            let new_listing = new.and_then(Node::listing);
            // What was in a folder that was left out is not known, so nothing in it is new.
            if old_listing != new_listing && old.and_then(Node::left_out).is_none() {
                self.compare(
                    &path,
                    &self.listing(old_listing)?,
                    &self.listing(new_listing)?,
                    changes,
                )?;
            }
        }
        Ok(())
    }
}
