//! The files of a repository that cannot be taken back as any other would be.

mod cursor;
pub(super) mod index;
mod index_file;
pub(super) mod reflog;
pub(super) mod refs;
pub(super) mod reftable;
mod table;
pub(super) mod worktrees;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::tree::Change;

pub(super) const STASH: &str = "refs/stash";
/// Its log takes the entries of logs that go, and of stashes that leave the list. There is no such
/// ref.
pub(super) const UNDONE: &str = "refs/tidecell-undone";
/// Of the entries that an undo or a redo adds to a reflog.
const AUTHOR: &str = "Tidecell";
const MESSAGE: &str = "tidecell: restored\n";
const NOTES: [&str; 5] = [
    "FETCH_HEAD",
    "ORIG_HEAD",
    "COMMIT_EDITMSG",
    "AUTO_MERGE",
    "gc.log",
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum GitPart {
    /// A git folder itself, also a submodule's or a worktree's.
    Root,
    /// It is restored and never removed, as a later commit or index may need it.
    Object,
    /// Even `git status` rewrites it.
    Index,
    /// A loose ref, or the packed ones.
    Ref,
    /// A folder whose files make sense only together.
    RefTable,
    Reflog,
    /// The commits whose parents may be missing. As their objects stay, so must they.
    Shallow,
    /// It is removed and never restored, as a stale one stops git.
    Lock,
    /// An object that is being written. It is not recorded.
    Draft,
    /// What git notes in passing, or can work out again. The latest wins.
    Note,
    Other,
}

impl GitPart {
    /// `depth` counts the names of `path` that are below its git folder.
    pub fn of(path: &Path, depth: Option<u8>) -> Option<Self> {
        let inside: Vec<_> = inside(path, depth?)
            .iter()
            .map(|name| name.to_str().unwrap_or_default())
            .collect();
        Some(match inside[..] {
            [] => Self::Root,
            [.., name] if name.ends_with(".lock") || name == "gc.pid" => Self::Lock,
            ["objects", .., name] if name.starts_with("tmp_") || name.starts_with(".tmp-") => {
                Self::Draft
            }
            ["objects", "info", "alternates"] | ["logs", "refs", "stash"] => Self::Other,
            ["objects", "info", _, ..] | ["info", "refs"] => Self::Note,
            ["objects", "pack", name, ..] if name.starts_with("multi-pack-index") => Self::Note,
            ["objects", ..] | ["lfs", "objects", ..] => Self::Object,
            [name] if name.starts_with("sharedindex.") => Self::Object,
            ["refs", _, ..] | ["packed-refs"] => Self::Ref,
            ["reftable", ..] => Self::RefTable,
            ["logs", _, ..] => Self::Reflog,
            ["index"] => Self::Index,
            ["shallow"] => Self::Shallow,
            [name] if NOTES.contains(&name) => Self::Note,
            _ => Self::Other,
        })
    }

    /// Whether an undo can leave it as it is, whoever has changed it.
    pub fn never_conflicts(self) -> bool {
        matches!(
            self,
            Self::Object | Self::Reflog | Self::Shallow | Self::Lock | Self::Note
        )
    }
}

/// Whether a folder is a git folder, by its name and by what it `holds`.
pub(super) fn looks_like_git_folder(
    name: &OsStr,
    is_in_another: bool,
    holds: &dyn Fn(&str) -> bool,
) -> bool {
    // A submodule's name can be anything, so only what its folder holds tells that from a ref's.
    let could_be = is_in_another || has_git_name(name);
    name == ".git" || (could_be && holds("HEAD") && (holds("config") || holds("commondir")))
}

pub(super) fn has_git_name(name: &OsStr) -> bool {
    name.as_encoded_bytes().ends_with(b".git")
}

/// The repository's own git folder, if this is a linked worktree's.
pub(super) fn common_folder(git: &Path) -> Option<&Path> {
    git.parent()
        .filter(|folder| folder.ends_with("worktrees"))?
        .parent()
}

/// Finds the git folder that a path is in, by looking at the disk.
#[derive(Default)]
pub(super) struct GitFolders {
    /// The project's own, if it lies elsewhere. It can have any name.
    pub linked: Option<PathBuf>,
}

impl GitFolders {
    /// The outermost one, and how far the path is below the innermost.
    pub fn locate<'a>(&self, path: &'a Path) -> Option<(&'a Path, u8)> {
        let folders: Vec<_> = path.ancestors().collect();
        let mut found: Option<(&Path, usize)> = None;
        for (depth, folder) in folders.into_iter().enumerate().rev() {
            let name = folder.file_name().unwrap_or_default();
            let outer = found.map(|(outer, _)| outer);
            let may_nest = outer.is_some_and(|outer| {
                ["modules", "worktrees"]
                    .iter()
                    .any(|nest| folder.starts_with(outer.join(nest)))
            });
            let is_git = self.linked.as_deref() == Some(folder)
                || looks_like_git_folder(name, may_nest, &|entry| folder.join(entry).exists());
            if is_git && !folder.is_file() {
                found = Some((outer.unwrap_or(folder), depth));
            }
        }
        found.and_then(|(outer, depth)| Some((outer, depth.try_into().ok()?)))
    }

    pub fn depth(&self, path: &Path) -> Option<u8> {
        self.locate(path).map(|(_, depth)| depth)
    }
}

impl Change {
    pub(super) fn git_depth(&self) -> Option<u8> {
        self.before.as_ref().or(self.after.as_ref())?.git_depth
    }

    pub(super) fn part(&self) -> Option<GitPart> {
        GitPart::of(&self.path, self.git_depth())
    }

    pub(super) fn git_folder(&self) -> Option<&Path> {
        self.path.ancestors().nth(self.git_depth()?.into())
    }

    /// Its git folder, or the one that holds that as a worktree's or a submodule's.
    pub(super) fn outer_git_folder(&self) -> Option<&Path> {
        let git = self.git_folder()?;
        let named = git
            .ancestors()
            .filter(|folder| folder.ends_with(".git"))
            .last();
        named.or(common_folder(git)).or(Some(git))
    }
}

fn inside(path: &Path, depth: u8) -> &Path {
    path.ancestors()
        .nth(depth.into())
        .and_then(|git| path.strip_prefix(git).ok())
        .unwrap_or(path)
}
