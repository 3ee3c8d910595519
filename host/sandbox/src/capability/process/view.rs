//! The files that a confined command sees, in every tier.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tidecell_core::grant::{PrivateFile, private_file};
use tidecell_policy::{BasePolicy, Policy, keep_outermost, links_on};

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
    /// Those of the tools that the user may want a command to change.
    pub downloads: Vec<PathBuf>,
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
            granted: granted_paths(policy),
            downloads: toolchains
                .downloads
                .iter()
                .map(|it| it.path.clone())
                .collect(),
            ..Self::default()
        };
        for folder in &policy.code_folders {
            view.masked.extend(env_files_in(folder));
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

        let is_in_tools = |path: &Path| view.tools.iter().any(|tool| path.starts_with(tool));
        let mut hidden = secret_paths(base);
        hidden.extend_from_slice(&toolchains.secrets);
        hidden.retain(|path| is_in_tools(path) && path.exists());
        view.hidden = hidden;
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
        let writable = self
            .granted
            .iter()
            .filter(|(path, writable)| *writable && !policy.base.is_state(path));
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
            .any(|shown| shown.starts_with(&path));
        !is_for_programs(name) && !is_mounted
    }
}

/// With whether each is writable. A path is left out if one around it allows as much.
fn granted_paths(policy: &Policy) -> Vec<(PathBuf, bool)> {
    let may_write = !policy.base.read_only;
    let mut paths: Vec<_> = policy
        .host_paths()
        .filter(|granted| granted.path.exists())
        .map(|granted| (granted.path.clone(), granted.writable && may_write))
        .collect();
    for (path, writable) in &policy.own_paths {
        // One that has become a link, in a folder that a tool can write, could lead anywhere.
        if let Ok(real) = path.canonicalize()
            && (real == *path || *writable)
        {
            paths.push((real, *writable && may_write));
        }
    }
    paths.sort_by(|a, b| (&a.0, !a.1).cmp(&(&b.0, !b.1)));

    let mut granted: Vec<(PathBuf, bool)> = Vec::new();
    for (path, writable) in paths {
        let is_covered = granted.iter().any(|(outer, is_outer_writable)| {
            path.starts_with(outer) && (*is_outer_writable || !writable)
        });
        if !is_covered {
            granted.push((path, writable));
        }
    }
    granted
}

/// More files than get stand-ins, as hiding one does no harm.
fn env_files_in(folder: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for file in folder.read_dir().into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        let is_env = private_file(&file.path()) == Some(PrivateFile::Variables)
            || (name.starts_with(".env") && !name.ends_with("example"));
        if is_env && file.file_type().is_ok_and(|kind| kind.is_file()) {
            found.push(file.path());
        }
    }
    found
}

/// What must stay out of sight even if it lies in a tool's folder.
fn secret_paths(base: &BasePolicy) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if rustix::process::geteuid().is_root() {
        paths.extend(ROOT_SECRETS.map(PathBuf::from));
    }
    if let Some(cargo) = cargo_home(base) {
        paths.push(cargo.join("credentials"));
        paths.push(cargo.join("credentials.toml"));
    }
    paths.extend(base.state.clone());
    paths.extend(base.user_home.clone());
    paths
}

/// Whether programs keep their own files under this name in a home folder.
pub(super) fn is_for_programs(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "go" || name == "Library"
}
