//! The Markdown files that instruct a model: `AGENTS.md`, skills and named agents.

pub mod named_agents;
pub mod notes;
pub mod skills;
mod tool_rules;
