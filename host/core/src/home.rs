//! Where Tidecell keeps its state.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;

const DRAFT_PREFIX: &str = ".tmp-tidecell-";
/// No write takes this long, so the writer of such a draft was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(10 * 60);

/// The folders that hold the config, installed plugins, sessions and the compile cache.
#[derive(Clone, Debug)]
pub struct Home {
    config: PathBuf,
    data: PathBuf,
    state: PathBuf,
    cache: PathBuf,
}

impl Home {
    /// `TIDECELL_HOME` if it is set, and otherwise the XDG folders.
    pub fn from_env() -> Result<Self> {
        if let Some(root) = std::env::var_os("TIDECELL_HOME").filter(|root| !root.is_empty()) {
            return Ok(Self::at(std::path::absolute(root)?));
        }
        let xdg = etcetera::base_strategy::Xdg::new()
            .context("there is no home folder. Set TIDECELL_HOME")?;
        Ok(Self {
            config: xdg.config_dir().join("tidecell"),
            data: xdg.data_dir().join("tidecell"),
            state: xdg
                .state_dir()
                .unwrap_or_else(|| xdg.data_dir())
                .join("tidecell"),
            cache: xdg.cache_dir().join("tidecell"),
        })
    }

    /// Everything under one folder, which is created when needed.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self {
            config: root.clone(),
            data: root.clone(),
            state: root.clone(),
            cache: root.join("cache"),
        }
    }

    /// The config file, which need not exist.
    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    /// The folder of installed plugins.
    pub fn plugins(&self) -> PathBuf {
        self.data.join("plugins")
    }

    /// The private folder of an MCP server, which it finds in `TIDECELL_DATA`.
    pub fn plugin_data(&self, plugin: &str) -> PathBuf {
        self.data.join("plugin-data").join(plugin)
    }

    /// The file of stored keys and sign-ins, which need not exist.
    pub fn credentials_file(&self) -> PathBuf {
        self.data.join("credentials.json")
    }

    /// The folder of session logs.
    pub fn sessions(&self) -> PathBuf {
        self.state.join("sessions")
    }

    /// The folder of the private homes that commands get.
    pub fn private_homes(&self) -> PathBuf {
        self.state.join("homes")
    }

    /// The folder of the checkpoints from which work is undone.
    pub fn checkpoints(&self) -> PathBuf {
        self.state.join("checkpoints")
    }

    /// The folder of the copies of projects in which sessions work.
    pub fn worktrees(&self) -> PathBuf {
        self.state.join("worktrees")
    }

    /// The folder for other records, such as the audit log.
    pub fn state(&self) -> &Path {
        &self.state
    }

    /// The folder of compiled plugins. Deleting it loses nothing.
    pub fn cache(&self) -> &Path {
        &self.cache
    }

    /// Random bytes that no tool can read. They are the same in every run, if they can be stored.
    #[doc(hidden)]
    pub fn salt(&self) -> Vec<u8> {
        let path = self.state.join("salt");
        let random = || getrandom::u64().unwrap_or_else(|_| fastrand::u64(..));
        let fresh = [random().to_le_bytes(), random().to_le_bytes()].concat();
        let store = || {
            create_private_dir(&self.state)?;
            let mut file = tempfile::NamedTempFile::with_prefix_in(DRAFT_PREFIX, &self.state)?;
            file.write_all(&fresh)?;
            // If two processes race, the salt of the first one stays.
            let _ = file.persist_noclobber(&path);
            anyhow::Ok(std::fs::read(&path)?)
        };
        std::fs::read(&path).or_else(|_| store()).unwrap_or(fresh)
    }

    /// Every folder that a grant must not reach.
    pub fn folders(&self) -> [&Path; 4] {
        [&self.config, &self.data, &self.state, &self.cache]
    }
}

/// Creates a folder and its parents, for this user alone.
pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| {
        format!(
            "cannot create {}; point TIDECELL_HOME at a folder that you can write",
            path.display()
        )
    })
}

/// Writes a private file so that a reader, or a crash, sees all of it or none.
pub fn write_atomically(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = path.parent().context("a file needs a folder")?;
    create_private_dir(folder)?;
    remove_old_drafts(folder);
    let write = || {
        let mut file = tempfile::NamedTempFile::with_prefix_in(DRAFT_PREFIX, folder)?;
        file.write_all(contents)?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn remove_old_drafts(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(DRAFT_PREFIX)
            && let Ok(modified) = entry.metadata().and_then(|metadata| metadata.modified())
            && modified.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
        {
            let _ = std::fs::remove_file(entry.path());
        }
    }
}
