//! The tools that can be called, and the manager of their calls.

mod arguments;
mod builder;
mod calls;
mod capture;
mod job;
pub(crate) mod notes;
mod operation;
mod skills;

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result};
use tokio::sync::OnceCell;

pub use builder::ToolboxBuilder;
pub use calls::Calls;
pub(crate) use calls::Options;

use crate::event::{Call, Effect, EventKind, Events, Outcome, Status, Tool};
use crate::plugin::{Export, Plugin, same_name};
use crate::sandbox::{Access, Confinement, Ground, Program, Sandbox};
use crate::sync::lock;
use crate::{Config, Grant, Home};

/// The tools of one workspace, each with its grants. Clones share everything.
#[derive(Clone)]
pub struct Toolbox(Arc<Registry>);

struct Registry {
    home: Home,
    instructions: Option<String>,
    sandbox: Sandbox,
    ground: Arc<Ground>,
    plugins: Vec<Arc<Loaded>>,
    tools: Vec<Registered>,
    skills: Vec<skills::Skill>,
    warnings: Vec<String>,
}

struct Loaded {
    plugin: Plugin,
    access: Mutex<Arc<Access>>,
    program: OnceCell<Program>,
}

struct Registered {
    tool: Tool,
    /// `None` for `job`, the one tool that is no component.
    component: Option<(Arc<Loaded>, Export)>,
    /// One that could only fail is not offered. Calling it anyway says what it lacks.
    is_offered: bool,
    validator: OnceLock<Option<jsonschema::Validator>>,
}

impl Loaded {
    fn access(&self) -> Arc<Access> {
        lock(&self.access).clone()
    }

    async fn program(&self, sandbox: &Sandbox) -> Result<&Program> {
        let program = self.program.get_or_try_init(|| Box::pin(self.plugin.load(sandbox))).await;
        program.with_context(|| format!("The plugin {} cannot be loaded", self.plugin.name()))
    }
}

impl Registered {
    /// An `edits` call holds others up, so it counts as one only if it can write.
    fn ordering_effect(&self) -> Effect {
        match &self.component {
            Some((loaded, _)) if self.tool.effect == Effect::Edits && !loaded.access().may_write() => Effect::Acts,
            _ => self.tool.effect,
        }
    }
}

impl Toolbox {
    /// Starts with the built-in tools and the plugins that are installed in `home`.
    pub fn builder(home: &Home, config: &Config, workspace: impl AsRef<Path>) -> ToolboxBuilder {
        ToolboxBuilder::new(home, config, workspace.as_ref())
    }

    /// The tools that a model is offered.
    pub fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.0.tools.iter().filter(|registered| registered.is_offered).map(|registered| &registered.tool)
    }

    /// The plugins behind them.
    pub fn plugins(&self) -> impl Iterator<Item = &Plugin> {
        self.0.plugins.iter().map(|loaded| &loaded.plugin)
    }

    /// The plugin that provides a tool.
    pub fn plugin_of(&self, tool: &str) -> Option<&Plugin> {
        Some(&self.find(tool)?.component.as_ref()?.0.plugin)
    }

    /// The workspace's real path.
    pub fn workspace(&self) -> &Path {
        &self.0.ground.workspace
    }

    /// What was left out, and why: a broken plugin, a grant that cannot apply here, a malformed skill.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Gives a plugin one more grant, for the calls that start from now on. Nothing is stored.
    /// The built-in plugins share their grants.
    pub fn allow(&self, plugin: &str, grant: &Grant) -> Result<()> {
        let named = self
            .0
            .plugins
            .iter()
            .find(|loaded| loaded.plugin.name() == plugin)
            .with_context(|| format!("there is no plugin `{plugin}`"))?;
        let shares = |loaded: &&Arc<Loaded>| {
            Arc::ptr_eq(loaded, named) || (loaded.plugin.is_builtin() && named.plugin.is_builtin())
        };
        self.0
            .plugins
            .iter()
            .filter(shares)
            .try_for_each(|loaded| Arc::make_mut(&mut lock(&loaded.access)).allow(grant))
    }

    /// Starts an operation manager. Its events end when it is dropped and its calls have stopped.
    pub fn calls(&self) -> (Calls, Events) {
        Calls::new(self.clone(), Options::default())
    }

    /// Runs one call to its end. Dropping the future cancels it.
    pub async fn call(&self, tool: &str, arguments: serde_json::Value) -> Outcome {
        let (calls, mut events) = Calls::new(self.clone(), Options::for_programs());
        calls.start(Call::new("call", tool, arguments.to_string()));
        while let Some(event) = events.next().await {
            if let EventKind::CallFinished { outcome, .. } = event.kind {
                return outcome;
            }
        }
        Outcome::saying(Status::Interrupted, "The call was lost.")
    }

    /// As [`calls`](Self::calls), for a caller that cannot use `job`: it keeps far more of a long output
    /// in the result, and remembers no call that has ended. To answer sooner, a call that finds no other
    /// running spends its first millisecond or so inside [`Calls::start`].
    pub fn calls_for_programs(&self) -> (Calls, Events) {
        Calls::new(self.clone(), Options { starts_inline: true, ..Options::for_programs() })
    }

    /// How the `shell` tool's commands are confined here. `None` if there is no such tool, or it is unconfined.
    pub async fn confinement(&self) -> Option<Confinement> {
        let access = self.find("shell")?.component.as_ref()?.0.access();
        let probe = async move { if access.is_confined() { Some(access.confinement().await) } else { None } };
        self.0.sandbox.runtime().spawn(probe).await.ok()?
    }

    /// Starts to get tools ready, so that their first calls need not wait. Awaiting that is optional.
    pub fn warm(&self, tools: &[&str]) -> impl Future<Output = ()> + use<> {
        let runtime = self.0.sandbox.runtime();
        let mut tasks = Vec::new();
        // A failure is reported by the call that meets it.
        for (loaded, _) in tools.iter().filter_map(|tool| self.find(tool)?.component.clone()) {
            let (toolbox, access) = (self.clone(), loaded.access());
            tasks.push(runtime.spawn(async move { drop(loaded.program(&toolbox.0.sandbox).await) }));
            tasks.extend(access.is_confined().then(|| runtime.spawn(async move { drop(access.confinement().await) })));
        }
        async { drop(futures_util::future::join_all(tasks).await) }
    }

    fn find(&self, tool: &str) -> Option<&Registered> {
        self.0.tools.iter().find(|registered| same_name(&registered.tool.name, tool))
    }

    pub(crate) fn scrub(&self, text: &str) -> String {
        self.0.ground.scrubber.scrub(text).into()
    }

    pub(crate) fn home(&self) -> &Home {
        &self.0.home
    }

    pub(crate) fn instructions(&self) -> Option<&str> {
        self.0.instructions.as_deref()
    }

    pub(crate) fn skills(&self) -> &[skills::Skill] {
        if self.tools().any(|tool| tool.name == "skill") { &self.0.skills } else { &[] }
    }
}
