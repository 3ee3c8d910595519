//! Makes the wanted files a tree again: each needs its folder, whichever side has removed or
//! replaced that.

use std::path::Path;

use super::state::UndoPlan;
use crate::tree::{Node, below, is_folder};

const IN_USE: &str = "a folder that holds other files now";

impl UndoPlan<'_> {
    pub(super) fn keep_folders_in_use(&mut self) {
        let touched = std::mem::take(&mut self.touched);
        for path in touched.iter().rev() {
            if is_folder(self.wanted.get(path)) || below(&self.wanted, path).next().is_none() {
                continue;
            }
            let holds_only_caches = below(&self.wanted, path).all(|(_, node)| node.is_cache());
            if holds_only_caches || (self.wanted.contains_key(path) && self.overrides(path)) {
                self.caches.retain(|cache| !cache.starts_with(path));
                self.remove_below(path);
            } else if let Some(folder) = self.now.get(path).filter(|now| is_folder(Some(now))) {
                self.wanted.insert(path.clone(), folder.clone());
                if folder.git_depth.is_none() {
                    self.left
                        .retain(|(inner, why)| !(inner.starts_with(path) && why == IN_USE));
                    self.left.insert((path.clone(), IN_USE.into()));
                }
            }
        }
        for path in &touched {
            if self.wanted.contains_key(path) {
                self.provide_folders_above(path);
            }
        }
    }

    fn provide_folders_above(&mut self, path: &Path) {
        let folders: Vec<_> = path
            .ancestors()
            .skip(1)
            .filter(|folder| folder.parent().is_some())
            .collect();
        for folder in folders.into_iter().rev() {
            if is_folder(self.wanted.get(folder)) {
                continue;
            }
            if self.wanted.contains_key(folder) && !self.overrides(folder) {
                self.remove_below(folder);
                return;
            }
            let old = self.now.get(folder).filter(|node| node.listing().is_some());
            self.wanted
                .insert(folder.into(), old.cloned().unwrap_or(Node::folder(0o755)));
        }
    }
}
