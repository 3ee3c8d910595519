//! Which tools a named agent keeps, as Tidecell, Claude Code and opencode write that. A rule that
//! cannot be followed exactly is made stricter.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde_json::Value;

use crate::builtin;
use crate::config::tool_globs::ToolGlobs;

#[derive(Deserialize)]
pub(super) struct WrittenRules {
    #[serde(
        default,
        alias = "read-only",
        alias = "readonly",
        alias = "readOnly",
        alias = "read only"
    )]
    read_only: bool,
    #[serde(
        alias = "allowed-tools",
        alias = "allowed_tools",
        alias = "allowedTools"
    )]
    tools: Option<ToolNames>,
    #[serde(
        alias = "disallowedTools",
        alias = "disallowed-tools",
        alias = "disallowed_tools"
    )]
    disabled_tools: Option<ToolNames>,
    #[serde(rename = "permissionMode")]
    permission_mode: Option<String>,
    /// By tool. Nobody is asked here, so only `allow` keeps one.
    #[serde(default)]
    permission: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "tools as a list, or as names with commas between them"
)]
enum ToolNames {
    List(Vec<String>),
    Line(String),
    /// Those that it does not name stay.
    Switches(BTreeMap<String, bool>),
}

#[derive(Clone)]
pub(super) struct ToolRules {
    pub read_only: bool,
    /// Each entry as it was written. `None` keeps all of the parent's.
    kept: Option<Vec<(String, ToolGlobs)>>,
    removed: ToolGlobs,
    /// Entries such as `Bash(git diff:*)`, which allow a part of a tool.
    partial: Vec<String>,
}

impl ToolRules {
    pub fn new(written: WrittenRules) -> Result<Self> {
        let is_planning = written.permission_mode.as_deref() == Some("plan");
        let denies_edits = written
            .permission
            .get("edit")
            .is_some_and(|rule| rule != "allow");
        let mut removed: Vec<_> = written
            .permission
            .into_iter()
            .filter(|(_, rule)| rule != "allow")
            .map(|(tool, _)| tool)
            .collect();
        if let Some(disabled) = written.disabled_tools {
            removed.extend(disabled.entries());
        }

        let mut kept = None;
        let mut partial = Vec::new();
        match written.tools {
            Some(ToolNames::Switches(switches)) => {
                for (tool, is_on) in switches {
                    if !is_on {
                        removed.push(tool);
                    }
                }
            }
            Some(list) => {
                let mut whole = Vec::new();
                for entry in list.entries() {
                    if entry.contains('(') {
                        partial.push(entry);
                    } else {
                        let globs = ToolGlobs::new(&[glob_of(&entry)])?;
                        whole.push((entry, globs));
                    }
                }
                kept = Some(whole);
            }
            None => {}
        }
        let removed: Vec<_> = removed.iter().map(|entry| glob_of(entry)).collect();
        let removed = ToolGlobs::new(&removed)?;
        Ok(Self {
            read_only: written.read_only || is_planning || denies_edits,
            kept,
            removed,
            partial,
        })
    }

    pub fn keeps(&self, names: &[&str]) -> bool {
        let is_removed = names.iter().any(|name| self.removed.covers(name));
        !is_removed && (self.kept.is_none() || names.iter().any(|name| self.lists(name)))
    }

    pub fn lists(&self, tool: &str) -> bool {
        self.kept
            .iter()
            .flatten()
            .any(|(_, globs)| globs.covers(tool))
    }

    pub fn caveats(&self, tools: &[&str]) -> Vec<String> {
        let mut caveats = Vec::new();
        if !self.partial.is_empty() {
            let entries = self.partial.join(", ");
            caveats.push(format!(
                "{entries} gives no tool: list the whole tool, and limit it with `read_only` or a \
                 hook"
            ));
        }
        let unmatched = self
            .kept
            .iter()
            .flatten()
            .filter(|(_, globs)| !tools.iter().any(|tool| globs.covers(tool)));
        let unmatched: Vec<_> = unmatched.map(|(entry, _)| &**entry).collect();
        if !unmatched.is_empty() {
            caveats.push(format!(
                "these match no tool of its parent: {}",
                unmatched.join(", ")
            ));
        }
        caveats
    }
}

impl ToolNames {
    fn entries(self) -> Vec<String> {
        let line = match self {
            Self::List(entries) => return entries,
            Self::Switches(switches) => return switches.into_keys().collect(),
            Self::Line(line) => line,
        };
        let mut depth = 0_u32;
        let is_separator = |c: char| {
            match c {
                '(' => depth += 1,
                ')' => depth = depth.saturating_sub(1),
                _ => {}
            }
            depth == 0 && (c == ',' || c.is_whitespace())
        };
        line.split(is_separator)
            .filter(|entry| !entry.is_empty())
            .map(String::from)
            .collect()
    }
}

/// The glob of the tool that an entry is about.
fn glob_of(entry: &str) -> String {
    let name = entry.split('(').next().unwrap_or(entry).trim();
    if let Some(own) = builtin::counterpart(name) {
        return own.into();
    }
    match name.strip_prefix("mcp__") {
        Some(rest) if rest.contains("__") => rest.replacen("__", "_", 1),
        Some(server) => format!("{server}_*"),
        None => name.into(),
    }
}
