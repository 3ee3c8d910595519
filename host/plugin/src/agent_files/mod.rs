//! The Markdown files that instruct a model: `AGENTS.md`, skills, named prompts and named agents.

pub mod named_agents;
pub mod named_prompts;
pub mod notes;
pub mod skills;
mod tool_rules;
