//! The tools that can be called, and the manager of their calls.

mod arguments;
mod builder;
mod calls;
mod capture;
mod grants;
mod job;
pub(crate) mod notes;
mod operation;
mod skills;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use tokio::sync::OnceCell;

pub use builder::ToolboxBuilder;
pub use calls::{CallOptions, Calls};

use crate::event::{Call, Effect, EventKind, Events, Outcome, Status, Tool};
use crate::grant::Permission;
use crate::plugin::{Export, Plugin, Plugins, fold_name};
use crate::sandbox::{Access, Confinement, Ground, Program, Sandbox};
use crate::sync::lock;
use crate::{Config, Grant, Home};

/// The tools of one workspace, each with its grants. Clones share everything.
#[derive(Clone)]
pub struct Toolbox(Arc<Registry>);

struct Registry {
    recipe: ToolboxBuilder,
    installed: Plugins,
    /// Of the installed plugins, when they were read.
    revision: Option<SystemTime>,
    sandbox: Arc<Sandbox>,
    ground: Arc<Ground>,
    plugins: Vec<Arc<Loaded>>,
    tools: Vec<Registered>,
    /// Where each folded name is in `tools`.
    index: HashMap<String, usize>,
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
    /// `None` for `job`, which waits for nothing: it may be there to cancel what holds the others up.
    fn ordering(&self) -> Option<Effect> {
        self.component.as_ref().map(|(loaded, _)| loaded.access().ordering(self.tool.effect))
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
    /// The built-in plugins share their grants. A secret can be granted only while building.
    pub fn allow(&self, plugin: &str, grant: &Grant) -> Result<()> {
        ensure!(
            !matches!(grant.0, Permission::Secret { .. }),
            "{grant} must be granted from the start, so that no tool's output can show it"
        );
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

    /// Whether a plugin has been installed, changed or removed since this was built.
    pub fn is_stale(&self) -> bool {
        self.0.installed.revision() != self.0.revision
    }

    /// Builds it again with the plugins that are installed now, and without what [`allow`](Self::allow) gave.
    /// The two share the host's limits. An option that names what is gone becomes a warning.
    pub fn reload(&self) -> Result<Self> {
        self.0.recipe.clone().assemble(Some(&self.0))
    }

    /// Starts an operation manager. Its events end when it is dropped and its calls have stopped.
    pub fn calls(&self, options: CallOptions) -> (Calls, Events) {
        Calls::new(self.clone(), options)
    }

    /// Runs one call to its end. Dropping the future cancels it.
    pub async fn call(&self, tool: &str, arguments: serde_json::Value) -> Outcome {
        let (calls, mut events) = self.calls(CallOptions::for_programs());
        calls.start(Call::new("call", tool, arguments.to_string()));
        while let Some(event) = events.next().await {
            if let EventKind::CallFinished { outcome, .. } = event.kind {
                return outcome;
            }
        }
        Outcome::saying(Status::Interrupted, "The call was lost.")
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
        self.0.tools.get(*self.0.index.get(&fold_name(tool))?)
    }

    pub(crate) fn scrub(&self, text: &str) -> String {
        self.0.ground.scrubber.scrub(text).into()
    }

    pub(crate) fn home(&self) -> &Home {
        &self.0.recipe.home
    }

    pub(crate) fn instructions(&self) -> Option<&str> {
        self.0.recipe.config.instructions.as_deref()
    }

    pub(crate) fn skills(&self) -> &[skills::Skill] {
        if self.tools().any(|tool| tool.name == "skill") { &self.0.skills } else { &[] }
    }
}
