//! The servers that another agent's settings list.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tidecell_core::event::text::{self, one_line};
use tidecell_core::grant::Grant;
use tidecell_policy::looks_secret;

use super::placeholders::substitute;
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
/// What a user would miss. Other keys, such as timeouts, are dropped quietly.
const UNUSED_KEYS: [&str; 7] = [
    "disabled_tools",
    "enabled_tools",
    "disabledTools",
    "excludeTools",
    "includeTools",
    "envFile",
    "cwd",
];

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
        let project = &file["projects"][&*workspace.canonicalize()?.to_string_lossy()];
        let lists = [project, &file["mcp"], &file]
            .map(|part| LISTS.iter().find_map(|key| part[key].as_object()));
        let folder = project_folder(path)?;
        let mut listed: Vec<(String, Result<Self>)> = Vec::new();
        for (name, entry) in lists.into_iter().flatten().flatten() {
            let is_list = LISTS.contains(&&**name)
                && URL_KEYS
                    .iter()
                    .chain(&["command"])
                    .all(|key| entry[key].is_null());
            if entry["disabled"] == true || entry["enabled"] == false || is_list {
                continue;
            }
            let name = Self::plugin_name(name);
            let is_taken = listed.iter().any(|(other, _)| same_name(other, &name));
            let server = if is_taken {
                Err(anyhow!("two entries have this name"))
            } else {
                Self::read(entry, &folder)
            };
            listed.push((name, server));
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

    /// One entry: `command`, `args` and `env`, or `url` and `headers`. Relative paths start in
    /// `folder`.
    pub fn read(entry: &Value, folder: &Path) -> Result<Self> {
        if entry["type"] == "sse" {
            bail!(
                "it uses the old SSE transport. Give the URL of its streamable HTTP, which often \
                 ends in /mcp"
            );
        }
        let mut listed = match URL_KEYS.iter().find_map(|key| entry[key].as_str()) {
            Some(url) => Self::remote(entry, &fill(url, folder)?)?,
            None => Self::local(entry, folder)?,
        };
        let unused = UNUSED_KEYS.iter().filter(|key| !entry[key].is_null());
        listed
            .warnings
            .extend(unused.map(|key| format!("its `{key}` is not taken over")));
        Ok(listed)
    }

    fn new(server: McpServer) -> Self {
        Self {
            server,
            grants: Vec::new(),
            tokens: Vec::new(),
            warnings: Vec::new(),
        }
    }

    fn remote(entry: &Value, url: &str) -> Result<Self> {
        let mut headers = [pairs(&entry["headers"]), pairs(&entry["http_headers"])].concat();
        for (name, variable) in pairs(&entry["env_http_headers"]) {
            headers.push((name, format!("${{{variable}}}")));
        }
        if let Some(variable) = entry["bearer_token_env_var"].as_str() {
            headers.push(("authorization".into(), format!("Bearer ${{{variable}}}")));
        }
        let mut listed = Self::new(McpServer::remote(url)?);
        for (name, value) in headers {
            let value = plain_placeholders(&value);
            substitute(&value, |variable| {
                let grant = format!("env:{variable}").parse::<Grant>().ok();
                let grant = grant.with_context(|| unknown(variable))?;
                listed.grants.push(grant);
                Ok(String::new())
            })?;
            listed.server = listed.server.header(&name, &value)?;
        }
        Ok(listed)
    }

    fn local(entry: &Value, folder: &Path) -> Result<Self> {
        let words = [words(&entry["command"]), words(&entry["args"])].concat();
        ensure!(
            !entry["command"].is_null(),
            "it has neither a `command` nor a `url`"
        );
        let mut words: Vec<_> = words
            .iter()
            .map(|word| fill(word, folder))
            .collect::<Result<_>>()?;
        if let Some(start) = entry["cwd"].as_str() {
            let start = folder.join(fill(start, folder)?);
            for word in words.iter_mut().filter(|word| start.join(word).is_file()) {
                *word = start.join(&*word).to_string_lossy().into();
            }
        }
        let mut listed = Self::new(McpServer::command(&words, folder)?);
        if words
            .windows(2)
            .any(|pair| pair[0].starts_with("--") && looks_secret(&pair[0][2..], &pair[1]))
        {
            listed.warnings.push(
                "one of its arguments looks like a token. The server gets that as it is".into(),
            );
        }
        listed.with_variables(entry, folder)
    }

    /// Sorts the entry's variables into settings, tokens and grants.
    fn with_variables(mut self, entry: &Value, folder: &Path) -> Result<Self> {
        let mut variables = [pairs(&entry["env"]), pairs(&entry["environment"])].concat();
        for name in words(&entry["env_vars"]) {
            let placeholder = format!("${{{name}}}");
            variables.push((name, placeholder));
        }
        for (name, value) in variables {
            match fill(&value, folder) {
                Ok(value) if looks_secret(&name, &value) => self.tokens.push((name, Some(value))),
                Ok(value) => self.server = self.server.setting(&name, &value),
                Err(error) if !is_passed_on(&name, &value) => self.warnings.push(format!(
                    "its variable {} is not taken over: {error}",
                    one_line(&name, 80)
                )),
                Err(_) if looks_secret(&name, "a-value-of-the-user") => {
                    self.tokens.push((name, None))
                }
                Err(_) => self.grants.push(format!("env:{name}").parse()?),
            }
        }
        Ok(self)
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

fn word(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), Into::into)
}

fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().map(word).collect(),
        one => vec![word(one)],
    }
}

fn pairs(value: &Value) -> Vec<(String, String)> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), word(value)))
        .collect()
}

/// With each agent's spelling of a variable as `${NAME}`.
fn plain_placeholders(text: &str) -> String {
    text.replace("${env:", "${").replace("{env:", "${")
}

fn unknown(placeholder: &str) -> String {
    format!(
        "Tidecell cannot fill in ${{{}}}. Write its value into a copy of the file",
        one_line(placeholder, 80)
    )
}

/// Fills in folders and defaults. The value of any other variable is the user's to grant.
fn fill(text: &str, folder: &Path) -> Result<String> {
    substitute(&plain_placeholders(text), |name| match name {
        "workspaceFolder" | "CLAUDE_PROJECT_DIR" => {
            Ok(folder.to_string_lossy().trim_end_matches('/').into())
        }
        "HOME" | "userHome" => Ok(std::env::home_dir()
            .unwrap_or_default()
            .to_string_lossy()
            .into()),
        _ => {
            let (_, default) = name.split_once(":-").with_context(|| unknown(name))?;
            Ok(default.into())
        }
    })
}

/// Whether `value` is only the user's own variable `name`, or what an editor would ask them for.
fn is_passed_on(name: &str, value: &str) -> bool {
    plain_placeholders(value) == format!("${{{name}}}")
        || (value.starts_with("${input:") && value.ends_with('}'))
}
