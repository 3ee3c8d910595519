//! Carries out a plan. Each path changes in one step, so that what a kill leaves can be finished.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{
    AtFlags, CWD, Mode, OFlags, linkat, mkdirat, openat, renameat, symlinkat, unlinkat,
};
use rustix::io::Errno;
use sha2::{Digest, Sha256};
use tidecell_core::home::create_private_dir;
use tidecell_core::sync::lock;

use super::database;
use super::disk::{self, DRAFT};
use super::store::Store;
use super::tree::{Change, Kind, Node, Reason, has_same_contents, is_folder};
use super::unlock::{Unlocked, set_mode};

/// Each file is synced before it gets its name, and syncs that wait together cost as much as one.
const WRITERS: usize = 8;
/// Of a file's name, in the one that it gets when it is moved out of the way.
const MAX_STEM_BYTES: usize = 200;

#[derive(Debug, thiserror::Error)]
#[error("somebody has just changed it")]
struct JustChanged;

pub(super) struct Restorer<'a> {
    store: &'a Store,
    project: &'a Path,
    /// Takes all that is removed or overwritten.
    displaced: &'a Path,
    /// The kept files that come back as themselves, by their numbers.
    returning: BTreeSet<u64>,
    /// The folders whose entries have changed.
    changed: Mutex<BTreeSet<PathBuf>>,
    notes: Mutex<Vec<String>>,
}

impl<'a> Restorer<'a> {
    pub fn new(store: &'a Store, project: &'a Path, displaced: &'a Path) -> Self {
        Self {
            store,
            project,
            displaced,
            returning: BTreeSet::new(),
            changed: Mutex::default(),
            notes: Mutex::default(),
        }
    }

    /// Gives notes on what it has moved out of the way, and on what it could not change. All is
    /// durable by then.
    pub fn apply(mut self, steps: &[Change]) -> Result<Vec<String>> {
        let mut steps = self.without_busy_databases(steps);
        let kept = steps.iter().filter_map(|step| step.after.as_ref()?.kept());
        self.returning = kept
            .filter(|number| self.store.kept.is_original(*number))
            .collect();
        let mut unlocked = Unlocked::default();
        let parents: BTreeSet<_> = steps.iter().filter_map(|step| step.path.parent()).collect();
        parents
            .into_iter()
            .for_each(|folder| unlocked.open_to_write(folder));
        self.move_caches(&mut steps)?;

        for Change {
            path,
            before,
            after,
        } in steps.iter().rev()
        {
            let Some(old) = before else { continue };
            if after
                .as_ref()
                .is_none_or(|new| !is_replaced_at_once(old, new))
            {
                self.excuse(path, self.remove(path, old, after.is_some()))?;
                if !disk::is_real_folder(path) {
                    unlocked.forget(path);
                }
            }
        }
        let (folders, files): (Vec<&Change>, Vec<_>) = steps
            .iter()
            .partition(|step| is_folder(step.after.as_ref()));
        for Change { path, after, .. } in folders {
            let made = make_folder(path);
            if let Some(new) = after.as_ref().filter(|_| made.is_ok()) {
                unlocked.set_mode_at_end(path, new.mode);
            }
            self.excuse(path, made)?;
        }
        self.write_files(files)?;
        for folder in lock(&self.changed).iter() {
            // One that has been removed needs none.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        let mut notes = std::mem::take(&mut *lock(&self.notes));
        if self.displaced.exists() {
            notes.push(format!(
                "The files that were removed or overwritten are in {}",
                self.displaced.display()
            ));
        }
        Ok(notes)
    }

    fn without_busy_databases<'s>(&self, steps: &'s [Change]) -> Vec<&'s Change> {
        let mut groups: BTreeMap<&Path, Vec<&Change>> = BTreeMap::new();
        steps.iter().for_each(|step| {
            groups
                .entry(database::main_file(&step.path))
                .or_default()
                .push(step)
        });
        let is_changed = |step: &&Change| {
            let old = step.before.as_ref().filter(|old| old.size().is_some());
            old.is_some_and(|old| {
                check_unchanged(&step.path, old).is_err_and(|error| error.is::<JustChanged>())
            })
        };
        groups.retain(|_, group| group.len() > 1 && group.iter().any(is_changed));
        groups
            .keys()
            .for_each(|main| self.note_not_restored(main, &JustChanged.into()));
        steps
            .iter()
            .filter(|step| !groups.contains_key(database::main_file(&step.path)))
            .collect()
    }

    /// Takes the steps of each cache that goes back to its old place out of `steps`.
    fn move_caches(&self, steps: &mut Vec<&Change>) -> Result<()> {
        let identity = |node: &Option<Node>| {
            node.as_ref()
                .filter(|node| node.is_cache())
                .map(|node| node.identity)
        };
        let arrivals: Vec<_> = steps
            .extract_if(.., |step| identity(&step.after).is_some())
            .collect();
        for Change { path, after, .. } in arrivals {
            let Some(place) = steps
                .iter()
                .position(|step| identity(&step.before) == identity(after))
            else {
                continue;
            };
            let go_back = || {
                let (from, old_name) = disk::parent(&steps[place].path)?;
                let (to, name) = make_parent(path)?;
                anyhow::Ok(renameat(from, old_name, to, name)?)
            };
            let moved = go_back();
            if moved.is_ok() {
                steps.remove(place);
            }
            self.excuse(path, moved)?;
        }
        Ok(())
    }

    fn write_files(&self, steps: Vec<&Change>) -> Result<()> {
        let left = Mutex::new(steps.into_iter());
        let next = || lock(&left).next();
        let write = |number: usize| {
            while let Some(Change {
                path,
                before,
                after,
            }) = next()
            {
                let Some(new) = after else { continue };
                let old = before.as_ref().filter(|old| is_replaced_at_once(old, new));
                self.excuse(
                    path,
                    self.write_file(path, old, new, &format!("{DRAFT}-{number}.tmp")),
                )?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let writers: Vec<_> = (0..WRITERS)
                .map(|number| scope.spawn(move || write(number)))
                .collect();
            writers
                .into_iter()
                .try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer has failed"))?)
        })
    }

    /// A path that is somebody else's must not hold up all the rest for good.
    fn excuse(&self, path: &Path, result: Result<()>) -> Result<()> {
        lock(&self.changed).extend(path.parent().map(Into::into));
        let Err(error) = result else { return Ok(()) };
        let errno = error
            .downcast_ref()
            .copied()
            .or_else(|| Errno::from_io_error(error.downcast_ref()?));
        let is_of_path = matches!(
            errno,
            Some(
                Errno::ACCESS
                    | Errno::PERM
                    | Errno::NOENT
                    | Errno::BUSY
                    | Errno::EXIST
                    | Errno::NOTDIR
                    | Errno::LOOP
                    | Errno::NAMETOOLONG
            )
        );
        if !is_of_path && !error.is::<JustChanged>() {
            return Err(error.context(format!("cannot restore {}", path.display())));
        }
        self.note_not_restored(path, &error);
        Ok(())
    }

    fn note_not_restored(&self, path: &Path, error: &anyhow::Error) {
        lock(&self.notes).push(format!("Not restored: {}: {error}", path.display()));
    }

    fn remove(&self, path: &Path, old: &Node, is_in_the_way: bool) -> Result<()> {
        let (parent, name) = disk::parent(path)?;
        let removed = match old.why_not_stored() {
            Some(Reason::Cache) => {
                renameat(&parent, name, CWD, self.place_of_copy(path)?).map_err(|_| Errno::NOTEMPTY)
            }
            Some(_) => Err(Errno::NOTEMPTY),
            None if is_folder(Some(old)) => unlinkat(&parent, name, AtFlags::REMOVEDIR),
            None => {
                self.displace(path, old)?;
                unlinkat(&parent, name, AtFlags::empty())
            }
        };
        match removed {
            Err(Errno::NOTEMPTY | Errno::EXIST) if is_in_the_way => {
                let stem = name.to_string_lossy();
                let aside = format!(
                    "{}.kept-{:08x}",
                    &stem[..stem.floor_char_boundary(MAX_STEM_BYTES)],
                    fastrand::u32(..)
                );
                renameat(&parent, name, &parent, &aside)?;
                lock(&self.notes).push(format!(
                    "What was in the way is now {}",
                    path.with_file_name(aside).display()
                ));
                Ok(())
            }
            Err(Errno::NOTEMPTY | Errno::EXIST) => {
                self.note_not_restored(
                    path,
                    &anyhow!("it holds what cannot be kept, such as a pipe or a socket"),
                );
                Ok(())
            }
            removed => Ok(removed?),
        }
    }

    fn place_of_copy(&self, path: &Path) -> Result<PathBuf> {
        let copy = self
            .displaced
            .join(path.strip_prefix(self.project).or(path.strip_prefix("/"))?);
        let folder = copy.parent().context("it is no file")?;
        create_private_dir(folder)?;
        let session = self.displaced.ancestors().nth(2).unwrap_or(self.displaced);
        lock(&self.changed).extend(
            folder
                .ancestors()
                .take_while(|own| own.starts_with(session))
                .map(Into::into),
        );
        Ok(copy)
    }

    /// Keeps a file that is about to go. A second name also keeps what somebody writes to it at the
    /// last moment.
    fn displace(&self, path: &Path, old: &Node) -> Result<()> {
        check_unchanged(path, old)?;
        if self.returning.contains(&old.identity) {
            return Ok(());
        }
        let (parent, name) = disk::parent(path)?;
        let copy = self.place_of_copy(path)?;
        // Through another name that stays, the copy could change later.
        let is_alone = old.kept().is_some() || disk::stat(parent.as_fd(), name)?.st_nlink == 1;
        if is_alone && linkat(&parent, name, CWD, &copy, AtFlags::empty()).is_ok() {
            return Ok(());
        }
        let folder = File::open(copy.parent().unwrap_or(&copy))?;
        let name = copy.file_name().unwrap_or_default();
        self.create(&folder, name, old)?;
        check_unchanged(path, old)
    }

    fn write_file(&self, path: &Path, old: Option<&Node>, new: &Node, draft: &str) -> Result<()> {
        if let Some(old) = old.filter(|old| has_same_contents(old, new)) {
            check_unchanged(path, old)?;
            if new.size().is_some() {
                set_mode(path, new.mode & 0o777)?;
            }
            return Ok(());
        }
        let (parent, name) = disk::parent(path)?;
        let discard_draft = || _ = unlinkat(&parent, draft, AtFlags::empty());
        discard_draft();
        let write = || {
            self.create(&parent, draft.as_ref(), new)?;
            match old {
                Some(old) => self.displace(path, old)?,
                // It is new, or a pipe or a socket, which no plan sees.
                None if disk::stat(parent.as_fd(), name).is_ok() => return Err(Errno::EXIST.into()),
                None => {}
            }
            Ok(renameat(&parent, draft, &parent, name)?)
        };
        let written = write();
        discard_draft();
        written
    }

    fn create(&self, folder: &File, name: &OsStr, node: &Node) -> Result<()> {
        if let Kind::Link(target) = &node.kind {
            return Ok(symlinkat(target, folder, name)?);
        }
        let kept = node.kept().map(|number| self.store.kept.path(number));
        let mode = node.mode & 0o777;
        let link = |kept: &&PathBuf| {
            node.kept()
                .is_some_and(|number| self.store.kept.is_original(number))
                && linkat(CWD, *kept, folder, name, AtFlags::empty()).is_ok()
        };
        if let Some(kept) = kept.as_ref().filter(link) {
            return Ok(std::fs::set_permissions(
                kept,
                PermissionsExt::from_mode(mode),
            )?);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = File::from(openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
        if let Some(kept) = kept {
            io::copy(&mut File::open(kept)?, &mut file)?;
        }
        for chunk in node.chunks().unwrap_or_default() {
            let bytes = self.store.get(*chunk)?;
            // A sparse file stays one.
            if bytes.len() as u64 == disk::CHUNK_BYTES && bytes.iter().all(|byte| *byte == 0) {
                let end = file.seek(SeekFrom::Current(disk::CHUNK_BYTES.cast_signed()))?;
                file.set_len(end)?;
            } else {
                file.write_all(&bytes)?;
            }
        }
        // Any other file gets the present time, so that builds notice it.
        if let Kind::Large { modified, .. } = node.kind {
            disk::set_modified(&file, modified)?;
        }
        // Only root can give a file away, and only root would otherwise take one over.
        let owner = rustix::fs::fstat(folder)?;
        let _ = std::os::unix::fs::fchown(&file, Some(owner.st_uid), Some(owner.st_gid));
        file.set_permissions(PermissionsExt::from_mode(mode))?;
        Ok(file.sync_all()?)
    }
}

/// It gets its mode at the end.
fn make_folder(path: &Path) -> Result<()> {
    let (parent, name) = disk::parent(path)?;
    match mkdirat(&parent, name, Mode::RWXU) {
        Err(Errno::EXIST) if disk::is_real_folder(path) => Ok(()),
        made => Ok(made?),
    }
}

fn make_parent(path: &Path) -> Result<(File, &OsStr)> {
    let missing: Vec<_> = path
        .ancestors()
        .skip(1)
        .take_while(|folder| folder.symlink_metadata().is_err())
        .collect();
    missing.into_iter().rev().try_for_each(make_folder)?;
    Ok(disk::parent(path)?)
}

/// If not, the old one must go first.
fn is_replaced_at_once(old: &Node, new: &Node) -> bool {
    is_folder(Some(old)) == is_folder(Some(new))
        && (old.why_not_stored().is_none() || has_same_contents(old, new))
}

/// The stamp does not tell, as giving a file a name or taking one changes that.
fn check_unchanged(path: &Path, old: &Node) -> Result<()> {
    let is_unchanged =
        disk::identity(&disk::stat_real(path)?) == old.identity || has_contents(path, old);
    if is_unchanged {
        Ok(())
    } else {
        Err(JustChanged.into())
    }
}

fn has_contents(path: &Path, node: &Node) -> bool {
    let file = disk::parent(path).and_then(|(parent, name)| disk::open_file(parent.as_fd(), name));
    let (Some(chunks), Ok(file)) = (node.chunks(), file) else {
        return false;
    };
    let is_next = |id: &[u8; 32]| {
        let mut digest = Sha256::new();
        io::copy(&mut (&file).take(disk::CHUNK_BYTES), &mut digest).is_ok()
            && digest.finalize()[..] == *id
    };
    file.metadata()
        .is_ok_and(|now| Some(now.len()) == node.size())
        && chunks.iter().all(is_next)
}

/// Those that a killed undo has left beside the files of its steps.
pub(super) fn remove_drafts(steps: &[Change]) {
    let is_draft = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT.as_bytes()))
    };
    let folders: BTreeSet<_> = steps.iter().filter_map(|step| step.path.parent()).collect();
    for draft in folders.into_iter().flat_map(disk::entries).filter(is_draft) {
        let _ =
            disk::parent(&draft).map(|(parent, name)| unlinkat(&parent, name, AtFlags::empty()));
    }
}
