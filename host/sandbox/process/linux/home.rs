//! The home folder and `/tmp` that a plugin's commands get in place of the user's.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use cap_std::fs::Dir;

use crate::sandbox::{Access, Ground};
use crate::sync::lock;

/// The settings that everyday git needs. The user's whole file may hold tokens.
const GIT_SETTINGS: &str = r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol)|pull\.(rebase|ff))$";
/// Without its mirrors, cargo would not find the crates that it has downloaded.
const CARGO_SETTINGS: [&str; 4] = ["source", "alias", "profile", "target"];
/// The parts of cargo's registry that are shared. Crates are unpacked privately.
const REGISTRY_PARTS: [&str; 2] = ["index", "cache"];

pub(super) fn private() -> std::fs::Permissions {
    PermissionsExt::from_mode(0o700)
}

pub(super) fn cargo_home(ground: &Ground) -> Option<PathBuf> {
    std::env::var_os("CARGO_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(ground.user_home.as_ref()?.join(".cargo")))?
        .canonicalize()
        .ok()
}

pub(super) struct PrivateHome {
    pub root: PathBuf,
    /// Commands can plant links in here, so the host goes through this handle.
    pub handle: Dir,
    pub cargo_registry: Option<PathBuf>,
    /// Whether the registry has been linked, and whether so that crates can be added.
    linked: Mutex<Option<bool>>,
}

impl PrivateHome {
    pub async fn furnish(root: PathBuf, access: &Access) -> Result<Self> {
        let ground = &access.ground;
        let handle = Dir::open_ambient_dir(&root, cap_std::ambient_authority())?;
        for folder in ["tmp", "home/.cargo/registry", "home/.config/git"] {
            handle.create_dir_all(folder)?;
        }
        handle.write("home/.gitconfig", git_settings(&ground.workspace).await)?;
        if let Some(Ok(ignored)) = ground.user_home.as_ref().map(|home| std::fs::read(home.join(".config/git/ignore")))
        {
            handle.write("home/.config/git/ignore", ignored)?;
        }
        let cargo = cargo_home(ground);
        let settings =
            cargo.as_ref().and_then(|home| std::fs::read_to_string(home.join("config.toml")).ok()?.parse().ok());
        if let Some::<toml::Table>(mut settings) = settings {
            settings.retain(|table, value| CARGO_SETTINGS.contains(&table) && !value.to_string().contains('@'));
            handle.write("home/.cargo/config.toml", settings.to_string())?;
        }
        let cargo_registry = cargo.map(|home| home.join("registry")).filter(|path| path.is_dir());
        Ok(Self { root, handle, cargo_registry, linked: Mutex::new(None) })
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn tmp(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// Links in the crates that the user has downloaded, which commands see at `seen_at`.
    /// To let cargo add more, each file gets a link of its own, which takes longer.
    pub fn link_registry(&self, seen_at: &Path, can_add: bool) -> io::Result<()> {
        let mut linked = lock(&self.linked);
        let Some(registry) = self.cargo_registry.as_ref().filter(|_| *linked < Some(can_add)) else { return Ok(()) };
        *linked = Some(can_add);
        let own = self.handle.open_dir("home/.cargo/registry")?;
        for part in REGISTRY_PARTS.into_iter().filter(|part| registry.join(part).is_dir()) {
            let _ = own.remove_file(part);
            mirror(&own, Path::new(part), registry, seen_at, can_add)?;
        }
        Ok(())
    }
}

fn mirror(own: &Dir, path: &Path, real: &Path, seen_at: &Path, deep: bool) -> io::Result<()> {
    if !deep {
        return own.symlink_contents(seen_at.join(path), path);
    }
    own.create_dir_all(path)?;
    for entry in std::fs::read_dir(real.join(path))? {
        let entry = entry?;
        mirror(own, &path.join(entry.file_name()), real, seen_at, entry.file_type()?.is_dir())?;
    }
    Ok(())
}

async fn git_settings(workspace: &Path) -> String {
    let mut git = tokio::process::Command::new("git");
    // A relative entry of PATH must not find a `git` in the workspace, so this starts elsewhere.
    git.current_dir("/").arg("-C").arg(workspace).args([
        "config",
        "--global",
        "--includes",
        "--get-regexp",
        GIT_SETTINGS,
    ]);
    let listed = git.stdin(std::process::Stdio::null()).output().await.map(|output| output.stdout).unwrap_or_default();
    let setting = |line: &str| {
        let (key, value) = line.split_once(' ')?;
        let (section, name) = key.split_once('.')?;
        Some(format!("[{section}]\n\t{name} = \"{}\"\n", value.replace('\\', r"\\").replace('"', "\\\"")))
    };
    String::from_utf8_lossy(&listed).lines().filter_map(setting).collect()
}
