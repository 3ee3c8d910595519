//! Gives a copy repositories of its own, so that it shares no ref and no setting with the project.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{AtFlags, CWD, linkat};
use serde::{Deserialize, Serialize};
use tidecell_policy::git::{is_git_folder, linked_folder, named_by};
use tidecell_policy::read_real;

use super::copying::{copy_entry, copy_tree};
use super::entry::{Entry, Kind};
use super::git::{Git, Refs};
use super::listing::Listing;
use crate::disk;
use crate::git::GitPart;

/// What a linked worktree takes from its repository's folder. It has all else of its own.
const COMMON: [&str; 9] = [
    "objects",
    "refs",
    "packed-refs",
    "reftable",
    "config",
    "hooks",
    "info",
    "lfs",
    "shallow",
];
/// What ties a git folder to other checkouts.
const TIES: [&str; 4] = ["worktrees", "commondir", "gitdir", "locked"];

/// The copy's repository as it started.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Start {
    pub branch: String,
    pub refs: Refs,
}

/// Copies the `.git` at `path` below `source` to the same place below `root`. One that proves no
/// repository to be its own is left out, as a command could have made it lead to any.
pub(super) fn copy_repository(source: &Path, root: &Path, path: &Path) -> Result<()> {
    let from = source.join(path);
    let to = root.join(path);
    let tree = from.parent().unwrap_or(source);
    let Some(entry) = Entry::at(&from)? else {
        return Ok(());
    };
    if entry.is_folder() {
        return copy_git_folder(&from, &to, |_| true);
    }
    if entry.kind != Kind::File {
        let real = from.canonicalize().ok();
        return match real.filter(|real| tree == source && is_git_folder(real)) {
            Some(real) => copy_git_folder(&real, &to, |_| true),
            None => Ok(()),
        };
    }
    let Some((own, common)) = named_by(&from, "gitdir: ", tree).zip(linked_folder(tree)) else {
        return Ok(());
    };
    let is_relative = !read_real(&from)?.starts_with(b"gitdir: /");
    if own.starts_with(source) && is_relative {
        // A submodule's, which comes along with the repository around it.
        return Ok(copy_entry(&from, &to, &entry)?);
    }
    let is_common = |path: &Path| COMMON.iter().any(|name| path.starts_with(name));
    let is_checkouts = |path: &Path| path == "info/sparse-checkout";
    copy_git_folder(&own, &to, |path| !is_common(path) || is_checkouts(path))?;
    copy_git_folder(&common, &to, |path| is_common(path) && !is_checkouts(path))
}

fn copy_git_folder(from: &Path, to: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<()> {
    let part = |path: &Path| GitPart::of(path, path.iter().count().try_into().ok());
    let is_object =
        |path: &Path| path.iter().any(|name| name == "objects") && !path.ends_with("alternates");
    // The refs go first, so that a commit that is made meanwhile leaves none without its objects.
    for wants_objects in [false, true] {
        let mut listing = Listing::of_all(from);
        listing.files.retain(|path, entry| {
            let is_due = entry.is_folder() || is_object(path) == wants_objects;
            is_due
                && (is_wanted(path) || path == "info")
                && !TIES.iter().any(|name| path.starts_with(name))
                && !matches!(part(path), Some(GitPart::Lock | GitPart::Draft))
        });
        copy_tree(&listing, to, |path, entry| {
            let from = from.join(path);
            let to = to.join(path);
            if entry.is_folder() {
                std::fs::create_dir_all(to)
            } else if wants_objects && link_object(&from, &to).is_ok() {
                Ok(())
            } else {
                copy_entry(&from, &to, entry)
            }
        })?;
    }
    let config = to.join("config");
    if config.is_file() {
        let git = Git::new(Path::new("/"));
        let file = config.to_string_lossy();
        git.ask(&["config", "--file", &file, "--unset-all", "core.worktree"])?;
        git.bytes(&["config", "--file", &file, "core.bare", "false"])?;
    }
    Ok(())
}

/// Git never changes an object, and on Linux the sandbox copies a file that has another name before
/// a command changes it.
fn link_object(from: &Path, to: &Path) -> io::Result<()> {
    if cfg!(not(target_os = "linux")) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let (folder, name) = disk::parent(from)?;
    Ok(linkat(folder.as_fd(), name, CWD, to, AtFlags::empty())?)
}

/// Puts the copy on a new branch. `None` if it has no repository.
pub(super) fn start_branch(source: &Path, root: &Path, id: &str) -> Result<Option<Start>> {
    if !is_git_folder(&root.join(".git")) {
        return Ok(None);
    }
    let git = Git::new(root);
    // A branch that is named `tidecell` would be in the way of the usual name.
    let is_taken = git.ask(&["show-ref", "--verify", "refs/heads/tidecell"])?;
    let separator = if is_taken.is_some() { '-' } else { '/' };
    let branch = format!("tidecell{separator}{id}");
    let name = format!("refs/heads/{branch}");
    // With reftables, a linked worktree's `HEAD` is not among the files that were copied.
    let head = if source.join(".git").is_file() {
        Git::new(source).head()?
    } else {
        git.head()?
    };
    if let Some(head) = head {
        git.bytes(&["update-ref", &name, &head])?;
    }
    git.bytes(&["symbolic-ref", "HEAD", &name])?;
    // The index knows files by their inodes. It fails if any has changed, which is no matter.
    git.ask(&["update-index", "-q", "--ignore-submodules", "--refresh"])?;
    let refs = git.refs_of(root)?;
    Ok(Some(Start { branch, refs }))
}

/// The objects of the repositories inside the copy, such as its submodules. They tell of commits
/// that no merge brings back.
pub(super) fn nested_objects(root: &Path, repositories: &[PathBuf]) -> usize {
    let nested = repositories.iter().map(|path| match path == ".git" {
        true => root.join(".git/modules"),
        false => root.join(path),
    });
    let count = |folder: PathBuf| {
        let files = Listing::of_all(&folder).files.into_iter();
        files
            .filter(|(path, entry)| !entry.is_folder() && path.iter().any(|name| name == "objects"))
            .count()
    };
    nested.map(count).sum()
}
