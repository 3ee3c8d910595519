//! Brings a worktree's commits into the project's repository, once its files have been merged.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tidecell_policy::Touch;

use super::copying::{copy_entry, copy_tree};
use super::entry::Kind;
use super::git::{Git, PATHS_AT_ONCE, fields, path_of};
use super::listing::Listing;
use super::merge::Journaling;
use super::repository::Start;

/// What git keeps while a merge, a rebase or the like waits to be finished.
const UNFINISHED: [&str; 5] = [
    "MERGE_HEAD",
    "rebase-merge",
    "rebase-apply",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
];
/// The committer for a user whom git does not know.
const FALLBACK_IDENTITY: [(&str, &str); 4] = [
    ("GIT_AUTHOR_NAME", "Tidecell"),
    ("GIT_AUTHOR_EMAIL", "tidecell@localhost"),
    ("GIT_COMMITTER_NAME", "Tidecell"),
    ("GIT_COMMITTER_EMAIL", "tidecell@localhost"),
];

/// The commits of a copy that its target lacks.
pub(super) struct Commits<'a> {
    copy: &'a Path,
    target: &'a Path,
    start: &'a Start,
    /// The copy's `HEAD`.
    pub tip: String,
}

/// In words, the refs that the work has moved to commits that neither the target nor `merged` has.
pub(super) fn unmerged_refs(
    copy: &Path,
    target: &Path,
    start: &Start,
    merged: Option<&str>,
) -> Result<Vec<String>> {
    let git = Git::new(target);
    let refs = Git::new(Path::new("/")).refs_of(copy)?;
    let mut unmerged = Vec::new();
    for (name, commit) in &refs {
        let is_old = start.refs.get(name) == Some(commit);
        let is_branch = name.starts_with("refs/heads/");
        if (is_old && name != "HEAD") || (is_branch && refs.get("HEAD") == Some(commit)) {
            continue;
        }
        let is_in = |tip| target.is_dir() && git.contains(tip, commit).unwrap_or(false);
        let has_arrived = is_old || is_in("HEAD") || merged.is_some_and(is_in);
        match name.strip_prefix("refs/") {
            None if !has_arrived => unmerged.push("new commits".into()),
            Some(name) if !has_arrived || !is_branch => unmerged.push(format!("the ref {name}")),
            _ => {}
        }
    }
    Ok(unmerged)
}

impl<'a> Commits<'a> {
    /// `None` if there are none. It changes nothing, and fails if they cannot be merged now.
    pub fn find(copy: &'a Path, target: &'a Path, start: &'a Start) -> Result<Option<Self>> {
        let git = Git::new(target);
        let tip = git.refs_of(copy)?.remove("HEAD");
        let Some(tip) = tip.filter(|tip| start.refs.get("HEAD") != Some(tip)) else {
            return Ok(None);
        };
        ensure!(
            target.join(".git").exists(),
            "nothing was merged, as {} has no repository any more",
            target.display()
        );
        let commits = Self {
            copy,
            target,
            start,
            tip,
        };
        let own = commits.git_path("--git-dir")?;
        ensure!(
            !UNFINISHED.iter().any(|name| own.join(name).exists()),
            "nothing was merged, as git is in the middle of a merge or a rebase in {}. Finish that \
             first",
            target.display()
        );
        Ok((!git.contains("HEAD", &commits.tip)?).then_some(commits))
    }

    fn git(&self) -> Git<'a> {
        Git::new(self.target)
    }

    fn git_path(&self, which: &str) -> Result<PathBuf> {
        let path = self.git().text(&["rev-parse", which])?;
        Ok(self.target.join(path).canonicalize()?)
    }

    /// Moves the target's branch on, and counts the commits that it has gained. Where their changes
    /// conflict with the branch's, the files in the folder `settled` decide.
    pub fn bring_back(&self, settled: &Path, journaling: Journaling) -> Result<usize> {
        let git = self.git();
        let fetch = "fetch --quiet --no-tags --no-write-fetch-head --no-recurse-submodules";
        let mut args: Vec<_> = fetch.split(' ').map(OsStr::new).collect();
        args.extend([self.copy.as_os_str(), "HEAD".as_ref()]);
        git.bytes(&args)?;
        self.copy_large_files()?;

        let old = git.head()?;
        let first = self.start.refs.get("HEAD");
        let mut range = vec![
            "rev-list",
            "--reverse",
            "--first-parent",
            &self.tip,
            "--not",
        ];
        range.extend(first.iter().copied().chain(&old).map(String::as_str));
        let own = git.text(&range)?;
        let new = match (&old, first) {
            // The user has switched or rewritten the branch, whose old commits must not return.
            (Some(old), Some(first)) if !git.contains(old, first)? => own
                .lines()
                .try_fold(old.clone(), |onto, commit| self.pick(commit, onto, settled))?,
            (Some(old), _) if !git.contains(&self.tip, old)? => self.merge_commit(old, settled)?,
            _ => self.tip.clone(),
        };
        self.move_head(old.as_deref(), &new, journaling)?;
        Ok(own.lines().count())
    }

    /// The commits name the files of Git LFS, and do not hold them.
    fn copy_large_files(&self) -> Result<()> {
        let mut listing = Listing::of_all(&self.copy.join(".git/lfs/objects"));
        let to = self.git_path("--git-common-dir")?.join("lfs/objects");
        listing.files.retain(|path, entry| {
            !matches!(entry.kind, Kind::Link(_)) && to.join(path).symlink_metadata().is_err()
        });
        if listing.files.is_empty() {
            return Ok(());
        }
        copy_tree(&listing, &to, |path, entry| {
            copy_entry(&listing.root.join(path), &to.join(path), entry)
        })
    }

    fn committer(&self) -> Result<Git<'a>> {
        let git = self.git();
        let known = git.ask(&[
            "-c",
            "user.useConfigOnly=true",
            "var",
            "GIT_COMMITTER_IDENT",
        ])?;
        let fallback = FALLBACK_IDENTITY.iter().filter(|_| known.is_none());
        Ok(fallback.fold(git, |git, (name, value)| git.variable(name, value)))
    }

    fn merge_commit(&self, old: &str, settled: &Path) -> Result<String> {
        let tree = self.merge_trees(old, &self.tip, settled)?;
        let git = self
            .committer()?
            .input(format!("Merge branch '{}'\n", self.start.branch));
        git.text(&["commit-tree", &tree, "-p", old, "-p", &self.tip])
    }

    /// Makes a commit's change again on top of `onto`, and gives the new tip.
    fn pick(&self, commit: &str, onto: String, settled: &Path) -> Result<String> {
        let git = self.committer()?;
        let onto_tree = git.text(&["rev-parse", &format!("{onto}^{{tree}}")])?;
        // A stand-in for `onto` with the commit's own parent makes that parent the merge's base.
        let parent = git.ask(&["rev-parse", "--quiet", "--verify", &format!("{commit}^")])?;
        let mut args = vec!["commit-tree", &onto_tree];
        args.extend(parent.iter().flat_map(|parent| ["-p", parent]));
        let tree = self.merge_trees(&git.text(&args)?, commit, settled)?;
        if tree == onto_tree {
            return Ok(onto);
        }
        let format = "--format=%an%n%ae%n%aI%n%B";
        let shown = git.text(&["log", "-1", "--no-show-signature", format, commit])?;
        let mut parts = shown.splitn(4, '\n');
        let git = ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE"]
            .into_iter()
            .fold(git, |git, name| {
                git.variable(name, parts.next().unwrap_or_default())
            });
        let message = format!("{}\n", parts.next().unwrap_or_default());
        git.input(message)
            .text(&["commit-tree", &tree, "-p", &onto])
    }

    fn merge_trees(&self, ours: &str, theirs: &str, settled: &Path) -> Result<String> {
        let merge =
            "merge-tree --write-tree -z --name-only --no-messages --allow-unrelated-histories";
        let args: Vec<_> = merge.split(' ').chain([ours, theirs]).collect();
        let merged = self.git().attempt(&args)?;
        let mut printed = fields(&merged.stdout);
        let tree = printed
            .next()
            .filter(|_| matches!(merged.status.code(), Some(0 | 1)));
        let tree =
            tree.context("git cannot merge the commits. That takes version 2.38 or later")?;
        let tree = String::from_utf8_lossy(tree).into_owned();
        let conflicts: Vec<_> = printed.map(path_of).collect();
        if conflicts.is_empty() {
            return Ok(tree);
        }
        let folder = tempfile::tempdir()?;
        let git = Git::new(settled)
            .variable("GIT_DIR", self.git_path("--git-dir")?)
            .variable("GIT_WORK_TREE", settled)
            .variable("GIT_INDEX_FILE", folder.path().join("index"));
        git.bytes(&["read-tree", &tree])?;
        for some in conflicts.chunks(PATHS_AT_ONCE) {
            let update = ["update-index", "--add", "--remove", "--replace", "--"].map(Path::new);
            let paths = some.iter().map(PathBuf::as_path);
            git.bytes(&update.into_iter().chain(paths).collect::<Vec<_>>())?;
        }
        git.text(&["write-tree"])
    }

    /// The index follows for the files that the commits have changed. What else is staged stays.
    fn move_head(&self, old: Option<&str>, new: &str, journaling: Journaling) -> Result<()> {
        let git = self.git();
        let empty = git.text(&["hash-object", "-t", "tree", "--stdin"])?;
        let changes = git.bytes(&["diff-tree", "-r", "-z", old.unwrap_or(&empty), new])?;
        let mut entries = Vec::new();
        for change in fields(&changes).collect::<Vec<_>>().chunks_exact(2) {
            let words: Vec<_> = change[0].split(|byte| *byte == b' ').collect();
            if let [_, mode, _, object, _] = words[..] {
                entries.extend([mode, b" ", object, b"\t", change[1], b"\0"].concat());
            }
        }

        let own = self.git_path("--git-dir")?;
        let common = self.git_path("--git-common-dir")?;
        journaling.announce(&own, &Touch::Replace(own.join("index")))?;
        git.clone()
            .input(entries)
            .bytes(&["update-index", "-z", "--index-info"])?;
        if common.join("reftable").is_dir() {
            journaling.announce_all(&common)?;
        } else {
            let branch = git.ask(&["symbolic-ref", "--quiet", "HEAD"])?;
            let file = branch
                .as_ref()
                .map_or(own.join("HEAD"), |name| common.join(name));
            let logs = branch.map(|name| common.join("logs").join(name));
            for log in logs.into_iter().chain([own.join("logs/HEAD")]) {
                journaling.announce(&common, &Touch::Write(log))?;
            }
            journaling.announce(&common, &Touch::Replace(file))?;
        }
        let message = format!("merge {}", self.start.branch);
        let update = [
            "update-ref",
            "-m",
            &message,
            "HEAD",
            new,
            old.unwrap_or_default(),
        ];
        self.committer()?.bytes(&update).map(drop)
    }
}
