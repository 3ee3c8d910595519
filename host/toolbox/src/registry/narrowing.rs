//! A subagent's tools: some or all of its parent's, and never another.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tidecell_core::event::{Mode, OfferedWith};
use tidecell_core::sync::lock;
use tidecell_plugin::agent_files::named_agents::NamedAgent;

use super::assemble::assemble;
use super::options::ToolboxOptions;
use super::registered::RegisteredTool;
use super::tool_list::ToolList;
use super::toolbox::Toolbox;
use crate::sources::agent_tool::AGENT;
use crate::sources::ask::ASK;
use crate::sources::find_tools::FIND_TOOLS;

/// What a subagent may keep of its parent's tools.
#[derive(Clone)]
pub struct Narrowing {
    pub named: Option<NamedAgent>,
    pub read_only: bool,
    pub may_delegate: bool,
    /// Its workspace in a worktree, in the place of its parent's.
    pub worktree: Option<PathBuf>,
}

impl Narrowing {
    /// Outside a worktree, the result shares its parent's sources, and so its servers, its commands'
    /// `/tmp` and any later grant. It blocks.
    pub fn apply(&self, parent: &Toolbox) -> Result<Toolbox> {
        let needs_twin = self.read_only && !parent.policy().read_only;
        let whole = if let Some(workspace) = &self.worktree {
            let options = ToolboxOptions {
                workspace: workspace.clone(),
                ..same_plugins(parent)
            };
            let toolbox = assemble(options, Some(parent))?;
            lock(&parent.registry.in_worktrees).push(Arc::downgrade(&toolbox.registry));
            toolbox
        } else if needs_twin {
            read_only_twin(parent)?
        } else {
            parent.clone()
        };
        let mut tools = Vec::new();
        for registered in whole.tools.all() {
            if parent.tools.find(registered.name()).is_some() && self.keeps(registered) {
                tools.push(RegisteredTool::new(
                    registered.tool.clone(),
                    registered.source.clone(),
                    self.offers(registered),
                ));
            }
        }
        let mut options = ToolboxOptions::clone(&whole.options);
        // Only the parent is asked for a plan.
        if options.mode == Mode::Plan {
            options.mode = Mode::Work;
            options.read_only = true;
        }
        Ok(Toolbox {
            registry: whole.registry,
            tools: Arc::new(ToolList::new(tools, &options.config)),
            options: Arc::new(options),
        })
    }

    fn keeps(&self, tool: &RegisteredTool) -> bool {
        // It finds only the tools that are kept.
        if tool.is_own(FIND_TOOLS) {
            return true;
        }
        if tool.is_own(ASK) {
            return false;
        }
        if tool.source.runner.starts_subagents() {
            let is_kept = self
                .named
                .as_ref()
                .is_none_or(|named| named.keeps(&[AGENT]));
            return self.may_delegate && is_kept;
        }
        let replaced = tool.replaces();
        let names = [tool.name(), replaced.as_deref().unwrap_or(tool.name())];
        self.named.as_ref().is_none_or(|named| named.keeps(&names))
    }

    /// What serves many tools is offered again only if many are left, or the agent's file asks for
    /// it.
    fn offers(&self, tool: &RegisteredTool) -> bool {
        if tool.is_offered_with(OfferedWith::ManyTools) {
            self.named
                .as_ref()
                .is_some_and(|named| named.lists(tool.name()))
        } else {
            tool.is_offered
        }
    }
}

/// The same plugins and grants as under `--read-only`, with commands and servers of their own.
fn read_only_twin(toolbox: &Toolbox) -> Result<Toolbox> {
    let mut twin = lock(&toolbox.registry.read_only_twin);
    if let Some(twin) = &*twin {
        return Ok(twin.clone());
    }
    let options = ToolboxOptions {
        read_only: true,
        ..same_plugins(toolbox)
    };
    Ok(twin.insert(assemble(options, Some(toolbox))?).clone())
}

/// The store may have changed since the toolbox was built, and hold more than that has.
fn same_plugins(toolbox: &Toolbox) -> ToolboxOptions {
    let plugins = toolbox.plugins().filter(|plugin| !plugin.is_builtin());
    ToolboxOptions {
        has_installed: false,
        plugins: plugins.cloned().collect(),
        ..toolbox.current_options()
    }
}
