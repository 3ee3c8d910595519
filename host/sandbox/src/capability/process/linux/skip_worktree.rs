//! Keeps git from taking a hidden file's mask for a change. While commands run, tracked ones have
//! the index's skip-worktree bit, and the others are excluded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tidecell_policy::git::{linked_folder, work_tree_of};

use crate::capability::process::command::Launch;
use crate::capability::process::home::HomeFolder;
use crate::capability::process::view::View;

const EXCLUDES: &str = "/run/tidecell/excludes";
/// Another git may hold the index for a moment.
const TRIES: u32 = 20;

/// Runs git in a work tree, confined as the command is, with these arguments and input. Gives its
/// output if it succeeds.
pub(super) type Git<'a> = &'a dyn Fn(&Path, &[&str], &[u8]) -> Option<Vec<u8>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MaskedInGit {
    /// By work tree, from its root.
    paths: BTreeMap<PathBuf, Vec<String>>,
    /// Lists the bits that were set here, and not by the user. Each running command holds a shared
    /// lock on it.
    record: PathBuf,
}

impl MaskedInGit {
    /// `None` if no repository holds a masked path.
    pub fn new(
        view: &View,
        home: &HomeFolder,
        launch: &mut Launch,
        files: &mut Vec<(PathBuf, String)>,
    ) -> Option<Self> {
        let mut paths = BTreeMap::<PathBuf, Vec<String>>::new();
        for masked in &view.masked {
            if let Some(tree) = masked.parent().and_then(work_tree_of)
                && view.shows(tree)
            {
                let relative = masked.strip_prefix(tree).ok()?.to_string_lossy();
                paths.entry(tree.into()).or_default().push(relative.into());
            }
        }
        if paths.is_empty() {
            return None;
        }
        let mut excludes = home
            .handle
            .read_to_string(".config/git/ignore")
            .unwrap_or_default()
            + "\n";
        for path in paths.values().flatten() {
            excludes += &format!("/{}\n", globset::escape(path));
        }
        files.push((EXCLUDES.into(), excludes));
        let setting = [
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "core.excludesFile"),
            ("GIT_CONFIG_VALUE_0", EXCLUDES),
        ];
        launch.inherit(setting.map(|(name, value)| (name.into(), value.into())));
        // Where git cannot write, it records nothing.
        paths.retain(|tree, _| view.can_write(&linked_folder(tree).unwrap_or(tree.join(".git"))));
        Some(Self {
            paths,
            record: home.beside("skip-worktree.jsonl"),
        })
    }

    /// Gives the record, which must stay open while the command runs.
    pub fn mark(&self, git: Git) -> Result<File> {
        let mut record = OpenOptions::new()
            .read(true)
            .append(true)
            .create(true)
            .open(&self.record)?;
        record.lock_shared()?;
        for (tree, paths) in &self.paths {
            let arguments: Vec<_> = ["ls-files", "-t", "-z", "--"]
                .into_iter()
                .chain(paths.iter().map(String::as_str))
                .collect();
            let listed = git(tree, &arguments, b"").unwrap_or_default();
            let unmarked = listed
                .split_inclusive(|byte| *byte == 0)
                .filter_map(|entry| entry.strip_prefix(b"H "));
            let unmarked: Vec<u8> = unmarked.flatten().copied().collect();
            if !unmarked.is_empty() {
                record.write_all((serde_json::to_string(&(tree, &unmarked))? + "\n").as_bytes())?;
                update(git, tree, "--skip-worktree", &unmarked).with_context(|| {
                    format!(
                        "git's index in {} is locked, so it cannot be told of hidden files. Try \
                         again",
                        tree.display()
                    )
                })?;
            }
        }
        Ok(record)
    }

    /// The last command to end clears all the bits, also any that a crash has left.
    pub fn unmark(mut record: File, git: Git) -> Result<()> {
        record.unlock()?;
        if record.try_lock().is_err() {
            return Ok(());
        }
        let mut lines = String::new();
        record.rewind()?;
        record.read_to_string(&mut lines)?;
        let marked: BTreeSet<(PathBuf, Vec<u8>)> = lines
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect();
        for (tree, paths) in marked
            .into_iter()
            .filter(|(tree, _)| tree.join(".git").exists())
        {
            let stuck = || {
                format!(
                    "git in {} ignores changes to hidden files until the next command has run",
                    tree.display()
                )
            };
            // One that has left the index would make git refuse them all.
            let tracked =
                with_retries(|| git(&tree, &["ls-files", "-z"], b"")).with_context(stuck)?;
            let tracked: BTreeSet<_> = tracked.split_inclusive(|byte| *byte == 0).collect();
            let left = paths
                .split_inclusive(|byte| *byte == 0)
                .filter(|path| tracked.contains(path));
            let left: Vec<u8> = left.flatten().copied().collect();
            update(git, &tree, "--no-skip-worktree", &left).with_context(stuck)?;
        }
        Ok(record.set_len(0)?)
    }
}

fn update(git: Git, tree: &Path, flag: &str, paths: &[u8]) -> Option<()> {
    if paths.is_empty() {
        return Some(());
    }
    with_retries(|| git(tree, &["update-index", flag, "-z", "--stdin"], paths)).map(drop)
}

fn with_retries(run: impl Fn() -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    for _ in 0..TRIES {
        if let Some(output) = run() {
            return Some(output);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    None
}
