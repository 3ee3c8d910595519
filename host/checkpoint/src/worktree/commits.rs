//! Brings a worktree's commits into the project's repository, once its files have been merged.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tidecell_policy::Touch;

use super::apply::{Journaling, put_below};
use super::base::Version;
use super::copying::{copy_entry, copy_tree};
use super::entry::Kind;
use super::git::{Git, fields, path_of};
use super::listing::Listing;
use super::merge::FROM_WORKTREE;
use super::plan::merge_file;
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

/// For a file in which commits conflict: what the user had in it just before the merge, where that is
/// known, and what the merge of the files has made of it.
pub(super) type Settled<'a> = &'a dyn Fn(&Path) -> Result<(Option<Version>, Option<Version>)>;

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
        ensure!(
            target.join(".git").exists(),
            "nothing was merged, as {} has no repository any more",
            target.display()
        );
        let git = Git::new(target);
        // Giving that up would take the merged files with it.
        let own = git.folder("--git-dir")?;
        ensure!(
            !UNFINISHED.iter().any(|name| own.join(name).exists()),
            "nothing was merged, as git is in the middle of a merge or a rebase in {}. Finish that \
             first",
            target.display()
        );
        let first = start.refs.get("HEAD");
        let tip = git.refs_of(copy)?.remove("HEAD");
        let Some(tip) = tip.filter(|tip| first != Some(tip)) else {
            return Ok(None);
        };
        // So that git can look at the copy's commits before it has fetched them.
        let objects = format!("{:?}", copy.join(".git/objects"));
        let git = git.variable("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects);
        if let Some(first) = first {
            let own_branch = format!("refs/heads/{}", start.branch);
            let branch = git.branch_of(copy)?.filter(|branch| *branch != own_branch);
            let began_at = branch.and_then(|branch| start.refs.get(&branch));
            ensure!(
                git.contains(&tip, first)? && began_at.is_none_or(|commit| commit == first),
                "nothing was merged, as the work has switched to another branch, or rewritten the \
                 commits that it started from. Have the model put its work on top of {first:.12} \
                 on branch {}, or take it with: git fetch {}",
                start.branch,
                copy.display()
            );
        }
        let is_new = !git.contains("HEAD", &tip)?;
        Ok(is_new.then_some(Self {
            copy,
            target,
            start,
            tip,
        }))
    }

    fn git(&self) -> Git<'a> {
        Git::new(self.target)
    }

    /// Moves the target's branch on, and counts the commits that it has gained.
    pub fn bring_back(&self, settled: Settled, journaling: Journaling) -> Result<usize> {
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
        let to = self.git().folder("--git-common-dir")?.join("lfs/objects");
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

    fn merge_commit(&self, old: &str, settled: Settled) -> Result<String> {
        let tree = self.merge_trees(old, &self.tip, settled)?;
        let git = self
            .committer()?
            .input(format!("Merge branch '{}'\n", self.start.branch));
        git.text(&["commit-tree", &tree, "-p", old, "-p", &self.tip])
    }

    /// Makes a commit's change again on top of `onto`, and gives the new tip.
    fn pick(&self, commit: &str, onto: String, settled: Settled) -> Result<String> {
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

    /// Gives the merged tree, and the files that conflict in it.
    fn merge_with_conflicts(&self, ours: &str, theirs: &str) -> Result<(String, Vec<PathBuf>)> {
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
        Ok((
            String::from_utf8_lossy(tree).into(),
            printed.map(path_of).collect(),
        ))
    }

    fn merge_trees(&self, ours: &str, theirs: &str, settled: Settled) -> Result<String> {
        let (tree, conflicts) = self.merge_with_conflicts(ours, theirs)?;
        if conflicts.is_empty() {
            return Ok(tree);
        }
        let folder = tempfile::tempdir()?;
        let files = folder.path().join("files");
        std::fs::create_dir(&files)?;
        for path in &conflicts {
            if let (before, Some(after)) = settled(path)?
                && !after.entry.is_folder()
            {
                put_below(
                    &files,
                    path,
                    &self.without_uncommitted(path, before, after)?,
                )?;
            }
        }
        let git = Git::on_files(&files, self.target)?
            .variable("GIT_INDEX_FILE", folder.path().join("index"));
        git.bytes(&["read-tree", &tree])?;
        git.for_paths(
            &["update-index", "--add", "--remove", "--replace", "--"],
            conflicts.iter(),
        )?;
        git.text(&["write-tree"])
    }

    /// A merged file without what the user had changed in it and not committed, if that can be told
    /// apart.
    fn without_uncommitted(
        &self,
        path: &Path,
        before: Option<Version>,
        after: Version,
    ) -> Result<Version> {
        let mut name = OsString::from("HEAD:");
        name.push(path);
        let shown = self
            .git()
            .attempt(&["cat-file".as_ref(), "--filters".as_ref(), &*name])?;
        let Some(before) = before.filter(|_| shown.status.success()) else {
            return Ok(after);
        };
        let committed = before.with_contents(shown.stdout);
        Ok(
            match merge_file(Some(&before), &after, &committed, FROM_WORKTREE)? {
                (Some(merged), true) => merged,
                _ => after,
            },
        )
    }

    /// The lines for `update-index` that lead from one tree to another, by path.
    fn entries_between(&self, from: &str, to: &str) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
        let changes = self.git().bytes(&["diff-tree", "-r", "-z", from, to])?;
        let mut entries = BTreeMap::new();
        for change in fields(&changes).collect::<Vec<_>>().chunks_exact(2) {
            let words: Vec<_> = change[0].split(|byte| *byte == b' ').collect();
            if let [_, mode, _, object, _] = words[..] {
                let entry = [mode, b" ", object, b"\t", change[1], b"\0"].concat();
                entries.insert(path_of(change[1]), entry);
            }
        }
        Ok(entries)
    }

    /// The index follows the commits. What the user has staged stays, unless it conflicts with them.
    fn index_entries(&self, old: Option<&str>, new: &str) -> Result<Vec<u8>> {
        let git = self.committer()?;
        let empty = git.text(&["hash-object", "-t", "tree", "--stdin"])?;
        let mut entries = self.entries_between(old.unwrap_or(&empty), new)?;
        if let Some(old) = old
            && let Some(staged) = git.ask(&["write-tree"])?
            && self
                .entries_between(old, &staged)?
                .keys()
                .any(|path| entries.contains_key(path))
            && let stand_in = git.text(&["commit-tree", &staged, "-p", old])?
            && let Ok((merged, conflicts)) = self.merge_with_conflicts(&stand_in, new)
        {
            let mut with_staged = self.entries_between(old, &merged)?;
            with_staged.retain(|path, _| entries.contains_key(path) && !conflicts.contains(path));
            entries.extend(with_staged);
        }
        Ok(entries.into_values().flatten().collect())
    }

    fn move_head(&self, old: Option<&str>, new: &str, journaling: Journaling) -> Result<()> {
        let git = self.git();
        let entries = self.index_entries(old, new)?;
        let own = self.git().folder("--git-dir")?;
        let common = self.git().folder("--git-common-dir")?;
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
