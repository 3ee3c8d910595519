//! Which paths a change reaches, and what each must outlast.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use tidecell_policy::{Author, Touch};

use crate::disk;
use crate::git::{GitFolders, GitPart};
use crate::read::{Need, Reader};
use crate::unlock::Unlocked;

/// The files that have several names, by device and inode.
pub(super) type HardLinks = HashMap<(u64, u64), Vec<PathBuf>>;

pub(super) struct Targets<'a> {
    reader: Reader<'a>,
    author: Author<'a>,
    /// Looked for once in a call, if it changes such a file.
    links: &'a mut Option<HardLinks>,
    pub paths: Vec<(PathBuf, Need)>,
    /// Set if all of the change is in this cache.
    pub cache: Option<PathBuf>,
}

impl<'a> Targets<'a> {
    pub fn of(
        touch: &Touch,
        reader: Reader<'a>,
        author: Author<'a>,
        links: &'a mut Option<HardLinks>,
    ) -> Self {
        let mut targets = Self {
            reader,
            author,
            links,
            paths: Vec::new(),
            cache: None,
        };
        let [from, to] = touch.paths();
        if targets.is_recorded(from) && from != to {
            reader.caches.expect_change(from, false);
        }
        if targets.is_recorded(to) {
            let may_create =
                !matches!(touch, Touch::Remove(_) | Touch::Chmod(_) | Touch::Retime(_));
            reader.caches.expect_change(to, may_create);
        }
        match touch {
            Touch::Create(_) if exists(to) => {}
            Touch::Move(..) if !author.could_move(from) => targets.add(to, Need::Removal),
            Touch::Remove(_) | Touch::Move(..) if is_missing(from) => {}
            Touch::Create(_) | Touch::Replace(_) | Touch::Remove(_) => {
                targets.add(to, Need::Removal)
            }
            Touch::Write(_) => targets.add_all_names(to, Need::ChangeInPlace),
            Touch::Chmod(_) => targets.add_all_names(to, Need::Compare),
            Touch::Retime(_) => targets.add_retime(to),
            Touch::Move(..) => targets.add_move(from, to),
            Touch::Link(..) => targets.add_link(from, to),
        }
        if let Some(cache) = targets.cache_around(to)
            && from.starts_with(cache)
            && !reader.caches.has_cover_in(cache)
        {
            targets.cache = Some(cache.into());
        }
        targets
    }

    fn cache_around<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        self.reader
            .caches
            .around(path)
            .filter(|cache| self.author.is_command && self.author.covers(cache))
    }

    fn is_recorded(&self, path: &Path) -> bool {
        self.author.covers(path) && self.cache_around(path).is_none()
    }

    /// Of a cache only its own folder is recorded, so that an undo can name it.
    fn add(&mut self, path: &Path, need: Need) {
        if self.author.covers(path) {
            let target = self
                .cache_around(path)
                .map_or((path.into(), need), |cache| (cache.into(), Need::Compare));
            self.paths.push(target);
        }
    }

    fn add_all_names(&mut self, path: &Path, need: Need) {
        self.add(path, need);
        let Some(file) = hard_linked_file(path) else {
            return;
        };
        let is_kept = disk::stat_real(path).is_ok_and(|stat| self.reader.store.kept.is_live(&stat));
        if !self.is_recorded(path) || file.nlink() - u64::from(is_kept) < 2 {
            return;
        }
        let links = self.links.take().unwrap_or_else(|| self.find_links());
        if let Some(names) = links.get(&(file.dev(), file.ino())) {
            for other in names.iter().filter(|other| *other != path) {
                self.add(other, need);
            }
        }
        *self.links = Some(links);
    }

    fn find_links(&self) -> HardLinks {
        let mut links = HardLinks::new();
        // An unconfined tool can write the whole machine, which is too much to look through.
        let project = [self.author.policy.base.project().to_owned()];
        let folders = if self.author.policy.unconfined {
            &project
        } else {
            self.author.folders
        };
        for path in folders.iter().flat_map(|folder| self.tree(folder)) {
            if let Some(file) = hard_linked_file(&path) {
                links
                    .entry((file.dev(), file.ino()))
                    .or_default()
                    .push(path);
            }
        }
        links
    }

    /// Times are not undone, but a file that is kept as a second name is known by its time.
    fn add_retime(&mut self, path: &Path) {
        let is_object =
            GitPart::of(path, GitFolders::default().depth(path)) == Some(GitPart::Object);
        if !is_object
            && disk::stat_real(path).is_ok_and(|stat| self.reader.store.kept.is_live(&stat))
        {
            self.add(path, Need::ChangeInPlace);
        }
    }

    fn add_link(&mut self, from: &Path, to: &Path) {
        *self.links = None;
        self.add(to, Need::Removal);
        // Nobody would hear of a write to the new name.
        if !self.is_recorded(to) {
            self.add(from, Need::ChangeInPlace);
        }
    }

    fn add_move(&mut self, from: &Path, to: &Path) {
        let caches = self.reader.caches;
        *self.links = None;
        if self.is_recorded(from) && !caches.is_cache(from) {
            caches.expect_move(from, to);
        }
        let moved = if self.is_recorded(from) || self.is_recorded(to) {
            self.tree(from)
        } else {
            vec![from.into()]
        };
        self.add(to, Need::Removal);
        for old in &moved {
            self.add(old, Need::Removal);
            if old != from
                && let Ok(rest) = old.strip_prefix(from)
            {
                self.add(&to.join(rest), Need::Removal);
            }
        }
        caches.forget(to);
    }

    /// A path and all below it, but for what caches hold.
    fn tree(&self, root: &Path) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut left = vec![root.to_owned()];
        let mut unlocked = Vec::new();
        while let Some(path) = left.pop() {
            if disk::is_real_folder(&path) && !self.reader.caches.is_cache(&path) {
                if access(&path, Access::READ_OK | Access::EXEC_OK).is_err() {
                    unlocked.push(Unlocked::to_read(&path));
                }
                left.extend(disk::entries(&path));
            }
            found.push(path);
        }
        // The inner folders must get their modes back first.
        for folder in unlocked.into_iter().rev() {
            drop(folder);
        }
        found
    }
}

/// `None` unless it is a regular file with several names.
fn hard_linked_file(path: &Path) -> Option<Metadata> {
    path.symlink_metadata()
        .ok()
        .filter(|file| file.is_file() && file.nlink() > 1)
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

fn is_missing(path: &Path) -> bool {
    path.symlink_metadata()
        .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
