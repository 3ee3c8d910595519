//! One entry of an agent's list of servers.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tidecell_core::event::text::one_line;
use tidecell_core::grant::Grant;
use tidecell_policy::looks_secret;

use super::values::{Filled, fill, is_passed_on, pairs, plain_placeholders, unknown, words};
use super::{ListedServer, URL_KEYS};
use crate::server::placeholders::substitute;
use crate::server::spec::McpServer;

/// What a user would miss.
const UNUSED_KEYS: [&str; 5] = [
    "envFile",
    "headersHelper",
    "startup_timeout_sec",
    "timeout",
    "tool_timeout_sec",
];

impl ListedServer {
    /// One entry: `command`, `args`, `cwd` and `env`, or `url` and `headers`. Relative paths start
    /// in `folder`.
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

    fn remote(entry: &Value, url: &Filled) -> Result<Self> {
        let mut headers = [pairs(&entry["headers"]), pairs(&entry["http_headers"])].concat();
        for (name, variable) in pairs(&entry["env_http_headers"]) {
            headers.push((name, format!("${{{variable}}}")));
        }
        if let Some(variable) = entry["bearer_token_env_var"].as_str() {
            headers.push(("authorization".into(), format!("Bearer ${{{variable}}}")));
        }
        let mut listed = Self::new(McpServer::remote(&url.text)?);
        listed.note_fixed(url);
        for (name, value) in headers {
            let value = plain_placeholders(&value);
            substitute(&value, &mut |variable| {
                listed.want(variable)?;
                Ok(String::new())
            })?;
            listed.server = listed.server.header(&name, &value)?;
        }
        if entry["oauth"]
            .as_object()
            .is_some_and(|oauth| !oauth.is_empty())
        {
            listed.warnings.push(
                "its `oauth` client is registered for another agent's redirect, and is not taken \
                 over. To use one of your own, see --client-id of `tidecell plugin add`"
                    .into(),
            );
        }
        Ok(listed)
    }

    fn local(entry: &Value, folder: &Path) -> Result<Self> {
        ensure!(
            !entry["command"].is_null(),
            "it has neither a `command` nor a `url`"
        );
        let written = [words(&entry["command"]), words(&entry["args"])].concat();
        let filled = written.iter().map(|word| fill(word, folder));
        let filled = filled.collect::<Result<Vec<_>>>()?;
        let words: Vec<_> = filled.iter().map(|word| word.text.clone()).collect();
        let cwd = entry["cwd"]
            .as_str()
            .map(|cwd| fill(cwd, folder))
            .transpose()?;
        // The project's own folder stands for whichever workspace it is used in.
        let start = cwd.as_ref().map(|cwd| folder.join(&cwd.text));
        let start = start.filter(|start| start != folder);

        let mut listed = Self::new(McpServer::command_in(&words, start.as_deref(), folder)?);
        cwd.iter().for_each(|cwd| listed.note_fixed(cwd));
        if let Some(start) = start {
            listed.start_in(&start);
        }
        listed.keep_variable_args(&filled)?;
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

    /// A file can name any folder, so that gives the server no sight of it.
    fn start_in(&mut self, start: &Path) {
        let real = start.canonicalize().unwrap_or(start.into());
        let start = self.server.folder.get_or_insert(real);
        let is_among_own_files = |own: &PathBuf| own.starts_with(&*start) || start.starts_with(own);
        if !self.server.reads.iter().any(is_among_own_files) {
            let start = start.display();
            self.warnings.push(format!(
                "it starts in {start} only if you grant it read:{start}"
            ));
        }
    }

    /// A variable can change the server's own arguments at each start, but not which code runs.
    fn keep_variable_args(&mut self, words: &[Filled]) -> Result<()> {
        for (from_end, word) in words.iter().rev().enumerate() {
            let server = &self.server;
            let position = server.args.len().checked_sub(from_end + 1);
            let is_code = server
                .reads
                .iter()
                .any(|own| Path::new(&word.text).starts_with(own));
            match position.filter(|at| server.args[*at] == word.text && !is_code) {
                Some(position) if !word.variables.is_empty() => {
                    word.variables.iter().try_for_each(|name| self.want(name))?;
                    self.server
                        .variable_args
                        .push((position, word.template.clone()));
                }
                _ => self.note_fixed(word),
            }
        }
        Ok(())
    }

    fn note_fixed(&mut self, value: &Filled) {
        for name in &value.variables {
            let name = one_line(name, 80);
            self.warnings.push(format!(
                "${{{name}}} is taken as its fallback, whatever your variable holds"
            ));
        }
    }

    fn want(&mut self, variable: &str) -> Result<()> {
        let grant = format!("env:{variable}").parse::<Grant>().ok();
        let grant = grant.with_context(|| unknown(variable))?;
        if !self.grants.contains(&grant) {
            self.grants.push(grant);
        }
        Ok(())
    }

    /// Sorts the entry's variables into settings, tokens and grants.
    fn with_variables(mut self, entry: &Value, folder: &Path) -> Result<Self> {
        let mut variables = [pairs(&entry["env"]), pairs(&entry["environment"])].concat();
        for passed in entry["env_vars"].as_array().into_iter().flatten() {
            let name = passed
                .as_str()
                .or(passed["name"].as_str())
                .unwrap_or_default();
            variables.push((name.into(), format!("${{{name}}}")));
        }
        for (name, value) in variables {
            if is_passed_on(&name, &value) && looks_secret(&name, "a-value-of-the-user") {
                self.tokens.push((name, None));
                continue;
            }
            match fill(&value, folder) {
                Ok(value) if is_passed_on(&name, &value.template) => self.want(&name)?,
                Ok(value) if looks_secret(&name, &value.text) => {
                    self.note_fixed(&value);
                    self.tokens.push((name, Some(value.text)));
                }
                Ok(value) => self.add_setting(name, value)?,
                Err(_) if is_passed_on(&name, &value) => self.want(&name)?,
                Err(error) => self.warnings.push(format!(
                    "its variable {} is not taken over: {error}",
                    one_line(&name, 80)
                )),
            }
        }
        Ok(self)
    }

    fn add_setting(&mut self, name: String, value: Filled) -> Result<()> {
        value
            .variables
            .iter()
            .try_for_each(|name| self.want(name))?;
        if !value.variables.is_empty() {
            self.server
                .variable_settings
                .insert(name.clone(), value.template);
        }
        self.server.settings.insert(name, value.text);
        Ok(())
    }
}
