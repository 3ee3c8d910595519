//! Which guarded files a change would alter or bring about.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::files::{AutorunFiles, FilesAfter, Guarded, Kind};
use super::names::{IN_GIT_FOLDER, holds_settings, is_named, is_of_hook_manager};
use crate::paths::read_real;
use crate::writers::is_being_written;

/// Its paths are real.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// Make or alter a file.
    Write(&'a Path),
    /// Put a file with this text there.
    Replace(&'a Path, &'a [u8]),
    MakeFolder(&'a Path),
    Symlink {
        path: &'a Path,
        target: &'a Path,
    },
    Link {
        from: &'a Path,
        to: &'a Path,
    },
    Move {
        from: &'a Path,
        to: &'a Path,
    },
    Remove(&'a Path),
}

/// The right to judge a change and then make it. It ends on drop.
pub struct ChangeLock(File);

impl Drop for ChangeLock {
    fn drop(&mut self) {
        // Closing the file does not unlock it while a forked child still shares it.
        let _ = self.0.unlock();
    }
}

impl Change<'_> {
    /// Two changes that are each harmless could plant a file together, as a write into a folder and
    /// that folder's move can. So all calls, in every process, take turns on one file. It blocks.
    pub fn wait_for_turn(self, turns: File) -> io::Result<ChangeLock> {
        match self {
            Self::Write(path) | Self::MakeFolder(path) if !may_complete_git_folder(path) => {
                turns.lock_shared()?
            }
            Self::Remove(_) => turns.lock_shared()?,
            _ => turns.lock()?,
        }
        Ok(ChangeLock(turns))
    }
}

/// Git does not look into a folder that has no `HEAD`.
pub fn lacks_head(git: &Path) -> bool {
    git.join("HEAD").symlink_metadata().is_err()
}

/// With such a file, git would begin to read what lies beside it.
fn may_complete_git_folder(path: &Path) -> bool {
    is_named(path, "HEAD") || is_named(path, "worktrees")
}

impl AutorunFiles {
    /// It leaves out those that are known to be harmless afterwards. It blocks.
    pub fn changed_by(&mut self, change: Change) -> Vec<Guarded> {
        let mut changed = Vec::new();
        let (path, after) = match change {
            Change::Remove(path) => return self.removed(path).into_iter().collect(),
            Change::MakeFolder(path) => (path, FilesAfter::Made(path)),
            Change::Write(path) => {
                changed.extend(self.find(path));
                (path, FilesAfter::Made(path))
            }
            Change::Replace(path, contents) => {
                if let Some(guarded) = self.find(path)
                    && !guarded.only_changes_editing(contents)
                {
                    changed.push(guarded);
                }
                (path, FilesAfter::Made(path))
            }
            Change::Symlink { path, target } => {
                changed.extend(self.find_link(path, target, FilesAfter::Now));
                (path, FilesAfter::Made(path))
            }
            Change::Link { from, to } => {
                return match from.read_link() {
                    Ok(target) => self.changed_by(Change::Symlink {
                        path: to,
                        target: &target,
                    }),
                    Err(_) => self.changed_by(Change::Write(to)),
                };
            }
            Change::Move { from, to } => {
                changed.extend(self.moved(from, to));
                (to, FilesAfter::Moved { from, to })
            }
        };
        let Some(folder) = path.parent().filter(|folder| self.scope.covers(folder)) else {
            return changed;
        };
        if is_named(path, ".git") {
            self.forget(folder);
        }
        let is_unfinished = || !self.is_git_folder(folder, FilesAfter::Now) || lacks_head(folder);
        if may_complete_git_folder(path) && is_unfinished() && self.is_git_folder(folder, after) {
            changed.extend(self.activated_in(folder, after));
        }
        changed
    }

    /// The files that git would begin to read, once a change has made `folder` a git folder.
    fn activated_in(&mut self, folder: &Path, after: FilesAfter) -> Vec<Guarded> {
        let mut activated = Vec::new();
        for name in IN_GIT_FOLDER {
            for file in files_at(&folder.join(name)) {
                // A ref is guarded whether or not the folder is a git folder.
                if let Some(guarded) = self.arrived(&file, after, false)
                    && guarded.kind != Kind::GitRef
                {
                    activated.push(guarded);
                }
            }
        }
        activated
    }

    /// Without its config or its pointer, a repository runs nothing. Nor does a folder's clean-up
    /// need asking.
    fn removed(&mut self, path: &Path) -> Option<Guarded> {
        let guarded = self.find(path)?;
        let is_file_or_link = path.symlink_metadata().is_ok_and(|file| !file.is_dir());
        let matters = guarded.is_in_use && matches!(guarded.kind, Kind::GitHook | Kind::Other);
        (is_file_or_link && matters).then_some(guarded)
    }

    fn moved(&mut self, from: &Path, to: &Path) -> Vec<Guarded> {
        if !self.scope.covers(from) && !self.scope.covers(to) {
            return Vec::new();
        }
        let after = FilesAfter::Moved { from, to };
        // A repository or a project that moves as a whole runs what it ran before.
        let is_whole = from.is_dir()
            && self.find(to).is_none()
            && self.find_link(to, "/".as_ref(), FilesAfter::Now).is_none()
            && self.find(from).is_none();
        let mut changed = Vec::new();
        for old in files_at(from) {
            let new: PathBuf = to
                .iter()
                .chain(old.strip_prefix(from).unwrap_or(&old))
                .collect();
            changed.extend(self.removed(&old));
            let was_guarded = is_whole && self.find_existing(&old).is_some();
            changed.extend(self.arrived(&new, after, was_guarded));
        }
        changed
    }

    /// A file that exists, and that will be at `path`.
    fn arrived(&mut self, path: &Path, after: FilesAfter, was_guarded: bool) -> Option<Guarded> {
        let source = after.locate(path);
        let guarded = match source.read_link() {
            Ok(target) => self.find_link(path, &target, after)?,
            // It cannot be listed, and so may hold anything.
            Err(_) if source.is_dir() && self.scope.covers(path) => {
                return Some(self.guarded(path, Kind::GitHook, path, path));
            }
            Err(_) => self.find_in(path, after)?,
        };
        let is_of_git = matches!(guarded.kind, Kind::GitConfig | Kind::GitPointer);
        let is_new = after.locate(path) == path || path.symlink_metadata().is_err();
        let is_harmless = || {
            let Ok(contents) = read_real(&source) else {
                return false;
            };
            let counts_by_text = !guarded.is_in_use || (is_of_git && is_new);
            guarded.only_changes_editing(&contents)
                || (counts_by_text && self.is_harmless(&guarded, &contents))
        };
        // A pointer means something else in another place.
        let is_carried = was_guarded && !guarded.is_in_use && guarded.kind != Kind::GitPointer;
        let is_safe = is_being_written(&source) != Some(true) && (is_carried || is_harmless());
        (!is_safe).then_some(guarded)
    }

    /// As [`find`](Self::find), for a file or link that is there.
    pub fn find_existing(&mut self, path: &Path) -> Option<Guarded> {
        match path.read_link() {
            Ok(target) => self.find_link(path, &target, FilesAfter::Now),
            Err(_) => self.find(path),
        }
    }

    /// A link also counts where it takes the place of a folder that would hold guarded files.
    fn find_link(&mut self, path: &Path, target: &Path, after: FilesAfter) -> Option<Guarded> {
        if let Some(guarded) = self.find_in(path, after) {
            return Some(guarded);
        }
        if !self.scope.covers(path) {
            return None;
        }
        let folder = path.parent()?;
        let is_part_of_git = |part: &Path| {
            IN_GIT_FOLDER.iter().any(|name| is_named(part, name))
                && part
                    .parent()
                    .is_some_and(|git| self.is_git_folder(git, after))
        };
        // Git tries whether it can make links, with one that leads to a name beside it.
        let leads_away =
            target.as_os_str().as_encoded_bytes().contains(&b'/') || target.file_name().is_none();
        let is_in_git =
            is_part_of_git(path) || (leads_away && path.ancestors().any(is_part_of_git));
        let holds_named = self
            .named
            .keys()
            .chain(self.git_folders.keys())
            .any(|named| named.starts_with(path));
        let holds_tools =
            (holds_settings(path) || is_of_hook_manager(path)) && !self.is_in_dependency(folder);
        (is_in_git || holds_named || holds_tools)
            .then(|| self.guarded(path, Kind::GitHook, path, folder))
    }
}

/// The files and links at a path or below it, and the folders that cannot be looked into.
fn files_at(path: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let Ok(top) = path.symlink_metadata() else {
        return files;
    };
    let mut pending = vec![(path.to_owned(), top.is_dir())];
    while let Some((path, is_folder)) = pending.pop() {
        if !is_folder {
            files.push(path);
            continue;
        }
        // With the `.`, this also fails without the search permission that the entries need.
        let Ok(entries) = std::fs::read_dir(path.join(".")) else {
            files.push(path);
            continue;
        };
        for entry in entries.flatten() {
            pending.push((
                path.join(entry.file_name()),
                entry.file_type().is_ok_and(|kind| kind.is_dir()),
            ));
        }
    }
    files
}
