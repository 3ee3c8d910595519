//! Decides which tools there are. It compiles and runs nothing.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use tidecell_core::error::UsageError;
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::temp::LazyTempFolder;
use tidecell_plugin::agent_files::named_agents::{self, NamedAgent};
use tidecell_plugin::agent_files::skills::{self, Skill};
use tidecell_plugin::{Plugin, Plugins, Project, builtin, check_name, missing_feature, same_name};
use tidecell_policy::BasePolicy;

use super::grants::{self, Grantee};
use super::options::ToolboxOptions;
use super::plugin_sources::PluginSources;
use super::registered::{RegisteredSource, RegisteredTool};
use super::tool_list::{ToolList, list_tools};
use super::toolbox::{Registry, Toolbox};
use super::unmatched;
use crate::pipeline::workspace::Workspace;
use crate::sources::agent_tool::{AGENT, AgentTool, MERGE};
use crate::sources::ask::AskTool;
use crate::sources::embedded::EmbeddedSource;
use crate::sources::find_tools::ToolFinder;
use crate::sources::job::Jobs;
use crate::sources::source::Source;
use crate::sources::wait::WaitTool;

/// A source that is no plugin, and the name that stands where a plugin's would.
type HostSource = (String, Arc<dyn Source>);

/// Tidecell's own sources that are host code. No plugin can have such a name, and so none shares
/// their settings.
fn own_sources(named_agents: &[NamedAgent]) -> Vec<HostSource> {
    vec![
        ("(tidecell)".into(), Arc::new(Jobs)),
        ("(wait)".into(), Arc::new(WaitTool)),
        ("(agent)".into(), Arc::new(AgentTool::new(named_agents))),
        ("(ask)".into(), Arc::new(AskTool)),
        ("(find)".into(), Arc::new(ToolFinder::default())),
    ]
}

/// `older` is what it replaces.
pub(super) fn assemble(mut options: ToolboxOptions, older: Option<&Toolbox>) -> Result<Toolbox> {
    let mut registry = register_sources(&mut options, older)?;
    let mut tools = list_tools(&registry.sources, &registry.skills)?;

    let mut unknown = unmatched::in_options(&options, &registry.sources, &tools);
    if older.is_none() && !unknown.is_empty() {
        bail!(UsageError::new(unknown.remove(0)));
    }
    if options.has_builtins && options.has_installed {
        unknown.extend(unmatched::in_config(&options.config, &tools));
    }
    registry.warnings.extend(unknown);
    registry.warnings.sort();
    registry.warnings.dedup();

    remove_disabled(&options, &mut tools);
    Ok(Toolbox {
        registry: Arc::new(registry),
        tools: Arc::new(ToolList::new(tools, &options.config)),
        options: Arc::new(options),
    })
}

fn register_sources(options: &mut ToolboxOptions, older: Option<&Toolbox>) -> Result<Registry> {
    let mut warnings = Vec::new();
    let installed = Plugins::new(&options.home, &options.user_config);
    let revision = installed.revision();
    let project = match options.project.take() {
        Some(project) => project,
        None => Project::open(&options.home, &options.user_config, &options.workspace)
            .map_err(grants::usage)?,
    };
    let mut plugins = gather_plugins(options, &installed, &mut warnings)?;
    plugins.retain(|plugin| project.offers(plugin));
    let all: Vec<_> = plugins.iter().chain(&options.plugins).collect();
    options.config = options.user_config.clone();
    warnings.extend(project.apply(&mut options.config, &all));
    options.project = Some(project.clone());

    let options = &*options;
    plugins.retain(|plugin| options.is_enabled(plugin.name()));
    for plugin in &options.plugins {
        check_new_name(plugin.name(), plugins.iter().map(Plugin::name))?;
        plugins.push(plugin.clone());
    }
    let is_last_only_for_hooks =
        !options.config.hooks.is_empty() && !plugins.iter().any(runs_commands);
    if is_last_only_for_hooks {
        plugins.extend(Plugin::builtins()?.into_iter().find(runs_commands));
    }
    let embedded = gather_embedded_sources(options, &plugins)?;

    let grantees = plugins
        .iter()
        .map(Grantee::plugin)
        .chain(embedded.iter().map(|(name, _)| Grantee::host(name)));
    let base = Arc::new(grants::base_policy(options, &project, grantees)?);
    if !base.hidden.is_empty() {
        // A skill may be a hidden file's second name.
        base.hidden.find(&[base.project().into()]);
    }
    let mut skills = Vec::new();
    let mut named_agents = Vec::new();
    let mut hosted = Vec::new();
    if options.has_builtins {
        skills = skills::find(&base, &mut warnings);
        named_agents = named_agents::find(&base, &mut warnings);
        hosted = own_sources(&named_agents);
    }
    hosted.extend(embedded);
    let workspace = Workspace::open(&base.workspace, &options.config.host)?;
    if workspace.limits != options.config.host {
        warnings.push(
            "this process has the workspace open with other [host] limits, which stay in force"
                .into(),
        );
    }

    let mut plugin_sources = PluginSources {
        options,
        older,
        base: &base,
        workspace: &workspace,
        skills: &skills,
        loader: Arc::new(installed.loader()?),
        builtin_tmp: None,
    };
    let mut sources = Vec::new();
    for plugin in plugins {
        // Only now, so that its secrets are kept from the other tools.
        if cfg!(not(feature = "mcp")) && plugin.server().is_some() {
            let why = missing_feature("an MCP server", "mcp");
            warnings.push(format!("{} is left out: {why}", plugin.name()));
            continue;
        }
        sources.push(plugin_sources.make(plugin, &mut warnings)?);
    }
    let commands = sources
        .iter()
        .find(|source| source.plugin().is_some_and(runs_commands))
        .cloned();
    if is_last_only_for_hooks {
        sources.pop();
    }
    for (name, runner) in hosted {
        let tmp = Arc::new(LazyTempFolder::default());
        let mut policy = grants::policy(
            options,
            Grantee::host(&name),
            &base,
            tmp,
            &skills,
            &mut warnings,
        )?;
        if runner.starts_subagents() {
            // The config file's limits are meant for each of a subagent's calls.
            policy.user_limits = options.limits.clone();
            policy.is_configurable = false;
        }
        sources.push(RegisteredSource::new(runner, Arc::new(policy)));
    }

    if !base.hidden.is_empty() {
        let roots = granted_roots(&base, &sources);
        // Guests are kept from the links and second names that this finds.
        base.hidden.find(&roots);
        warnings.extend(unmatched::hidden_globs(options, &base, &roots)?);
    }
    Ok(Registry {
        installed,
        project,
        revision,
        workspace,
        base,
        sources,
        commands,
        skills: skills.into_iter().filter(Skill::is_for_model).collect(),
        named_agents,
        warnings,
        session_grants: Mutex::new(options.session_grants.clone()),
        read_only_twin: Mutex::default(),
        in_worktrees: Mutex::default(),
    })
}

fn runs_commands(plugin: &Plugin) -> bool {
    plugin.is_builtin() && plugin.needs().contains(&Grant(Permission::Process))
}

fn gather_plugins(
    options: &ToolboxOptions,
    installed: &Plugins,
    warnings: &mut Vec<String>,
) -> Result<Vec<Plugin>> {
    let mut plugins = if options.has_builtins {
        Plugin::builtins()?
    } else {
        Vec::new()
    };
    if options.has_installed {
        for plugin in installed.list() {
            match plugin.and_then(|plugin| plugin.check_present().map(|()| plugin)) {
                Ok(plugin) => plugins.push(plugin),
                Err(error) => warnings.push(format!("{error:#}")),
            }
        }
        for name in options.user_config.plugins.keys() {
            let is_known = builtin::has(name)
                || plugins
                    .iter()
                    .chain(&options.plugins)
                    .any(|plugin| same_name(plugin.name(), name))
                || options
                    .sources
                    .iter()
                    .any(|(source, _)| same_name(source, name));
            if !is_known {
                warnings.push(format!(
                    "the config file has [plugins.{name}], and no such plugin is installed"
                ));
            }
        }
    }
    Ok(plugins)
}

fn gather_embedded_sources(
    options: &ToolboxOptions,
    plugins: &[Plugin],
) -> Result<Vec<HostSource>> {
    let mut sources: Vec<HostSource> = Vec::new();
    for (name, source) in options
        .sources
        .iter()
        .filter(|(name, _)| options.is_enabled(name))
    {
        let earlier = sources.iter().map(|(name, _)| name.as_str());
        check_new_name(name, plugins.iter().map(Plugin::name).chain(earlier))?;
        sources.push((name.clone(), Arc::new(EmbeddedSource::new(source.clone())?)));
    }
    Ok(sources)
}

fn check_new_name<'a>(name: &str, mut taken: impl Iterator<Item = &'a str>) -> Result<()> {
    check_name(name, "a plugin")?;
    ensure!(
        !taken.any(|other| same_name(other, name)),
        UsageError::new(format!("there are two plugins named `{name}`. Rename one"))
    );
    Ok(())
}

/// The workspace, and the paths that any confined source may reach.
fn granted_roots(base: &BasePolicy, sources: &[Arc<RegisteredSource>]) -> Vec<PathBuf> {
    let mut roots = BTreeSet::from([base.workspace.clone()]);
    for source in sources {
        let policy = source.policy();
        if !policy.unconfined {
            roots.extend(policy.host_paths().map(|granted| granted.path.clone()));
        }
    }
    roots.into_iter().collect()
}

/// A tool that stands in for a disabled one goes too.
fn remove_disabled(options: &ToolboxOptions, tools: &mut Vec<RegisteredTool>) {
    for name in options
        .disabled
        .iter()
        .chain(&options.config.disabled_tools)
    {
        tools.retain(|tool| {
            !same_name(name, tool.name())
                && tool.replaces().is_none_or(|other| !same_name(name, &other))
        });
    }
    if !tools.iter().any(|tool| tool.is_own(AGENT)) {
        tools.retain(|tool| !tool.is_own(MERGE));
    }
}
