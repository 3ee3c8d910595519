//! The user's config file, and what a project adds to it.

mod file;
pub mod hook;
pub mod pin;
pub mod project;
mod project_file;
pub mod tool_globs;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use tidecell_core::event::{Effort, text};
use tidecell_core::grant::Grant;
use tidecell_core::home::Home;
use tidecell_core::limit::{HostLimits, Limits};
use tidecell_provider::{
    self as provider, ChatGpt, Credentials, ModelSettings, Provider, VENDORS, Vendor,
    VendorSettings,
};

use self::file::{Place, edit, read};
use self::hook::Hook;
use self::project::ProjectSettings;
use crate::same_name;

/// The settings of `config.toml`. The default is that of an empty file.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    model: Option<String>,
    #[doc(hidden)]
    pub subagent_model: Option<String>,
    effort: Option<Effort>,
    #[doc(hidden)]
    pub instructions: Option<String>,
    #[doc(hidden)]
    pub keep_results: bool,
    #[doc(hidden)]
    pub declared_tool_tokens: Option<u64>,
    #[doc(hidden)]
    pub checkpoints: Option<bool>,
    bell: Option<bool>,
    notify: Option<String>,
    max_unattended_cost: Option<f64>,
    /// Added to the built-in tools' grants.
    #[doc(hidden)]
    pub allow: Vec<Grant>,
    #[doc(hidden)]
    pub hide: Vec<String>,
    #[doc(hidden)]
    pub show_env_secrets: bool,
    #[doc(hidden)]
    pub disabled_tools: Vec<String>,
    #[doc(hidden)]
    pub hooks: Vec<Hook>,
    pub(crate) indexes: Vec<String>,
    #[doc(hidden)]
    pub limits: Limits,
    #[doc(hidden)]
    pub host: HostLimits,
    #[doc(hidden)]
    pub plugins: BTreeMap<String, PluginSettings>,
    projects: BTreeMap<PathBuf, ProjectSettings>,
    providers: BTreeMap<String, VendorSettings>,
    models: BTreeMap<String, ModelSettings>,
    /// The credentials of the home folder that it was loaded from.
    #[serde(skip)]
    credentials: Option<Credentials>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct PluginSettings {
    pub enabled: Option<bool>,
    pub allow: Vec<Grant>,
    /// The plugin gets them as variables.
    pub settings: BTreeMap<String, String>,
    /// How long an MCP server may stay unused before it is stopped.
    pub idle_seconds: Option<f64>,
    pub limits: Limits,
}

impl std::str::FromStr for Config {
    type Err = anyhow::Error;

    fn from_str(toml: &str) -> Result<Self> {
        let config: Self =
            toml::from_str(toml).map_err(|error| anyhow!("{}", error.to_string().trim_end()))?;
        for (name, settings) in &config.providers {
            check_provider(name, settings)?;
        }
        ensure!(
            config.max_unattended_cost() >= 0.0,
            "`max_unattended_cost` is a number of dollars from 0 up, or `inf` for no limit"
        );
        Ok(config)
    }
}

fn check_provider(name: &str, settings: &VendorSettings) -> Result<()> {
    if Vendor::named(name).is_some() {
        return Ok(());
    }
    let names: Vec<_> = VENDORS.iter().map(Vendor::name).collect();
    let shown = text::one_line(name, 80);
    ensure!(
        settings.base_url.is_some() && settings.api.is_some(),
        "unknown provider `{shown}`, expected one of {}. To define one, give [providers.{shown}] \
         a `base_url` and an `api`",
        names.join(", ")
    );
    let is_word = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '_');
    ensure!(
        is_word && name != "script",
        "`{shown}` cannot name a provider: use another word of letters, digits, `-` and `_`"
    );
    Ok(())
}

impl Config {
    /// Reads the config file of `home`, if there is one.
    pub fn load(home: &Home) -> Result<Self> {
        let config = read(home).and_then(|toml| toml.parse());
        let config: Self =
            config.with_context(|| format!("fix {}", home.config_file().display()))?;
        Ok(Self {
            credentials: Some(Credentials::new(home)),
            ..config
        })
    }

    /// Adds a grant for the built-in tools to the config file, keeping its comments and layout.
    pub fn save_grant(home: &Home, grant: &Grant) -> Result<()> {
        edit(home, |document| Place::default().add_grant(document, grant))
    }

    /// Sets `model` in the config file, keeping its comments and layout.
    pub fn save_model(home: &Home, model: &str) -> Result<()> {
        edit(home, |document| {
            document["model"] = toml_edit::value(model);
            Ok(())
        })
    }

    /// Removes a grant from the config file, both for everywhere and for the project at `root`.
    #[doc(hidden)]
    pub fn remove_grant(
        home: &Home,
        root: &Path,
        plugin: Option<&str>,
        grant: &Grant,
    ) -> Result<()> {
        edit(home, |document| {
            for project in [None, Some(root)] {
                Place { project, plugin }.remove_grant(document, grant);
            }
            Ok(())
        })
    }

    /// Removes what a plugin has been allowed in single projects, as another may take its name.
    pub(crate) fn forget_plugin(home: &Home, name: &str) -> Result<()> {
        edit(home, |document| {
            file::remove_from_projects(document, name);
            Ok(())
        })
    }

    /// A plugin's `[plugins.NAME]`, which is made if there is none.
    fn plugin_mut(&mut self, name: &str) -> &mut PluginSettings {
        let known = self.plugins.keys().find(|known| same_name(known, name));
        let name = known.map_or(name, String::as_str).to_owned();
        self.plugins.entry(name).or_default()
    }

    /// The same without its `disabled_tools`, for calls that a program makes for itself.
    pub fn with_all_tools(self) -> Self {
        Self {
            disabled_tools: Vec::new(),
            ..self
        }
    }

    /// Whether the terminal UI rings for attention.
    pub fn bell(&self) -> bool {
        self.bell != Some(false)
    }

    /// The command that tells the user of a session to which no terminal is attached.
    pub fn notify(&self) -> Option<&str> {
        self.notify
            .as_deref()
            .filter(|command| !command.trim().is_empty())
    }

    /// How many US dollars a session spends after it has lost its terminal, before it pauses.
    pub fn max_unattended_cost(&self) -> f64 {
        self.max_unattended_cost.unwrap_or(5.0)
    }

    /// The configured model, or else the default one of the first provider whose key is set or
    /// stored.
    pub fn default_model(&self) -> Option<String> {
        let default_of =
            |vendor: &Vendor| Some(format!("{}/{}", vendor.name, vendor.default_model?));
        self.model.clone().or_else(|| {
            VENDORS
                .iter()
                .filter(|vendor| self.has_key(vendor))
                .find_map(default_of)
        })
    }

    /// The models of the catalogue and of the config file.
    pub fn models(&self) -> Vec<String> {
        let listed = provider::listed_models().map(String::from);
        let names: std::collections::BTreeSet<_> = listed
            .chain(self.models.keys().cloned())
            .chain(self.model.clone())
            .collect();
        names.into_iter().collect()
    }

    /// The configured effort.
    pub fn effort(&self) -> Option<Effort> {
        self.effort
    }

    /// The variable from which a provider's key is read.
    pub fn key_variable<'a>(&'a self, vendor: &'a Vendor) -> &'a str {
        self.settings(vendor.name)
            .and_then(|settings| settings.key_variable.as_deref())
            .unwrap_or(vendor.key_variable)
    }

    /// Whether that variable holds a key, or `tidecell login` has stored one.
    pub fn has_key(&self, vendor: &Vendor) -> bool {
        std::env::var(self.key_variable(vendor)).is_ok_and(|key| !key.trim().is_empty())
            || self
                .credentials
                .as_ref()
                .is_some_and(|stored| stored.has(vendor.name).unwrap_or(false))
    }

    /// The names of the built-in providers, and then of those that the config file defines.
    pub fn providers(&self) -> Vec<&str> {
        let defined = self
            .providers
            .keys()
            .map(String::as_str)
            .filter(|name| Vendor::named(name).is_none());
        VENDORS.iter().map(Vendor::name).chain(defined).collect()
    }

    /// Every variable from which a provider's key is read.
    #[doc(hidden)]
    pub fn key_variables(&self) -> impl Iterator<Item = String> {
        self.providers().into_iter().map(|name| {
            self.settings(name)
                .cloned()
                .unwrap_or_default()
                .key_variable(name)
        })
    }

    /// The providers' keys that are set or stored, each with a name.
    #[doc(hidden)]
    pub fn keys(&self) -> Vec<(String, String)> {
        let set = self
            .key_variables()
            .filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        set.chain(self.credentials.iter().flat_map(Credentials::all_keys))
            .collect()
    }

    fn settings(&self, provider: &str) -> Option<&VendorSettings> {
        self.providers.get(provider)
    }

    /// The ChatGPT account whose sign-in is kept in `home`.
    pub fn chatgpt(&self, home: &Home) -> Result<ChatGpt> {
        ChatGpt::new(
            &Credentials::new(home),
            self.settings("chatgpt")
                .and_then(|settings| settings.issuer.as_deref()),
        )
    }

    /// The provider for `model`, which is `PROVIDER/NAME`. It sends nothing yet.
    pub fn provider(&self, model: &str, base_url: Option<&str>) -> Result<Arc<dyn Provider>> {
        provider::connect(
            model,
            base_url,
            &self.providers,
            &self.models,
            self.credentials.as_ref(),
        )
    }
}
