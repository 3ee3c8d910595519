//! The servers that another agent's settings list.

mod entry;
mod switches;
mod values;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tidecell_core::event::text;
use tidecell_core::grant::Grant;

use self::switches::Switches;
use super::spec::McpServer;
use crate::builtin;
use crate::manifest::same_name;

/// Where the agents keep their lists.
const LISTS: [&str; 5] = [
    "mcpServers",
    "servers",
    "mcp_servers",
    "mcp",
    "context_servers",
];
const AGENT_FOLDERS: [&str; 5] = [".vscode", ".cursor", ".codex", ".gemini", ".zed"];
const URL_KEYS: [&str; 3] = ["url", "serverUrl", "httpUrl"];

/// One entry of such a list.
#[derive(Clone)]
#[non_exhaustive]
pub struct ListedServer {
    /// With its plain variables as settings.
    pub server: McpServer,
    /// For the variables that it takes over from yours. A remote one is sent those in its headers,
    /// granted or not.
    pub grants: Vec<Grant>,
    /// The variables that look like tokens. A value of `None` is that of your own variable.
    /// The server gets none of them, unless you make it a [secret](McpServer::secret).
    pub tokens: Vec<(String, Option<String>)>,
    /// About what was not taken over.
    pub warnings: Vec<String>,
}

impl ListedServer {
    /// Reads an agent's JSON, which may have comments, or Codex's TOML. Each has a name fit for a
    /// plugin. If the file has lists for projects, that of `workspace` counts too.
    pub fn read_file(path: &Path, workspace: &Path) -> Result<Vec<(String, Result<Self>)>> {
        let file = parse(path)?;
        let workspace = workspace.canonicalize()?;
        let project = &file["projects"][&*workspace.to_string_lossy()];
        let switches = Switches::read(path, &file, &workspace)?;
        let lists = [project, &file["mcp"], &file]
            .map(|part| LISTS.iter().find_map(|key| part[key].as_object()));
        let folder = project_folder(path)?;
        let mut listed: Vec<(String, Result<Self>)> = Vec::new();
        let mut seen = HashSet::new();
        for (name, entry) in lists.into_iter().flatten().flatten() {
            let is_list = LISTS.contains(&&**name)
                && URL_KEYS
                    .iter()
                    .chain(&["command"])
                    .all(|key| entry[key].is_null());
            // A project's entry takes the place of the user's own.
            if is_list || !seen.insert(name) || !switches.is_server_on(name, entry) {
                continue;
            }
            let plugin = Self::plugin_name(name);
            let is_taken = listed.iter().any(|(other, _)| same_name(other, &plugin));
            let server = if is_taken {
                Err(anyhow!("two entries have this name"))
            } else {
                Self::read(entry, &folder).map(|listed| switches.apply(name, entry, listed))
            };
            listed.push((plugin, server));
        }
        ensure!(
            !listed.is_empty(),
            "{} has no `mcpServers` that are turned on",
            path.display()
        );
        Ok(listed)
    }

    /// Any name, as a plugin can have it.
    pub fn plugin_name(name: &str) -> String {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
        let name = name.trim_matches(['-', '_']);
        if builtin::has(name) {
            format!("{name}-mcp")
        } else {
            name.into()
        }
    }
}

/// Where the relative paths of a settings file start: in its folder, or above an agent's folder.
fn project_folder(path: &Path) -> Result<PathBuf> {
    let mut folder = std::path::absolute(path)?.with_file_name("");
    if AGENT_FOLDERS.iter().any(|name| folder.ends_with(name)) {
        folder.pop();
    }
    Ok(folder)
}

/// An error gives only the line, as the parsers' own messages could quote a token.
fn parse(path: &Path) -> Result<Value> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = text::decode(&bytes);
    let is_toml = path
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let kind = if is_toml { "TOML" } else { "JSON" };
    let parsed = if is_toml {
        toml::from_str(&text).map_err(|error| error.span().unwrap_or_default().start)
    } else {
        jsonc_parser::parse_to_serde_value(&text, &Default::default())
            .map_err(|error| error.range().start)
    };
    parsed.map_err(|offset| {
        let line = text
            .bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        anyhow!("{} is not valid {kind} at line {line}", path.display())
    })
}
