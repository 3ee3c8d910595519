//! Turns options and the config file into a toolbox and an agent.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tidecell_runtime::{
    Agent, AgentBuilder, Config, Home, Limit, Plugin, Plugins, Project, Provider, Sessions,
    Toolbox, ToolboxBuilder, UsageError, Workers, Worktrees,
};

use super::args::{AgentArgs, Allow, GlobalArgs};

pub const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
pub const TOUR: &str = "script/tour";
pub const TOUR_PROMPT: &str = "Show me around.";

/// Gets the built-in tools ready. A first compile in the middle of the tour would hide how calls
/// overlap.
pub fn warm_builtins(toolbox: &Toolbox) -> impl Future<Output = ()> + use<> {
    let names = toolbox.tools().map(|tool| &*tool.name);
    let builtin: Vec<_> = names
        .filter(|name| toolbox.plugin_of(name).is_some_and(Plugin::is_builtin))
        .collect();
    toolbox.warm(&builtin)
}

/// Gives a grant at once, and then the same tools anew, as a grant can make one worth offering.
pub fn with_grant(toolbox: &Toolbox, Allow { plugin, grant }: &Allow) -> Result<Toolbox> {
    let builtin = toolbox.plugins().find(|plugin| plugin.is_builtin());
    let plugin = plugin.as_deref().or(builtin.map(|plugin| plugin.name()));
    toolbox.allow(plugin.context("name a plugin, as in NAME=GRANT")?, grant)?;
    toolbox.with_mode(toolbox.mode())
}

#[derive(Clone)]
pub struct Setup {
    pub home: Home,
    pub config: Config,
    pub args: GlobalArgs,
    /// Beside the installed ones.
    pub extra_plugins: Vec<Plugin>,
}

impl Setup {
    pub fn new(args: &GlobalArgs) -> Result<Self> {
        let home = Home::from_env()?;
        Ok(Self {
            config: Config::load(&home)?,
            home,
            args: args.clone(),
            extra_plugins: Vec::new(),
        })
    }

    pub fn plugins(&self) -> Plugins {
        Plugins::new(&self.home, &self.config)
    }

    pub fn project(&self) -> Result<Project> {
        let project = Project::open(&self.home, &self.config, &self.workspace()?);
        Ok(project.map_err(|error| UsageError::new(format!("{error:#}")))?)
    }

    pub fn sessions(&self) -> Sessions {
        Sessions::new(&self.home)
    }

    pub fn toolbox(&self) -> Result<ToolboxBuilder> {
        let args = &self.args;
        let mut builder = Toolbox::builder(&self.home, &self.config, &args.workspace)
            .read_only(args.read_only)
            .unconfined(args.unconfined)
            .leave_running(args.leave_running);
        builder = self
            .extra_plugins
            .iter()
            .cloned()
            .fold(builder, ToolboxBuilder::plugin);
        for glob in &args.hide {
            builder = builder.hide(glob);
        }
        for Allow { plugin, grant } in args.allow.iter().cloned() {
            builder = match plugin {
                Some(plugin) => builder.allow_plugin(plugin, grant),
                None => builder.allow(grant),
            };
        }
        if let Some(seconds) = args.timeout {
            builder = builder.limit(Limit::TimeoutSeconds, seconds);
        }
        if let Some(urls) = &args.workers {
            builder = builder.workers(Workers::new(urls)?);
        }
        Ok(args
            .disable_tool
            .iter()
            .fold(builder, ToolboxBuilder::disable))
    }

    pub fn worktrees(&self) -> Worktrees {
        Worktrees::new(&self.home)
    }

    /// The workspace's real path.
    pub fn workspace(&self) -> Result<PathBuf> {
        let named = &self.args.workspace;
        let real = named.canonicalize().ok().filter(|real| real.is_dir());
        let why = || {
            format!(
                "{} is not a folder. Give -C the folder to work in",
                named.display()
            )
        };
        Ok(real.ok_or_else(|| UsageError::new(why()))?)
    }

    /// Sets `resume` to the whole id of the session that the options ask to go on with.
    pub fn resolve_session(&self, args: &mut AgentArgs) -> Result<()> {
        ensure!(
            args.resume.as_deref() != Some(""),
            UsageError::new(
                "give --resume a session's id or name. `tidecell session list` has them"
            )
        );
        let sessions = self.sessions();
        if std::mem::take(&mut args.continue_latest) {
            args.resume = Some(sessions.latest(&self.workspace()?)?);
        }
        args.resume = args
            .resume
            .as_ref()
            .map(|id| sessions.find(id))
            .transpose()?;
        Ok(())
    }

    /// The model that was named, or else the session's own, the project's or the default one.
    pub fn model(&self, args: &AgentArgs, session: Option<&str>) -> Result<Option<String>> {
        let of_session = match session {
            Some(id) if args.model.is_none() => {
                let session = self.sessions().read(id)?;
                // Or a conversation that was meant for a local server would go to the vendor's.
                if session.had_base_url() && args.base_url.is_none() {
                    bail!(UsageError::new(format!(
                        "this session used --base-url. Give that again with --resume {id}, or name a --model"
                    )));
                }
                session
                    .model()
                    .filter(|model| *model != TOUR)
                    .map(String::from)
            }
            _ => None,
        };
        if let Some(model) = args.model.clone().or(of_session) {
            return Ok(Some(model));
        }
        let of_project = self.project()?.model().map(String::from);
        Ok(of_project.or_else(|| self.config.default_model()))
    }

    /// Connects another model. A URL that was given for one provider must not receive another's
    /// key.
    pub fn switch_model(
        &self,
        args: &mut AgentArgs,
        old: Option<&str>,
        model: &str,
    ) -> Result<Arc<dyn Provider>> {
        let is_same = old.is_none_or(|old| old.split('/').next() == model.split('/').next());
        let base_url = args.base_url.clone().filter(|_| is_same);
        let provider = self.config.provider(model, base_url.as_deref())?;
        ensure!(
            args.max_cost.is_none() || provider.model().has_known_cost(),
            "the price of {model} is unknown, so --max-cost cannot be kept"
        );
        args.base_url = base_url;
        Ok(provider)
    }

    pub fn no_model(&self) -> anyhow::Error {
        anyhow!(
            "no model is connected. Run `tidecell login`, set ANTHROPIC_API_KEY, OPENAI_API_KEY, \
             OPENROUTER_API_KEY or FIREWORKS_API_KEY, or name one with --model PROVIDER/NAME. \
             `tidecell run --model {TOUR}` needs no key"
        )
    }

    /// Gives a subagent the provider of another model than its parent's.
    pub fn subagent_connector(
        &self,
        args: &AgentArgs,
        parents_model: &str,
    ) -> impl Fn(&str) -> Result<Arc<dyn Provider>> + Send + Sync + use<> {
        let setup = self.clone();
        let args = args.clone();
        let parents_model = parents_model.to_owned();
        move |model| setup.switch_model(&mut args.clone(), Some(&parents_model), model)
    }

    pub fn agent(
        &self,
        args: &AgentArgs,
        toolbox: &Toolbox,
        provider: Arc<dyn Provider>,
        session: Option<String>,
    ) -> AgentBuilder {
        let connect = self.subagent_connector(args, &provider.model().name);
        let mut builder = Agent::builder(toolbox, provider)
            .subagent_providers(connect)
            .effort(args.effort.or(self.config.effort()))
            .blocking(args.blocking)
            .keep_results(args.keep_results)
            .max_turns(args.max_turns)
            .max_cost(args.max_cost);
        if let Some(text) = &args.append_system_prompt {
            builder = builder.instructions(text);
        }
        if let Some(session) = session {
            builder = builder.resume(session);
        }
        builder
    }
}
