//! Finds named agents: the files `.agents/agents/NAME.md`, in the same places as skills.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tidecell_core::event::text::one_line;
use tidecell_policy::BasePolicy;

use super::notes;
use super::tool_rules::{ToolRules, WrittenRules};
use crate::check_name;

const FOLDER: &str = ".agents/agents";
/// Every request repeats each one's name and description.
const MAX_AGENTS: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 400;
/// Other agents have these, and none of them restricts anything.
const HARMLESS_KEYS: [&str; 4] = ["name", "color", "mode", "temperature"];

#[derive(Clone)]
pub struct NamedAgent {
    pub name: String,
    pub description: String,
    pub instructions: String,
    pub model: Option<String>,
    /// Whether its file is in the user's home folder, and not in the project.
    pub is_personal: bool,
    rules: ToolRules,
    /// The keys of its file that mean nothing here.
    unknown_keys: Vec<String>,
}

#[derive(Deserialize)]
struct Written {
    description: String,
    model: Option<String>,
    #[serde(flatten)]
    rules: WrittenRules,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

impl NamedAgent {
    pub fn is_read_only(&self) -> bool {
        self.rules.read_only
    }

    /// Whether it may have a tool that goes by these names.
    pub fn keeps(&self, names: &[&str]) -> bool {
        self.rules.keeps(names)
    }

    /// Whether its file asks for this tool.
    pub fn lists(&self, tool: &str) -> bool {
        self.rules.lists(tool)
    }

    /// The parts of its file that have no effect with these tools. The user is told of them only
    /// when the agent is used.
    pub fn caveats(&self, tools: &[&str]) -> Vec<String> {
        let mut caveats = self.rules.caveats(tools);
        if !self.unknown_keys.is_empty() {
            caveats.push(format!(
                "these keys are ignored: {}",
                self.unknown_keys.join(", ")
            ));
        }
        caveats
            .iter()
            .map(|caveat| format!("in the agent {}, {}", self.name, one_line(caveat, 400)))
            .collect()
    }
}

/// Of two with one name, the one nearer to the workspace wins.
pub fn find(policy: &BasePolicy, warnings: &mut Vec<String>) -> Vec<NamedAgent> {
    let mut agents: Vec<NamedAgent> = Vec::new();
    for base in notes::places(policy) {
        for file in notes::markdown_files(&base.join(FOLDER), policy) {
            if agents.len() == MAX_AGENTS {
                let first = file.display();
                warnings.push(format!(
                    "there are over {MAX_AGENTS} named agents, so all from {first} on are left out"
                ));
                return agents;
            }
            match read(&file, policy) {
                Ok(agent) if agents.iter().any(|other| other.name == agent.name) => {}
                Ok(agent) => agents.push(agent),
                Err(error) => {
                    let why = one_line(&format!("{error:#}"), 300);
                    warnings.push(format!("the agent {} is left out: {why}", file.display()));
                }
            }
        }
    }
    agents
}

fn read(file: &Path, policy: &BasePolicy) -> Result<NamedAgent> {
    let name = file
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned();
    check_name(&name, "an agent")?;
    let contents = notes::read(policy, file)?;
    let (written, body): (Written, _) = notes::front_matter(&contents, "a `description`")?;
    ensure!(
        !written.description.trim().is_empty(),
        "its `description` is empty. Say when it is of use"
    );
    Ok(NamedAgent {
        name,
        description: one_line(&written.description, MAX_DESCRIPTION_BYTES),
        instructions: body.trim().into(),
        model: written.model,
        is_personal: policy.is_personal(file),
        rules: ToolRules::new(written.rules)?,
        unknown_keys: written
            .others
            .into_keys()
            .filter(|key| !HARMLESS_KEYS.contains(&&**key))
            .collect(),
    })
}
