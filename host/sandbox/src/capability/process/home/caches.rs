//! Lets commands use the packages that the user has downloaded, and add their own, with no way to
//! change the user's.
//!
//! Each of the user's files gets a link in the private home. All go through one link in `.shared`,
//! as the tiers show the user's caches at different paths.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, OpenOptions};
use tidecell_policy::{BasePolicy, Policy, read_real};

const SHARED: &str = ".shared";
const CARGO: &str = "cargo";
const GO: &str = "go";
const OWN_REGISTRY: &str = ".cargo/registry";
const OWN_MODULES: &str = "go/pkg/mod/cache/download";
/// Go rewrites the others.
const GO_FILES: [&str; 4] = ["zip", "ziphash", "mod", "info"];

#[derive(Default)]
pub(super) struct SharedCaches {
    pub linked: Vec<(&'static str, PathBuf)>,
    crates: Crates,
}

/// How cargo's registry is shared. A run only moves down this list.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Crates {
    #[default]
    NotYet,
    /// By two links, so that nothing can be added.
    Whole,
    /// Cargo may fetch, but in a project of another language is not worth a copy of its index.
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

fn user_folder(base: &BasePolicy, variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).and_then(|paths| std::env::split_paths(&paths).next());
    named
        .filter(|path| path.is_absolute())
        .or_else(|| Some(base.user_home.as_ref()?.join(in_home)))?
        .canonicalize()
        .ok()
}

pub(super) fn point(home: &Dir, name: &str, seen_at: &Path) {
    let link = Path::new(SHARED).join(name);
    if home.read_link_contents(&link).ok().as_deref() != Some(seen_at) {
        let _ = (
            home.create_dir_all(SHARED),
            home.remove_file(&link),
            home.symlink_contents(seen_at, &link),
        );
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
            (true, _) => Crates::FileByFile,
            (false, true) => Crates::Whole,
            (false, false) => Crates::Apart,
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

        let modules = || {
            let named = std::env::var_os("GOMODCACHE")
                .and_then(|path| Path::new(&path).canonicalize().ok());
            Some(
                named
                    .or_else(|| Some(user_folder(base, "GOPATH", "go")?.join("pkg/mod")))?
                    .join("cache/download"),
            )
        };
        if !self.has(GO)
            && (is_in_project("go.mod") || is_in_project("go.work"))
            && let Some(downloads) = modules().filter(is_safe)
        {
            let _ = Mirror {
                home,
                own: OWN_MODULES.as_ref(),
                name: GO,
                real: &downloads,
            }
            .link_files("".as_ref());
            self.linked.push((GO, downloads));
        }
        hook_repositories(base).unwrap_or_default()
    }

    fn has(&self, wanted: &str) -> bool {
        self.linked.iter().any(|(name, _)| *name == wanted)
    }
}

/// Crates are unpacked privately. Cargo rewrites its index in place, so that is copied.
fn link_crates(home: &Dir, registry: &Path, how: Crates) -> io::Result<()> {
    let mirror = Mirror {
        home,
        own: OWN_REGISTRY.as_ref(),
        name: CARGO,
        real: registry,
    };
    home.create_dir_all(OWN_REGISTRY)?;
    for part in ["index", "cache"]
        .map(Path::new)
        .into_iter()
        .filter(|part| registry.join(part).is_dir())
    {
        if how == Crates::Whole {
            let _ = mirror.link(part);
            continue;
        }
        let _ = home.remove_file(mirror.own.join(part));
        if how == Crates::Apart {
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
    own: &'a Path,
    name: &'a str,
    real: &'a Path,
}

impl Mirror<'_> {
    fn link(&self, path: &Path) -> io::Result<()> {
        let own = self.own.join(path);
        let up: PathBuf = own.iter().skip(1).map(|_| "..").collect();
        self.home
            .symlink_contents(up.join(SHARED).join(self.name).join(path), own)
    }

    fn link_files(&self, folder: &Path) -> io::Result<()> {
        let own = self.own.join(folder);
        self.home.create_dir_all(&own)?;
        let mut present = std::collections::HashSet::new();
        for entry in self.home.read_dir(&own)?.flatten() {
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
                    .is_some_and(|own| GO_FILES.iter().any(|it| own == *it));
            if entry.file_type()?.is_dir() {
                self.link_files(&path)?;
            } else if is_final && !present.contains(&entry.file_name()) {
                self.link(&path)?;
            }
        }
        Ok(())
    }

    fn copy_newer(&self, folder: &Path) -> io::Result<()> {
        self.home.create_dir_all(self.own.join(folder))?;
        let own = self.home.open_dir(self.own.join(folder))?;
        for entry in std::fs::read_dir(self.real.join(folder))?.flatten() {
            let name = entry.file_name();
            let file = entry.metadata()?;
            let copied = own
                .symlink_metadata(&name)
                .and_then(|copy| copy.modified())
                .map(|time| time.into_std());
            // A `.git` is the index of cargo before 1.70, and takes a gigabyte.
            if file.is_dir() && name != ".git" {
                self.copy_newer(&folder.join(name))?;
            } else if file.is_file() && copied.ok() < file.modified().ok() {
                let _ = own.remove_file(&name);
                let mut copy = own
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
        let own = std::fs::read_to_string(folder.join(".git/config")).unwrap_or_default();
        let url = own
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
