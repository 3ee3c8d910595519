//! The plugins that a project pins, and their install.

use std::fmt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use tidecell_core::grant::Grant;

use super::project::Project;
use crate::store::is_digest;
use crate::{FetchOptions, McpServer, Plugin, Plugins, bundled, same_name};

/// One exact version of a plugin.
#[derive(Clone, Debug)]
pub struct PinnedPlugin {
    pub(super) name: String,
    source: Source,
    /// They stay in the project's file, and are not stored with the plugin.
    grants: Vec<Grant>,
}

#[derive(Clone, Debug)]
enum Source {
    File { location: String, sha256: String },
    Bundled(String),
    Package(Box<McpServer>),
}

impl PinnedPlugin {
    /// A path starts in `folder`.
    pub(super) fn new(
        name: &str,
        source: &str,
        sha256: Option<&str>,
        args: Vec<String>,
        grants: &[Grant],
        folder: &Path,
    ) -> Result<Self> {
        let is_package = source.starts_with("npm:") || source.starts_with("pypi:");
        ensure!(
            is_package || args.is_empty(),
            "only an MCP server takes `args`"
        );
        let bare = source.strip_prefix(bundled::SCHEME).unwrap_or(source);
        let source = match sha256 {
            None if is_package => {
                let server = McpServer::package(source, args)?;
                ensure!(server.has_exact_version(), "give the exact version");
                Source::Package(Box::new(server))
            }
            None if bundled::find(bare).is_ok() => {
                Source::Bundled(format!("{}{bare}", bundled::SCHEME))
            }
            None => bail!("give its `sha256`, as `tidecell plugin show SOURCE` prints it"),
            Some(_) if is_package => {
                bail!("a server is pinned by its version, and not by `sha256`")
            }
            Some(digest) => {
                let sha256 = digest.trim_start_matches("sha256:").to_ascii_lowercase();
                ensure!(is_digest(&sha256), "`sha256` takes 64 hexadecimal digits");
                let mut location = source.to_owned();
                if !source.contains("://") {
                    location = folder.join(source).display().to_string();
                }
                Source::File { location, sha256 }
            }
        };
        Ok(Self {
            name: name.into(),
            source,
            grants: grants.into(),
        })
    }

    /// The name under which it is installed.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_met_by(&self, plugin: &Plugin) -> bool {
        match (&self.source, plugin.server()) {
            (Source::Package(wanted), Some(server)) => wanted.source() == server.source(),
            (Source::Bundled(source), None) => plugin.source() == Some(source),
            (Source::File { sha256, .. }, None) => plugin.sha256() == sha256,
            _ => false,
        }
    }
}

impl fmt::Display for PinnedPlugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::File { location, sha256 } => write!(f, "{location:?}, sha256:{sha256}"),
            Source::Bundled(source) => f.write_str(source),
            Source::Package(server) => write!(f, "{:?}", server.source()),
        }
    }
}

impl Plugins {
    /// Installs one of a project's [pins](Project::pins), for that project alone. Says whether
    /// anything had to change.
    pub async fn sync(&self, project: &Project, pin: &PinnedPlugin) -> Result<bool> {
        let root = project.root();
        let name = &pin.name;
        let old = self.get(name).ok();
        if let Some(old) = &old {
            let is_met = pin.is_met_by(old) && old.check_present().is_ok();
            if is_met && old.is_offered_in(root) {
                return Ok(false);
            }
            ensure!(old.synced, taken(old));
            if is_met {
                let add = |plugin: &mut Plugin| {
                    plugin.projects.push(root.into());
                    Ok(())
                };
                return self.change(name, add).map(|_| true);
            }
        }
        self.check_name_is_bare(pin)?;
        let mut plugin = self.fetch_pinned(pin, root).await?;
        plugin.rename(name)?;
        plugin.synced = true;
        plugin.grants.clear();
        plugin.projects = vec![root.into()];
        match old {
            Some(old) if plugin.has_origin_of(&old) && old.is_offered_in(root) => {
                plugin.grants = old.grants;
                plugin.projects = old.projects;
            }
            // It would get another project's data.
            Some(old) if old.projects != plugin.projects => bail!(taken(&old)),
            _ => {}
        }
        self.install(&plugin).map(|()| true)
    }

    /// What the user's config file gives to a name was not meant for whatever a project pins.
    fn check_name_is_bare(&self, pin: &PinnedPlugin) -> Result<()> {
        let name = &pin.name;
        let is_itself = matches!(&pin.source, Source::Bundled(source) if source.strip_prefix(bundled::SCHEME) == Some(name));
        let mut configured = self.config.plugins.iter();
        let is_given = configured.any(|(other, it)| {
            same_name(other, name) && !(it.allow.is_empty() && it.settings.is_empty())
        });
        ensure!(
            is_itself || !is_given,
            "your config file has grants or settings under [plugins.{name}], which this plugin \
             would get. Remove them, or pin it under another name"
        );
        Ok(())
    }

    async fn fetch_pinned(&self, pin: &PinnedPlugin, root: &Path) -> Result<Plugin> {
        let mut options = FetchOptions {
            grants: pin.grants.clone(),
            workspace: Some(root.into()),
            ..FetchOptions::default()
        };
        let location = match &pin.source {
            #[cfg(feature = "mcp")]
            Source::Package(server) => {
                return self
                    .fetch_server(&pin.name, server, &pin.grants, root)
                    .await;
            }
            #[cfg(not(feature = "mcp"))]
            Source::Package(_) => bail!(crate::missing_feature("an MCP server", "mcp")),
            Source::Bundled(source) => source,
            Source::File { location, sha256 } => {
                options.sha256 = Some(sha256.clone());
                location
            }
        };
        self.fetch_with(location, &options, |_, _| {}).await
    }
}

fn taken(old: &Plugin) -> String {
    format!(
        "you have another plugin of this name, from {}. Remove it with `tidecell plugin remove \
         {}`, or pin this one under another name",
        old.source().unwrap_or("elsewhere"),
        old.name
    )
}
