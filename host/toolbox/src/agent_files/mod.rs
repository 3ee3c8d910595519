//! The Markdown files that instruct a model: `AGENTS.md`, skills and named agents.

pub(crate) mod named_agents;
pub mod notes;
pub(crate) mod skills;
pub(crate) mod tool_rules;
