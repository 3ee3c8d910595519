//! The files that a confined command sees, in every tier.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use tidecell_policy::keep_outermost;

use anyhow::{Result, ensure};
use tidecell_core::grant::{PrivateFile, private_file};
use tidecell_policy::{Policy, links_on};

use super::git_guard::GitGuard;
use super::home::cargo_home;
use super::toolchains::Toolchains;

/// File permissions keep these from everyone but root.
const ROOT_SECRETS: [&str; 7] = [
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssh",
    "/etc/ssl/private",
    "/etc/krb5.keytab",
];
/// Each is a mount, which takes time.
const MAX_MASKED: usize = 500;

/// All paths are real.
#[derive(Default)]
pub(super) struct View {
    /// Read-only, and beyond any plugin's reach.
    pub tools: Vec<PathBuf>,
    /// With whether each is writable. An inner or later one overrides those around it.
    pub granted: Vec<(PathBuf, bool)>,
    /// The links that lead to those two from outside them, with what each says.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// Out of sight, though inside `tools`.
    pub hidden: Vec<PathBuf>,
    /// What the user hides.
    pub masked: Vec<PathBuf>,
    pub user_home: Option<PathBuf>,
}

impl View {
    /// `caches` are shown as tools are.
    pub fn new(
        policy: &Policy,
        toolchains: &Toolchains,
        guard: &GitGuard,
        caches: Vec<PathBuf>,
    ) -> Self {
        let base = &policy.base;
        let mut view = Self {
            user_home: base.user_home.clone(),
            ..Self::default()
        };
        let mut paths: Vec<_> = policy
            .host_paths()
            .filter(|own| own.path.exists())
            .map(|own| (own.path.clone(), own.writable && !base.read_only))
            .collect();
        for (path, writable) in &policy.own_paths {
            // One that has become a link, in a folder that a tool can write, could lead anywhere.
            let real = path
                .canonicalize()
                .ok()
                .filter(|real| real == path || *writable);
            paths.extend(real.map(|real| (real, *writable && !base.read_only)));
        }
        paths.sort_by(|a, b| (&a.0, !a.1).cmp(&(&b.0, !b.1)));
        for (path, writable) in paths {
            if !view
                .granted
                .iter()
                .any(|(outer, is_open)| path.starts_with(outer) && (*is_open || !writable))
            {
                view.granted.push((path, writable));
            }
        }

        for folder in &policy.code_folders {
            let files = folder.read_dir().into_iter().flatten().flatten();
            let is_env = |file: &std::fs::DirEntry| {
                let name = file.file_name().to_string_lossy().into_owned();
                // Wider than the files that get stand-ins, as hiding one does no harm.
                private_file(&file.path()) == Some(PrivateFile::Variables)
                    || (name.starts_with(".env") && !name.ends_with("example"))
            };
            let plain = files
                .filter(|file| is_env(file) && file.file_type().is_ok_and(|kind| kind.is_file()));
            view.masked.extend(plain.map(|file| file.path()));
        }

        let mut tools: Vec<_> = toolchains.paths.iter().cloned().chain(caches).collect();
        keep_outermost(&mut tools);
        tools.retain(|tool| !view.granted.iter().any(|(path, _)| tool.starts_with(path)));
        view.tools = tools;
        view.granted.extend(guard.paths.iter().cloned());

        let mut links = toolchains.links.clone();
        links.extend(
            policy
                .spelled_paths()
                .iter()
                .flat_map(|path| links_on(path)),
        );
        view.links = links
            .into_iter()
            .filter(|(link, _)| !view.shows(link))
            .collect();

        let root_secrets = if rustix::process::geteuid().is_root() {
            &ROOT_SECRETS[..]
        } else {
            &[]
        };
        let cargo_keys = cargo_home(base)
            .into_iter()
            .flat_map(|home| ["credentials", "credentials.toml"].map(|name| home.join(name)));
        let secrets = root_secrets
            .iter()
            .map(PathBuf::from)
            .chain(cargo_keys)
            .chain(base.state.clone())
            .chain(base.user_home.clone());
        view.hidden = secrets
            .filter(|path| view.tools.iter().any(|tool| path.starts_with(tool)) && path.exists())
            .collect();
        keep_outermost(&mut view.hidden);
        view
    }

    /// Looks for what the user hides, in the granted folders and wherever a pattern names a path.
    pub fn hiding(mut self, policy: &Policy) -> Result<Self> {
        let hidden = &policy.base.hidden;
        if hidden.is_empty() {
            return Ok(self);
        }
        let mut roots: Vec<_> = self.granted.iter().map(|(path, _)| path.clone()).collect();
        for stem in hidden.stems() {
            roots.extend(
                self.tools
                    .iter()
                    .filter(|tool| tool.starts_with(stem))
                    .cloned(),
            );
            if self.shows(stem) {
                roots.push(stem.clone());
            }
        }
        keep_outermost(&mut roots);
        for path in hidden.find(&roots) {
            self.granted
                .retain(|(granted, _)| !granted.starts_with(&path) || *granted == path);
            self.tools
                .retain(|tool| !tool.starts_with(&path) || *tool == path);
            if self.shows(&path) {
                self.masked.push(path);
            }
        }
        let count = self.masked.len();
        ensure!(
            count <= MAX_MASKED,
            "`hide` matches {count} paths, and the most is {MAX_MASKED}. Hide their folders"
        );
        Ok(self)
    }

    fn all(&self) -> impl Iterator<Item = &PathBuf> {
        self.tools
            .iter()
            .chain(self.granted.iter().map(|(path, _)| path))
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.all().any(|shown| path.starts_with(shown))
    }

    /// The outermost of the user's folders that the command can write.
    pub fn writable_of_user(&self, policy: &Policy) -> Vec<PathBuf> {
        let is_own = |path: &Path| {
            policy
                .base
                .state
                .iter()
                .any(|state| path.starts_with(state))
        };
        let writable = self
            .granted
            .iter()
            .filter(|(path, writable)| *writable && !is_own(path));
        let mut folders: Vec<_> = writable.map(|(path, _)| path.clone()).collect();
        keep_outermost(&mut folders);
        folders
    }

    /// What is read-only inside the folders that the command can write.
    pub fn frozen(&self) -> Vec<PathBuf> {
        let is_inside = |path: &Path| {
            self.granted
                .iter()
                .any(|(outer, writable)| *writable && path.starts_with(outer))
        };
        let frozen = self
            .granted
            .iter()
            .filter(|(path, writable)| !writable && is_inside(path));
        frozen.map(|(path, _)| path.clone()).collect()
    }

    pub fn can_write(&self, path: &Path) -> bool {
        let around = self
            .granted
            .iter()
            .filter(|(granted, _)| path.starts_with(granted));
        around
            .max_by_key(|(granted, _)| granted.as_os_str().len())
            .is_some_and(|(_, writable)| *writable)
    }

    /// Whether this name in the private home is likely to have been meant for the user's.
    pub fn is_stray_in_home(&self, name: &OsStr) -> bool {
        let path = self.user_home.clone().unwrap_or_default().join(name);
        let is_mounted = self
            .all()
            .chain(self.links.iter().map(|(link, _)| link))
            .any(|own| own.starts_with(&path));
        !is_for_programs(name) && !is_mounted
    }
}

/// Whether programs keep their own files under this name in a home folder.
pub(super) fn is_for_programs(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "go" || name == "Library"
}
