//! Which of a server's tools an imported file has turned off.

use globset::GlobBuilder;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ToolSwitches {
    /// What stands before a tool's name in the globs.
    pub prefix: String,
    /// Each glob, and whether it turns its tools on. The last that matches counts.
    pub rules: Vec<(String, bool)>,
}

impl ToolSwitches {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Adds a rule for the tools of this name, in which `*` stands for anything.
    pub fn set(&mut self, tool: &str, is_on: bool) {
        let pieces: Vec<_> = tool.split('*').map(globset::escape).collect();
        let glob = globset::escape(&self.prefix) + &pieces.join("*");
        self.rules.push((glob, is_on));
    }

    pub fn is_on(&self, tool: &str) -> bool {
        let name = format!("{}{tool}", self.prefix);
        // Agents spell a character that their providers refuse as `_`.
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        let covers = |glob: &str| {
            let matcher = GlobBuilder::new(glob)
                .build()
                .map(|glob| glob.compile_matcher());
            matcher.is_ok_and(|matcher| matcher.is_match(&name) || matcher.is_match(&plain))
        };
        let last = self.rules.iter().rfind(|(glob, _)| covers(glob));
        last.is_none_or(|(_, is_on)| *is_on)
    }
}
