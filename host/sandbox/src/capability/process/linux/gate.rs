//! Decides on each of a command's operations on the user's files: the host hears of it, and the
//! policy judges it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::io::Errno;
use tidecell_core::sync::lock;
use tidecell_policy::autorun::{AutorunFiles, Guarded, Kind, lacks_head};
use tidecell_policy::{SystemCall, Touch};

use super::announce::{Announcement, Verdict};
use super::git_config::ConfigChange;
use super::husky::{HuskyDrafts, rewritten_by_husky};
use super::perform::{Reply, check_unmounted, file_in_memory, open_pipe, perform};
use super::syscalls::FileOperation;
use super::thread::{CallError, Thread};
use super::thread_pool::yield_leadership;
use super::tracer::Tracer;
use crate::capability::hard_links::HardLinks;
use crate::capability::process::command::FileRules;
use crate::capability::process::disarm::aside;
use crate::capability::process::watch::Watch;

pub(super) struct Gate {
    pub file_rules: FileRules,
    pub tracer: Tracer,
    pub watch: Arc<Watch>,
    /// It is opened before Landlock would forbid that.
    turns: Option<File>,
    state: Mutex<State>,
    husky: HuskyDrafts,
}

struct State {
    files: AutorunFiles,
    hard_links: HardLinks,
    /// Where the user allows changes to guarded files.
    allowed: Vec<PathBuf>,
    /// What the host said when the first call could not be read.
    may_go_unseen: Option<bool>,
}

/// What becomes of an operation that changes guarded files.
enum Ruling {
    /// With the files to watch, as only the result will show whether they are harmless.
    Allow(Vec<PathBuf>),
    Ask(Guarded),
}

impl Gate {
    pub fn new(file_rules: &FileRules, host: OwnedFd) -> std::io::Result<Self> {
        let scope = &file_rules.scope;
        let state = State {
            files: AutorunFiles::new(scope.clone()),
            hard_links: HardLinks::default(),
            allowed: file_rules.autorun.clone(),
            may_go_unseen: None,
        };
        Ok(Self {
            file_rules: file_rules.clone(),
            tracer: Tracer::new(host.into()),
            watch: Watch::new(file_rules),
            turns: (!scope.writable.is_empty())
                .then(|| scope.open_turns())
                .transpose()?,
            state: Mutex::new(state),
            husky: HuskyDrafts::default(),
        })
    }

    /// With `may_perform`, what has been judged is exactly what happens.
    pub fn pass(
        &self,
        operation: &FileOperation,
        thread: &Thread,
        call: SystemCall,
        may_perform: bool,
    ) -> Result<Reply, CallError> {
        let carry_out = || {
            if may_perform {
                perform(operation, thread)
            } else {
                Ok(Reply::GoOn)
            }
        };
        let scope = &self.file_rules.scope;
        if let Some(reply) = self.open_specially(operation, thread)? {
            return Ok(reply);
        }
        // The host may have had to make it, to grant it.
        if let FileOperation::MakeFolder { place, .. } = operation
            && scope.writable.contains(&place.real)
            && place
                .real
                .read_dir()
                .is_ok_and(|mut it| it.next().is_none())
        {
            return Ok(Reply::Done);
        }
        let mut touches = operation.touches(thread);
        let is_change = !touches.is_empty();
        touches.retain(|touch| touch.paths().into_iter().any(|path| scope.covers(path)));
        let Some(first) = touches.first() else {
            // Without mounts between them, what lies in the private folders can be moved into the
            // user's.
            let needs_turn = is_change && !thread.has_own_mounts();
            return if needs_turn {
                self.judge_and_carry_out(&mut self.state(), operation, carry_out)
            } else {
                carry_out()
            };
        };
        self.check_possible(operation, first, thread)?;
        let mut state = self.state();
        if let Some(reply) = self.pretend(&mut state, operation, thread)? {
            return Ok(reply);
        }
        // Before the journal hears of the change, or it would take the copy for that. It is done
        // again during the turn.
        if let Some(place) = operation.altered_in_place() {
            self.separate_hard_links(&mut state, &place.real)?;
        }
        self.announce(&mut state, operation, &touches, call)?;
        if !may_perform {
            self.watch.watch_all();
        }
        let reply = self.judge_and_carry_out(&mut state, operation, carry_out)?;
        if self.file_rules.is_third_party {
            for touch in touches {
                self.tracer.ask(&Announcement::Done(touch));
            }
        }
        Ok(reply)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.try_lock().unwrap_or_else(|_| {
            yield_leadership();
            lock(&self.state)
        })
    }

    /// Handles the opening of a pipe, or of a file that the command may not read.
    fn open_specially(
        &self,
        operation: &FileOperation,
        thread: &Thread,
    ) -> Result<Option<Reply>, CallError> {
        let FileOperation::Open { place, flags, .. } = operation else {
            return Ok(None);
        };
        // The host hears of the others as changes.
        if (operation.only_reads() || !self.file_rules.scope.covers(&place.real))
            && let Some(substitute) = self.substitute_for(&place.real, thread)?
        {
            if !operation.only_reads() {
                return Err(Errno::ACCESS.into());
            }
            return Ok(Some(Reply::opened(substitute.into(), *flags)));
        }
        // It holds nothing, and opening it waits for another process.
        let is_pipe = thread
            .metadata(place)
            .is_some_and(|found| found.file_type().is_fifo());
        if !is_pipe {
            return Ok(None);
        }
        open_pipe(thread, place, *flags).map(Some)
    }

    /// Fails as the kernel would in any case, so that nobody is asked in vain.
    fn check_possible(
        &self,
        operation: &FileOperation,
        touch: &Touch,
        thread: &Thread,
    ) -> Result<(), CallError> {
        if operation
            .must_be_new()
            .is_some_and(|place| thread.metadata(place).is_some())
        {
            return Err(Errno::EXIST.into());
        }
        // The sandbox's `/tmp` is another mount, and not what that path means here.
        let is_pinned =
            matches!(operation, FileOperation::Link { from, .. } if from.pinned.is_some());
        let crosses = !is_pinned
            && !touch
                .paths()
                .into_iter()
                .all(|path| self.file_rules.scope.covers(path));
        if crosses && thread.has_own_mounts() {
            return Err(Errno::XDEV.into());
        }
        let FileOperation::Rename { from, .. } = operation else {
            return Ok(());
        };
        let (folder, name) = thread.reach(from)?;
        Ok(check_unmounted(&folder, &name)?)
    }

    /// Fakes the success of what installs do routinely, and what mostly changes nothing.
    fn pretend(
        &self,
        state: &mut State,
        operation: &FileOperation,
        thread: &Thread,
    ) -> Result<Option<Reply>, CallError> {
        if let Some(path) = rewritten_by_husky(operation)
            && let Some(guarded) = state.files.find(path)
            && !state.is_allowed(&guarded)
            && !self.watch.has(path)
        {
            let is_drafted = match (path.exists(), guarded.is_in_use) {
                (true, is_in_use) => is_in_use || matches!(operation, FileOperation::Open { .. }),
                // That is no rewrite, and the user may want the file.
                (false, true) => self.ask(state, &guarded, None).is_err(),
                (false, false) => false,
            };
            if !is_drafted {
                return Ok(None);
            }
            return self.husky.pretend(operation, guarded).map(Some);
        }
        let FileOperation::Chmod { place, mode } = operation else {
            return Ok(None);
        };
        let same = thread
            .metadata(place)
            .filter(|file| file.is_file() && file.mode() & 0o7777 == mode & 0o7777);
        let is_needless =
            same.is_some_and(|file| file.nlink() > 1 || state.files.find(&place.real).is_some());
        Ok(is_needless.then_some(Reply::Done))
    }

    /// What the command reads in the place of a file that it may not have.
    fn substitute_for(&self, real: &Path, thread: &Thread) -> Result<Option<File>, CallError> {
        let judged = &self.file_rules.judged_reads;
        if !judged.iter().any(|folder| real.starts_with(folder)) {
            return Ok(None);
        }
        match self.tracer.ask(&Announcement::Read(real.into())) {
            Verdict::Allowed => Ok(None),
            // Git would take it for the file's new contents, and could commit those.
            Verdict::Substitute(_)
                if !real.ends_with("config") && thread.status("Name").as_deref() == Some("git") =>
            {
                Err(Errno::ACCESS.into())
            }
            Verdict::Substitute(text) => Ok(Some(file_in_memory(&text)?)),
            _ => Err(Errno::ACCESS.into()),
        }
    }

    fn announce(
        &self,
        state: &mut State,
        operation: &FileOperation,
        touches: &[Touch],
        call: SystemCall,
    ) -> Result<(), CallError> {
        if !self.file_rules.is_recorded && !self.file_rules.is_third_party {
            return Ok(());
        }
        for touch in touches {
            let guarded = state
                .files
                .find(touch.paths()[1])
                .filter(|guarded| self.may_watch(operation, guarded));
            let aside = guarded
                .as_ref()
                .map(|guarded| Touch::Create(aside(&guarded.path)));
            for touch in [touch.clone()].into_iter().chain(aside) {
                if !self.tracer.announce(touch, call, guarded.is_some()) {
                    return Err(Errno::PERM.into());
                }
            }
        }
        Ok(())
    }

    fn judge_and_carry_out(
        &self,
        state: &mut State,
        operation: &FileOperation,
        carry_out: impl FnOnce() -> Result<Reply, CallError>,
    ) -> Result<Reply, CallError> {
        let (Some(change), Some(turns)) = (operation.changes().first().copied(), &self.turns)
        else {
            return carry_out();
        };
        // Git may be asked about the file, or a whole folder looked through.
        if let FileOperation::Rename { from, .. } = operation
            && (from.real.is_dir() || from.real.ends_with("config.lock"))
        {
            yield_leadership();
        }
        loop {
            let turn = change.wait_for_turn(turns.try_clone()?)?;
            let config = ConfigChange::of(operation, &mut state.files);
            let ruling = match &config {
                Some(config) => self.rule_on_config(state, config),
                None => self.rule(state, operation),
            };
            let watched = match ruling {
                Ruling::Allow(paths) => paths,
                // Python does well without its cache, and a denial would blame it for any failure.
                Ruling::Ask(guarded) if is_bytecode(&guarded.path) => {
                    return Err(Errno::ACCESS.into());
                }
                Ruling::Ask(guarded) => {
                    drop(turn);
                    self.ask(state, &guarded, config.as_ref())?;
                    continue;
                }
            };
            if let Some(config) = config {
                self.separate_hard_links(state, &config.path)?;
                config.save()?;
                return Ok(Reply::Done);
            }
            if let Some(place) = operation.altered_in_place() {
                self.separate_hard_links(state, &place.real)?;
            }
            for path in &watched {
                self.watch.add(path);
            }
            let reply = carry_out();
            for path in &watched {
                self.watch.follow(path);
            }
            if let FileOperation::Link { from, to } | FileOperation::Rename { from, to, .. } =
                operation
            {
                for place in [from, to] {
                    if self.file_rules.scope.covers(&place.real) {
                        state.hard_links.add(&place.real);
                    }
                }
            }
            return reply;
        }
    }

    fn separate_hard_links(&self, state: &mut State, real: &Path) -> std::io::Result<()> {
        let State {
            files, hard_links, ..
        } = state;
        let is_kept = || {
            matches!(
                self.tracer.ask(&Announcement::IsKept(real.into())),
                Verdict::Allowed
            )
        };
        hard_links.separate(
            real,
            &self.file_rules.scope.writable,
            |name| files.find(name).is_some(),
            is_kept,
        )
    }

    fn rule(&self, state: &mut State, operation: &FileOperation) -> Ruling {
        let mut watched = Vec::new();
        for change in operation.changes() {
            let changed = state.files.changed_by(change);
            for guarded in changed
                .into_iter()
                .filter(|guarded| !state.is_allowed(guarded))
            {
                // Git tries the mode of its config, and whatever copies a folder sets that of the
                // copy.
                if matches!(operation, FileOperation::Chmod { .. })
                    && (guarded.kind == Kind::GitConfig || is_real_folder(&guarded.path))
                {
                    continue;
                }
                if !self.may_watch(operation, &guarded) {
                    return Ruling::Ask(guarded);
                }
                watched.push(guarded.path);
            }
        }
        Ruling::Allow(watched)
    }

    fn rule_on_config(&self, state: &State, config: &ConfigChange) -> Ruling {
        if config.risk.is_none() || state.is_allowed(&config.guarded) {
            Ruling::Allow(Vec::new())
        } else {
            Ruling::Ask(config.guarded.clone())
        }
    }

    /// Copies, clones and worktrees come with such files, nearly always harmless ones, which are
    /// written in place.
    fn may_watch(&self, operation: &FileOperation, guarded: &Guarded) -> bool {
        let Guarded {
            path,
            kind,
            is_in_use,
            ..
        } = guarded;
        let is_written = match operation {
            FileOperation::Open { place, .. } | FileOperation::Chmod { place, .. } => {
                place.real == *path
            }
            FileOperation::Rename { .. } => {
                matches!(kind, Kind::GitPlan | Kind::GitRef) && !path.is_symlink()
            }
            _ => false,
        };
        let is_from_command = || path.symlink_metadata().is_err() || self.watch.has(path);
        is_written
            && match kind {
                Kind::GitPlan => true,
                Kind::GitRef => !self.watch.has_disarmed_git(),
                Kind::GitHook => false,
                // As for `cargo init`, whose library makes the config in place. It is judged again
                // with the `HEAD`.
                Kind::GitConfig if path.parent().is_some_and(lacks_head) => {
                    !self.watch.has_disarmed_git() && is_from_command()
                }
                _ if *is_in_use => false,
                Kind::GitPointer => !self.watch.has_disarmed_git(),
                Kind::GitConfig => !self.watch.has_disarmed_git() && is_from_command(),
                Kind::Other => is_from_command(),
            }
    }

    /// Holds the call while the user is asked, unless a mount would refuse it whatever they say.
    fn ask(
        &self,
        state: &mut State,
        guarded: &Guarded,
        config: Option<&ConfigChange>,
    ) -> Result<(), CallError> {
        let Guarded { path, whole, .. } = guarded.clone();
        let can_wait = config.is_some()
            || !self
                .file_rules
                .frozen
                .iter()
                .any(|frozen| path.starts_with(frozen));
        let risk = config.and_then(|config| config.risk.clone());
        let announcement = Announcement::Autorun {
            path,
            whole,
            risk,
            can_wait,
        };
        if !matches!(self.tracer.ask(&announcement), Verdict::Allowed) {
            return Err(Errno::PERM.into());
        }
        self.watch.exempt(&guarded.whole);
        state.allowed.push(guarded.whole.clone());
        Ok(())
    }

    /// Says whether a call whose effect cannot be determined may go on.
    pub fn pass_unseen(&self) -> bool {
        let mut state = self.state();
        if let Some(known) = state.may_go_unseen {
            return known;
        }
        let mut is_allowed = !matches!(self.tracer.ask(&Announcement::Unseen), Verdict::Refused);
        if is_allowed {
            let files = state.hard_links.all(&self.file_rules.scope.writable);
            is_allowed = files
                .iter()
                .all(|file| self.separate_hard_links(&mut state, file).is_ok());
            self.watch.watch_all();
        }
        state.may_go_unseen = Some(is_allowed);
        is_allowed
    }

    /// Makes the last checks, once all of the command's processes have ended.
    pub fn finish(&self) {
        self.watch.finish();
        self.husky.compare();
    }
}

impl State {
    fn is_allowed(&self, guarded: &Guarded) -> bool {
        self.allowed
            .iter()
            .any(|allowed| guarded.path.starts_with(allowed))
    }
}

fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn is_bytecode(path: &Path) -> bool {
    path.parent().is_some_and(|it| it.ends_with("__pycache__"))
}
