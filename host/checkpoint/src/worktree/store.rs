//! The worktrees of a home: finding them, telling what they hold, and deleting them.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::event::FileChange;
use tidecell_core::home::{Home, write_atomically};
use tidecell_core::private_homes::{PrivateHomes, folder_bytes, remove_folder};
use tidecell_core::worktree::{RECORD_FILE, WorktreePaths, id_of, moved};
use tidecell_policy::{BasePolicy, Hidden};

use super::base::{Base, Version, is_same};
use super::commits;
use super::listing::Listing;
use super::merge::FROM_WORKTREE;
use super::plan::MergePlan;
use super::repository::{Start, nested_objects};

pub(super) const FORMAT: u32 = 1;
/// A child shares a lock until it has started its program, so one can briefly outlive its holder.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub format: u32,
    #[serde(flatten)]
    pub paths: WorktreePaths,
    /// What it is a copy of: the project, or for a subagent perhaps its parent's copy.
    pub source: PathBuf,
    /// The folder in the copy in which its tools work.
    pub workspace: PathBuf,
    /// The session whose subagent it was made for.
    pub parent: Option<String>,
    /// The patterns of the files that the user had hidden when it was made.
    pub hidden: Vec<String>,
    pub start: Option<Start>,
    /// Each `.git` that was copied.
    pub repositories: Vec<PathBuf>,
    pub nested_objects: usize,
    /// The files that have been given conflict markers, or a second version beside them.
    pub unresolved: Vec<String>,
}

impl Record {
    fn target(&self) -> &Path {
        if self.source.is_dir() {
            &self.source
        } else {
            &self.paths.project
        }
    }

    /// The policy under which more of the project is copied.
    pub fn policy_of_target(&self, home: &Home) -> Result<BasePolicy> {
        let workspace = moved(&self.workspace, &self.paths.root, self.target());
        let mut policy = BasePolicy::new(&workspace, home)?;
        policy.hidden = Hidden::new(&self.hidden, &policy.workspace, &policy)?;
        if !policy.hidden.is_empty() {
            policy.hidden.find(&[policy.project().into()]);
        }
        Ok(policy)
    }
}

/// The worktrees in a [`Home`]. Every method blocks.
#[derive(Clone, Debug)]
pub struct Worktrees {
    pub(super) home: Home,
}

/// A copy of a project, in which a session works. While this is held, no other process merges or
/// deletes it. Every method that can fail blocks.
pub struct Worktree {
    pub(super) home: Home,
    pub(super) id: String,
    /// Holds the copy, and the records about it.
    pub(super) folder: PathBuf,
    pub(super) record: Record,
    pub(super) lock: File,
}

/// How a copy differs from what it started with.
pub(super) struct Changes {
    pub base: Base,
    pub listing: Listing,
    pub paths: BTreeSet<PathBuf>,
}

impl Worktrees {
    /// Those that are kept in `home`.
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone() }
    }

    /// Their ids, in order.
    pub fn ids(&self) -> Vec<String> {
        let folders = self
            .folders()
            .filter(|folder| folder.join(RECORD_FILE).exists());
        let mut ids: Vec<_> = folders
            .filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned()))
            .collect();
        ids.sort();
        ids
    }

    fn folders(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = std::fs::read_dir(self.home.worktrees())
            .into_iter()
            .flatten();
        entries.flatten().map(|entry| entry.path())
    }

    /// `None` if there is none of this id.
    pub fn open(&self, id: &str) -> Result<Option<Worktree>> {
        if !self.ids().iter().any(|known| known == id) {
            return Ok(None);
        }
        let folder = self.home.worktrees().join(id).canonicalize()?;
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        let path = folder.join(RECORD_FILE);
        // A merge may have ended it meanwhile.
        let Ok(bytes) = std::fs::read(&path) else {
            return Ok(None);
        };
        let record: Record = serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged, or from a newer Tidecell", path.display()))?;
        ensure!(
            record.format <= FORMAT,
            "worktree {id} is from a newer Tidecell. Upgrade to open it"
        );
        Ok(Some(Worktree {
            home: self.home.clone(),
            id: id.into(),
            folder,
            record,
            lock,
        }))
    }

    /// The id of the worktree that a real path is in, or was in before that was deleted.
    pub fn id_of(&self, path: &Path) -> Option<String> {
        id_of(&self.home, path)
    }

    /// The worktree that a real path is in.
    pub fn around(&self, path: &Path) -> Result<Option<Worktree>> {
        self.id_of(path).map_or(Ok(None), |id| self.open(&id))
    }

    /// Deletes what is left of those whose making or deletion was killed. They hold no work.
    pub fn sweep(&self) {
        let Ok(_making) = self.lock_store() else {
            return;
        };
        for folder in self.folders() {
            if let Ok(lock) = File::open(&folder)
                && !folder.join(RECORD_FILE).exists()
                && lock.try_lock().is_ok()
                && !folder.join(RECORD_FILE).exists()
            {
                let _ = remove_with_homes(&self.home, &folder);
            }
        }
    }

    /// Keeps a sweep from a folder that has been made and is not yet locked.
    pub(super) fn lock_store(&self) -> Result<File> {
        let store = File::open(self.home.worktrees())?;
        store.lock()?;
        Ok(store)
    }
}

pub(super) fn remove_with_homes(home: &Home, folder: &Path) -> Result<()> {
    let real = folder.canonicalize()?;
    for private in PrivateHomes::new(home).list() {
        if private.workspace.starts_with(&real) {
            private.remove()?;
        }
    }
    remove_folder(&real)
}

impl Worktree {
    /// What names it in commands and in its branch.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The real path of the copy.
    pub fn root(&self) -> &Path {
        &self.record.paths.root
    }

    /// The folder to build a toolbox for.
    pub fn workspace(&self) -> &Path {
        &self.record.workspace
    }

    /// The user's own project.
    pub fn project(&self) -> &Path {
        &self.record.paths.project
    }

    /// Its branch, if the project has a repository.
    pub fn branch(&self) -> Option<&str> {
        self.record.start.as_ref().map(|start| &*start.branch)
    }

    /// The session whose subagent it was made for.
    pub fn parent(&self) -> Option<&str> {
        self.record.parent.as_deref()
    }

    /// The folder into which it is merged: the one that it is a copy of, or else the project.
    pub fn target(&self) -> &Path {
        self.record.target()
    }

    /// The disk space that it takes. Blocks that it shares with the project count too. It blocks.
    pub fn bytes(&self) -> u64 {
        folder_bytes(&self.folder)
    }

    /// The files that differ from those with which it started.
    pub fn diff(&self) -> Result<Vec<FileChange>> {
        let Changes { base, paths, .. } = self.changes()?;
        let mut files = Vec::new();
        for path in paths {
            let place = self.root().join(&path);
            let sides = [base.version(&path)?, Version::at(&place)?];
            let [old, new] = sides.map(|side| side.filter(|side| !side.entry.is_folder()));
            if old.is_some() || new.is_some() {
                files.push(describe(&place, old.as_ref(), new.as_ref()));
            }
        }
        Ok(files)
    }

    pub(super) fn list(&self, base: &Base) -> Result<Listing> {
        let root = self.root();
        ensure!(root.is_dir(), "{} has been deleted", root.display());
        let listing = Listing::of_copy(&self.home, root, &base.entries, &self.record.repositories)?;
        if let Some(folder) = listing.unreadable.first() {
            bail!(
                "cannot list {}. Make it readable",
                root.join(folder).display()
            );
        }
        Ok(listing)
    }

    pub(super) fn changes(&self) -> Result<Changes> {
        let base = Base::open(&self.folder)?;
        let root = self.root();
        let listing = self.list(&base)?;
        let entries = &listing.files;
        let all: BTreeSet<_> = base.entries.keys().chain(entries.keys()).collect();
        let mut paths = BTreeSet::new();
        for path in all {
            let place = root.join(path);
            let now = entries
                .get(path)
                .map(|entry| Version::of(&place, entry.clone()));
            let now = now.transpose();
            let now = now.with_context(|| format!("cannot read {}", place.display()))?;
            if !is_same(base.version(path)?.as_ref(), now.as_ref()) {
                paths.insert(path.clone());
            }
        }
        Ok(Changes {
            base,
            listing,
            paths,
        })
    }

    /// In words, what it holds that its target lacks. Deleting it loses nothing if there is none.
    pub fn unmerged_work(&self) -> Result<Vec<String>> {
        let Changes { base, paths, .. } = self.changes()?;
        let mut plan = MergePlan::new(self.target(), FROM_WORKTREE);
        for path in &paths {
            plan.add(
                path,
                base.version(path)?,
                Version::at(&self.root().join(path))?,
            )?;
        }
        let is_file = |side: &Version| !side.entry.is_folder();
        let steps = plan.steps.values();
        let steps = steps.filter(|step| step.before.iter().chain(&step.after).any(is_file));
        let files = steps.count() + plan.conflicts.len();
        let mut work = match files {
            0 => Vec::new(),
            1 => vec!["1 changed file".into()],
            count => vec![format!("{count} changed files")],
        };
        work.extend(self.unmerged_commits(None)?);
        Ok(work)
    }

    /// `merged` is a commit of the copy's that has just been brought back.
    pub(super) fn unmerged_commits(&self, merged: Option<&str>) -> Result<Vec<String>> {
        let mut work = Vec::new();
        if let Some(start) = &self.record.start {
            work = commits::unmerged_refs(self.root(), self.target(), start, merged)?;
        }
        if nested_objects(self.root(), &self.record.repositories) != self.record.nested_objects {
            work.push("commits in a submodule or an inner repository".into());
        }
        Ok(work)
    }

    /// Deletes it, unless it holds unmerged work or somebody else has it open. Says whether it did.
    pub fn remove_if_unchanged(&self) -> Result<bool> {
        let Some(_alone) = self.try_exclusive(Duration::ZERO)? else {
            return Ok(false);
        };
        let is_unchanged = self.unmerged_work()?.is_empty();
        if is_unchanged {
            self.remove()?;
        }
        Ok(is_unchanged)
    }

    /// Deletes it. Unless that is forced, it fails if there is unmerged work.
    pub fn discard(&self, force: bool) -> Result<()> {
        let _alone = self.exclusive()?;
        if !force {
            let work = self
                .unmerged_work()
                .context("nothing was deleted. --force goes ahead")?;
            ensure!(
                work.is_empty(),
                "worktree {} holds unmerged work: {}. Merge it, or drop it with --force",
                self.id,
                work.join(", ")
            );
        }
        self.remove()
    }

    /// Whether it has been neither merged nor discarded.
    pub fn exists(&self) -> bool {
        self.folder.join(RECORD_FILE).exists()
    }

    pub(super) fn remove(&self) -> Result<()> {
        std::fs::remove_file(self.folder.join(RECORD_FILE))?;
        remove_with_homes(&self.home, &self.folder)
    }

    pub(super) fn save_record(&self) -> Result<()> {
        let json = serde_json::to_vec_pretty(&self.record)?;
        write_atomically(&self.folder.join(RECORD_FILE), &json)
    }

    pub(super) fn exclusive(&self) -> Result<Exclusive> {
        self.try_exclusive(LOCK_PATIENCE)?.with_context(|| {
            format!(
                "a session is at work in worktree {}. Wait for it, or stop it",
                self.id
            )
        })
    }

    fn try_exclusive(&self, lock_wait: Duration) -> Result<Option<Exclusive>> {
        // A try that fails may give up the shared lock, so this takes it again in any case.
        let exclusive = Exclusive(self.lock.try_clone()?);
        let deadline = Instant::now() + lock_wait;
        loop {
            match self.lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(_) if Instant::now() >= deadline => return Ok(None),
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        ensure!(self.exists(), "worktree {} is gone", self.id);
        Ok(Some(exclusive))
    }
}

/// The lock of a worktree that nobody else has open. It becomes a shared one again on drop.
pub(super) struct Exclusive(File);

impl Drop for Exclusive {
    fn drop(&mut self) {
        let _ = self.0.lock_shared();
    }
}

/// A link is shown by its target, and a large file not at all.
pub(super) fn describe(path: &Path, old: Option<&Version>, new: Option<&Version>) -> FileChange {
    fn shown(version: &Version) -> &[u8] {
        match &version.entry.kind {
            super::entry::Kind::Link(target) => target.as_encoded_bytes(),
            _ if version.entry.is_small_file() => &version.contents,
            _ => b"\0",
        }
    }
    FileChange::new(path, old.map(shown), new.map(shown))
}
