//! The installed plugins: `NAME.json` for each, and its file as `DIGEST.wasm`.
//!
//! A change holds the lock, writes the file first, and ends in one rename. So readers need no lock,
//! and a change that is interrupted has not happened.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::access_log::{AccessLog, LoggedAccess};
use tidecell_core::home::{Home, create_private_dir, write_atomically};
use tidecell_core::private_homes::{PrivateHomes, remove_folder};
use tidecell_policy::BasePolicy;
use tidecell_sandbox::wasm::Compiler;

use super::builtin;
use super::loader::Loader;
use super::manifest::{Entry, MAX_NAME_BYTES, check_name, same_name};
use super::record::{Code, Plugin};
use super::server::package::sweep_packages;
use super::server::spec::McpServer;
use crate::config::Config;

/// The format of a component's record, which every release reads.
const FORMAT: u64 = 1;
const SERVER_FORMAT: u64 = 2;
const EXTISM_FORMAT: u64 = 3;

#[derive(Serialize)]
struct Stored<'a> {
    format: u64,
    #[serde(flatten)]
    plugin: &'a Plugin,
}

#[derive(Deserialize)]
struct Format {
    format: Option<u64>,
}

/// Fetches, installs and publishes plugins.
#[derive(Clone, Debug)]
pub struct Plugins {
    pub(super) home: Home,
    pub(super) config: Config,
}

impl Plugins {
    /// The plugins of `home`.
    pub fn new(home: &Home, config: &Config) -> Self {
        Self {
            home: home.clone(),
            config: config.clone(),
        }
    }

    #[doc(hidden)]
    pub fn loader(&self) -> Result<Loader> {
        Ok(Loader {
            compiler: Compiler::new(self.home.cache(), &self.config.host)?,
            home: self.home.clone(),
        })
    }

    fn records(&self) -> Vec<PathBuf> {
        let files = std::fs::read_dir(self.home.plugins())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let mut records: Vec<_> = files
            .filter(|path| {
                path.extension()
                    .is_some_and(|extension| extension == "json")
            })
            .collect();
        records.sort();
        records
    }

    fn record(&self, name: &str) -> Result<PathBuf> {
        let record = self
            .records()
            .into_iter()
            .find(|path| same_name(&stem(path), name));
        record.with_context(|| {
            format!("no plugin `{name}` is installed. `tidecell plugin list` shows those that are")
        })
    }

    fn read(&self, record: &Path) -> Result<Plugin> {
        self.read_record(record).with_context(|| {
            format!(
                "the plugin {0} cannot be used, and `tidecell plugin remove {0}` removes it",
                stem(record)
            )
        })
    }

    fn read_record(&self, record: &Path) -> Result<Plugin> {
        let json = std::fs::read_to_string(record)?;
        let Format { format } = serde_json::from_str(&json)?;
        let format = format.context("it has no format")?;
        ensure!(
            format <= EXTISM_FORMAT,
            "it was installed by a newer Tidecell; upgrade"
        );
        let plugin = Plugin::from_record(&json)?;
        ensure!(
            plugin.name == stem(record) && is_digest(&plugin.sha256),
            "its record is damaged"
        );
        let code = match (&plugin.server, File::open(self.file(&plugin))) {
            (Some(server), _) if server.is_present() => Code::Server(None),
            (Some(_), _) => Code::Missing,
            (None, Err(error)) if error.kind() == std::io::ErrorKind::NotFound => Code::Missing,
            (None, opened) => Code::Stored(Arc::new(opened?)),
        };
        Ok(Plugin { code, ..plugin })
    }

    fn write(&self, plugin: &Plugin) -> Result<()> {
        let mut entries = plugin.manifest.tools.iter().map(|export| &export.entry);
        let format = if plugin.server.is_some() {
            SERVER_FORMAT
        } else if entries.any(|entry| matches!(entry, Entry::Extism { .. })) {
            EXTISM_FORMAT
        } else {
            FORMAT
        };
        let record = serde_json::to_vec(&Stored { format, plugin })?;
        let path = self.home.plugins().join(format!("{}.json", plugin.name));
        write_atomically(&path, &record)?;
        // The folder's own time is too coarse to tell two changes apart.
        Ok(File::open(self.home.plugins())?.set_modified(SystemTime::now())?)
    }

    fn file(&self, plugin: &Plugin) -> PathBuf {
        self.home.plugins().join(format!("{}.wasm", plugin.sha256))
    }

    /// The installed plugins by name, or for each broken one the reason.
    pub fn list(&self) -> Vec<Result<Plugin>> {
        self.records()
            .iter()
            .map(|record| self.read(record))
            .collect()
    }

    /// One installed plugin.
    pub fn get(&self, name: &str) -> Result<Plugin> {
        self.read(&self.record(name)?)
    }

    /// What the calls of an installed or built-in plugin have lately touched, the oldest first.
    pub fn accesses(&self, name: &str) -> Result<Vec<LoggedAccess>> {
        let name = if builtin::has(name) {
            name.into()
        } else {
            stem(&self.record(name)?)
        };
        AccessLog::new(&self.home).read(&name)
    }

    /// Changes whenever a plugin is installed, changed or removed.
    #[doc(hidden)]
    pub fn revision(&self) -> Option<SystemTime> {
        self.home
            .plugins()
            .metadata()
            .and_then(|folder| folder.modified())
            .ok()
    }

    /// Says why `plugin` could not be installed, if it could not. Gives the plugin that it would
    /// replace.
    pub fn check(&self, plugin: &Plugin) -> Result<Option<Plugin>> {
        let rename = if plugin.server.is_some() {
            "Give it another name"
        } else {
            "Choose another with --name"
        };
        check_name(&plugin.name, "a plugin")
            .map_err(|error| anyhow::anyhow!("{error}. {rename}"))?;
        ensure!(
            !builtin::has(&plugin.name),
            "`{}` is the name of a built-in plugin. {rename}",
            plugin.name
        );
        let (same, others): (Vec<_>, Vec<_>) = self
            .list()
            .into_iter()
            .flatten()
            .partition(|other| same_name(&other.name, &plugin.name));
        check_tool_names(plugin, &others, rename)?;
        check_replacement(plugin, &same, rename)?;
        let base = BasePolicy::new(Path::new("/"), &self.home)?;
        for grant in &plugin.grants {
            let is_new = same.iter().all(|old| !old.grants.contains(grant));
            if is_new {
                base.check_anywhere(grant)?;
            }
        }
        Ok(same.into_iter().next())
    }

    /// Installs a plugin with the grants that it has, or stores a change to an installed one.
    pub fn install(&self, plugin: &Plugin) -> Result<()> {
        let _lock = self.lock()?;
        let old = self.check(plugin)?;
        let was_pinned = old.as_ref().is_some_and(|old| old.pinned);
        let was_synced = old
            .as_ref()
            .is_some_and(|old| old.synced && old.projects == plugin.projects);
        let plugin = &Plugin {
            pinned: plugin.pinned || was_pinned,
            synced: plugin.synced || was_synced,
            ..plugin.clone()
        };
        if let Code::Builtin(_) | Code::Fetched(_) = plugin.code {
            write_atomically(&self.file(plugin), &plugin.bytes()?)?;
        }
        if let Some(server) = &plugin.server {
            server.store_secrets(&self.home, &plugin.name)?;
        }
        self.write(plugin)?;
        if let Code::Server(Some(package)) = &plugin.code {
            package.keep();
        }
        self.sweep(old)
    }

    /// Changes an installed plugin's grants, with no other change coming in between.
    pub fn change(
        &self,
        name: &str,
        change: impl FnOnce(&mut Plugin) -> Result<()>,
    ) -> Result<Plugin> {
        let _lock = self.lock()?;
        let record = self.record(name)?;
        let mut plugin = self.get(name)?;
        change(&mut plugin)?;
        ensure!(
            plugin.name == stem(&record),
            "a plugin is renamed by installing it again"
        );
        self.check(&plugin)?;
        self.write(&plugin)?;
        Ok(plugin)
    }

    /// Removes a plugin, its grants, its log and its private folder.
    pub fn remove(&self, name: &str) -> Result<()> {
        let _lock = self.lock()?;
        let record = self.record(name)?;
        let plugin = self.get(name);
        std::fs::remove_file(&record)?;
        if let Some(server) = plugin.as_ref().ok().and_then(Plugin::server) {
            server.forget(&self.home, &stem(&record))?;
        }
        // Another plugin may come under the same name.
        for home in PrivateHomes::new(&self.home)
            .list()
            .iter()
            .filter(|home| same_name(&home.plugin, name))
        {
            home.remove()?;
        }
        Config::forget_plugin(&self.home, name)?;
        AccessLog::new(&self.home).remove(&stem(&record))?;
        let data = self.home.plugin_data(&stem(&record));
        if data.exists() {
            remove_folder(&data)?;
        }
        self.sweep(plugin.ok())
    }

    fn lock(&self) -> Result<File> {
        create_private_dir(&self.home.plugins())?;
        let lock = File::create(self.home.plugins().join("lock"))?;
        lock.lock()?;
        Ok(lock)
    }

    /// Deletes the files that no record names, and what an interrupted change left. `old` is the
    /// plugin that has just been replaced or removed.
    fn sweep(&self, old: Option<Plugin>) -> Result<()> {
        if let Some(folder) = old
            .as_ref()
            .and_then(Plugin::server)
            .and_then(McpServer::package_folder)
        {
            // The package counts as unused from now. If it is gone already, nothing needs it.
            let _ = File::open(folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        }
        // A record that cannot be read may still name a file.
        let Ok(plugins) = self.list().into_iter().collect::<Result<Vec<_>>>() else {
            return Ok(());
        };
        if let Some(digest) = old.and_then(|old| old.manifest.interpreter)
            && digest != builtin::quickjs_digest()
            && !plugins
                .iter()
                .any(|plugin| plugin.manifest.interpreter.as_ref() == Some(&digest))
        {
            self.loader()?.compiler.forget(&digest);
        }
        let used_packages = plugins
            .iter()
            .filter_map(Plugin::server)
            .filter_map(McpServer::package_folder);
        sweep_packages(&self.home, used_packages);
        for entry in std::fs::read_dir(self.home.plugins())?.flatten() {
            let path = entry.path();
            let name = stem(&path);
            if name.starts_with(".tmp") {
                std::fs::remove_file(&path)?;
            } else if is_digest(&name) && !plugins.iter().any(|plugin| plugin.sha256 == name) {
                std::fs::remove_file(&path)?;
                self.loader()?.compiler.forget(&name);
            }
        }
        Ok(())
    }
}

/// `rename` tells the user how to choose another name.
fn check_tool_names(plugin: &Plugin, others: &[Plugin], rename: &str) -> Result<()> {
    let taken: Vec<_> = others.iter().flat_map(Plugin::tools).collect();
    for tool in plugin.tools() {
        ensure!(
            tool.name.len() <= MAX_NAME_BYTES,
            "the name `{}` is too long: over {MAX_NAME_BYTES} characters. {rename}",
            tool.name
        );
        ensure!(
            !taken.iter().any(|other| same_name(&other.name, &tool.name)),
            "another plugin has a tool named `{}`. {rename}",
            tool.name
        );
    }
    Ok(())
}

/// Checks that `plugin` has the origin, the pin and the key of the plugins that it would replace.
fn check_replacement(plugin: &Plugin, replaced: &[Plugin], rename: &str) -> Result<()> {
    // Grants were given to what came from one source, and no other inherits them.
    let is_new_pin = |old: &Plugin| old.synced && plugin.synced && plugin.grants.is_empty();
    let foreign = replaced
        .iter()
        .find(|old| !(plugin.has_origin_of(old) || is_new_pin(old)) || old.name != plugin.name);
    if let Some(old) = foreign {
        bail!(
            "the name `{}` is taken by a plugin from {}. {rename}, or remove that one first",
            old.name,
            old.source().unwrap_or("elsewhere")
        );
    }
    let breaks_pin = replaced
        .iter()
        .any(|old| old.pinned && !plugin.pinned && old.sha256 != plugin.sha256);
    ensure!(
        !breaks_pin,
        "{} is pinned to another digest, and only a new --sha256 moves the pin",
        plugin.name
    );
    let missing_key = replaced
        .iter()
        .filter_map(Plugin::key)
        .find(|key| plugin.key() != Some(key));
    if let Some(key) = missing_key {
        bail!(
            "{} must be signed by the key {key}. Use `plugin update`, or remove it to trust \
             another",
            plugin.name
        );
    }
    Ok(())
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

pub(super) fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
