//! Lists of plugins by name: the one in the binary, and those that the config file names.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::event::text::{decode, one_line};
use tidecell_core::grant::Grant;

use super::bundled;
use super::location::Location;
use super::manifest::{check_name, same_name};
use super::server::spec::McpServer;
use super::store::Plugins;

const BUILT_IN: &str = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/index.toml"));

/// A plugin as an index lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IndexEntry {
    /// The name under which it is installed.
    #[serde(default)]
    pub name: String,
    /// One line.
    #[serde(default)]
    pub description: String,
    /// A package at an exact version, a file that a digest pins, or a plugin that the binary holds.
    pub source: String,
    /// The file's digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// The grants to ask for.
    #[serde(default)]
    pub allow: Vec<Grant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    args: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    settings: BTreeMap<String, String>,
}

impl IndexEntry {
    /// How it is started, if it is an MCP server. `more` follows the entry's own arguments.
    pub fn server(&self, more: &[String]) -> Option<McpServer> {
        let mut server = McpServer::package(&self.source, [&self.args, more].concat()).ok()?;
        for (name, value) in &self.settings {
            server = server.setting(name, value);
        }
        Some(server)
    }

    /// Whether it is one of Tidecell's own, which install with no network.
    pub fn is_bundled(&self) -> bool {
        self.source.starts_with(bundled::SCHEME)
    }

    /// Whether its name, description or source holds each of the words.
    pub fn matches(&self, words: &[String]) -> bool {
        let text = format!("{} {} {}", self.name, self.description, self.source).to_lowercase();
        words
            .iter()
            .flat_map(|word| word.split_whitespace())
            .all(|word| text.contains(&word.to_lowercase()))
    }

    fn checked(self, name: String) -> Result<Self> {
        check_name(&name, "a plugin")?;
        let is_pinned = match self.server(&[]) {
            Some(server) => server.has_exact_version(),
            None => {
                self.sha256.is_some()
                    || self.is_bundled()
                    || (self.source.starts_with("oci://") && self.source.contains("@sha256:"))
            }
        };
        ensure!(
            is_pinned,
            "its entry `{name}` pins no exact version and no digest"
        );
        Ok(Self {
            name,
            description: one_line(&self.description, 200),
            ..self
        })
    }
}

impl Plugins {
    /// The entries of every index, or for each index that cannot be read the reason. For a name,
    /// the first index wins, and the built-in one comes last.
    pub async fn index(&self) -> (Vec<IndexEntry>, Vec<anyhow::Error>) {
        let mut indexes = Vec::new();
        for source in &self.config.indexes {
            indexes.push(
                self.read_index(source)
                    .await
                    .with_context(|| format!("cannot read the index {source}")),
            );
        }
        let mut entries = Vec::<IndexEntry>::new();
        let mut errors = Vec::new();
        for index in indexes.into_iter().chain([parse(BUILT_IN)]) {
            let listed = match index {
                Ok(listed) => listed,
                Err(error) => {
                    errors.push(error);
                    continue;
                }
            };
            for entry in listed {
                if !entries
                    .iter()
                    .any(|known| same_name(&known.name, &entry.name))
                {
                    entries.push(entry);
                }
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        (entries, errors)
    }

    async fn read_index(&self, source: &str) -> Result<Vec<IndexEntry>> {
        // Or else the workspace would choose the file.
        ensure!(
            source.starts_with('/') || source.contains("://"),
            "give an absolute path, or an https:// URL"
        );
        let source = Location::parse(source)?;
        let bytes = source.fetch(&self.config.host, &|_, _| {}).await?;
        let mut entries = parse(&decode(&bytes))?;
        for entry in &mut entries {
            let is_path = url::Url::parse(&entry.source).is_err();
            if is_path {
                entry.source = source.beside(&entry.source)?;
            }
        }
        Ok(entries)
    }
}

fn parse(text: &str) -> Result<Vec<IndexEntry>> {
    let entries: BTreeMap<String, IndexEntry> = toml::from_str(text)?;
    entries
        .into_iter()
        .map(|(name, entry)| entry.checked(name))
        .collect()
}
