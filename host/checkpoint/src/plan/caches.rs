//! A cache is not stored, but one that has only moved with its folder moves back.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::state::UndoPlan;
use crate::tree::{Change, Node};

impl UndoPlan<'_> {
    /// Notes a change to a cache, and says whether it is one.
    pub(super) fn note_cache(&mut self, change: &Change) -> bool {
        let Change {
            path,
            before,
            after,
        } = change;
        let was_file = before
            .as_ref()
            .is_some_and(|node| node.listing().is_none() && node.left_out().is_none());
        let states = [before.as_ref(), after.as_ref(), self.wanted.get(path)];
        if was_file || !states.into_iter().flatten().any(Node::is_cache) {
            return false;
        }
        self.caches.insert(path.clone());
        if let Some(cache) = before
            && cache.is_cache()
            && !self.wanted.contains_key(path)
        {
            self.vanished_caches.insert(cache.identity, path.clone());
        }
        true
    }

    /// Whether later work has changed a cache that holds this path, and so perhaps the path itself.
    pub(super) fn is_in_changed_cache(&self, path: &Path) -> bool {
        path.ancestors()
            .skip(1)
            .any(|folder| self.caches.contains(folder))
    }

    pub(super) fn move_caches_back(&mut self) {
        let caches = self.wanted.iter().filter(|(_, node)| node.is_cache());
        let present: HashMap<u64, PathBuf> = caches
            .map(|(path, node)| (node.identity, path.clone()))
            .collect();
        for (identity, old) in std::mem::take(&mut self.vanished_caches) {
            if let Some(new) = present.get(&identity)
                && !self.wanted.contains_key(&old)
                && let Some(cache) = self.wanted.remove(new)
            {
                self.caches.retain(|path| path != new && *path != old);
                self.touched.insert(old.clone());
                self.wanted.insert(old, cache);
            }
        }
    }
}
