//! Carries out a plan. Each path changes in one step, so that a killed restore can be finished.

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
/// How much of its name a file keeps when it is moved out of the way.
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
        for folder in parents {
            unlocked.open_to_write(folder);
        }
        self.move_caches(&mut steps)?;
        self.remove_old(&steps, &mut unlocked)?;

        let (folders, files): (Vec<&Change>, Vec<_>) = steps
            .iter()
            .partition(|step| is_folder(step.after.as_ref()));
        self.make_folders(&folders, &mut unlocked)?;
        self.write_files(files)?;
        for folder in lock(&self.changed).iter() {
            // A folder that has been removed needs no sync.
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

    /// Removes what no new file replaces in one step, the deepest paths first.
    fn remove_old(&self, steps: &[&Change], unlocked: &mut Unlocked) -> Result<()> {
        for step in steps.iter().rev() {
            let Some(old) = &step.before else { continue };
            let new = step.after.as_ref();
            if new.is_some_and(|new| is_replaced_at_once(old, new)) {
                continue;
            }
            let removed = self.remove(&step.path, old, new.is_some());
            self.note_result(&step.path, removed)?;
            if !disk::is_real_folder(&step.path) {
                unlocked.forget(&step.path);
            }
        }
        Ok(())
    }

    fn make_folders(&self, steps: &[&Change], unlocked: &mut Unlocked) -> Result<()> {
        for step in steps {
            let made = make_folder(&step.path);
            if made.is_ok()
                && let Some(new) = &step.after
            {
                unlocked.set_mode_at_end(&step.path, new.mode);
            }
            self.note_result(&step.path, made)?;
        }
        Ok(())
    }

    fn without_busy_databases<'s>(&self, steps: &'s [Change]) -> Vec<&'s Change> {
        let mut groups: BTreeMap<&Path, Vec<&Change>> = BTreeMap::new();
        for step in steps {
            let main = database::main_file(&step.path);
            groups.entry(main).or_default().push(step);
        }
        let is_changed = |step: &&Change| {
            let old = step.before.as_ref().filter(|old| old.size().is_some());
            old.is_some_and(|old| {
                check_unchanged(&step.path, old).is_err_and(|error| error.is::<JustChanged>())
            })
        };
        groups.retain(|_, group| group.len() > 1 && group.iter().any(is_changed));
        for main in groups.keys() {
            self.note_not_restored(main, &JustChanged.into());
        }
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
            self.note_result(path, moved)?;
        }
        Ok(())
    }

    fn write_files(&self, steps: Vec<&Change>) -> Result<()> {
        let left = Mutex::new(steps.into_iter());
        let next = || lock(&left).next();
        let write = |number: usize| {
            while let Some(step) = next() {
                let Some(new) = &step.after else { continue };
                let old = step
                    .before
                    .as_ref()
                    .filter(|old| is_replaced_at_once(old, new));
                let draft = format!("{DRAFT}-{number}.tmp");
                let written = self.write_file(&step.path, old, new, &draft);
                self.note_result(&step.path, written)?;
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

    /// Notes that the path's folder needs a sync. An error that concerns only this path becomes a
    /// note, as a path that is somebody else's must not hold up all the rest for good.
    fn note_result(&self, path: &Path, result: Result<()>) -> Result<()> {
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
                .take_while(|above| above.starts_with(session))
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
        let discard_draft = || {
            let _ = unlinkat(&parent, draft, AtFlags::empty());
        };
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
        if let Some(kept) = &kept
            && node
                .kept()
                .is_some_and(|number| self.store.kept.is_original(number))
            && linkat(CWD, kept, folder, name, AtFlags::empty()).is_ok()
        {
            std::fs::set_permissions(kept, PermissionsExt::from_mode(mode))?;
            return Ok(());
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
    for folder in missing.into_iter().rev() {
        make_folder(folder)?;
    }
    Ok(disk::parent(path)?)
}

/// Whether `new` can take the place of `old` in one step. If not, `old` must be removed first.
fn is_replaced_at_once(old: &Node, new: &Node) -> bool {
    is_folder(Some(old)) == is_folder(Some(new))
        && (old.why_not_stored().is_none() || has_same_contents(old, new))
}

/// It cannot go by the stamp, which also changes when a file gains or loses a name.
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

/// Removes the drafts that a killed undo has left beside the files of its steps.
pub(super) fn remove_drafts(steps: &[Change]) {
    let is_draft = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT.as_bytes()))
    };
    let folders: BTreeSet<_> = steps.iter().filter_map(|step| step.path.parent()).collect();
    for draft in folders.into_iter().flat_map(disk::entries).filter(is_draft) {
        if let Ok((parent, name)) = disk::parent(&draft) {
            let _ = unlinkat(&parent, name, AtFlags::empty());
        }
    }
}
