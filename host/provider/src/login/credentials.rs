//! `credentials.json`, which only the user can read and no grant can reach.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidecell_core::home::{Home, create_private_dir, write_atomically};

const FORMAT: u64 = 1;

/// The keys and sign-ins that are stored in a [`Home`]. A key in the environment wins over them.
#[derive(Clone, Debug)]
pub struct Credentials {
    path: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stored {
    format: u64,
    keys: BTreeMap<String, String>,
    pub chatgpt: Account,
    /// What MCP servers need: tokens by plugin, and sign-ins by URL.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    servers: BTreeMap<String, serde_json::Value>,
    /// What a later version has added.
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

/// All but the tokens outlasts a logout, so that the next sign-in registers no second app.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Account {
    pub host_id: Option<String>,
    pub issuer: String,
    pub client_id: Option<String>,
    pub subject: Option<String>,
    pub email: Option<String>,
    pub tokens: Option<Tokens>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tokens {
    pub access: String,
    pub refresh: String,
    /// In Unix milliseconds.
    pub expires: u64,
}

/// The file's contents, while no other process may change them.
pub(super) struct Locked {
    pub stored: Stored,
    path: PathBuf,
    _lock: File,
}

impl Credentials {
    /// Those of `home`.
    pub fn new(home: &Home) -> Self {
        Self {
            path: home.credentials_file(),
        }
    }

    /// Stores a provider's key.
    pub fn save_key(&self, provider: &str, key: &str) -> Result<()> {
        let key = key.trim();
        let is_key = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            is_key,
            "a key is one word of ASCII characters. Give the key alone"
        );
        let mut locked = self.lock()?;
        locked.stored.keys.insert(provider.into(), key.into());
        locked.save()
    }

    /// Deletes a provider's key, and says whether there was one.
    pub fn remove_key(&self, provider: &str) -> Result<bool> {
        let mut locked = self.lock()?;
        let was_stored = locked.stored.keys.remove(provider).is_some();
        locked.save()?;
        Ok(was_stored)
    }

    /// Whether there is a key or a sign-in for a provider.
    pub fn has(&self, provider: &str) -> Result<bool> {
        let stored = self.read()?;
        Ok(stored.keys.contains_key(provider)
            || (provider == "chatgpt" && stored.chatgpt.tokens.is_some()))
    }

    /// By provider. A file that cannot be read gives none, and is reported when a key is needed.
    #[doc(hidden)]
    pub fn all_keys(&self) -> Vec<(String, String)> {
        let Stored { keys, chatgpt, .. } = self.read().unwrap_or_default();
        let mut all: Vec<(String, String)> = keys.into_iter().collect();
        if let Some(tokens) = chatgpt.tokens {
            all.push(("chatgpt".into(), tokens.access));
            all.push(("chatgpt".into(), tokens.refresh));
        }
        all
    }

    #[doc(hidden)]
    pub fn of_server<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let stored = self.read()?.servers.remove(name);
        Ok(stored.map(serde_json::from_value).transpose()?)
    }

    /// Reads, changes and saves a server's entry under one lock, so that no other change is lost.
    #[doc(hidden)]
    pub fn change_for_server<T>(&self, name: &str, change: impl FnOnce(&mut T)) -> Result<()>
    where
        T: Default + Serialize + DeserializeOwned,
    {
        let mut locked = self.lock()?;
        let servers = &mut locked.stored.servers;
        let mut value: T = match servers.remove(name) {
            Some(stored) => serde_json::from_value(stored)?,
            None => T::default(),
        };
        change(&mut value);
        servers.insert(name.into(), serde_json::to_value(value)?);
        locked.save()
    }

    /// Says whether there was anything.
    #[doc(hidden)]
    pub fn remove_for_server(&self, name: &str) -> Result<bool> {
        if !self.read()?.servers.contains_key(name) {
            return Ok(false);
        }
        let mut locked = self.lock()?;
        locked.stored.servers.remove(name);
        locked.save()?;
        Ok(true)
    }

    /// Waits until no other process renews a server's token, as a refresh token may work only once.
    /// The turn lasts until the file is dropped. It blocks.
    #[doc(hidden)]
    pub fn take_turn_to_refresh(&self) -> Result<File> {
        self.lock_file("refresh")
    }

    fn lock_file(&self, extension: &str) -> Result<File> {
        create_private_dir(self.path.parent().context("a file needs a folder")?)?;
        let file = File::create(self.path.with_extension(extension))?;
        file.lock()?;
        Ok(file)
    }

    pub(crate) fn key(&self, provider: &str) -> Result<Option<String>> {
        Ok(self.read()?.keys.remove(provider))
    }

    /// It is only ever replaced whole, so reading needs no lock.
    pub(super) fn read(&self) -> Result<Stored> {
        let path = self.path.display();
        let bytes = match std::fs::read(&self.path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(Stored::default());
            }
            read => read.with_context(|| format!("cannot read {path}"))?,
        };
        // The parser's own message could quote a key.
        let stored: Option<Stored> = serde_json::from_slice(&bytes).ok();
        let stored = stored.with_context(|| {
            format!("{path} is damaged. Delete it, and run `tidecell login` again")
        })?;
        ensure!(
            stored.format <= FORMAT,
            "{path} is from a newer Tidecell. Upgrade to use it"
        );
        Ok(stored)
    }

    /// It blocks while another process has the lock.
    pub(super) fn lock(&self) -> Result<Locked> {
        let lock = self.lock_file("lock")?;
        Ok(Locked {
            stored: self.read()?,
            path: self.path.clone(),
            _lock: lock,
        })
    }

    pub(super) async fn lock_async(&self) -> Result<Locked> {
        let credentials = self.clone();
        tokio::task::spawn_blocking(move || credentials.lock()).await?
    }
}

impl Locked {
    pub fn save(mut self) -> Result<()> {
        self.stored.format = FORMAT;
        write_atomically(&self.path, &serde_json::to_vec_pretty(&self.stored)?)
    }

    pub async fn save_async(self) -> Result<()> {
        tokio::task::spawn_blocking(|| self.save()).await?
    }
}
