//! Lets commands use the packages that the user has downloaded, and add their own, with no way to
//! change the user's.
//!
//! Each of the user's files gets a link in the private home. All go through one link in `.shared`,
//! as the tiers show the user's caches at different paths.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions};
use tidecell_policy::{BasePolicy, Policy, read_real};

use super::downloads::project_parts;

const SHARED: &str = ".shared";
const CARGO: &str = "cargo";
const GO: &str = "go";
const PRIVATE_REGISTRY: &str = ".cargo/registry";
const PRIVATE_MODULES: &str = "go/pkg/mod/cache/download";
/// Go rewrites the others.
const GO_FILES: [&str; 4] = ["zip", "ziphash", "mod", "info"];

#[derive(Default)]
pub(super) struct SharedCaches {
    pub linked: Vec<(&'static str, PathBuf)>,
    crates: CrateSharing,
    has_looked_for_go: bool,
}

/// How cargo's registry is shared. A run only moves down this list.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum CrateSharing {
    #[default]
    NotYet,
    /// By two links, so that nothing can be added.
    Whole,
    /// Not shared. Cargo may fetch, but a project in another language is not worth a copy of the
    /// index.
    Apart,
    FileByFile,
}

pub(crate) fn cargo_home(base: &BasePolicy) -> Option<PathBuf> {
    user_folder(base, "CARGO_HOME", ".cargo")
}

pub(super) fn pre_commit_home(base: &BasePolicy) -> Option<PathBuf> {
    let usual = || Some(user_folder(base, "XDG_CACHE_HOME", ".cache")?.join("pre-commit"));
    let folder = std::env::var_os("PRE_COMMIT_HOME")
        .map(PathBuf::from)
        .or_else(usual)?;
    folder
        .canonicalize()
        .ok()
        .filter(|real| !real.starts_with(base.project()))
}

fn go_downloads(base: &BasePolicy) -> Option<PathBuf> {
    let named =
        std::env::var_os("GOMODCACHE").and_then(|path| Path::new(&path).canonicalize().ok());
    let modules = match named {
        Some(modules) => modules,
        None => user_folder(base, "GOPATH", "go")?.join("pkg/mod"),
    };
    Some(modules.join("cache/download"))
}

fn user_folder(base: &BasePolicy, variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).and_then(|paths| std::env::split_paths(&paths).next());
    let folder = match named {
        Some(path) if path.is_absolute() => path,
        _ => base.user_home.as_ref()?.join(in_home),
    };
    folder.canonicalize().ok()
}

pub(super) fn point(home: &Dir, name: &str, seen_at: &Path) {
    let link = Path::new(SHARED).join(name);
    if home.read_link_contents(&link).ok().as_deref() != Some(seen_at) {
        let _ = home.create_dir_all(SHARED);
        let _ = home.remove_file(&link);
        let _ = home.symlink_contents(seen_at, &link);
    }
}

impl SharedCaches {
    /// A cache that cannot be linked only costs a download, so no failure here stops a command.
    pub fn share(&mut self, home: &Dir, policy: &Policy) -> Vec<PathBuf> {
        let base = &policy.base;
        let is_in_project = |name: &str| {
            [&*base.workspace, base.project()]
                .iter()
                .any(|root| root.join(name).exists())
        };
        let is_safe = |path: &PathBuf| path.is_dir() && !policy.is_untrusted(path);

        let wanted = match (is_in_project("Cargo.toml"), policy.net.is_empty()) {
            (true, _) => CrateSharing::FileByFile,
            (false, true) => CrateSharing::Whole,
            (false, false) => CrateSharing::Apart,
        };
        if wanted > self.crates
            && let Some(registry) = cargo_home(base)
                .map(|home| home.join("registry"))
                .filter(is_safe)
        {
            self.crates = wanted;
            let _ = link_crates(home, &registry, wanted);
            self.linked.retain(|(name, _)| *name != CARGO);
            self.linked.push((CARGO, registry));
        }

        if !self.has(GO)
            && let Some(downloads) = go_downloads(base).filter(is_safe)
            && (is_in_project("go.mod") || is_in_project("go.work") || self.has_go_part(base))
        {
            let mirror = Mirror {
                home,
                private: PRIVATE_MODULES.as_ref(),
                name: GO,
                real: &downloads,
            };
            let _ = mirror.link_files("".as_ref());
            self.linked.push((GO, downloads));
        }
        hook_repositories(base).unwrap_or_default()
    }

    /// It looks once in a run.
    fn has_go_part(&mut self, base: &BasePolicy) -> bool {
        let is_go = |(_, names): &(PathBuf, HashSet<_>)| names.contains(OsStr::new("go.mod"));
        !std::mem::replace(&mut self.has_looked_for_go, true)
            && project_parts(base).iter().any(is_go)
    }

    fn has(&self, wanted: &str) -> bool {
        self.linked.iter().any(|(name, _)| *name == wanted)
    }
}

/// Crates are unpacked privately. Cargo rewrites its index in place, so that is copied.
fn link_crates(home: &Dir, registry: &Path, how: CrateSharing) -> io::Result<()> {
    let mirror = Mirror {
        home,
        private: PRIVATE_REGISTRY.as_ref(),
        name: CARGO,
        real: registry,
    };
    home.create_dir_all(PRIVATE_REGISTRY)?;
    for part in ["index", "cache"].map(Path::new) {
        if !registry.join(part).is_dir() {
            continue;
        }
        if how == CrateSharing::Whole {
            let _ = mirror.link(part);
            continue;
        }
        let _ = home.remove_file(mirror.private.join(part));
        if how == CrateSharing::Apart {
            continue;
        }
        if part == "index" {
            mirror.copy_newer(part)?
        } else {
            mirror.link_files(part)?
        }
    }
    Ok(())
}

struct Mirror<'a> {
    home: &'a Dir,
    /// The cache's path in the home.
    private: &'a Path,
    name: &'a str,
    real: &'a Path,
}

impl Mirror<'_> {
    fn link(&self, path: &Path) -> io::Result<()> {
        let private = self.private.join(path);
        let up: PathBuf = private.iter().skip(1).map(|_| "..").collect();
        self.home
            .symlink_contents(up.join(SHARED).join(self.name).join(path), private)
    }

    fn link_files(&self, folder: &Path) -> io::Result<()> {
        let private = self.private.join(folder);
        self.home.create_dir_all(&private)?;
        let mut present = HashSet::new();
        for entry in self.home.read_dir(&private)?.flatten() {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            // A link to what the user has since deleted would keep it from being downloaded again.
            if is_link && !self.real.join(folder).join(entry.file_name()).exists() {
                entry.remove_file()?;
            } else {
                present.insert(entry.file_name());
            }
        }
        for entry in std::fs::read_dir(self.real.join(folder))?.flatten() {
            let path = folder.join(entry.file_name());
            let is_final = self.name != GO
                || path
                    .extension()
                    .is_some_and(|extension| GO_FILES.iter().any(|known| extension == *known));
            if entry.file_type()?.is_dir() {
                self.link_files(&path)?;
            } else if is_final && !present.contains(&entry.file_name()) {
                self.link(&path)?;
            }
        }
        Ok(())
    }

    fn copy_newer(&self, folder: &Path) -> io::Result<()> {
        self.home.create_dir_all(self.private.join(folder))?;
        let private = self.home.open_dir(self.private.join(folder))?;
        for entry in std::fs::read_dir(self.real.join(folder))?.flatten() {
            let name = entry.file_name();
            let file = entry.metadata()?;
            let copied = private
                .symlink_metadata(&name)
                .and_then(|copy| copy.modified())
                .map(|time| time.into_std());
            // A `.git` is the index of cargo before 1.70, and takes a gigabyte.
            if file.is_dir() && name != ".git" {
                self.copy_newer(&folder.join(name))?;
            } else if file.is_file() && copied.ok() < file.modified().ok() {
                let _ = private.remove_file(&name);
                let mut copy = private
                    .open_with(&name, OpenOptions::new().write(true).create_new(true))?
                    .into_std();
                io::copy(&mut std::fs::File::open(entry.path())?, &mut copy)?;
            }
        }
        Ok(())
    }
}

/// The hooks that pre-commit has installed for this project. Its folder also holds other projects'
/// stashed changes.
fn hook_repositories(base: &BasePolicy) -> Option<Vec<PathBuf>> {
    let config = read_real(&base.project().join(".pre-commit-config.yaml")).ok()?;
    let config = String::from_utf8_lossy(&config);
    let is_used = |folder: &PathBuf| {
        let git_config = std::fs::read_to_string(folder.join(".git/config")).unwrap_or_default();
        let url = git_config
            .lines()
            .find_map(|line| line.trim().strip_prefix("url = "));
        url.is_none_or(|url| config.contains(url))
    };
    let entries = std::fs::read_dir(pre_commit_home(base)?).ok()?.flatten();
    let clones = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("repo"));
    Some(
        clones
            .map(|entry| entry.path())
            .filter(|path| path.is_dir() && !path.is_symlink())
            .filter(is_used)
            .collect(),
    )
}
