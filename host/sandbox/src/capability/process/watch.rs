//! Looks at what a command writes to guarded files, where that could not be judged beforehand.
//!
//! It runs in the supervisor, so it happens even if the host has died.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use tidecell_core::sync::lock;
use tidecell_policy::autorun::{AutorunFiles, Guarded, Kind, may_be_guarded};
use tidecell_policy::git::is_git_store;
use tidecell_policy::survey::{Survey, walk};
use tidecell_policy::{is_being_written, open_real_file};

use super::command::FileRules;
use super::disarm::{Contents, aside, is_aside, open_folders_above, put, set_aside, warn};
use super::lifeline::Report;

const INTERVAL: Duration = Duration::from_millis(20);
/// In a large project, the pause after a check is this many times as long as the check.
const REST_FACTOR: u32 = 10;

pub(super) struct Watch {
    state: Mutex<State>,
    polling: Once,
}

struct State {
    files: AutorunFiles,
    /// Where a change is allowed, or cannot be the command's.
    exempt: Vec<PathBuf>,
    /// What is mounted read-only for the command. Such a mount ends when the user's git replaces
    /// the file.
    mounted: Vec<(PathBuf, File)>,
    watched: BTreeMap<PathBuf, Watched>,
    /// Once the command's changes cannot be seen, all files are watched.
    survey: Option<Survey>,
    has_disarmed_git: bool,
    is_polled: bool,
}

#[derive(Default)]
struct Watched {
    /// What it held before the command, or when it was last found harmless.
    accepted: Contents,
    /// Tells where the file is, if another command moves it.
    handle: Option<File>,
    /// Whether the command has closed it. Any change from then on is somebody else's.
    is_settled: bool,
}

impl Watch {
    pub fn new(file_rules: &FileRules) -> Arc<Self> {
        let mut exempt = file_rules.autorun.clone();
        let mut mounted = Vec::new();
        for path in &file_rules.frozen {
            if cfg!(target_os = "linux") {
                mounted.extend(open_real_file(path).map(|file| (path.clone(), file)));
            } else {
                exempt.push(path.clone());
            }
        }
        let state = State {
            files: AutorunFiles::new(file_rules.scope.clone()),
            exempt,
            mounted,
            watched: BTreeMap::new(),
            survey: None,
            has_disarmed_git: false,
            is_polled: true,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            polling: Once::new(),
        })
    }

    /// Watches every guarded file. Call it before changes that cannot be intercepted.
    pub fn watch_all(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if state.survey.is_none() {
            state.watched.retain(|_, watched| !watched.is_settled);
            state.survey = Some(Survey::new(may_be_guarded, |folder| !is_git_store(folder)));
            for path in state.find_all() {
                state
                    .watched
                    .entry(path.clone())
                    .or_insert_with(|| Watched::new(&path));
            }
        }
        drop(state);
        self.start_polling();
    }

    fn start_polling(self: &Arc<Self>) {
        let watch = self.clone();
        self.polling.call_once(|| {
            // Without a thread, the last check is the only one.
            let _ = std::thread::Builder::new().spawn(move || watch.poll());
        });
    }

    fn poll(&self) {
        loop {
            let began = Instant::now();
            let mut state = lock(&self.state);
            if !state.is_polled {
                return;
            }
            state.check(false);
            drop(state);
            std::thread::sleep(INTERVAL.max(began.elapsed() * REST_FACTOR));
        }
    }

    /// It waits for a check that is under way.
    pub fn stop_polling(&self) {
        lock(&self.state).is_polled = false;
    }

    /// Makes the last check, once all of the command's processes have ended.
    pub fn finish(&self) {
        self.stop_polling();
        lock(&self.state).check(true);
    }
}

#[cfg(target_os = "linux")]
impl Watch {
    /// Starts to watch a file. Call it before the command changes that.
    pub fn add(self: &Arc<Self>, path: &Path) {
        let mut state = lock(&self.state);
        let unsettled = state
            .watched
            .remove(path)
            .filter(|watched| !watched.is_settled);
        let mut watched = unsettled.unwrap_or_else(|| Watched::new(path));
        watched.handle = None;
        state.watched.insert(path.into(), watched);
        drop(state);
        self.start_polling();
    }

    /// Tracks the file through moves. Call it after the command has opened the file.
    pub fn follow(&self, path: &Path) {
        use std::os::unix::fs::OpenOptionsExt;

        if let Some(watched) = lock(&self.state).watched.get_mut(path) {
            watched.handle = File::options()
                .read(true)
                .custom_flags(libc::O_PATH | libc::O_NOFOLLOW)
                .open(path)
                .ok();
        }
    }

    /// Whether the file is as the command has made it.
    pub fn has(&self, path: &Path) -> bool {
        let is_from_command =
            |watched: &Watched| !watched.is_settled || watched.accepted == Contents::of(path);
        lock(&self.state)
            .watched
            .get(path)
            .is_some_and(|watched| watched.handle.is_some() && is_from_command(watched))
    }

    /// The user has allowed changes there.
    pub fn exempt(&self, whole: &Path) {
        lock(&self.state).exempt.push(whole.into());
    }

    /// Whether a file that the command planted for git has been set aside. Such a command could
    /// plant it again and again, until the user's git runs at the right moment.
    pub fn has_disarmed_git(&self) -> bool {
        lock(&self.state).has_disarmed_git
    }
}

impl Watched {
    fn new(path: &Path) -> Self {
        Self {
            accepted: Contents::of(path),
            ..Self::default()
        }
    }

    /// Where the file that the command opened is now, unless it has been removed.
    fn moved_to(&self) -> Option<PathBuf> {
        let handle = self
            .handle
            .as_ref()
            .filter(|handle| handle.metadata().is_ok_and(|file| file.nlink() > 0))?;
        std::fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd())).ok()
    }
}

impl State {
    /// The guarded files and links of the whole project, if all are watched.
    fn find_all(&mut self) -> Vec<PathBuf> {
        let Some(survey) = &mut self.survey else {
            return Vec::new();
        };
        let scope = &self.files.scope;
        let mut found = survey.look(&scope.writable);
        let mut tried = BTreeSet::new();
        while survey.closed.iter().any(|folder| !tried.contains(folder)) {
            for folder in &survey.closed {
                open_folders_above(scope, &folder.join("any"));
            }
            tried.extend(survey.closed.clone());
            found = survey.look(&scope.writable);
        }
        // That also learns what each repository names.
        found.retain(|path| self.files.find_existing(path).is_some());
        for named in self.files.named() {
            // A link could take the place of any folder on the way.
            found.extend(
                named
                    .ancestors()
                    .filter(|part| part.is_symlink())
                    .map(Into::into),
            );
            found.extend(
                walk(&named)
                    .map(ignore::DirEntry::into_path)
                    .filter(|path| path.starts_with(&named)),
            );
        }
        found
    }

    fn check(&mut self, is_last: bool) {
        for path in self.find_all() {
            self.watched.entry(path).or_default();
        }
        let mut all = std::mem::take(&mut self.watched);
        for (path, watched) in all.iter_mut().filter(|(_, watched)| !watched.is_settled) {
            if let Some(moved) = watched.moved_to().filter(|moved| moved != path) {
                self.check_file(&moved, &mut Watched::default(), is_last);
            }
            if self.is_mounted(path) {
                watched.accepted = Contents::of(path);
            } else {
                self.check_file(path, watched, is_last);
            }
        }
        self.watched = all;
    }

    /// Whether only the user can have changed it since the last look.
    fn is_mounted(&mut self, path: &Path) -> bool {
        let Some(place) = self
            .mounted
            .iter()
            .position(|(mount, _)| path.starts_with(mount))
        else {
            return false;
        };
        let (mount, file) = &self.mounted[place];
        let inode_now = mount.symlink_metadata().map(|found| found.ino()).ok();
        let mounted_inode = file.metadata().map(|found| found.ino()).ok();
        if inode_now != mounted_inode {
            self.mounted.remove(place);
        }
        true
    }

    fn check_file(&mut self, path: &Path, watched: &mut Watched, is_last: bool) {
        if is_aside(path) || self.exempt.iter().any(|exempt| path.starts_with(exempt)) {
            return;
        }
        if path
            .symlink_metadata()
            .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        {
            open_folders_above(&self.files.scope, path);
        }
        // Before it is read, or a last write could come in between.
        let has_writer = watched.handle.as_ref().and_then(|_| is_being_written(path));
        let now = Contents::of(path);
        if now == Contents::Missing {
            return;
        }
        if now != watched.accepted
            && let Some(guarded) = self.files.find_existing(path)
            && !self.is_harmless(&guarded, &watched.accepted, &now)
        {
            self.disarm(&guarded, &watched.accepted, &now, is_last);
            return;
        }
        // The command could have handed its descriptor to another, which would write later.
        if is_last && has_writer == Some(true) {
            let _ = put(&self.files.scope, path, &now);
        }
        watched.is_settled = has_writer == Some(false) && self.survey.is_none();
        // Where no writer can be seen, an empty file may have just been opened to be filled.
        let is_empty = matches!(&now, Contents::File(bytes, _) if bytes.is_empty());
        if !has_writer.unwrap_or(is_empty) {
            watched.accepted = now;
        }
    }

    fn disarm(&mut self, guarded: &Guarded, accepted: &Contents, now: &Contents, is_last: bool) {
        let scope = &self.files.scope;
        let path = &guarded.path;
        if guarded.kind != Kind::GitPlan || !matches!(now, Contents::File(..)) {
            self.has_disarmed_git |= guarded.kind != Kind::Other;
            let done = set_aside(scope, path).and_then(|()| put(scope, path, accepted));
            warn(
                path,
                &format!("set aside as {}", aside(path).display()),
                done,
            );
            Report::refused(guarded).send();
        } else if is_last {
            // Until now, the command's own rebase may have needed those lines.
            let lines = now.bytes().split_inclusive(|byte| *byte == b'\n');
            let kept = lines
                .filter(|line| !is_planted(guarded, accepted, line))
                .flatten()
                .copied()
                .collect();
            let cleared = if path.ends_with("strategy") {
                Contents::Missing
            } else {
                Contents::File(kept, 0o644)
            };
            warn(
                path,
                "cleared of the programs that it names",
                put(scope, path, &cleared),
            );
        }
    }

    fn is_harmless(&self, guarded: &Guarded, before: &Contents, now: &Contents) -> bool {
        let Contents::File(bytes, mode) = now else {
            return false;
        };
        match guarded.kind {
            Kind::GitConfig => self
                .files
                .risky_change(&guarded.path, before.bytes(), bytes)
                .is_none(),
            Kind::GitPlan => !bytes
                .split_inclusive(|byte| *byte == b'\n')
                .any(|line| is_planted(guarded, before, line)),
            Kind::GitRef => {
                let starts_with_id = |line: &[u8]| {
                    line.get(..40)
                        .is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
                };
                mode & 0o111 == 0
                    && bytes
                        .split_inclusive(|byte| *byte == b'\n')
                        .all(starts_with_id)
            }
            _ => bytes.is_empty() || self.files.is_harmless(guarded, bytes),
        }
    }
}

/// The lines of a plan that were there before are the user's own.
fn is_planted(plan: &Guarded, before: &Contents, line: &[u8]) -> bool {
    let line = String::from_utf8_lossy(line);
    let before = String::from_utf8_lossy(before.bytes());
    let trimmed = line.trim_end_matches(['\r', '\n']);
    plan.is_program_in_plan(&line) && before.lines().all(|old| old != trimmed)
}
