//! The kernel refuses a command's calls without telling the host. So the end of the command's
//! output is searched for signs of a refusal.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecell_core::event::text::plain;
use tidecell_core::limit::Limit;
use tidecell_policy::files::{Intent, TMP, grant_for};
use tidecell_policy::{Monitor, resolve};

use super::view::{View, is_for_programs};

const TAIL_BYTES: usize = 16 << 10;
const MAX_LINES: usize = 8;

const READ_ONLY: [&str; 2] = ["read-only file system", "erofs"];
const REFUSED: [&str; 4] = [
    "permission denied",
    "operation not permitted",
    "eacces",
    "eperm",
];
const MISSING: [&str; 5] = [
    "doesn't exist",
    "does not exist",
    "no such file or directory",
    "enoent",
    "directory nonexistent",
];
const NO_REMOTE: [&str; 1] = ["does not appear to be a git repository"];
/// Git borrows objects from a folder that its repository names. Any command can write that name, so
/// it shows nothing by itself.
const NO_OBJECTS: [&str; 3] = [
    "alternate object path",
    "objects/info/alternates",
    "object pack directory",
];
const NO_GIT_FOLDER: [&str; 1] = ["not a git repository: "];
/// Where programs keep what they download, and no logins.
const DOWNLOADS: [&str; 4] = [
    ".cache",
    ".m2/repository",
    ".gradle/caches",
    ".npm/_cacache",
];
const OFFLINE: [&str; 5] = [
    "enotcached",
    "offline mode",
    "network was disabled",
    "--cached-only",
    "no_offline",
];
const STALE: [&str; 2] = ["would be overwritten by", "not uptodate"];
const BUSY: [&str; 2] = ["device or resource busy", "ebusy"];
const UNSIGNED: [&str; 5] = [
    "failed to sign",
    "couldn't load public key",
    "cannot run gpg",
    "couldn't get agent socket",
    "unable to sign",
];

const NO_KEY: &str = "[The user signs commits, and the sandbox has no signing key. Commit with \
                      `outside`, or with --no-gpg-sign if the user agrees.]";
const GUARDED: &str = "[The sandbox keeps the repository's own folder, hooks and config in their \
                       places. Moving or removing those needs `outside`.]";
pub(super) const HALFWAY: &str = "[The command may have stopped halfway. After git, check `git \
                                  status` and `git stash list`. After a package manager, \
                                  install what is missing.]";
const OWN_CACHES: &str = "[Commands have caches of their own, without the user's downloads. Run it \
                          online, which for packages needs --allow net:@packages]";
const HIDDEN_IN_GIT: &str = "[Git cannot change a file that the user has hidden.]";

pub struct Hints {
    monitor: Arc<Monitor>,
    /// `None` for an unconfined command.
    view: Option<Arc<View>>,
    tail: Vec<u8>,
}

impl Hints {
    pub(super) fn new(monitor: Arc<Monitor>, view: Option<Arc<View>>) -> Self {
        Self {
            monitor,
            view,
            tail: Vec::new(),
        }
    }

    pub fn read(&mut self, bytes: &[u8]) {
        self.tail
            .extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        self.tail
            .drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    pub fn explain(self, status: i32) {
        // A command can also exit with that status of its own accord.
        if status == 128 + libc::SIGXFSZ {
            self.note(&format!(
                "[If a file grew too large: {}]",
                self.monitor.meter.breach_of(Limit::CommandWriteMb)
            ));
        }
        self.explain_text(&String::from_utf8_lossy(&self.tail), status);
    }

    pub fn explain_text(&self, tail: &str, status: i32) {
        let Some(view) = &self.view else { return };
        self.monitor.refusals.weigh(tail);
        let mut left = MAX_LINES;
        for line in tail.lines() {
            let lower = line.to_lowercase();
            let says = |signs: &[&str]| signs.iter().any(|sign| lower.contains(sign));
            if says(&UNSIGNED) && status != 0 {
                self.note(NO_KEY);
            } else if says(&OFFLINE) && status != 0 {
                self.note(OWN_CACHES);
            } else if says(&STALE) && !view.masked.is_empty() {
                self.note(HIDDEN_IN_GIT);
            } else if says(&NO_REMOTE) || says(&NO_GIT_FOLDER) {
                if let Some(folder) = self.unseen_folder(line, view) {
                    self.explain_write(&folder, view);
                }
            } else if says(&NO_OBJECTS) {
                if let Some(folder) = self.unseen_folder(line, view) {
                    let objects = folder.parent().filter(|_| folder.ends_with("objects/pack"));
                    self.explain_read(objects.unwrap_or(&folder));
                }
            } else if left > 0
                && (says(&READ_ONLY) || says(&REFUSED) || says(&MISSING) || says(&BUSY))
            {
                let is_read_only = says(&READ_ONLY);
                let is_missing = says(&MISSING);
                if self.explain_line(&plain(line), is_read_only, is_missing, view) {
                    left -= 1;
                }
            }
        }
    }

    fn unseen_folder(&self, line: &str, view: &View) -> Option<PathBuf> {
        let mut paths = self.paths_in(&plain(line)).into_iter();
        paths.find(|path| path.is_dir() && !view.shows(path))
    }

    /// Whether the line was the sandbox's doing.
    fn explain_line(&self, line: &str, is_read_only: bool, is_missing: bool, view: &View) -> bool {
        let policy = self.monitor.policy.latest();
        let paths = self.paths_in(line);
        if !is_missing && let Some(path) = paths.iter().find(|path| policy.base.hidden.covers(path))
        {
            self.note(&format!("[The user has hidden {}.]", path.display()));
            return true;
        }
        let is_busy = BUSY.iter().any(|sign| line.to_lowercase().contains(sign));
        let is_guarded = |path: &PathBuf| {
            view.frozen()
                .iter()
                .any(|frozen| path.starts_with(frozen) || (is_busy && frozen.starts_with(path)))
        };
        if (is_busy || is_read_only) && paths.iter().any(is_guarded) {
            self.note(GUARDED);
            return true;
        }
        // The supervisor has refused that, and has named the grant.
        if !is_missing && paths.iter().any(is_guarded) {
            return true;
        }
        if is_read_only && policy.base.read_only {
            self.note("[This run is --read-only or planning.]");
            return true;
        }
        let outside = paths
            .iter()
            .find(|path| !view.can_write(path) && !is_kernel_path(path));
        // Of a path that is yet to be made, only the message tells that it is a folder.
        let words = line.to_lowercase().replace("file or directory", "");
        let is_folder = ["create director", "mkdir", " dir "]
            .iter()
            .any(|it| words.contains(it));
        let inside = outside.filter(|path| is_folder && !path.exists());
        let inside = inside.map(|folder| folder.join("*"));
        match inside.as_ref().or(outside) {
            Some(path) if is_missing && is_download(path, view) => self.explain_read(path),
            Some(path) if is_read_only => self.explain_write(path, view),
            Some(path) if self.is_out_of_sight(path, is_missing, view) => {
                self.explain_access(path, view)
            }
            // Git names a file from the repository's root, and so does a command that has gone
            // there.
            None if is_read_only && let Some(root) = &policy.base.repository => {
                self.explain_write(&root.join("*"), view)
            }
            _ => return false,
        }
        true
    }

    fn paths_in(&self, line: &str) -> Vec<PathBuf> {
        let quoted = line.split(['\'', '"', '‘', '’', '`']).skip(1).step_by(2);
        let bare = line
            .split(": ")
            .chain(line.split([' ', '\'', '"', ':', ',', '(', ')']))
            .skip(1);
        let words =
            quoted.chain(bare.filter(|word| word.contains(['/', '.']) && !word.contains(' ')));
        words
            .filter_map(|word| {
                resolve(&self.monitor.policy.base.spell_out(word.as_ref()), true).ok()
            })
            .collect()
    }

    fn is_out_of_sight(&self, path: &Path, is_missing: bool, view: &View) -> bool {
        let in_home = view
            .user_home
            .as_ref()
            .and_then(|home| path.strip_prefix(home).ok()?.iter().next());
        let is_ordinary = !in_home.is_some_and(is_for_programs)
            && !view.tools.iter().any(|tool| path.starts_with(tool));
        let folder = path
            .parent()
            .filter(|folder| *folder != Path::new(TMP) && folder.is_dir());
        if is_missing {
            is_ordinary
                && !view.shows(path)
                && (path.exists() || folder.is_some_and(|folder| !view.shows(folder)))
        } else {
            is_ordinary
                && path
                    .ancestors()
                    .skip(1)
                    .any(|folder| folder.parent().is_some() && folder.is_dir())
        }
    }

    fn explain_write(&self, path: &Path, view: &View) {
        let what = format!("change {}", shown(path));
        let is_toolchain = view.tools.iter().any(|tool| path.starts_with(tool));
        let mut remedy = grant_for(self.monitor.policy.latest(), path, Intent::Write, true);
        if let Some(download) = view.downloads.iter().find(|it| path.starts_with(it)) {
            remedy = grant_for(self.monitor.policy.latest(), download, Intent::Write, true);
        } else if is_toolchain {
            let why = "the user's tools are read-only. Install into the project, or use `outside`";
            remedy = Err(why.into());
        }
        let denial = self.monitor.refusals.denial(&what, remedy);
        let repository = self.monitor.policy.base.repository.as_ref();
        if repository.is_some_and(|root| path.starts_with(root)) {
            self.note(HALFWAY);
        }
        match denial.grant {
            Some(_) => self.monitor.refusals.report(&denial),
            None => self.note(&format!("[{}]", denial.reason)),
        }
    }

    fn explain_read(&self, path: &Path) {
        if let Ok(grant) = grant_for(self.monitor.policy.latest(), path, Intent::Read, false) {
            let what = format!("read {}", path.display());
            self.monitor.refusals.deny(&what, Ok(grant));
        }
    }

    /// The output does not show whether the command meant to read or to write.
    fn explain_access(&self, path: &Path, view: &View) {
        let may_be_read = path.exists() && !view.shows(path);
        let policy = self.monitor.policy.latest();
        if let Ok(likely) = grant_for(policy, path, Intent::Write, !may_be_read) {
            let what = format!("use {}", shown(path));
            self.monitor.refusals.deny(&what, Ok(likely));
        }
    }

    fn note(&self, line: &str) {
        self.monitor.observer.note(line);
    }
}

fn is_kernel_path(path: &Path) -> bool {
    path.parent().is_none()
        || ["/proc", "/sys", "/dev"]
            .iter()
            .any(|kernel| path.starts_with(kernel))
}

/// Whether the user has downloaded it, and the command does not see that.
fn is_download(path: &Path, view: &View) -> bool {
    let home = view.user_home.as_ref();
    let in_home = home.and_then(|home| path.strip_prefix(home).ok());
    let is_among = |rest: &Path| {
        DOWNLOADS
            .iter()
            .any(|it| rest.starts_with(it) && rest != *it)
    };
    in_home.is_some_and(is_among) && !view.shows(path) && path.exists()
}

/// A last `*` stands for anything in a folder.
fn shown(path: &Path) -> std::path::Display<'_> {
    let folder = path.parent().filter(|_| path.ends_with("*"));
    folder.unwrap_or(path).display()
}
