//! Keeps a call from the files that run unasked, and a third party from those that hold tokens.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use tidecell_core::event::Denial;
use tidecell_core::grant::{Grant, Permission, PrivateFile, private_file};
use tidecell_core::installation;
use tidecell_core::sync::lock;

use super::autorun::{AutorunFiles, AutorunScope, Change, ChangeLock};
use super::dotenv::tokens_in;
use super::files::refused;
use super::monitor::Monitor;
use super::policy::Policy;
use super::survey::walk;

impl Policy {
    pub fn may_change_autorun(&self, real: &Path) -> bool {
        self.unconfined || self.autorun.iter().any(|granted| real.starts_with(granted))
    }

    /// Whether there can be files in its folders that it may not read.
    pub fn is_kept_from_tokens(&self) -> bool {
        !self.is_builtin && self.host_paths().any(|granted| granted.is_folder)
    }

    /// Whether a file holds tokens, and only a folder around it has been granted.
    pub fn withholds(&self, real: &Path, to_write: bool) -> bool {
        let Some(kind) = self.base.secrets.kind_of(real) else {
            return false;
        };
        if self.is_builtin {
            return false;
        }
        let is_named = self
            .paths
            .iter()
            .any(|granted| granted.path == real && (granted.writable || !to_write));
        let is_in_folder = self
            .host_paths()
            .any(|granted| real.starts_with(&granted.path));
        let has_tokens = || kind != PrivateFile::Settings || !tokens_in(real, kind).is_empty();
        !is_named && is_in_folder && real.is_file() && has_tokens()
    }

    /// All the files that it may not read for their tokens. It walks the granted folders.
    pub fn withheld_files(&self) -> impl Iterator<Item = PathBuf> {
        let folders = self.host_paths().filter(|_| self.is_kept_from_tokens());
        let files = folders
            .flat_map(|granted| walk(&granted.path))
            .map(ignore::DirEntry::into_path);
        files.filter(|file| self.withholds(file, false))
    }

    /// The file with tokens that a move or a link of `real` would bring under a name that says
    /// nothing of them.
    pub fn withheld_at(&self, real: &Path) -> Option<PathBuf> {
        let in_git = real
            .as_os_str()
            .as_encoded_bytes()
            .to_ascii_lowercase()
            .ends_with(b".git");
        // These are known only by the name of a link, which would not move with them.
        let mut linked = self.base.secrets.files();
        linked.retain(|file| private_file(file).is_none() && file.starts_with(real));
        let mut candidates = std::iter::once(real.to_owned()).chain(linked);
        let is_withheld = |file: &PathBuf| self.withholds(file, true);
        if in_git {
            let configs = walk(real).map(ignore::DirEntry::into_path);
            candidates.chain(configs).find(is_withheld)
        } else {
            candidates.find(is_withheld)
        }
    }
}

/// One call's guard, from [`Monitor::guard`].
#[derive(Clone, Copy)]
pub struct FileGuard<'a> {
    pub(crate) monitor: &'a Monitor,
    pub(crate) state: &'a GuardState,
}

#[derive(Default)]
pub(crate) struct GuardState {
    /// From the guest's first change.
    autorun: Mutex<Option<AutorunFiles>>,
    /// What the guest's last file operation was refused, if a grant would allow it.
    liftable: Mutex<Option<Denial>>,
}

impl FileGuard<'_> {
    /// Refuses a guest's change to a file that the user's programs run unasked. The verdict holds
    /// for the turn that it gives. It blocks.
    pub fn check_autorun(self, change: Change) -> io::Result<Option<ChangeLock>> {
        let policy = self.monitor.policy.latest();
        let writable = self.monitor.writable_folders();
        if policy.unconfined || writable.is_empty() {
            return Ok(None);
        }
        let mut kept = lock(&self.state.autorun);
        let files = match kept.take().filter(|files| files.scope.writable == writable) {
            Some(files) => kept.insert(files),
            None => kept.insert(AutorunFiles::new(AutorunScope::new(policy, writable))),
        };
        let turn = change.wait_for_turn(files.scope.open_turns()?)?;
        for guarded in files.changed_by(change) {
            if !policy.may_change_autorun(&guarded.path) {
                let denial = self.autorun_denial(&guarded.path, &guarded.whole, None);
                return Err(self.deny_file(denial));
            }
        }
        Ok(Some(turn))
    }

    /// As far as the call's changes have shown.
    pub fn is_autorun(self, real: &Path) -> bool {
        lock(&self.state.autorun)
            .as_mut()
            .is_some_and(|files| files.find(real).is_some())
    }

    /// `whole` is the file or folder that the grant names.
    pub fn autorun_denial(self, real: &Path, whole: &Path, risk: Option<&str>) -> Denial {
        let risk = risk.map(|risk| format!(" ({risk})")).unwrap_or_default();
        let base = &self.monitor.policy.base;
        let installed = installation::files(&[&base.workspace, base.project()]);
        let why = if installed.iter().any(|own| real.starts_with(own)) {
            "which belongs to Tidecell's installation"
        } else {
            "from which your own programs could run code"
        };
        let what = format!("change {}, {why}{risk}", real.display());
        self.monitor
            .refusals
            .denial(&what, spelled(Grant(Permission::Autorun(whole.into()))))
    }

    pub fn tokens_denial(self, real: &Path, to_write: bool) -> Denial {
        let verb = if to_write { "change" } else { "read" };
        let what = format!(
            "{verb} {}, a place for tokens that a folder's grant leaves out",
            real.display()
        );
        self.monitor
            .refusals
            .denial(&what, spelled(Grant::files(real, to_write)))
    }

    /// Reports the refusal of a file operation, which [`ask_about_file`](Self::ask_about_file) may
    /// then lift.
    pub fn deny_file(self, denial: Denial) -> io::Error {
        self.monitor.refusals.report(&denial);
        *lock(&self.state.liftable) = Some(denial).filter(|denial| denial.grant.is_some());
        refused()
    }

    /// Asks about the file operation that has just failed, if it lacked a grant.
    pub async fn ask_about_file(self) -> bool {
        let Some(denial) = lock(&self.state.liftable).take() else {
            return false;
        };
        let known = self.monitor.policy.latest().grants.len();
        self.monitor.ask_to_lift(&denial).await && self.monitor.policy.latest().grants.len() > known
    }
}

/// A name that the grant syntax refuses, such as one with an escape in it, is never offered.
pub(super) fn spelled(grant: Grant) -> Result<Grant, String> {
    grant
        .to_string()
        .parse()
        .map_err(|_| "it has a name that no grant can spell".into())
}
