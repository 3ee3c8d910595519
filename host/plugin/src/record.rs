//! What is known of one plugin: its manifest, its grants and where its code is.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidecell_core::event::Tool;
use tidecell_core::grant::Grant;

use super::builtin;
use super::manifest::{Export, Manifest, check_name};
use super::server::package::Package;
use super::server::spec::McpServer;

/// A plugin that has been inspected, with the grants that it is given. Its JSON form is what
/// `tidecell plugin show --json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Plugin {
    pub(super) name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) source: Option<String>,
    pub(super) sha256: String,
    /// Whether the user named the digest, so that an update may not change it unasked.
    pub(super) pinned: bool,
    /// The minisign key that has signed it, and must sign its updates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<String>,
    pub(super) grants: Vec<Grant>,
    /// The only projects in which it is offered. With none, it is offered in all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) projects: Vec<PathBuf>,
    /// Whether it is here only because those pin it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) synced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) server: Option<McpServer>,
    #[doc(hidden)]
    pub manifest: Manifest,
    #[serde(skip)]
    pub(super) code: Code,
}

/// Reads that form back. It is private, as a plugin is of no use without its file.
#[derive(Deserialize)]
#[serde(remote = "Plugin")]
struct Record {
    name: String,
    source: Option<String>,
    sha256: String,
    #[serde(default)]
    pinned: bool,
    #[serde(default)]
    key: Option<String>,
    grants: Vec<Grant>,
    #[serde(default)]
    projects: Vec<PathBuf>,
    #[serde(default)]
    synced: bool,
    #[serde(default)]
    server: Option<McpServer>,
    manifest: Manifest,
    #[serde(skip)]
    code: Code,
}

/// Where the file of a plugin is.
#[derive(Clone, Default)]
pub(super) enum Code {
    #[default]
    Missing,
    Builtin(&'static [u8]),
    Fetched(Bytes),
    /// It is kept open, as an update deletes it while other processes still use this version.
    Stored(Arc<File>),
    /// An MCP server has no file. Until it is installed, its package is deleted with this.
    Server(Option<Arc<Package>>),
}

impl std::fmt::Debug for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

impl Plugin {
    pub(super) fn new(name: String, sha256: String, manifest: Manifest, code: Code) -> Self {
        Self {
            name,
            source: None,
            sha256,
            pinned: false,
            key: None,
            grants: Vec::new(),
            projects: Vec::new(),
            synced: false,
            server: None,
            manifest,
            code,
        }
    }

    /// Those that come with Tidecell, each with what it needs.
    #[doc(hidden)]
    pub fn builtins() -> Result<Vec<Self>> {
        let load = |(_, json, bytes): &(&str, &str, &'static [u8])| {
            let plugin = Self::from_record(json)?;
            Ok(Self {
                code: Code::Builtin(bytes),
                grants: plugin.manifest.needs.clone(),
                ..plugin
            })
        };
        builtin::DIST.iter().map(load).collect()
    }

    /// Reads a record. The plugin's code is left [`Code::Missing`].
    pub(super) fn from_record(json: &str) -> Result<Self> {
        Ok(Record::deserialize(
            &mut serde_json::Deserializer::from_str(json),
        )?)
    }

    /// The name that its tools' names start with.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its version; empty if it states none.
    pub fn version(&self) -> &str {
        &self.manifest.version
    }

    /// What it says of itself.
    pub fn description(&self) -> &str {
        &self.manifest.description
    }

    /// Where it was installed from, or is to be.
    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// The digest of its file, in hex. For an MCP server, that of its exact versions and its tools.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// Whether it was fetched by its digest.
    pub fn is_pinned(&self) -> bool {
        self.pinned
    }

    /// The public key that has signed it, if the user named one.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The grants that it asks for. Asking gives it nothing.
    pub fn needs(&self) -> &[Grant] {
        &self.manifest.needs
    }

    /// The grants that it has.
    pub fn grants(&self) -> &[Grant] {
        &self.grants
    }

    /// Its tools, under the names that they are called by.
    pub fn tools(&self) -> Vec<Tool> {
        self.manifest
            .tools
            .iter()
            .map(|export| self.prefixed(export.whole_tool()))
            .collect()
    }

    /// What an MCP server tells a model about all of its tools. It may be empty.
    pub fn instructions(&self) -> &str {
        &self.manifest.instructions
    }

    /// The functions that did not become tools, each with the reason.
    pub fn skipped(&self) -> &[String] {
        &self.manifest.skipped
    }

    /// Whether it relies on what it keeps in its private folder.
    pub fn keeps_state(&self) -> bool {
        self.manifest.state
    }

    /// The functions that it imports and Tidecell lacks. A call that uses one fails.
    pub fn stubbed(&self) -> &[String] {
        &self.manifest.stubbed
    }

    /// Gives it a grant.
    pub fn grant(&mut self, grant: Grant) {
        if !self.grants.contains(&grant) {
            self.grants.push(grant);
        }
    }

    /// Takes away a grant and all that it covers. Says whether there was any.
    pub fn revoke(&mut self, grant: &Grant) -> bool {
        let before = self.grants.len();
        self.grants.retain(|held| !grant.covers(held));
        self.grants.len() < before
    }

    /// Gives it another name.
    pub fn rename(&mut self, name: &str) -> Result<()> {
        check_name(name, "the plugin").context("choose another with --name")?;
        self.name = name.into();
        Ok(())
    }

    /// How it is started, if it is an MCP server.
    pub fn server(&self) -> Option<&McpServer> {
        self.server.as_ref()
    }

    /// The real paths of the only projects in which it is offered. With none, it is offered in all.
    pub fn projects(&self) -> &[PathBuf] {
        &self.projects
    }

    /// Sets [`projects`](Self::projects).
    pub fn set_projects(&mut self, projects: Vec<PathBuf>) {
        self.projects = projects;
    }

    pub(super) fn is_offered_in(&self, project: &Path) -> bool {
        self.projects.is_empty() || self.projects.iter().any(|own| own == project)
    }

    /// Whether it may take the place of `other`, and have its grants.
    pub fn has_origin_of(&self, other: &Self) -> bool {
        match (&self.server, &other.server) {
            (Some(server), Some(other)) => server.has_origin_of(other),
            _ => self.source == other.source,
        }
    }

    /// What a lone script is called in its errors.
    #[doc(hidden)]
    pub fn file_name(&self) -> &str {
        self.source()
            .and_then(|source| source.rsplit('/').next())
            .unwrap_or("plugin.js")
    }

    /// Whether it comes with Tidecell.
    pub fn is_builtin(&self) -> bool {
        matches!(self.code, Code::Builtin(_))
    }

    /// Finds one of its tools by the name that it is called by.
    #[doc(hidden)]
    pub fn export(&self, tool: &str) -> Result<&Export> {
        let unprefixed = if self.is_builtin() {
            Some(tool)
        } else {
            tool.get(self.name.len() + 1..)
        };
        let export = self
            .manifest
            .tools
            .iter()
            .find(|export| Some(&*export.tool.name) == unprefixed);
        export.context("The plugin has no such tool")
    }

    /// One of its tools, under the name that it is called by.
    #[doc(hidden)]
    pub fn prefixed(&self, tool: Tool) -> Tool {
        if self.is_builtin() {
            tool
        } else {
            Tool {
                name: format!("{}_{}", self.name, tool.name),
                ..tool
            }
        }
    }

    fn damage_message(&self) -> String {
        format!(
            "the stored file of {0} is missing, or does not match its digest. Repair it with \
             `tidecell plugin update {0}`",
            self.name
        )
    }

    /// A check that is quick enough for start-up. The digest is checked at the first call.
    #[doc(hidden)]
    pub fn check_present(&self) -> Result<()> {
        ensure!(!matches!(self.code, Code::Missing), self.damage_message());
        Ok(())
    }

    /// The file, checked against its digest.
    #[doc(hidden)]
    pub fn bytes(&self) -> Result<Bytes> {
        let remedy = || self.damage_message();
        let bytes = match &self.code {
            Code::Builtin(bytes) => return Ok(Bytes::from_static(bytes)),
            Code::Fetched(bytes) => return Ok(bytes.clone()),
            Code::Stored(file) => {
                let mut bytes = vec![0; file.metadata()?.len() as usize];
                file.read_exact_at(&mut bytes, 0).with_context(remedy)?;
                bytes
            }
            Code::Server(_) => anyhow::bail!("{} is an MCP server, and has no file", self.name),
            Code::Missing => Vec::new(),
        };
        ensure!(sha256(&bytes) == self.sha256, remedy());
        Ok(bytes.into())
    }
}
