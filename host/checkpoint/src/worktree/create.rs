//! Makes a worktree: first a survey of what it takes, and then the copy.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use tidecell_core::home::create_private_dir;
use tidecell_core::private_homes::{HOME_FOLDER, PrivateHomes};
use tidecell_core::sync::lock;
use tidecell_core::worktree::{WorktreePaths, moved};
use tidecell_policy::{BasePolicy, open_real_file};

use super::base::{NewBase, Version};
use super::copying::{copy_entry, copy_tree, share_blocks, write_entry};
use super::entry::Entry;
use super::listing::Listing;
use super::merge::Work;
use super::relocate::{Relocation, forget_pinned_builds};
use super::repository::{copy_repository, nested_objects, start_branch};
use super::store::{FORMAT, Record, Worktree, Worktrees, remove_with_homes};

const UNASKED_BYTES: u64 = 2 << 30;

/// Is told of each copied file's size. An error ends the copying.
type Progress<'a> = &'a (dyn Fn(u64) -> io::Result<()> + Sync);

/// A worktree that has been surveyed, and not yet made.
pub struct NewWorktree {
    worktrees: Worktrees,
    id: String,
    parent: Option<String>,
    hidden: Vec<String>,
    project: PathBuf,
    workspace: PathBuf,
    listing: Listing,
    caches: Vec<Listing>,
    /// What commands have downloaded for the project, by plugin.
    homes: Vec<(String, Listing)>,
    left_out: BTreeSet<PathBuf>,
    shares_blocks: bool,
}

impl Worktrees {
    #[doc(hidden)]
    pub fn survey(&self, policy: &BasePolicy) -> Result<NewWorktree> {
        let source = policy.project();
        policy.check_grantable(source).with_context(|| {
            format!(
                "{} is no project to copy. Work in a project's folder, or name one with -C",
                source.display()
            )
        })?;
        ensure!(
            policy.workspace.to_str().is_some(),
            "the path of {} is not UTF-8. Rename it",
            policy.workspace.display()
        );
        create_private_dir(&self.home.worktrees())?;
        self.sweep();
        let (listing, left_out) = Listing::of_project(policy, source)?;
        let mut caches = Vec::new();
        for path in &listing.caches {
            let mut cache = Listing::of_all(&source.join(path));
            forget_pinned_builds(&mut cache);
            caches.push(cache);
        }
        let mut homes = Vec::new();
        for private in PrivateHomes::new(&self.home).list() {
            if private.workspace == policy.workspace
                && let Ok(real) = private.path.canonicalize()
            {
                homes.push((private.plugin, Listing::of_all(&real)));
            }
        }
        let project = policy
            .worktree
            .as_ref()
            .map_or(source, |outer| &outer.project);
        Ok(NewWorktree {
            worktrees: self.clone(),
            id: format!("{:08x}", fastrand::u32(..)),
            parent: None,
            hidden: policy.hidden.patterns.clone(),
            project: project.into(),
            workspace: policy.workspace.clone(),
            shares_blocks: can_share(&listing, &self.home.worktrees()),
            listing,
            caches,
            homes,
            left_out: left_out.into_iter().collect(),
        })
    }
}

/// Tries it with one of the project's files.
fn can_share(listing: &Listing, store: &Path) -> bool {
    let attempt = || {
        let (path, _) = listing.files.iter().find(|(_, entry)| entry.bytes > 0)?;
        let source = open_real_file(&listing.root.join(path)).ok()?;
        let folder = tempfile::tempdir_in(store).ok()?;
        share_blocks(&source, &folder.path().join("clone")).ok()
    };
    attempt().is_some()
}

impl NewWorktree {
    /// Makes it in the place of one that has been deleted.
    #[doc(hidden)]
    pub fn with_id(self, id: String) -> Self {
        Self { id, ..self }
    }

    #[doc(hidden)]
    pub fn for_subagent_of(self, session: &str) -> Self {
        Self {
            parent: Some(session.into()),
            ..self
        }
    }

    /// Leaves out the repositories that this work has made, which are among its files.
    pub(super) fn without(mut self, work: &Work) -> Self {
        self.listing
            .repositories
            .retain(|path| !work.contains_key(path));
        self
    }

    /// How much its files, dependencies and caches hold.
    pub fn bytes(&self) -> u64 {
        let homes = self.homes.iter().map(|(_, home)| home);
        let all = self.caches.iter().chain(homes).chain([&self.listing]);
        all.map(Listing::bytes).sum()
    }

    /// Whether the file system shares those copy-on-write, so that they take no further space.
    pub fn shares_blocks(&self) -> bool {
        self.shares_blocks
    }

    /// Whether it would take over 2 GiB of disk space, to which the user should agree first.
    pub fn needs_consent(&self) -> bool {
        !self.shares_blocks && self.bytes() > UNASKED_BYTES
    }

    /// Copies the project. It tells `progress` the size of each file that is done, and gives up if
    /// that fails. With the worktree come the files that it lacks: the large ones that git ignores,
    /// and those that cannot be read.
    pub fn create(mut self, progress: Progress) -> Result<(Worktree, Vec<PathBuf>)> {
        let home = self.worktrees.home.clone();
        let folder = home.worktrees().canonicalize()?.join(&self.id);
        let making = self.worktrees.lock_store()?;
        std::fs::create_dir(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        drop(making);

        let made = self.fill(&folder, progress).and_then(|record| {
            let worktree = Worktree {
                home: home.clone(),
                id: self.id,
                folder: folder.clone(),
                record,
                lock,
            };
            worktree.save_record()?;
            Ok((worktree, self.left_out.into_iter().collect()))
        });
        if made.is_err() {
            let _ = remove_with_homes(&home, &folder);
        }
        made.context("no worktree was made")
    }

    fn fill(&mut self, folder: &Path, progress: Progress) -> Result<Record> {
        let source = self.listing.root.clone();
        let root = folder.join(self.project.file_name().unwrap_or_default());
        let workspace = moved(&self.workspace, &source, &root);
        self.copy_files(folder, &root, progress)?;
        std::fs::create_dir_all(&workspace)?;

        let mut repositories = self.listing.repositories.clone();
        for path in &repositories {
            copy_repository(&source, &root, path)?;
        }
        repositories.retain(|path| path.to_str().is_some() && root.join(path).exists());
        // Git reads every file once, which can go on beside the copying.
        let (start, copied) = std::thread::scope(|scope| {
            let start = scope.spawn(|| start_branch(&source, &root, &self.id));
            let copied = self.copy_caches(&root, &workspace, progress);
            (start.join(), copied)
        });
        copied?;
        Ok(Record {
            format: FORMAT,
            start: start.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            nested_objects: nested_objects(&root, &repositories),
            paths: WorktreePaths {
                root,
                project: self.project.clone(),
            },
            source,
            workspace,
            parent: self.parent.clone(),
            hidden: self.hidden.clone(),
            repositories,
            unresolved: Vec::new(),
        })
    }

    /// The copy and its base get the same bytes, whoever changes the project meanwhile.
    fn copy_files(&mut self, folder: &Path, root: &Path, progress: Progress) -> Result<()> {
        let base = NewBase::new(folder)?;
        let unreadable = Mutex::new(Vec::new());
        let copy = |path: &Path, entry: &Entry| {
            let from = self.listing.root.join(path);
            let version = Version::of(&from, entry.clone())?;
            if version.entry.is_small_file() {
                write_entry(&root.join(path), entry, &version.contents)?;
            } else {
                copy_entry(&from, &root.join(path), entry)?;
            }
            base.add(path, &version)?;
            progress(entry.bytes)
        };
        copy_tree(&self.listing, root, |path, entry| {
            copy(path, entry).inspect_err(|error| {
                if error.kind() == io::ErrorKind::PermissionDenied {
                    lock(&unreadable).push(path.to_owned());
                }
            })
        })?;
        self.left_out.extend(lock(&unreadable).drain(..));
        base.save()
    }

    fn copy_caches(&self, root: &Path, workspace: &Path, progress: Progress) -> Result<()> {
        let source = &self.listing.root;
        let mut relocation = Relocation {
            old: vec![source, &self.project],
            new: root,
        };
        relocation.old.dedup();
        let mut trees = Vec::new();
        for cache in &self.caches {
            trees.push((cache, moved(&cache.root, source, root)));
        }
        for (plugin, home) in &self.homes {
            let outer = PrivateHomes::new(&self.worktrees.home).create(workspace, plugin)?;
            trees.push((home, outer.join(HOME_FOLDER)));
        }
        for (listing, to) in trees {
            copy_tree(listing, &to, |path, entry| {
                relocation.copy(&listing.root.join(path), &to.join(path), entry)?;
                progress(entry.bytes)
            })?;
        }
        Ok(())
    }
}
