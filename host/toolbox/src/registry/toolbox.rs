//! The handle of a set of tools.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tidecell_checkpoint::worktree::{NewWorktree, Worktrees};
use tidecell_core::event::{
    Call, Event, EventKind, Events, Input, InputKind, Mode, OfferedWith, Outcome, Tool,
};
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::home::Home;
use tidecell_core::sync::lock;
use tidecell_plugin::agent_files::named_agents::NamedAgent;
use tidecell_plugin::agent_files::named_prompts::{self, NamedPrompt};
use tidecell_plugin::agent_files::skills::Skill;
use tidecell_plugin::config::Config;
use tidecell_plugin::config::hook::HookPoint;
use tidecell_plugin::{Plugin, Plugins, Project};
use tidecell_policy::BasePolicy;
use tidecell_sandbox::capability::process::{CommandLimit, Confinement};
use tokio::runtime::Handle;

use super::assemble::assemble;
use super::builder::ToolboxBuilder;
use super::options::{PluginGrant, ToolboxOptions};
use super::permissions::{self, GivenGrant};
use super::registered::{RegisteredSource, RegisteredTool};
use super::tool_list::ToolList;
use crate::pipeline::calls::Calls;
use crate::pipeline::delegation::Lineage;
use crate::pipeline::operation::lost;
use crate::pipeline::options::CallOptions;
use crate::pipeline::workspace::Workspace;
use crate::sources::source::ToolSource;

/// The tools of one workspace, each with its grants. Clones share everything.
#[derive(Clone)]
pub struct Toolbox {
    pub(crate) registry: Arc<Registry>,
    pub(crate) options: Arc<ToolboxOptions>,
    pub(crate) tools: Arc<ToolList>,
}

/// What a toolbox shares with those of its subagents.
pub(crate) struct Registry {
    pub installed: Plugins,
    pub project: Project,
    /// Of the installed plugins, when they were read.
    pub revision: Option<SystemTime>,
    pub workspace: Arc<Workspace>,
    pub base: Arc<BasePolicy>,
    pub sources: Vec<Arc<RegisteredSource>>,
    /// The built-in plugin that runs commands, for hooks. It is here even if its tools are not.
    pub commands: Option<Arc<RegisteredSource>>,
    pub skills: Vec<Skill>,
    pub named_agents: Vec<NamedAgent>,
    pub warnings: Vec<String>,
    /// What [`Toolbox::allow`] has given, also to the toolboxes that this one was made from.
    pub session_grants: Mutex<Vec<PluginGrant>>,
    /// For read-only subagents, once there has been one.
    pub read_only_twin: Mutex<Option<Toolbox>>,
    /// Those of the subagents that work in worktrees, which later grants reach too.
    pub in_worktrees: Mutex<Vec<Weak<Registry>>>,
}

impl Registry {
    fn allow(&self, plugin: &str, grant: &Grant) -> Result<()> {
        let named = self
            .source_named(plugin)
            .with_context(|| format!("there is no plugin `{plugin}`"))?;
        if let Permission::Secret { name, .. } = &grant.0 {
            ensure!(
                named
                    .policy()
                    .secrets
                    .iter()
                    .any(|known| known.name == *name),
                "{grant} must be granted from the start, so that no tool's output can show it"
            );
        }
        let is_shared = named.policy().is_builtin;
        for source in &self.sources {
            if Arc::ptr_eq(source, named) || (is_shared && source.policy().is_builtin) {
                source.allow(grant)?;
            }
        }
        lock(&self.session_grants).push(((!is_shared).then(|| plugin.into()), grant.clone()));
        for registry in lock(&self.in_worktrees).iter().filter_map(Weak::upgrade) {
            // A worktree refuses a grant through which it could change the project.
            let _ = registry.allow(plugin, grant);
        }
        match &*lock(&self.read_only_twin) {
            Some(twin) => twin.allow(plugin, grant),
            None => Ok(()),
        }
    }

    pub fn source_named(&self, plugin: &str) -> Option<&Arc<RegisteredSource>> {
        self.sources
            .iter()
            .find(|source| source.policy().plugin == plugin)
    }
}

impl Toolbox {
    /// Starts with the built-in tools and the plugins that are installed in `home`. The settings of
    /// the workspace's [`Project`] apply too.
    pub fn builder(home: &Home, config: &Config, workspace: impl AsRef<Path>) -> ToolboxBuilder {
        ToolboxBuilder(ToolboxOptions::new(home, config, workspace.as_ref()))
    }

    /// Starts an operation manager. Its events end when it is dropped and its calls have stopped.
    pub fn calls(&self, options: CallOptions) -> (Calls, Events) {
        let lineage = Lineage::new(&options);
        Calls::new(self, options, lineage, None)
    }

    /// Runs one call to its end. Dropping the future cancels it.
    pub async fn call(&self, tool: &str, arguments: Value) -> Outcome {
        let (calls, mut events) = self.calls(CallOptions::for_programs());
        calls.start(Call::new("call", tool, arguments.to_string()));
        while let Some(event) = events.next().await {
            if let Event {
                parent: None,
                kind: EventKind::CallFinished { outcome, .. },
                ..
            } = event
            {
                return outcome;
            }
        }
        lost()
    }

    /// The tools that a model is offered. If there are many, it must find the plugins' ones first.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.offered().map(RegisteredTool::whole)
    }

    /// The built-in tools that run commands. Each takes a `command`.
    pub fn command_tools(&self) -> Vec<&str> {
        self.tools
            .command_tools()
            .map(RegisteredTool::name)
            .collect()
    }

    /// The plugins behind the tools.
    pub fn plugins(&self) -> impl Iterator<Item = &Plugin> {
        // The one that serves only many tools is behind none until there are many.
        let are_many = self.tools.all().any(|tool| tool.is_deferred);
        let serves_many = |plugin: &Plugin| {
            let mut exports = plugin.manifest.tools.iter();
            plugin.is_builtin()
                && exports
                    .all(|export| export.tool.traits.offered_with == Some(OfferedWith::ManyTools))
        };
        let plugins = self
            .registry
            .sources
            .iter()
            .filter_map(|source| source.plugin());
        plugins.filter(move |plugin| are_many || !serves_many(plugin))
    }

    /// The plugin that provides a tool.
    pub fn plugin_of(&self, tool: &str) -> Option<&Plugin> {
        self.tools.find(tool)?.source.plugin()
    }

    /// Whether a tool's calls go to [workers](ToolboxBuilder::workers).
    pub fn runs_on_workers(&self, tool: &str) -> bool {
        let tool = self
            .options
            .workers
            .as_ref()
            .and_then(|_| self.tools.find(tool));
        tool.is_some_and(|tool| tool.source.runner.runs_on_workers(&tool.source.policy()))
    }

    /// The workspace's real path.
    pub fn workspace(&self) -> &Path {
        &self.registry.base.workspace
    }

    /// Looks at what a worktree of its project would take. A toolbox that is built for that
    /// worktree's workspace cannot change the project itself. It blocks.
    pub fn new_worktree(&self) -> Result<NewWorktree> {
        Worktrees::new(self.home()).survey(self.policy())
    }

    /// What was left out, and why: a broken plugin, a grant that cannot apply here, a malformed
    /// skill.
    pub fn warnings(&self) -> &[String] {
        &self.registry.warnings
    }

    /// How the built-in tools' commands are confined here. `None` if none runs commands, or they
    /// are unconfined.
    pub async fn confinement(&self) -> Option<Confinement> {
        let source = self.tools.command_tools().next()?.source.clone();
        self.runtime().spawn(confinement_of(source)).await.ok()?
    }

    /// The limits on each of the built-in tools' commands. Empty if none runs commands.
    pub fn command_limits(&self) -> Vec<CommandLimit> {
        let Some(tool) = self.tools.command_tools().next() else {
            return Vec::new();
        };
        CommandLimit::all(&tool.scope(&tool.source.policy()).limits)
    }

    /// Starts to get tools ready, so that their first calls need not wait. Awaiting that is
    /// optional.
    pub fn warm(&self, tools: &[&str]) -> impl Future<Output = ()> + use<> {
        let mut tasks = Vec::new();
        for tool in tools.iter().filter_map(|name| self.tools.find(name)) {
            let runner = tool.source.runner.clone();
            tasks.push(self.runtime().spawn(async move { runner.warm().await }));
            let confinement = confinement_of(tool.source.clone());
            tasks.push(self.runtime().spawn(async move { drop(confinement.await) }));
        }
        async { drop(futures_util::future::join_all(tasks).await) }
    }

    /// What a user can run as `/NAME`. It reads the files as they are now.
    pub fn named_prompts(&self) -> Vec<NamedPrompt> {
        named_prompts::find(self.policy())
    }

    /// Turns a message such as `/NAME words` into that prompt. Any other input stays as it is.
    pub fn expand(&self, mut input: Input) -> Result<Input> {
        let InputKind::Message { text, .. } = &mut input.kind else {
            return Ok(input);
        };
        let Some(line) = text.strip_prefix('/').filter(|_| input.typed.is_none()) else {
            return Ok(input);
        };
        let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let prompts = self.named_prompts();
        if let Some(prompt) = prompts.iter().find(|prompt| prompt.is_named(name)) {
            let mut filled = self.scrub(&prompt.fill(arguments.trim())?);
            // If it is stopped, the model must not find the task and take it for its own.
            if prompt.is_delegated() {
                let notice =
                    tidecell_core::prompts::prompt!("review-elsewhere", typed = self.scrub(text));
                input.delegated = Some(std::mem::replace(&mut filled, notice));
            }
            input.typed = Some(std::mem::replace(text, filled));
        }
        Ok(input)
    }

    /// How freely its tools change files.
    pub fn mode(&self) -> Mode {
        self.options.mode
    }

    /// The same tools and grants, in another mode.
    pub fn with_mode(&self, mode: Mode) -> Result<Self> {
        assemble(
            ToolboxOptions {
                mode,
                ..self.current_options()
            },
            Some(self),
        )
    }

    /// The same tools and grants, and those of [one more source](ToolboxBuilder::source). What
    /// either toolbox is [allowed](Self::allow) later does not reach the other.
    pub fn with_source(&self, name: &str, source: Arc<dyn ToolSource>) -> Result<Self> {
        let mut options = self.current_options();
        options.sources.push((name.into(), source));
        assemble(options, Some(self))
    }

    /// Whether a plugin has been installed, changed or removed since this was built.
    pub fn is_stale(&self) -> bool {
        self.registry.installed.revision() != self.registry.revision
    }

    /// Builds it again with the plugins that are installed now, and without what
    /// [`allow`](Self::allow) gave. The two share the host's limits. An option that names what is
    /// gone becomes a warning.
    pub fn reload(&self) -> Result<Self> {
        assemble(
            ToolboxOptions {
                session_grants: Vec::new(),
                ..self.current_options()
            },
            Some(self),
        )
    }

    /// Gives a plugin one more grant, at once. Nothing is stored. The built-in plugins share their
    /// grants. A secret that the plugin lacks can be granted only while building.
    pub fn allow(&self, plugin: &str, grant: &Grant) -> Result<()> {
        self.registry.allow(plugin, grant)
    }

    /// What the user has given in the config file, at a plugin's install, as an option or as an
    /// answer.
    pub fn given_grants(&self) -> Vec<GivenGrant> {
        permissions::given_grants(self)
    }

    /// The same tools without a given grant, which is also removed from where the user has stored it.
    /// Calls that are running keep it.
    pub fn revoke(&self, plugin: Option<&str>, grant: &Grant) -> Result<Self> {
        assemble(permissions::revoke(self, plugin, grant)?, Some(self))
    }

    /// Its options, with all that [`allow`](Self::allow) has given so far.
    pub(crate) fn current_options(&self) -> ToolboxOptions {
        let session_grants = lock(&self.registry.session_grants).clone();
        ToolboxOptions {
            session_grants,
            ..ToolboxOptions::clone(&self.options)
        }
    }

    /// Where calls run.
    pub(crate) fn runtime(&self) -> &Handle {
        &self.registry.workspace.runtime
    }
}

/// What an agent's run needs of its toolbox.
#[doc(hidden)]
impl Toolbox {
    pub fn home(&self) -> &Home {
        &self.options.home
    }

    pub fn config(&self) -> &Config {
        &self.options.config
    }

    pub fn policy(&self) -> &BasePolicy {
        &self.registry.base
    }

    pub fn tool_list(&self) -> &ToolList {
        &self.tools
    }

    /// Gets the tools ready that nearly every task needs, while the model writes its first reply.
    pub fn warm_for_agent(&self) {
        let commands = self.warm(&self.command_tools());
        let file_tools = self.tools.file_tools().filter(|tool| tool.is_offered);
        let runners: Vec<_> = file_tools.map(|tool| tool.source.runner.clone()).collect();
        self.runtime().spawn(async move {
            commands.await;
            for runner in runners {
                runner.warm_in_spare_time().await;
            }
        });
    }

    pub fn scrub(&self, text: &str) -> String {
        self.policy().scrubber().scrub(text).into()
    }

    /// The skills, if a built-in tool can load them.
    pub fn skills(&self) -> &[Skill] {
        if self.tools.can_load_skills() {
            &self.registry.skills
        } else {
            &[]
        }
    }

    pub fn named_agent(&self, name: &str) -> Option<&NamedAgent> {
        self.registry
            .named_agents
            .iter()
            .find(|agent| agent.name == name)
    }

    /// A model that can change nothing cannot mend what they find.
    pub fn has_stop_hooks(&self) -> bool {
        !self.options.read_only
            && self
                .config()
                .hooks
                .iter()
                .any(|hook| hook.on == HookPoint::Stop)
    }

    /// Whether changes to files are recorded for an undo.
    pub fn records_changes(&self) -> bool {
        self.config().checkpoints != Some(false) && !self.options.read_only
    }

    /// The user's files and folders that any of its tools can write.
    pub fn writable_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for source in &self.registry.sources {
            let policy = source.policy();
            paths.extend(
                policy
                    .host_paths()
                    .filter(|granted| granted.writable)
                    .map(|granted| granted.path.clone()),
            );
        }
        paths.retain(|path| path.to_str().is_some());
        paths.sort();
        paths.dedup();
        paths
    }
}

async fn confinement_of(source: Arc<RegisteredSource>) -> Option<Confinement> {
    let policy = source.policy();
    let confiner = source
        .runner
        .confiner()
        .filter(|_| policy.runs_confined_commands())?;
    Some(confiner.confinement(&policy).await)
}
