//! Which of the sources' tools there are, which are offered, and which of those are declared to a
//! model.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use tidecell_agent::ClearingRules;
use tidecell_agent::size::text_tokens;
use tidecell_core::error::UsageError;
use tidecell_core::event::text::one_line;
use tidecell_core::event::{Effect, Model, OfferedWith, Show, Tool, Traits, WAIT_TOOL};
use tidecell_plugin::agent_files::skills::Skill;
use tidecell_plugin::config::Config;
use tidecell_plugin::{builtin, fold_name, same_name};

use super::registered::{RegisteredSource, RegisteredTool};
use crate::sources::agent_tool::{AGENT, MERGE};
use crate::sources::ask::ASK;
use crate::sources::find_tools::{FIND_TOOLS, ToolFinder};
use crate::sources::job::JOB;
use crate::sources::source::ToolSource;

/// The default of `declared_tool_tokens`.
const DECLARED_TOKENS: u64 = 2_000;
/// These are of no use to a program's own calls.
const FOR_MODELS: [&str; 6] = [AGENT, ASK, FIND_TOOLS, JOB, MERGE, WAIT_TOOL];

/// The tools of one toolbox.
pub struct ToolList {
    tools: Vec<RegisteredTool>,
    /// Where each folded name is in `tools`.
    index: HashMap<String, usize>,
}

impl ToolList {
    pub(crate) fn new(mut tools: Vec<RegisteredTool>, config: &Config) -> Self {
        defer_if_many(
            &mut tools,
            config.declared_tool_tokens.unwrap_or(DECLARED_TOKENS),
        );
        let mut index = HashMap::new();
        for (position, tool) in tools.iter().enumerate() {
            index.entry(fold_name(tool.name())).or_insert(position);
        }
        Self { tools, index }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &RegisteredTool> {
        self.tools.iter()
    }

    pub(crate) fn offered(&self) -> impl Iterator<Item = &RegisteredTool> {
        self.all().filter(|tool| tool.is_offered)
    }

    /// Another letter case does too, if it leaves no doubt.
    pub(crate) fn find(&self, name: &str) -> Option<&RegisteredTool> {
        let name = fold_name(name);
        if let Some(&position) = self.index.get(&name) {
            return self.tools.get(position);
        }
        let mut alike = self
            .all()
            .filter(|tool| fold_name(tool.name()).eq_ignore_ascii_case(&name));
        alike.next().filter(|_| alike.next().is_none())
    }

    /// What to call in place of a tool that is not here.
    pub(crate) fn explain_unknown(&self, name: &str, is_for_model: bool) -> String {
        let unknown = format!("There is no tool `{}`.", one_line(name, 80));
        let meant = builtin::counterpart(name).and_then(|own| self.find(own));
        if let Some(meant) = meant.filter(|meant| meant.is_offered) {
            let tool = meant.whole();
            return format!("{unknown} Use {} {}.", tool.name, tool.signature());
        }
        let is_usable = |tool: &&RegisteredTool| {
            if is_for_model {
                !tool.is_deferred
            } else {
                !FOR_MODELS.iter().any(|name| tool.is_own(name))
            }
        };
        let usable = self.offered().filter(is_usable);
        let names: Vec<_> = usable.map(RegisteredTool::name).collect();
        format!("{unknown} The tools are: {}.", names.join(", "))
    }

    /// The built-in tools that run commands.
    pub(crate) fn command_tools(&self) -> impl Iterator<Item = &RegisteredTool> {
        self.offered().filter(|registered| {
            let policy = registered.source.policy();
            registered.tool.effect == Effect::Acts && policy.is_builtin && policy.process
        })
    }

    /// The built-in tools that read or edit files.
    pub(crate) fn file_tools(&self) -> impl Iterator<Item = &RegisteredTool> {
        self.all().filter(|registered| {
            let tool = &registered.tool;
            registered.source.policy().is_builtin
                && tool.effect != Effect::Acts
                && tool.traits.files
        })
    }

    /// The effect of each tool that only a busy machine makes slow.
    pub fn quick_tools(&self) -> HashMap<String, Effect> {
        let tools = self.file_tools().map(|registered| &registered.tool);
        tools.map(|tool| (tool.name.clone(), tool.effect)).collect()
    }

    /// Whether `wait` is neither disabled nor a third party's.
    pub fn has_own_wait(&self) -> bool {
        self.all().any(|tool| tool.is_own(WAIT_TOOL))
    }

    pub(crate) fn can_load_skills(&self) -> bool {
        self.offered()
            .any(|tool| tool.is_offered_with(OfferedWith::Skills) && !tool.is_third_party())
    }

    /// The names of all tools, offered or not.
    pub fn names(&self) -> Vec<&str> {
        self.all().map(RegisteredTool::name).collect()
    }

    /// The tools that `model` is offered, as a session logs them. A user who is there can be asked
    /// for a host, or anything.
    pub fn for_model(&self, model: &Model, has_user: bool) -> Vec<Tool> {
        let declared = self.all().filter(|tool| {
            let is_fetch = tool.is_offered_with(OfferedWith::Net) && !tool.is_third_party();
            (tool.is_offered && !tool.is_deferred) || (has_user && (is_fetch || tool.is_own(ASK)))
        });
        let mut tools: Vec<Tool> = Vec::new();
        let mut introduced = HashSet::new();
        for usual in declared {
            let chosen = self.stand_in_for(usual, model).unwrap_or(usual);
            if tools.iter().any(|tool| tool.name == chosen.name()) {
                continue;
            }
            let mut tool = chosen.whole().clone();
            if let Some(text) = chosen.source.runner.instructions()
                && introduced.insert(Arc::as_ptr(&chosen.source))
            {
                tool.description += &format!("\n\n{text}");
            }
            // Only a call whose `reads` is certain may run again after a crash.
            if !chosen.source.runner.enforces_effects() {
                tool.effect = Effect::Acts;
            }
            let freeform = tool.traits.freeform.take();
            tool.traits = Traits::default();
            tool.traits.freeform = freeform;
            tools.push(tool);
        }
        tools
    }

    fn stand_in_for(&self, usual: &RegisteredTool, model: &Model) -> Option<&RegisteredTool> {
        self.all().find(|other| {
            let is_wanted = other.is_offered
                || (model.prefers_patches && other.is_offered_with(OfferedWith::Patches));
            is_wanted && other.replaces().as_deref() == Some(usual.name())
        })
    }

    /// Which tools' old results and arguments may give way to stubs.
    pub fn clearing_rules(&self) -> ClearingRules {
        let mut rules = ClearingRules {
            has_job: self.all().any(|tool| tool.is_own(JOB)),
            ..ClearingRules::default()
        };
        for RegisteredTool { tool, .. } in self.all() {
            let names = match tool.effect {
                _ if tool.traits.offered_with == Some(OfferedWith::Skills) => &mut rules.kept,
                _ if tool.name == ASK => continue,
                Effect::Reads => &mut rules.repeatable,
                // Only of these is it known that their text ends up in a file.
                Effect::Edits if matches!(tool.traits.show, Show::Diff { .. } | Show::Patch(_)) => {
                    &mut rules.edits
                }
                _ => continue,
            };
            names.insert(tool.name.clone());
        }
        rules
    }
}

/// A third party's tool takes its name from one of Tidecell's own, so that a new built-in tool
/// never hides it.
pub(crate) fn list_tools(
    sources: &[Arc<RegisteredSource>],
    skills: &[Skill],
) -> Result<Vec<RegisteredTool>> {
    let mut tools = Vec::new();
    let mut third_party_names = HashSet::new();
    for source in sources {
        let policy = source.policy();
        for tool in source.runner.outlines() {
            if source.runner.is_third_party() {
                let is_new = third_party_names.insert(fold_name(&tool.name));
                // Two plugins' names were told apart when the second was installed.
                ensure!(
                    is_new || source.plugin().is_some(),
                    UsageError::new(format!(
                        "there are two tools named `{}`. Rename one",
                        tool.name
                    ))
                );
            }
            let is_offered = match tool.traits.offered_with {
                Some(OfferedWith::Net) => !policy.net.is_empty(),
                Some(OfferedWith::Skills) => !skills.is_empty(),
                Some(_) => false,
                None => source.runner.is_usable(&policy),
            };
            tools.push(RegisteredTool::new(tool, source.clone(), is_offered));
        }
    }
    let is_taken = |name: &str| third_party_names.contains(&fold_name(name));
    tools.retain(|tool| {
        let has_lost_its_place =
            is_taken(tool.name()) || tool.replaces().is_some_and(|name| is_taken(&name));
        tool.is_third_party() || !has_lost_its_place
    });
    Ok(tools)
}

pub(crate) fn has_tool(tools: &[RegisteredTool], name: &str) -> bool {
    tools.iter().any(|tool| same_name(tool.name(), name))
}

/// Puts the installed plugins' tools behind `find_tools` if declaring them would take more than
/// `most_tokens`.
fn defer_if_many(tools: &mut [RegisteredTool], most_tokens: u64) {
    let Some(finder_position) = tools.iter().position(|tool| tool.is_own(FIND_TOOLS)) else {
        return;
    };
    // The finder knows only the tools that are left, so each list has its own.
    let mut finder = ToolFinder::default();
    if are_many(tools, most_tokens) {
        for tool in tools.iter_mut() {
            if let Some(plugin) = deferrable_plugin(tool) {
                finder.add(plugin, &tool.source.runner, tool.name());
                tool.is_deferred = true;
            }
            tool.is_offered |= tool.is_offered_with(OfferedWith::ManyTools);
        }
    }
    let slot = &mut tools[finder_position];
    if let Some(tool) = finder.tools().pop() {
        let source = RegisteredSource::new(Arc::new(finder), slot.source.policy());
        *slot = RegisteredTool::new(tool, source, slot.is_offered);
    }
}

fn deferrable_plugin(tool: &RegisteredTool) -> Option<&str> {
    let plugin = tool.source.plugin()?;
    (tool.is_offered && tool.is_third_party()).then(|| plugin.name())
}

/// It stops at the limit, as reading a server's schemas takes time.
fn are_many(tools: &[RegisteredTool], most_tokens: u64) -> bool {
    let mut tokens = 0;
    let mut introduced = HashSet::new();
    for registered in tools
        .iter()
        .filter(|tool| deferrable_plugin(tool).is_some())
    {
        let tool = registered.whole();
        tokens += text_tokens(&format!(
            "{}{}{}",
            tool.name, tool.description, tool.input_schema
        ));
        if introduced.insert(Arc::as_ptr(&registered.source)) {
            tokens += text_tokens(&registered.source.runner.instructions().unwrap_or_default());
        }
        if tokens > most_tokens {
            return true;
        }
    }
    false
}
