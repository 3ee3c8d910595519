//! The tools of a toolbox, each with its source and that source's policy.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use tokio::runtime::Handle;

use super::arguments::ArgumentChecker;
use super::named_agents::NamedAgent;
use super::recipe::{PluginGrant, Recipe};
use super::server::ServerSource;
use super::skills::Skill;
use super::source::ToolSource;
use super::wasm::WasmSource;
use super::workspace::Workspace;
use crate::agent::ClearingRules;
use crate::config::Config;
use crate::event::{Effect, Model, OfferedWith, Show, Tool, Traits};
use crate::grant::{Grant, Permission};
use crate::home::Home;
use crate::plugin::{Export, Plugin, Plugins, fold_name};
use crate::sandbox::capability::process::{CommandLimit, Confinement};
use crate::sandbox::policy::{BasePolicy, Policy, Scope};
use crate::sync::lock;

/// The tools of one workspace, each with its grants. Clones share everything.
#[derive(Clone)]
pub struct Toolbox(pub(super) Arc<Registry>);

pub(super) struct Registry {
    pub recipe: Recipe,
    pub installed: Plugins,
    /// Of the installed plugins, when they were read.
    pub revision: Option<SystemTime>,
    pub workspace: Arc<Workspace>,
    pub base: Arc<BasePolicy>,
    pub sources: Vec<Arc<RegisteredSource>>,
    /// The built-in plugin that runs commands, for hooks. It is here even if its tools are not.
    pub commands: Option<Arc<RegisteredSource>>,
    pub tools: Vec<RegisteredTool>,
    /// Where each folded name is in `tools`.
    pub index: HashMap<String, usize>,
    pub skills: Vec<Skill>,
    pub named_agents: Vec<NamedAgent>,
    pub warnings: Vec<String>,
    /// What [`Toolbox::allow`] has given.
    pub allowed: Arc<Mutex<Vec<PluginGrant>>>,
    /// For read-only subagents, once there has been one.
    pub read_only_twin: Arc<Mutex<Option<Toolbox>>>,
}

pub(super) struct RegisteredSource {
    pub runner: Arc<dyn ToolSource>,
    pub origin: Origin,
    pub policy: Mutex<Arc<Policy>>,
    /// Of its policy's troubles, at its first call.
    pub warned: std::sync::Once,
}

pub(super) enum Origin {
    /// The sandbox holds its tools to their effects and grants.
    Plugin(Arc<WasmSource>),
    Server(Arc<ServerSource>),
    Tidecell,
    /// The `agent` tool, which its caller runs.
    Subagents,
    /// Nothing checks what its tools do.
    Embedder,
}

pub(super) struct RegisteredTool {
    /// A server's may lack its schema, which [`whole`](Self::whole) reads.
    pub tool: Tool,
    pub source: Arc<RegisteredSource>,
    /// One that could only fail is not offered. Calling it anyway says what it lacks.
    pub is_offered: bool,
    /// Whether a model must find it first.
    pub is_deferred: bool,
    pub checker: ArgumentChecker,
    pub whole: std::sync::OnceLock<Box<Tool>>,
}

impl RegisteredSource {
    pub fn new(runner: Arc<dyn ToolSource>, origin: Origin, policy: Arc<Policy>) -> Self {
        Self { runner, origin, policy: Mutex::new(policy), warned: std::sync::Once::new() }
    }

    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    pub fn wasm(&self) -> Option<&Arc<WasmSource>> {
        if let Origin::Plugin(wasm) = &self.origin { Some(wasm) } else { None }
    }

    pub fn plugin(&self) -> Option<&Plugin> {
        match &self.origin {
            Origin::Plugin(wasm) => Some(&wasm.plugin),
            Origin::Server(server) => Some(&server.plugin),
            Origin::Tidecell | Origin::Subagents | Origin::Embedder => None,
        }
    }
}

impl RegisteredTool {
    pub fn whole(&self) -> &Tool {
        let Origin::Server(server) = &self.source.origin else { return &self.tool };
        self.whole.get_or_init(|| {
            let schema = server.plugin.export(&self.tool.name).map(|export| export.whole_tool().input_schema);
            Box::new(Tool { input_schema: schema.unwrap_or_default(), ..self.tool.clone() })
        })
    }

    /// The full name of the tool that it stands in for. A plugin can name only its own.
    pub fn replaces(&self) -> Option<String> {
        let name = self.tool.traits.replaces.as_ref()?;
        Some(match self.source.plugin().filter(|plugin| !plugin.is_builtin()) {
            Some(plugin) => format!("{}_{name}", plugin.name()),
            None => name.clone(),
        })
    }

    /// The effect by which its calls are ordered. Nothing waits for one that cannot touch a file.
    pub fn ordering(&self, policy: &Policy) -> Effect {
        let is_plugin = self.source.wasm().is_some();
        match self.tool.effect {
            _ if !self.tool.traits.files => Effect::Acts,
            Effect::Edits if is_plugin && !policy.may_write() => Effect::Acts,
            Effect::Reads if is_plugin && !policy.may_read() => Effect::Acts,
            effect => effect,
        }
    }

    pub fn scope(&self, policy: &Policy) -> Scope {
        let Tool { effect, traits, .. } = &self.tool;
        let limits = match self.source.origin {
            Origin::Plugin(_) | Origin::Server(_) => policy.limits_for(&traits.limits),
            Origin::Tidecell | Origin::Subagents | Origin::Embedder => {
                traits.limits.clone().overridden_by(&policy.user_limits)
            }
        };
        Scope { effect: *effect, uses_files: traits.files, is_awaited: self.ordering(policy) == Effect::Edits, limits }
    }
}

impl Toolbox {
    /// The tools that a model is offered. If there are many, it must find the plugins' ones first.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.offered().map(RegisteredTool::whole)
    }

    /// The plugins behind the tools.
    pub fn plugins(&self) -> impl Iterator<Item = &Plugin> {
        // The one that only stands by for many tools is behind none until then.
        let stands_by = |plugin: &Plugin| {
            let is_for_many = |own: &Export| own.tool.traits.offered_with == Some(OfferedWith::ManyTools);
            plugin.is_builtin()
                && plugin.manifest.tools.iter().all(is_for_many)
                && !self.0.tools.iter().any(|own| own.is_deferred)
        };
        self.0.sources.iter().filter_map(|source| source.plugin()).filter(move |plugin| !stands_by(plugin))
    }

    /// The plugin that provides a tool.
    pub fn plugin_of(&self, tool: &str) -> Option<&Plugin> {
        self.find(tool)?.source.plugin()
    }

    /// Whether a tool's calls go to [workers](crate::ToolboxBuilder::workers).
    pub fn runs_on_workers(&self, tool: &str) -> bool {
        self.0.recipe.workers.as_ref().and_then(|_| self.find(tool)).is_some_and(|RegisteredTool { source, .. }| {
            source.plugin().is_some_and(|plugin| self.0.recipe.workers_for(plugin).is_some())
                && !source.policy().grants.iter().any(Grant::is_local)
        })
    }

    /// The workspace's real path.
    pub fn workspace(&self) -> &Path {
        &self.0.base.workspace
    }

    /// What was left out, and why: a broken plugin, a grant that cannot apply here, a malformed skill.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Gives a plugin one more grant, at once. Nothing is stored.
    /// The built-in plugins share their grants. A secret that the plugin lacks can be granted only while building.
    pub fn allow(&self, plugin: &str, grant: &Grant) -> Result<()> {
        let named = self.source_named(plugin).with_context(|| format!("there is no plugin `{plugin}`"))?;
        if let Permission::Secret { name, .. } = &grant.0 {
            ensure!(
                named.policy().secrets.iter().any(|known| known.name == *name),
                "{grant} must be granted from the start, so that no tool's output can show it"
            );
        }
        let is_shared = named.policy().is_builtin;
        for source in &self.0.sources {
            let mut policy = lock(&source.policy);
            if Arc::ptr_eq(source, named) || (is_shared && policy.is_builtin) {
                *policy = policy.extended(grant)?;
            }
        }
        lock(&self.0.allowed).push(((!is_shared).then(|| plugin.into()), grant.clone()));
        lock(&self.0.read_only_twin).as_ref().map_or(Ok(()), |twin| twin.allow(plugin, grant))
    }

    /// Whether a plugin has been installed, changed or removed since this was built.
    pub fn is_stale(&self) -> bool {
        self.0.installed.revision() != self.0.revision
    }

    /// How the built-in tools' commands are confined here. `None` if none runs commands, or they are unconfined.
    pub async fn confinement(&self) -> Option<Confinement> {
        let source = &self.find(self.command_tools().first()?)?.source;
        let (confiner, policy) = (source.wasm()?.confiner.clone(), source.policy());
        if !policy.runs_confined_commands() {
            return None;
        }
        self.runtime().spawn(async move { confiner.confinement(&policy).await }).await.ok()
    }

    /// The limits on each of the built-in tools' commands. Empty if none runs commands.
    pub fn command_limits(&self) -> Vec<CommandLimit> {
        let tool = self.command_tools().first().and_then(|tool| self.find(tool));
        tool.map(|tool| CommandLimit::all(&tool.scope(&tool.source.policy()).limits)).unwrap_or_default()
    }

    /// Starts to get tools ready, so that their first calls need not wait. Awaiting that is optional.
    pub fn warm(&self, tools: &[&str]) -> impl Future<Output = ()> + use<> {
        let mut tasks = Vec::new();
        // A failure is reported by the call that meets it.
        for RegisteredTool { source, .. } in tools.iter().filter_map(|tool| self.find(tool)) {
            let Some(wasm) = source.wasm().cloned() else { continue };
            let (confiner, policy) = (wasm.confiner.clone(), source.policy());
            tasks.push(self.runtime().spawn(async move { drop(wasm.component().await) }));
            if policy.runs_confined_commands() {
                tasks.push(self.runtime().spawn(async move { drop(confiner.confinement(&policy).await) }));
            }
        }
        async { drop(futures_util::future::join_all(tasks).await) }
    }

    /// The built-in tools that run commands. Each takes a `command`.
    pub fn command_tools(&self) -> Vec<&str> {
        let runs_commands = |registered: &&RegisteredTool| {
            let policy = registered.source.policy();
            registered.tool.effect == Effect::Acts && policy.is_builtin && policy.process
        };
        self.offered().filter(runs_commands).map(|registered| &*registered.tool.name).collect()
    }

    /// The tools that `model` is offered, as a session logs them.
    /// Only a call whose `reads` is certain may run again after a crash.
    pub(crate) fn tools_for(&self, model: &Model) -> Vec<Tool> {
        let stands_in = |other: &RegisteredTool, name: &str| {
            let is_wanted = other.is_offered
                || (model.prefers_patches && other.tool.traits.offered_with == Some(OfferedWith::Patches));
            is_wanted && other.replaces().is_some_and(|replaced| replaced == name)
        };
        let mut tools: Vec<Tool> = Vec::new();
        for usual in self.declared() {
            let chosen = self.0.tools.iter().find(|other| stands_in(other, &usual.tool.name)).unwrap_or(usual);
            let (tool, source) = (chosen.whole(), &chosen.source);
            if tools.iter().all(|other| other.name != tool.name) {
                let effect = if matches!(source.origin, Origin::Embedder) { Effect::Acts } else { tool.effect };
                let traits = Traits { freeform: tool.traits.freeform.clone(), ..Traits::default() };
                tools.push(Tool { effect, traits, ..tool.clone() });
            }
        }
        tools
    }

    pub(crate) fn clearing_rules(&self) -> ClearingRules {
        let mut rules = ClearingRules::default();
        for RegisteredTool { tool, source, .. } in &self.0.tools {
            rules.has_job |= matches!(source.origin, Origin::Tidecell) && tool.traits.skips_queue;
            let names = match tool.effect {
                _ if tool.traits.offered_with == Some(OfferedWith::Skills) => &mut rules.kept,
                Effect::Reads => &mut rules.repeatable,
                // Only of these is it known that their text ends up in a file.
                Effect::Edits if matches!(tool.traits.show, Show::Diff { .. } | Show::Patch(_)) => &mut rules.edits,
                _ => continue,
            };
            names.insert(tool.name.clone());
        }
        rules
    }

    pub(super) fn declared(&self) -> impl Iterator<Item = &RegisteredTool> {
        self.offered().filter(|registered| !registered.is_deferred)
    }

    fn offered(&self) -> impl Iterator<Item = &RegisteredTool> {
        self.0.tools.iter().filter(|registered| registered.is_offered)
    }

    pub(super) fn source_named(&self, plugin: &str) -> Option<&Arc<RegisteredSource>> {
        self.0.sources.iter().find(|source| source.policy().plugin == plugin)
    }

    pub(super) fn find(&self, tool: &str) -> Option<&RegisteredTool> {
        let name = fold_name(tool);
        if let Some(&position) = self.0.index.get(&name) {
            return self.0.tools.get(position);
        }
        let mut alike = self.0.tools.iter().filter(|own| fold_name(&own.tool.name).eq_ignore_ascii_case(&name));
        alike.next().filter(|_| alike.next().is_none())
    }

    /// Where calls run.
    pub(super) fn runtime(&self) -> &'static Handle {
        self.0.workspace.sandbox.runtime()
    }

    pub(crate) fn scrub(&self, text: &str) -> String {
        self.0.base.scrubber().scrub(text).into()
    }

    pub(crate) fn policy(&self) -> &BasePolicy {
        &self.0.base
    }

    pub(crate) fn home(&self) -> &Home {
        &self.0.recipe.home
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.recipe.config
    }

    /// The skills, if a built-in tool can load them.
    pub(crate) fn skills(&self) -> &[Skill] {
        let loads_skills = |registered: &RegisteredTool| {
            registered.tool.traits.offered_with == Some(OfferedWith::Skills) && registered.source.policy().is_builtin
        };
        if self.offered().any(loads_skills) { &self.0.skills } else { &[] }
    }
}
