//! Installs a server's package, starts it once, and asks it for its tools.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::temp::TempFolder;
use tidecell_policy::{BasePolicy, EnvSecrets, Monitor, Policy, Scrubber, Secret};
use tidecell_sandbox::capability::process::LazyConfiner;

use super::connection::Connection;
use crate::Project;
use crate::confined_run::{self, monitor};
use crate::manifest::{Manifest, check_name, same_name};
use crate::record::{Code, Plugin, sha256};
use crate::server::package::{Installed, Package};
use crate::server::spec::McpServer;
use crate::store::Plugins;

impl Plugins {
    /// Makes a plugin of an MCP server. It has `grants`, and is not installed.
    ///
    /// Its package is installed confined. It is then started in `workspace` with those grants, to
    /// list its tools. If a remote one wants a sign-in first, the error is a
    /// [`NeedsSignIn`](super::NeedsSignIn).
    pub async fn fetch_server(
        &self,
        name: &str,
        server: &McpServer,
        grants: &[Grant],
        workspace: &Path,
    ) -> Result<Plugin> {
        check_name(name, "a plugin")?;
        let source = server.source();
        let fetched = self
            .try_server(name, server.clone(), grants, workspace)
            .await;
        fetched.with_context(|| format!("cannot use {source}"))
    }

    async fn try_server(
        &self,
        name: &str,
        mut server: McpServer,
        grants: &[Grant],
        workspace: &Path,
    ) -> Result<Plugin> {
        let mut package = None;
        let mut installed = None;
        if let Some(spelled) = &server.package {
            let folder = Arc::new(Package::new(&self.home)?);
            let script = server.script.as_deref();
            let contents = self.install_package(name, spelled, script, &folder).await?;
            server.program = contents.program.clone();
            server.reads = vec![folder.path.clone()];
            package = Some(folder);
            installed = Some(contents);
        }
        let data = TempFolder::new()?;
        let call = monitor(self.trial_policy(name, &server, grants, workspace, data.path())?);
        let listed = async {
            let connection =
                Connection::open(&server, &call.policy, LazyConfiner::default(), &call).await?;
            anyhow::Ok((connection.list_tools().await?, connection))
        };
        let (listing, connection) = listed.await.map_err(|error| with_denials(error, &call))?;
        let (version, title) = connection.version_and_title();
        let instructions = connection.instructions();
        drop(connection);

        let scrubber = call.policy.base.scrubber();
        let (tools, mut skipped) = listing.exports(name, &scrubber);
        skipped.extend(listing.skipped);
        if tools.is_empty() {
            bail!("it offers no tool that can be used. {}", skipped.join("; "));
        }
        let (version, description, versions) = match installed {
            Some(Installed {
                version,
                description,
                versions,
                ..
            }) => (version, description, versions),
            None => (version, title, Vec::new()),
        };
        let manifest = Manifest {
            version,
            description,
            tools,
            skipped,
            instructions,
            ..Manifest::default()
        }
        .checked()?;
        let tools = serde_json::to_vec(&manifest.tools)?;
        let digest = sha256(&[&tools, manifest.instructions.as_bytes(), &versions].concat());
        let plugin = Plugin::new(name.into(), digest, manifest, Code::Server(package));
        Ok(Plugin {
            source: Some(server.source()),
            grants: grants.into(),
            server: Some(server),
            ..plugin
        })
    }

    /// Its scripts get the registries and this folder, and none of the plugin's grants.
    async fn install_package(
        &self,
        name: &str,
        spelled: &str,
        script: Option<&str>,
        folder: &Package,
    ) -> Result<Installed> {
        let empty = TempFolder::new()?;
        let mut base = BasePolicy::new(empty.path(), &self.home)?;
        base.repository = None;
        folder
            .fill(spelled, script, self.bare_policy(name, base))
            .await
    }

    fn trial_policy(
        &self,
        name: &str,
        server: &McpServer,
        grants: &[Grant],
        workspace: &Path,
        data: &Path,
    ) -> Result<Policy> {
        let configured = self
            .config
            .plugins
            .iter()
            .find(|(plugin, _)| same_name(plugin, name))
            .map(|(_, settings)| settings);
        let mut grants: Vec<_> = grants.iter().collect();
        if let Some(configured) = configured {
            grants.extend(&configured.allow);
        }
        let kept = server.secrets(&self.home, name);
        let secrets: Vec<_> = grants
            .iter()
            .filter_map(|grant| Secret::of(grant, &kept))
            .collect();
        let mut base = BasePolicy::new(workspace, &self.home)?;
        let project = Project::open(&self.home, &self.config, workspace)?;
        base.hidden = project.hidden(&self.config.hide, &base.workspace, &base)?;
        base.secrets = EnvSecrets::new(Scrubber::new(&secrets)?);

        let mut policy = self.bare_policy(name, base);
        policy.kept_secrets = kept;
        policy.add_data(data.into());
        server.add_to_policy(&mut policy);
        if let Some(configured) = configured {
            policy.add_settings(&configured.settings);
            policy.user_limits = self.config.limits.clone().overridden_by(&configured.limits);
        }
        for grant in grants {
            match &grant.0 {
                // One that cannot apply in this workspace may in another.
                Permission::Files { .. } => {
                    let _ = policy.allow(grant);
                }
                _ => policy.allow(grant)?,
            }
        }
        Ok(policy)
    }

    fn bare_policy(&self, name: &str, base: BasePolicy) -> Policy {
        let mut policy = confined_run::policy(name, base, &self.config.limits);
        policy.is_on_trial = true;
        policy
    }
}

fn with_denials(error: anyhow::Error, call: &Monitor) -> anyhow::Error {
    call.refusals
        .denials()
        .into_iter()
        .fold(error, |error, denial| error.context(denial.reason))
}
