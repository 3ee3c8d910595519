//! How git lays a repository out. A command may have written any of it, so nothing here trusts a
//! link.

use std::path::{Path, PathBuf};

use crate::paths::read_real;

/// The nearest folder that has a `.git`, from `folder` upwards.
pub fn work_tree_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|root| root.join(".git").exists())
}

pub fn is_git_folder(path: &Path) -> bool {
    path.join("HEAD").is_file() && path.join("objects").is_dir()
}

/// Whether it is one of the large folders of a repository, which hold no settings.
pub fn is_git_store(folder: &Path) -> bool {
    ["objects", "refs", "logs", "lfs"]
        .iter()
        .any(|name| folder.ends_with(name))
        && folder.parent().is_some_and(|git| git.ends_with(".git"))
}

/// The folders in a folder, links left out.
pub fn subfolders(folder: &Path) -> Vec<PathBuf> {
    if folder.is_symlink() {
        return Vec::new();
    }
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

/// The git folder behind a `.git` file, if that folder names the tree in turn. The file alone
/// proves nothing.
pub fn linked_folder(tree: &Path) -> Option<PathBuf> {
    let git = named_by(&tree.join(".git"), "gitdir: ", tree)?;
    let is_worktree = git.parent()?.ends_with("worktrees")
        && named_by(&git.join("gitdir"), "", &git) == Some(tree.join(".git"));
    if !is_worktree && submodule_tree(&git)? != tree {
        return None;
    }
    let common = if is_worktree {
        git.parent()?.parent()?
    } else {
        &git
    };
    is_git_folder(common).then(|| common.into())
}

fn submodule_tree(git: &Path) -> Option<PathBuf> {
    named_by(&git.join("config"), "worktree = ", git)
}

/// The real path on the first line of `file` that starts with `label`.
pub fn named_by(file: &Path, label: &str, base: &Path) -> Option<PathBuf> {
    let text = String::from_utf8(read_real(file).ok()?).ok()?;
    let path = text
        .lines()
        .find_map(|line| line.trim().strip_prefix(label))?;
    base.join(path).canonicalize().ok()
}
