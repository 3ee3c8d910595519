//! Disarms what a command has written to a guarded file, where that could not be judged beforehand.
//!
//! It runs in the supervisor, so it happens even if the host has died.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use super::command::Oversight;
use super::lifeline::Report;
use crate::sandbox::policy::autorun::{AutorunFiles, Guarded, Kind, may_be_guarded};
use crate::sandbox::policy::git::is_git_store;
use crate::sandbox::policy::survey::{Survey, walk};
use crate::sandbox::policy::{is_being_written, open_real_file, open_real_folder, read_real};
use crate::sync::lock;

const INTERVAL: Duration = Duration::from_millis(20);
/// In a large project, the looks take at most one part in this many of the time.
const REST_FACTOR: u32 = 10;
const ASIDE: &str = "disarmed";

pub(super) struct Watch {
    state: Mutex<State>,
    polling: Once,
}

struct State {
    files: AutorunFiles,
    /// Where a change is allowed, or cannot be the command's.
    exempt: Vec<PathBuf>,
    watched: BTreeMap<PathBuf, Watched>,
    /// Once the command's changes cannot be seen, all files are watched.
    survey: Option<Survey>,
    has_disarmed_git: bool,
    is_polled: bool,
}

#[derive(Default)]
struct Watched {
    before: Contents,
    /// What was last found harmless.
    accepted: Contents,
    /// Tells where the file is, if another command moves it.
    handle: Option<File>,
}

#[derive(Clone, Default, PartialEq)]
enum Contents {
    #[default]
    Missing,
    Link(PathBuf),
    /// With its mode.
    File(Vec<u8>, u32),
    /// Too large, or no file. It is known by its inode and time.
    Other(u64, i64, i64),
}

impl Contents {
    fn of(path: &Path) -> Self {
        let Some(found) = path.symlink_metadata().ok().filter(|found| !found.is_dir()) else { return Self::Missing };
        if let Ok(target) = path.read_link() {
            return Self::Link(target);
        }
        match read_real(path) {
            Ok(bytes) => Self::File(bytes, found.mode() & 0o777),
            Err(_) => Self::Other(found.ino(), found.ctime(), found.ctime_nsec()),
        }
    }

    fn bytes(&self) -> &[u8] {
        if let Self::File(bytes, _) = self { bytes } else { &[] }
    }
}

/// Where a disarmed file is kept.
pub(super) fn aside(path: &Path) -> PathBuf {
    path.with_added_extension(ASIDE)
}

impl Watch {
    /// The command cannot have changed what is in `out_of_reach`.
    pub fn new(oversight: &Oversight, out_of_reach: &[PathBuf]) -> Arc<Self> {
        let state = State {
            files: AutorunFiles::new(oversight.scope.clone()),
            exempt: [&oversight.autorun, out_of_reach].concat(),
            watched: BTreeMap::new(),
            survey: None,
            has_disarmed_git: false,
            is_polled: true,
        };
        Arc::new(Self { state: Mutex::new(state), polling: Once::new() })
    }

    /// Before changes that nobody will see.
    pub fn watch_all(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if state.survey.is_none() {
            state.survey = Some(Survey::new(may_be_guarded, |folder| !is_git_store(folder)));
            for path in state.find_all() {
                state.watched.entry(path.clone()).or_insert_with(|| Watched::new(&path));
            }
        }
        drop(state);
        self.start_polling();
    }

    fn start_polling(self: &Arc<Self>) {
        let watch = self.clone();
        let poll = move || {
            loop {
                let began = Instant::now();
                match lock(&watch.state) {
                    mut state if state.is_polled => state.check(false),
                    _ => return,
                }
                std::thread::sleep(INTERVAL.max(began.elapsed() * REST_FACTOR));
            }
        };
        // Without a thread, the last check is the only one.
        self.polling.call_once(|| drop(std::thread::Builder::new().spawn(poll)));
    }

    /// It waits for a look that is under way.
    pub fn stop_polling(&self) {
        lock(&self.state).is_polled = false;
    }

    /// Once nothing of the command is left.
    pub fn finish(&self) {
        self.stop_polling();
        lock(&self.state).check(true);
    }
}

#[cfg(target_os = "linux")]
impl Watch {
    /// Before a change to this file.
    pub fn add(self: &Arc<Self>, path: &Path) {
        lock(&self.state).watched.entry(path.into()).or_insert_with(|| Watched::new(path));
        self.start_polling();
    }

    /// After the command has opened it.
    pub fn follow(&self, path: &Path) {
        use std::os::unix::fs::OpenOptionsExt;

        if let Some(watched) = lock(&self.state).watched.get_mut(path) {
            watched.handle = File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path).ok();
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        lock(&self.state).watched.get(path).is_some_and(|watched| watched.handle.is_some())
    }

    /// The user has allowed changes there.
    pub fn exempt(&self, whole: &Path) {
        lock(&self.state).exempt.push(whole.into());
    }

    /// Such a command could plant the file again and again, until the user's git comes at the right moment.
    pub fn has_disarmed_git(&self) -> bool {
        lock(&self.state).has_disarmed_git
    }
}

impl Watched {
    fn new(path: &Path) -> Self {
        Self { before: Contents::of(path), ..Self::default() }
    }

    /// Where the file that the command opened is now, unless it has been removed.
    fn moved_to(&self) -> Option<PathBuf> {
        let handle = self.handle.as_ref().filter(|handle| handle.metadata().is_ok_and(|file| file.nlink() > 0))?;
        std::fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(handle))).ok()
    }
}

impl State {
    /// The guarded files and links of the whole project, if all are watched.
    fn find_all(&mut self) -> Vec<PathBuf> {
        let Some(survey) = &mut self.survey else { return Vec::new() };
        let mut found = survey.look(&self.files.scope.writable);
        // That also learns what each repository names.
        found.retain(|path| self.files.find_existing(path).is_some());
        for named in self.files.named() {
            // A link could take the place of any folder on the way.
            found.extend(named.ancestors().filter(|part| part.is_symlink()).map(Into::into));
            found.extend(walk(&named).map(ignore::DirEntry::into_path).filter(|path| path.starts_with(&named)));
        }
        found
    }

    fn check(&mut self, is_last: bool) {
        for path in self.find_all() {
            self.watched.entry(path).or_default();
        }
        let mut all = std::mem::take(&mut self.watched);
        for (path, watched) in &mut all {
            if let Some(moved) = watched.moved_to().filter(|moved| moved != path) {
                self.check_file(&moved, &mut Watched::default(), is_last);
            }
            self.check_file(path, watched, is_last);
        }
        self.watched = all;
    }

    fn check_file(&mut self, path: &Path, watched: &mut Watched, is_last: bool) {
        let is_aside = path.extension().is_some_and(|extension| extension == ASIDE);
        if is_aside || self.exempt.iter().any(|exempt| path.starts_with(exempt)) {
            return;
        }
        if path.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.open_folders_above(path);
        }
        let now = Contents::of(path);
        // The command could have handed its descriptor to another, which would write later.
        let is_held = is_last && watched.handle.is_some() && is_being_written(path) == Some(true);
        if now == Contents::Missing || (!is_held && (now == watched.before || now == watched.accepted)) {
            return;
        }
        let Some(guarded) = self.files.find_existing(path) else { return };
        if guarded.kind == Kind::GitPlan && matches!(now, Contents::File(..)) {
            // The command's own rebase may need those lines.
            if is_last {
                self.clear_plan(&guarded, &watched.before, &now, is_held);
            }
        } else if now != watched.before && !self.is_harmless(&guarded, &watched.before, &now) {
            self.has_disarmed_git |= guarded.kind != Kind::Other;
            let done = self.set_aside(path).and_then(|()| self.put(path, &watched.before));
            warn(path, &format!("set aside as {}", aside(path).display()), done);
            Report::refused(&guarded).send();
        } else if is_held {
            let _ = self.put(path, &now);
        } else {
            watched.accepted = now;
        }
    }

    fn is_harmless(&self, guarded: &Guarded, before: &Contents, now: &Contents) -> bool {
        let Contents::File(bytes, _) = now else { return false };
        match guarded.kind {
            Kind::GitConfig => self.files.risky_change(&guarded.path, before.bytes(), bytes).is_none(),
            _ => bytes.is_empty() || self.files.is_harmless(guarded, bytes),
        }
    }

    /// The lines that were there before are the user's own.
    fn clear_plan(&self, plan: &Guarded, before: &Contents, now: &Contents, is_held: bool) {
        let own = String::from_utf8_lossy(before.bytes());
        let is_planted = |line: &[u8]| {
            let line = String::from_utf8_lossy(line);
            plan.is_program_in_plan(&line) && own.lines().all(|own| own != line.trim_end_matches(['\r', '\n']))
        };
        let lines = || now.bytes().split_inclusive(|byte| *byte == b'\n');
        let kept: Vec<_> = lines().filter(|line| !is_planted(line)).flatten().copied().collect();
        if lines().any(is_planted) {
            let cleared = if plan.path.ends_with("strategy") { Contents::Missing } else { Contents::File(kept, 0o644) };
            warn(&plan.path, "cleared of the programs that it names", self.put(&plan.path, &cleared));
        } else if is_held {
            let _ = self.put(&plan.path, now);
        }
    }

    /// It is kept, as it may be someone's work.
    fn set_aside(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = (self.parent_of(path)?, name_of(path));
        let mut kept = aside(name);
        if folder.symlink_metadata(&kept).is_ok() {
            kept = aside(&name.with_added_extension(format!("{:08x}", fastrand::u32(..))));
        }
        folder.rename(name, &folder, &kept)?;
        // Some hooks run all that lies in a folder.
        if let Ok(file) = open_real_file(&path.with_file_name(kept)) {
            let _ = file.set_permissions(Permissions::from_mode(0o600));
        }
        Ok(())
    }

    /// Makes the file anew.
    fn put(&self, path: &Path, contents: &Contents) -> io::Result<()> {
        let (folder, name) = (self.parent_of(path)?, name_of(path));
        if folder.symlink_metadata(name).is_ok() {
            folder.remove_file(name)?;
        }
        match contents {
            Contents::Link(target) => folder.symlink_contents(target, name),
            Contents::File(bytes, mode) => {
                folder.open_with(name, OpenOptions::new().write(true).create_new(true).mode(*mode))?.write_all(bytes)
            }
            Contents::Missing | Contents::Other(..) => Ok(()),
        }
    }

    /// Reached by no link, as another command may be swapping folders.
    fn parent_of(&self, path: &Path) -> io::Result<Dir> {
        self.open_folders_above(path);
        open_real_folder(path.parent().unwrap_or(path)).map(Dir::from_std_file)
    }

    /// A command could close a folder, and a later one open it again.
    fn open_folders_above(&self, path: &Path) {
        let folders: Vec<_> = path.ancestors().skip(1).take_while(|folder| self.files.scope.covers(folder)).collect();
        for folder in folders.into_iter().rev() {
            let Ok(parent) = open_real_folder(folder.parent().unwrap_or(folder)).map(Dir::from_std_file) else {
                return;
            };
            let Some(found) = folder.symlink_metadata().ok().filter(|found| found.is_dir()) else { return };
            if found.mode() & 0o700 != 0o700 {
                let open = cap_std::fs::Permissions::from_std(Permissions::from_mode(found.mode() | 0o700));
                let _ = parent.set_permissions(name_of(folder), open);
            }
        }
    }
}

fn warn(path: &Path, how: &str, done: io::Result<()>) {
    let path = path.display();
    let warning = match done {
        Ok(()) => format!("{path} was {how}, as a command's change to it could make your own programs run code"),
        Err(error) => {
            format!("a command changed {path}, which can make your own programs run code. Check it ({error})")
        }
    };
    Report::Warning(warning).send();
}

fn name_of(path: &Path) -> &Path {
    Path::new(path.file_name().unwrap_or_default())
}
