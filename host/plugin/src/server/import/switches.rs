//! Which servers and tools are turned off, as each agent writes that.

use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::Glob;
use serde_json::Value;

use super::values::words;
use super::{ListedServer, parse};
use crate::server::tool_switches::ToolSwitches;

/// The imported file, and those that its agent reads beside it.
pub(super) struct Switches(Vec<Value>);

impl Switches {
    /// One of them that cannot be read is an error, as it may turn something off.
    pub fn read(path: &Path, file: &Value, workspace: &Path) -> Result<Self> {
        let mut files = vec![file.clone()];
        for companion in companions(path, workspace)
            .iter()
            .filter(|path| path.exists())
        {
            files.push(parse(companion)?);
        }
        let project = |file: &Value| file["projects"][&*workspace.to_string_lossy()].clone();
        let projects: Vec<_> = files.iter().map(project).collect();
        files.extend(projects);
        Ok(Self(files))
    }

    pub fn is_server_on(&self, name: &str, entry: &Value) -> bool {
        let lists = |list: &Value| {
            words(list)
                .iter()
                .any(|other| other.eq_ignore_ascii_case(name))
        };
        let turns_off = |file: &Value| {
            let allowed = &file["mcp"]["allowed"];
            let mut denied = file["deniedMcpServers"].as_array().into_iter().flatten();
            lists(&file["disabledMcpServers"])
                || lists(&file["disabledMcpjsonServers"])
                || lists(&file["mcp"]["excluded"])
                || (allowed.get(0).is_some() && !lists(allowed))
                || file[name.to_lowercase()]["enabled"] == false
                || denied.any(|rule| names_server(rule, name, entry))
                || file["permission"] == "deny"
                || ruled_by_claude(&file["permissions"]["deny"], name).any(|tool| tool == "*")
        };
        entry["disabled"] != true && entry["enabled"] != false && !self.0.iter().any(turns_off)
    }

    pub fn apply(&self, name: &str, entry: &Value, mut listed: ListedServer) -> ListedServer {
        let mut switches = ToolSwitches {
            prefix: format!("{name}_"),
            rules: Vec::new(),
        };
        for kept in ["enabled_tools", "includeTools"]
            .iter()
            .filter_map(|key| entry.get(key))
        {
            switches.set("*", false);
            words(kept).iter().for_each(|tool| switches.set(tool, true));
        }
        for key in ["disabled_tools", "disabledTools", "excludeTools"] {
            words(&entry[key])
                .iter()
                .for_each(|tool| switches.set(tool, false));
        }
        for file in &self.0 {
            let rules = &file["permissions"];
            ruled_by_claude(&rules["deny"], name).for_each(|tool| switches.set(&tool, false));
            listed
                .warnings
                .extend(ruled_by_claude(&rules["ask"], name).map(|tool| not_asked(&tool)));
        }
        // opencode has globs, for the tools of all servers together.
        let file = &self.0[0];
        let globs = ["tools", "permission"]
            .iter()
            .filter_map(|key| file[key].as_object());
        for (glob, rule) in globs
            .flatten()
            .filter(|(_, rule)| rule.is_boolean() || rule.is_string())
        {
            switches
                .rules
                .push((glob.clone(), rule != false && rule != "deny"));
            if rule == "ask" && (glob.starts_with(name) || glob.starts_with('*')) {
                listed.warnings.push(not_asked(glob));
            }
        }
        if file["agent"].to_string().contains(name) {
            listed
                .warnings
                .push("the rules of single agents and profiles are not taken over".into());
        }
        listed.server.tool_switches = switches;
        listed
    }
}

fn companions(path: &Path, workspace: &Path) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    if path.ends_with(".mcp.json") || path.ends_with(".claude.json") {
        return vec![
            home.join(".claude.json"),
            home.join(".claude/settings.json"),
            workspace.join(".claude/settings.json"),
            workspace.join(".claude/settings.local.json"),
        ];
    }
    if path.ends_with(".gemini/settings.json") {
        return vec![home.join(".gemini/mcp-server-enablement.json")];
    }
    Vec::new()
}

fn not_asked(tools: &str) -> String {
    format!(
        "nobody is asked before `{}`, except in `ask` mode",
        tools.escape_debug()
    )
}

/// Whether an item of Claude Code's `deniedMcpServers` is about this server.
fn names_server(rule: &Value, name: &str, entry: &Value) -> bool {
    let command = [words(&entry["command"]), words(&entry["args"])].concat();
    let covers = |glob: &str, url: &str| {
        Glob::new(glob).is_ok_and(|glob| glob.compile_matcher().is_match(url))
    };
    let urls = rule["serverUrl"].as_str().zip(entry["url"].as_str());
    rule["serverName"] == name
        || (!command.is_empty() && words(&rule["serverCommand"]) == command)
        || urls.is_some_and(|(glob, url)| covers(glob, url))
}

/// The server's tools in a list of Claude Code's permissions, with `*` for all.
fn ruled_by_claude(rules: &Value, server: &str) -> impl Iterator<Item = String> {
    words(rules).into_iter().filter_map(move |rule| {
        let rule = rule.strip_prefix("mcp__")?;
        let (named, tool) = rule.split_once("__").unwrap_or((rule, "*"));
        (named == server || named == "*").then(|| tool.into())
    })
}
