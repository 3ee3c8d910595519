//! A project's own settings: what the user has stored for it, and what its files ask for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tidecell_core::grant::Grant;
use tidecell_core::home::Home;
use tidecell_policy::{BasePolicy, Hidden};

use super::Config;
use super::file::{Place, edit};
use super::pin::PinnedPlugin;
use super::project_file::{FILE, ProjectFile, Requests};
use crate::{Plugin, builtin, same_name};

/// A `[projects."PATH"]` of the user's config file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(super) struct ProjectSettings {
    allow: Vec<Grant>,
    plugins: BTreeMap<String, PluginGrants>,
    /// The digest of the requests that the user has agreed to.
    trusted: Option<String>,
    /// The digests of the offers that the user has answered, and does not want to see again.
    dismissed: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct PluginGrants {
    allow: Vec<Grant>,
}

/// The repository around a workspace, or else that folder. For a worktree it is the original.
#[derive(Clone, Debug)]
pub struct Project {
    home: Home,
    root: PathBuf,
    stored: ProjectSettings,
    /// From the root down to the workspace, each with whether it is trusted.
    files: Vec<(ProjectFile, bool)>,
}

/// What one `.tidecell/config.toml` asks for.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct TrustRequest {
    /// That file.
    pub file: PathBuf,
    /// Each thing, in words that complete "It asks to".
    pub asks: Vec<String>,
    /// Whether the user has agreed to exactly these.
    pub trusted: bool,
    /// What stands for them in the user's config file.
    pub digest: String,
    #[serde(skip)]
    folder: PathBuf,
}

/// The folder of a key of `[projects]`, as a user may type it. No link is followed: a tool could
/// make one where a deleted project was.
fn folder_of(key: &Path) -> PathBuf {
    let in_home = || Some(std::env::home_dir()?.join(key.strip_prefix("~").ok()?));
    in_home().unwrap_or_else(|| key.into())
}

pub(super) fn names_folder(key: &Path, real: &Path) -> bool {
    folder_of(key) == real
}

impl Config {
    fn of_project(&self, folder: &Path) -> ProjectSettings {
        let mut projects = self.projects.iter();
        let found = projects.find(|(key, _)| names_folder(key, folder));
        found.map(|(_, it)| it.clone()).unwrap_or_default()
    }
}

impl Project {
    /// It fails if a `.tidecell/config.toml` is too broken to tell what it hides.
    pub fn open(home: &Home, config: &Config, workspace: &Path) -> Result<Self> {
        let base = BasePolicy::new(workspace, home)?;
        // The files of a copy are its model's work.
        let original = |path: &Path| match &base.worktree {
            Some(worktree) => worktree.in_project(path),
            None => path.into(),
        };
        let root = original(base.project());
        let workspace = original(&base.workspace);
        let mut files = Vec::new();
        for folder in workspace.ancestors().take_while(|it| it.starts_with(&root)) {
            let tables = config
                .projects
                .keys()
                .filter(|key| names_folder(key, folder));
            ensure!(
                tables.count() < 2,
                "two tables under [projects] in {} name {}. Join them",
                home.config_file().display(),
                folder.display()
            );
            let path = folder.join(FILE);
            if !path.symlink_metadata().is_ok_and(|it| !it.is_dir()) || base.is_state(&path) {
                continue;
            }
            let file = ProjectFile::read(folder, config);
            let file = file.with_context(|| format!("fix {}", path.display()))?;
            let digest = file.requests.as_ref().ok().map(Requests::digest);
            let is_trusted = digest.is_some() && config.of_project(folder).trusted == digest;
            files.insert(0, (file, is_trusted));
        }
        Ok(Self {
            home: home.clone(),
            stored: config.of_project(&root),
            root,
            files,
        })
    }

    /// Its real path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// What each of its files asks for, or why that cannot be used.
    pub fn requests(&self) -> Vec<Result<TrustRequest>> {
        let request = |(file, is_trusted): &(ProjectFile, bool)| match &file.requests {
            Ok(requests) if requests.shown.is_empty() => None,
            Ok(requests) => Some(Ok(TrustRequest {
                file: file.path(),
                asks: requests.shown.clone(),
                trusted: *is_trusted,
                digest: requests.digest(),
                folder: file.folder.clone(),
            })),
            Err(why) => Some(Err(anyhow!(
                "{} can only hide files and disable tools until it is fixed: {why}",
                file.path().display()
            ))),
        };
        self.files.iter().filter_map(request).collect()
    }

    /// Stores the user's consent to exactly what `request` shows. It holds for a [`Config`] that is
    /// loaded afterwards.
    pub fn trust(&self, request: &TrustRequest) -> Result<()> {
        edit(&self.home, |document| {
            let table = place(&request.folder).table(document)?;
            table.insert("trusted", toml_edit::value(&request.digest));
            Ok(())
        })
    }

    /// Takes back all such consent, also for its other folders.
    pub fn distrust(&self) -> Result<()> {
        let is_own = |folder: &PathBuf| {
            let mut below = folder.ancestors().take_while(|it| *it != self.root);
            folder.starts_with(&self.root) && below.all(|it| !it.join(".git").exists())
        };
        let projects = Config::load(&self.home)?.projects;
        edit(&self.home, |document| {
            for folder in projects.keys().map(|key| folder_of(key)).filter(is_own) {
                place(&folder).table(document)?.remove("trusted");
            }
            Ok(())
        })
    }

    /// Remembers that the user has answered the offer that `digest` stands for.
    pub fn dismiss(&self, digest: &str) -> Result<()> {
        edit(&self.home, |document| {
            let entry = place(&self.root).table(document)?.entry("dismissed");
            let list = entry.or_insert(toml_edit::value(toml_edit::Array::new()));
            let list = list.as_array_mut().context("`dismissed` is not a list")?;
            list.push(digest);
            Ok(())
        })
    }

    /// Whether [`dismiss`](Self::dismiss) was given this digest.
    pub fn is_dismissed(&self, digest: &str) -> bool {
        self.stored.dismissed.iter().any(|known| known == digest)
    }

    fn trusted(&self) -> impl Iterator<Item = &Requests> {
        let files = self.files.iter().filter(|(_, is_trusted)| *is_trusted);
        files.filter_map(|(file, _)| file.requests.as_ref().ok())
    }

    /// The model that a trusted file names.
    pub fn model(&self) -> Option<&str> {
        self.trusted().filter_map(|it| it.model.as_deref()).last()
    }

    /// The plugins that its trusted files pin.
    pub fn pins(&self) -> impl Iterator<Item = &PinnedPlugin> {
        let plugins = self.trusted().flat_map(|requests| &requests.plugins);
        plugins.filter_map(|plugin| plugin.pin.as_ref())
    }
}

fn place(folder: &Path) -> Place<'_> {
    Place {
        project: Some(folder),
        plugin: None,
    }
}

/// What a toolbox needs of its project.
#[doc(hidden)]
impl Project {
    /// What the user's patterns hide, and those of its files.
    pub fn hidden(&self, users: &[String], workspace: &Path, base: &BasePolicy) -> Result<Hidden> {
        let files = self.files.iter();
        let own: Vec<_> = files
            .flat_map(|(file, _)| file.narrowing.hide.clone())
            .collect();
        Hidden::new(users, workspace, base)?.and_of_project(&own, &self.root, base)
    }

    /// One that `plugin sync` has installed lasts as long as its pin and the consent to that.
    pub fn offers(&self, plugin: &Plugin) -> bool {
        let is_its_pin =
            |pin: &PinnedPlugin| same_name(&pin.name, plugin.name()) && pin.is_met_by(plugin);
        plugin.is_offered_in(&self.root) && (!plugin.synced || self.pins().any(is_its_pin))
    }

    /// Adds the project's settings to the user's. `plugins` are those that the toolbox could have.
    /// Gives warnings.
    pub fn apply(&self, config: &mut Config, plugins: &[&Plugin]) -> Vec<String> {
        let mut warnings = Vec::new();
        for request in self.requests() {
            match request {
                Ok(request) if request.trusted => {}
                Ok(request) => warnings.push(format!(
                    "what {} asks for is not trusted, and does not apply. To review it, run \
                     `tidecell trust`",
                    request.file.display()
                )),
                Err(error) => warnings.push(error.to_string()),
            }
        }
        for (file, _) in &self.files {
            let disabled = &file.narrowing.disabled_tools;
            config.disabled_tools.extend_from_slice(disabled);
        }
        let find = |name: &str| plugins.iter().find(|it| same_name(it.name(), name));
        let exists = |name: &str| builtin::has(name) || find(name).is_some();
        config.allow.extend_from_slice(&self.stored.allow);
        for (name, grants) in self.stored.plugins.iter().filter(|(name, _)| exists(name)) {
            config
                .plugin_mut(name)
                .allow
                .extend_from_slice(&grants.allow);
        }
        for requests in self.trusted() {
            config.allow.extend_from_slice(&requests.allow);
            config.hooks.extend_from_slice(&requests.hooks);
            for request in &requests.plugins {
                let name = &request.name;
                let installed = find(name);
                if let Some(pin) = &request.pin
                    && !installed.is_some_and(|plugin| pin.is_met_by(plugin))
                {
                    warnings.push(format!(
                        "the project pins a version of the plugin {name} that is not installed. \
                         Run `tidecell plugin sync`"
                    ));
                } else if exists(name) {
                    let settings = config.plugin_mut(name);
                    settings.allow.extend_from_slice(&request.allow);
                    settings.settings.extend(request.settings.clone());
                }
            }
        }
        warnings
    }

    /// What `config` has stored for it, each with its plugin.
    pub fn stored_grants(&self, config: &Config) -> Vec<(Option<String>, Grant)> {
        let stored = config.of_project(&self.root);
        let mut grants: Vec<_> = stored.allow.into_iter().map(|it| (None, it)).collect();
        for (name, plugin) in stored.plugins {
            grants.extend(plugin.allow.into_iter().map(|it| (Some(name.clone()), it)));
        }
        grants
    }

    /// What its trusted files allow, each with its plugin.
    pub fn trusted_grants(&self) -> Vec<(Option<&str>, &Grant)> {
        let mut grants = Vec::new();
        for requests in self.trusted() {
            grants.extend(requests.allow.iter().map(|it| (None, it)));
            for plugin in &requests.plugins {
                grants.extend(plugin.allow.iter().map(|it| (Some(&*plugin.name), it)));
            }
        }
        grants
    }

    /// Drops a grant from this value, and from no file.
    pub fn drop_grant(&mut self, plugin: Option<&str>, grant: &Grant) {
        let mut lists = vec![(None, &mut self.stored.allow)];
        let stored = self.stored.plugins.iter_mut();
        lists.extend(stored.map(|(name, it)| (Some(&**name), &mut it.allow)));
        for requests in self
            .files
            .iter_mut()
            .flat_map(|(file, _)| &mut file.requests)
        {
            lists.push((None, &mut requests.allow));
            let plugins = requests.plugins.iter_mut();
            lists.extend(plugins.map(|it| (Some(&*it.name), &mut it.allow)));
        }
        for (_, list) in lists.into_iter().filter(|(name, _)| *name == plugin) {
            list.retain(|other| other != grant);
        }
    }

    /// `None` is for the built-in tools.
    pub fn save_grant(&self, plugin: Option<&str>, grant: &Grant) -> Result<()> {
        let place = Place {
            plugin,
            ..place(&self.root)
        };
        edit(&self.home, |document| place.add_grant(document, grant))
    }
}
