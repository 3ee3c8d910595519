//! The user's development tools, as commands see them. They are read-only, and hold no credentials.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tidecell_policy::files::TMP;
use tidecell_policy::{Policy, links_on, looks_secret};

use super::home::{Download, VERSION_FILES, entries, find_downloads, folders_above, users_own};

#[cfg(target_os = "linux")]
const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix",
    "/sys/devices/system/cpu",
];
#[cfg(not(target_os = "linux"))]
const SYSTEM: &[&str] = &[
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/nix",
    "/System/Library",
    "/System/Cryptexes",
    "/System/Volumes/Preboot",
    "/Library/Apple",
    "/Library/Developer",
    "/Library/Frameworks",
    "/Library/Java",
    "/Applications/Xcode.app",
    "/var/db/timezone",
    "/var/db/dyld",
    "/var/select",
];
/// They hold thousands of links, which all stay within the system's folders.
const SYSTEM_PROGRAMS: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// Toolchains in the home folder, with the variable that finds each when the home folder is
/// another.
const TOOLCHAINS: [(&str, &str); 13] = [
    ("RUSTUP_HOME", ".rustup"),
    ("PYENV_ROOT", ".pyenv"),
    ("NVM_DIR", ".nvm"),
    ("VOLTA_HOME", ".volta"),
    ("RBENV_ROOT", ".rbenv"),
    ("NODENV_ROOT", ".nodenv"),
    ("GOENV_ROOT", ".goenv"),
    ("JENV_ROOT", ".jenv"),
    ("FNM_DIR", ".local/share/fnm"),
    ("ASDF_DATA_DIR", ".asdf"),
    ("SDKMAN_DIR", ".sdkman"),
    ("MISE_DATA_DIR", ".local/share/mise"),
    ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
];
/// Programs in `~/.local/bin` lead into these.
const INSTALLED_TOOLS: [&str; 3] = [
    ".local/share/uv/tools",
    ".local/share/pipx/venvs",
    ".local/pipx/venvs",
];
/// Variables whose value is a path that the command must also be able to read.
const PATH_VARIABLES: [&str; 11] = [
    "VIRTUAL_ENV",
    "WASI_SDK_PATH",
    "CONDA_PREFIX",
    "JAVA_HOME",
    "GOROOT",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
];
const PLAIN_VARIABLES: [&str; 14] = [
    "PATH",
    "LANG",
    "LC_ALL",
    "LC_CTYPE",
    "TZ",
    "USER",
    "LOGNAME",
    "RUSTUP_TOOLCHAIN",
    "GOTOOLCHAIN",
    "UV_PYTHON",
    "MISE_ENV",
    "MISE_OFFLINE",
    "MAMBA_ROOT_PREFIX",
    "CONDA_DEFAULT_ENV",
];
/// Their variables that end in `_VERSION` choose one for a shell.
const VERSION_MANAGERS: [&str; 7] = ["PYENV", "RBENV", "NODENV", "GOENV", "JENV", "ASDF", "MISE"];
/// What conda needs of its own folder. Its settings and its list of downloads hold tokens.
const OF_CONDA: [&str; 3] = ["envs", "conda-meta", "etc/profile.d"];
/// Where users save an environment's variables and logins.
const CONDA_SETTINGS: [&str; 5] = [
    "conda-meta/state",
    "etc/conda/activate.d/env_vars.sh",
    ".condarc",
    "condarc",
    "pip.conf",
];
/// What the programs in a `bin` folder need beside it. `share` is left out, as `~/.local/share`
/// holds keyrings.
const BESIDE_BIN: [&str; 6] = ["lib", "lib64", "libexec", "include", "pkg", "pyvenv.cfg"];

#[derive(Default)]
pub(super) struct Toolchains {
    /// Real paths, the system's folders among them.
    pub paths: BTreeSet<PathBuf>,
    /// The links that lead to them, with what each says.
    pub links: BTreeSet<(PathBuf, PathBuf)>,
    pub variables: Vec<(OsString, OsString)>,
    /// They are among `paths`.
    pub downloads: Vec<Download>,
    /// What must stay out of sight among `paths`.
    pub secrets: Vec<PathBuf>,
}

impl Toolchains {
    pub fn find(policy: &Policy) -> Self {
        let base = &policy.base;
        let in_home = |path: &str| {
            base.user_home
                .as_ref()
                .map(|home| home.join(path))
                .filter(|path| path.exists())
        };
        let from_env = |name: &&str| Some((OsString::from(name), std::env::var_os(name)?));
        let homes = TOOLCHAINS.iter().filter_map(|(name, path)| {
            let usual = || users_own(base, path, "").filter(|path| path.exists());
            from_env(name).or_else(|| Some((name.into(), usual()?.into())))
        });
        let mut variables: Vec<_> = homes
            .chain(PATH_VARIABLES.iter().filter_map(from_env))
            .collect();

        let mut found = Self::default();
        for path in SYSTEM.iter().map(Path::new) {
            found.links.extend(links_on(path));
            found.paths.extend(path.canonicalize());
        }
        let named = variables.iter().map(|(_, path)| PathBuf::from(path));
        let installed = INSTALLED_TOOLS.into_iter().filter_map(in_home);
        for path in named
            .chain(installed)
            .chain(base.registries.certificates.clone())
        {
            found.add(&path, policy);
        }
        found.add_program_folders(policy);
        found.add_chosen_versions(policy);
        variables.extend(PLAIN_VARIABLES.iter().filter_map(from_env));
        variables.extend(std::env::vars_os().filter(|(name, _)| chooses_version(name)));
        // A project's `mise.toml` can do no more in there than the command itself.
        variables.push(("MISE_TRUSTED_CONFIG_PATHS".into(), "/".into()));
        variables.extend(in_home(".local").map(|path| ("PYTHONUSERBASE".into(), path.into())));
        Self { variables, ..found }
    }

    fn add_chosen_versions(&mut self, policy: &Policy) {
        let base = &policy.base;
        for folder in folders_above(base) {
            let files = VERSION_FILES.iter().map(|name| folder.join(name));
            // Anybody can put a link into a folder such as `/tmp`.
            for file in files.filter(|it| it.symlink_metadata().is_ok_and(|it| it.is_file())) {
                self.add(&file, policy);
            }
        }
        let rustup = users_own(base, ".rustup", "RUSTUP_HOME").unwrap_or_default();
        for toolchain in entries(&rustup.join("toolchains")).filter(|it| it.is_symlink()) {
            self.add(&toolchain, policy);
        }
        for (path, variable) in [("micromamba", "MAMBA_ROOT_PREFIX"), (".conda", "")] {
            if let Some(root) = users_own(base, path, variable) {
                self.add_conda(&root, policy);
            }
        }
        // An environment holds the project's private packages.
        if policy.is_builtin {
            for mut download in find_downloads(base) {
                if let Some(real) = self.add(&download.path, policy) {
                    download.path = real;
                    self.downloads.push(download);
                }
            }
        }
    }

    fn add_conda(&mut self, root: &Path, policy: &Policy) {
        for name in OF_CONDA {
            self.add(&root.join(name), policy);
        }
        for environment in entries(&root.join("envs")).chain([root.into()]) {
            let settings = CONDA_SETTINGS.map(|name| environment.join(name));
            let scripts = entries(&environment.join("etc/conda/activate.d"));
            let files = scripts.filter(|it| sets_secret(it)).chain(settings);
            self.secrets.extend(files.flat_map(|it| it.canonicalize()));
        }
    }

    /// Shows the folders on the `PATH`, and what their programs need.
    fn add_program_folders(&mut self, policy: &Policy) {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        let mut folders: Vec<_> = std::env::split_paths(&search_path).collect();
        // A server's interpreter need not be on the `PATH`.
        if let Some(folder) = policy.server.as_deref().and_then(Path::parent)
            && folder.ends_with("bin")
        {
            folders.push(folder.into());
        }
        let mut seen: BTreeSet<_> = SYSTEM_PROGRAMS.map(PathBuf::from).into();
        while let Some(folder) = folders.pop() {
            // pnpm keeps its store among its programs, and commands need one that they can write.
            if folder.ends_with("pnpm") && folder.join("store").is_dir() {
                for entry in entries(&folder).filter(|entry| !entry.ends_with("store")) {
                    self.add(&entry, policy);
                }
                continue;
            }
            if folder.ends_with("condabin") {
                folders.push(folder.with_file_name("bin"));
                self.add_conda(&folder.with_file_name(""), policy);
            }
            if let Some(real) = self.add(&folder, policy)
                && seen.insert(real.clone())
            {
                self.add_beside(&folder, policy);
                self.add_beside(&real, policy);
                folders.extend(self.add_linked_programs(&real, policy));
            }
        }
    }

    /// Gives the real path, if it may be shown.
    fn add(&mut self, path: &Path, policy: &Policy) -> Option<PathBuf> {
        let (real, links) = trusted(path, policy)?;
        self.links.extend(links);
        self.paths.insert(real.clone());
        Some(real)
    }

    fn add_beside(&mut self, folder: &Path, policy: &Policy) {
        if !folder.ends_with("bin") {
            return;
        }
        let Some(prefix) = folder.parent() else {
            return;
        };
        // Go reads its standard library's source.
        if prefix.join("src/runtime").is_dir() && prefix.join("pkg/tool").is_dir() {
            self.add(prefix, policy);
        }
        // A conda environment has its time zones and certificates there.
        if prefix.join("conda-meta").is_dir() {
            self.add(&prefix.join("share"), policy);
            self.add(&prefix.join("ssl"), policy);
        }
        for name in BESIDE_BIN {
            self.add(&prefix.join(name), policy);
        }
    }

    /// Shows the package of each program that is a link. Gives the `bin` folders that those lead
    /// into.
    fn add_linked_programs(&mut self, folder: &Path, policy: &Policy) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let mut folders = Vec::new();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let is_program = link
                .path()
                .metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
            let Some((real, links)) = trusted(&link.path(), policy) else {
                continue;
            };
            if !is_program {
                continue;
            }
            self.links.extend(links);
            if real.ancestors().any(|shown| self.paths.contains(shown)) {
                continue;
            }
            let outermost = |name: &str| {
                real.ancestors()
                    .filter(|folder| folder.ends_with(name))
                    .last()
            };
            if let Some(cellar) = outermost("Cellar") {
                self.add(cellar, policy);
                self.add(&cellar.with_file_name("opt"), policy);
            } else if let Some(packages) = outermost("node_modules") {
                self.add(packages, policy);
            } else {
                self.paths.insert(real.clone());
                if let Some(folder) = real.parent()
                    && folder.ends_with("bin")
                {
                    folders.push(folder.into());
                }
            }
        }
        folders
    }
}

fn chooses_version(variable: &OsStr) -> bool {
    let variable = variable.to_string_lossy();
    let manager = variable.split('_').next().unwrap_or_default();
    VERSION_MANAGERS.contains(&manager) && variable.ends_with("_VERSION")
}

/// A real path and the links to it. A link that a plugin could have made must not choose what is
/// shown.
fn trusted(path: &Path, policy: &Policy) -> Option<(PathBuf, Vec<(PathBuf, PathBuf)>)> {
    let real = path.canonicalize().ok()?;
    if !path.is_absolute() {
        return None;
    }
    let links = if real == path {
        Vec::new()
    } else {
        links_on(path)
    };
    let is_safe =
        |path: &Path| !policy.is_untrusted(path) && !path.starts_with(policy.base.project());
    let may_show = policy.base.check_grantable(&real).is_ok() && real != Path::new(TMP);
    let is_trusted = may_show && is_safe(&real) && links.iter().all(|(link, _)| is_safe(link));
    is_trusted.then_some((real, links))
}

fn sets_secret(script: &Path) -> bool {
    let text = std::fs::read_to_string(script).unwrap_or_default();
    let mut exports = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix("export ")?.split_once('='));
    exports.any(|(name, value)| looks_secret(name, value.trim_matches(['"', '\''])))
}
