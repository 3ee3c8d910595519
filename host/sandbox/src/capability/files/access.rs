//! One call's way to files.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use cap_primitives::fs::{self as beneath, FollowSymlinks};
use rustix::io::Errno;
use tidecell_core::event::AccessKind;
use tidecell_core::home::create_private_dir;
use tidecell_core::sync::lock;
use tidecell_policy::autorun::{Change, ChangeLock};
use tidecell_policy::files::{Intent, Root, authorize, refused};
use tidecell_policy::{Monitor, Touch, open_real_folder};

use super::folders::{FolderEntry, FolderHandles, open_options};
use crate::capability::descriptors::{Descriptors, SpareDescriptors, reserved_files};
use crate::capability::hard_links::HardLinks;

pub(crate) struct FileAccess {
    pub monitor: Arc<Monitor>,
    handles: Arc<FolderHandles>,
    /// The folder of each granted path, from when the call first uses it.
    roots: Vec<OnceLock<Arc<File>>>,
    hard_links: Mutex<HardLinks>,
}

impl FileAccess {
    pub fn new(monitor: Arc<Monitor>, handles: Arc<FolderHandles>) -> Self {
        let roots = vec![OnceLock::new(); monitor.granted_paths().len()];
        Self {
            monitor,
            handles,
            roots,
            hard_links: Mutex::default(),
        }
    }

    fn root(&self, index: usize) -> io::Result<Arc<File>> {
        // A path that was granted during the call has no place here.
        let kept = self.roots.get(index);
        if let Some(root) = kept.and_then(OnceLock::get) {
            return Ok(root.clone());
        }
        let folder = self.monitor.granted_paths()[index].folder();
        if self.monitor.policy.data.as_deref() == Some(folder) {
            create_private_dir(folder).map_err(io::Error::other)?;
        }
        let root = self.handles.open(folder)?;
        match kept {
            Some(kept) => Ok(kept.get_or_init(|| root).clone()),
            None => Ok(root),
        }
    }

    /// Tries again each time that the user allows what `attempt` was refused.
    pub async fn asking<T>(&self, attempt: impl Fn(&Self) -> io::Result<T>) -> io::Result<T> {
        loop {
            let result = attempt(self);
            if result.is_ok() || !self.monitor.guard().ask_about_file().await {
                return result;
            }
        }
    }

    /// A granted folder that `path` is spelled as inside, and the rest of the path.
    fn spelled_inside<'a>(&self, path: &'a Path) -> Option<(Arc<File>, &'a Path)> {
        let mut granted = self.monitor.granted_paths().iter().enumerate();
        granted.find_map(|(index, granted)| {
            let rest = granted.rest_of(path)?;
            Some((self.root(index).ok()?, rest))
        })
    }

    /// Whether a path comes to nothing without ever leaving a granted folder.
    pub fn is_missing(&self, path: &Path) -> bool {
        let Some((root, rest)) = self.spelled_inside(path) else {
            return false;
        };
        beneath::stat(&root, rest, FollowSymlinks::No)
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    pub(super) fn is_in_writable_grant(&self, real: &Path) -> bool {
        let mut grants = self.monitor.granted_paths().iter();
        grants.any(|granted| granted.writable && real.starts_with(&granted.path))
    }

    /// Whether no file in a granted folder needs judging or logging.
    pub fn may_read_all_below_grants(&self) -> bool {
        self.monitor.policy.is_builtin && self.monitor.policy.base.hidden.is_empty()
    }

    /// Opens a file or folder for reading.
    pub fn open(&self, path: &Path, follow: bool) -> io::Result<(File, Metadata)> {
        self.monitor.policy.base.secrets.learn(path);
        // Nearly every path stays inside its folder, and the kernel can check that in one call.
        if self.may_read_all_below_grants()
            && let Some((root, rest)) = self.spelled_inside(path)
        {
            let links = if follow {
                FollowSymlinks::Yes
            } else {
                FollowSymlinks::No
            };
            match beneath::open(&root, rest, open_options(links).read(true)) {
                // It leads out, perhaps to another grant.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                opened => return self.refuse_special(path, opened),
            }
        }
        let entry = self.locate(path, follow, Intent::Read)?;
        self.refuse_special(
            path,
            entry.open(open_options(FollowSymlinks::No).read(true)),
        )
    }

    pub fn refuse_special(
        &self,
        path: &Path,
        opened: io::Result<File>,
    ) -> io::Result<(File, Metadata)> {
        // A socket, or a pipe that nobody reads, does not even open.
        if !opened
            .as_ref()
            .is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO))
        {
            let file = opened?;
            let metadata = file.metadata()?;
            if metadata.is_file() || metadata.is_dir() {
                return Ok((file, metadata));
            }
        }
        self.monitor.refusals.deny(
            &format!("open {}", path.display()),
            Err("it is a pipe, socket or device".into()),
        );
        Err(refused())
    }

    /// The folder handle and name at which `intent` may be carried out.
    pub fn locate(&self, path: &Path, follow: bool, intent: Intent) -> io::Result<FolderEntry> {
        // A link that is itself hidden may be newer than the last search for hidden files.
        let base = &self.monitor.policy.base;
        let hidden = &base.hidden;
        let follow = follow && (hidden.is_empty() || !hidden.covers(&base.resolve(path, false)?));
        self.reach(&base.resolve(path, follow)?, intent, |_, _| {
            Err(ErrorKind::NotFound.into())
        })
    }

    /// As [`locate`](Self::locate), for a resolved path. `create` may supply a missing folder.
    pub(super) fn reach(
        &self,
        real: &Path,
        intent: Intent,
        create: impl Fn(&File, &Path) -> io::Result<()>,
    ) -> io::Result<FolderEntry> {
        match authorize(&self.monitor, real, intent)? {
            Root::Granted(index) => {
                let root_path = self.monitor.granted_paths()[index].folder();
                match self.root(index) {
                    // A folder can be granted before it exists.
                    Err(error) if error.kind() == ErrorKind::NotFound => {
                        FolderEntry::reach_missing(real, create)
                    }
                    root => FolderEntry::reach(&*root?, root_path, real, create),
                }
            }
            Root::Scratch => {
                let root_path = self.monitor.scratch.ensure()?;
                FolderEntry::reach(&open_real_folder(root_path)?, root_path, real, create)
            }
        }
    }

    /// Has a change judged and recorded. If either refuses it, the user is asked. A new link comes
    /// with its `target`. The change must be made at `entries`, during the turn that this gives.
    pub async fn prepare(
        self: &Arc<Self>,
        touch: Touch,
        target: Option<PathBuf>,
        entries: &[&FolderEntry],
    ) -> io::Result<Option<ChangeLock>> {
        // Nothing in the scratch folder is judged, so no file may have a name both there and here.
        match touch.paths().map(|path| self.monitor.scratch.holds(path)) {
            [true, true] => return Ok(None),
            [false, false] => {}
            _ => return Err(Errno::XDEV.into()),
        }
        if self.monitor.recording().journal().is_none()
            && self.monitor.writable_folders().is_empty()
        {
            return Ok(None);
        }
        loop {
            let touch = touch.clone();
            let target = target.clone();
            let prepared = self
                .in_background(move |files| files.prepare_now(&touch, target.as_deref()))
                .await;
            if prepared.is_ok() || !self.monitor.guard().ask_about_file().await {
                let turn = prepared?;
                for entry in entries {
                    entry.check_in_place()?;
                }
                return Ok(turn);
            }
        }
    }

    /// It blocks.
    pub(super) fn prepare_now(
        &self,
        touch: &Touch,
        target: Option<&Path>,
    ) -> io::Result<Option<ChangeLock>> {
        let monitor = &self.monitor;
        let change = match (touch, target) {
            (Touch::Create(path), Some(target)) => Change::Symlink { path, target },
            (Touch::Create(path), None) => Change::MakeFolder(path),
            (Touch::Move(from, to), _) => Change::Move { from, to },
            (Touch::Link(from, to), _) => Change::Link { from, to },
            (Touch::Remove(path), _) => Change::Remove(path),
            _ => Change::Write(touch.paths()[1]),
        };
        // A hard link is separated before the journal looks, which would otherwise take the copy
        // for the change, and again during the turn.
        self.separate_hard_link(touch)?;
        monitor.recording().record(touch)?;
        let turn = monitor.guard().check_autorun(change)?;
        self.separate_hard_link(touch)?;
        for path in touch.paths() {
            monitor.audit.accessed_file(AccessKind::Change, path);
        }
        Ok(turn)
    }

    fn separate_hard_link(&self, touch: &Touch) -> io::Result<()> {
        let monitor = &self.monitor;
        if let Touch::Move(..) | Touch::Link(..) = touch {
            *lock(&self.hard_links) = HardLinks::default();
        }
        let (Touch::Write(path) | Touch::Retime(path)) = touch else {
            return Ok(());
        };
        if monitor.policy.unconfined {
            return Ok(());
        }
        let is_guarded = |name: &Path| monitor.guard().is_autorun(name);
        let is_kept = || monitor.recording().is_kept_by_name(path);
        lock(&self.hard_links).separate(path, &monitor.writable_folders(), is_guarded, is_kept)
    }

    /// Does slow work away from the threads that keep deadlines. The call's result waits for its
    /// end.
    pub async fn in_background<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let files = self.clone();
        self.monitor
            .tasks
            .spawn_blocking(move || work(&files))
            .await?
    }
}

/// Counts one call's open files.
pub(crate) struct OpenFiles {
    /// A stream keeps its file open after the guest has dropped the descriptor, so the files
    /// themselves are watched.
    open: Vec<Weak<File>>,
    taken: Vec<Descriptors>,
    reserved: usize,
    spare: SpareDescriptors,
}

impl OpenFiles {
    pub fn new(monitor: &Monitor, spare: SpareDescriptors) -> Self {
        Self {
            open: Vec::new(),
            taken: Vec::new(),
            reserved: reserved_files(monitor) as usize,
            spare,
        }
    }

    /// Waits until one more file may be open.
    pub async fn make_room(&mut self) -> io::Result<()> {
        self.open.retain(|file| file.strong_count() > 0);
        let needed = (self.open.len() + 1).saturating_sub(self.reserved);
        self.taken.truncate(needed);
        if self.taken.len() < needed {
            self.taken
                .push(self.spare.take(1).await.map_err(io::Error::other)?);
        }
        Ok(())
    }

    pub fn watch(&mut self, file: &Arc<File>) {
        self.open.push(Arc::downgrade(file));
    }
}
