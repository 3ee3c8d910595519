//! Finds what the options or the config file name that is not there.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tidecell_plugin::config::Config;
use tidecell_plugin::same_name;
use tidecell_policy::{BasePolicy, Hidden};

use super::options::ToolboxOptions;
use super::registered::{RegisteredSource, RegisteredTool};
use super::tool_list::has_tool;

/// What the options name that is not there.
pub(super) fn in_options(
    options: &ToolboxOptions,
    sources: &[Arc<RegisteredSource>],
    tools: &[RegisteredTool],
) -> Vec<String> {
    let mut problems = Vec::new();
    for name in options
        .passing_grants()
        .filter_map(|(name, _)| name.as_ref())
    {
        if !sources
            .iter()
            .any(|source| same_name(&source.policy().plugin, name))
        {
            problems.push(format!(
                "--allow names `{name}`, and no such plugin is enabled. See `tidecell plugin list`"
            ));
        }
    }
    for name in options
        .disabled
        .iter()
        .filter(|name| !has_tool(tools, name))
    {
        problems.push(format!(
            "there is no tool `{name}` to disable. `tidecell tools` lists them"
        ));
    }
    problems
}

/// What the config file names that is no tool.
pub(super) fn in_config(config: &Config, tools: &[RegisteredTool]) -> Vec<String> {
    let mut problems = Vec::new();
    for (number, hook) in (1..).zip(&config.hooks) {
        if !tools.iter().any(|tool| hook.covers(tool.name())) {
            problems.push(format!(
                "the `tools` of hook {number} in the config files match no tool. `tidecell \
                 tools` lists them"
            ));
        }
    }
    for name in config
        .disabled_tools
        .iter()
        .filter(|name| !has_tool(tools, name))
    {
        problems.push(format!("disabled_tools names `{name}`, which is no tool"));
    }
    problems
}

/// The globs of `--hide` that match nothing. Those of the config file serve every project, and need
/// not match in this one.
pub(super) fn hidden_globs(
    options: &ToolboxOptions,
    base: &BasePolicy,
    roots: &[PathBuf],
) -> Result<Vec<String>> {
    let is_elsewhere =
        |stem: &PathBuf| stem.exists() && !roots.iter().any(|root| stem.starts_with(root));
    let mut problems = Vec::new();
    for glob in &options.hidden {
        let alone = Hidden::new(std::slice::from_ref(glob), &base.workspace, base)?;
        if !alone.stems().any(is_elsewhere) && alone.find(roots).is_empty() {
            let rule = "A glob with a slash starts in the workspace, or at / or ~/";
            problems.push(format!(
                "--hide {} matches nothing yet. {rule}",
                glob.escape_debug()
            ));
        }
    }
    Ok(problems)
}
