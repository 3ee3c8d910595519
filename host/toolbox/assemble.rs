//! Decides which tools there are. It compiles and runs nothing.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::agent_tool::AgentTool;
use super::find_tools::ToolFinder;
use super::grants::{self, Grantee};
use super::job::Jobs;
use super::named_agents::{self, NamedAgent};
use super::recipe::Recipe;
use super::registry::{Origin, RegisteredSource, RegisteredTool, Registry, Toolbox};
use super::server::{IDLE_SECONDS, ServerSource};
use super::skills;
use super::source::ToolSource;
use super::tool_list::{defer_if_many, has_tool, is_finder, list_tools, register};
use super::wasm::WasmSource;
use super::workers::WorkerSource;
use super::workspace::Workspace;
use crate::config::Config;
use crate::error::UsageError;
use crate::grant::{Grant, Permission};
use crate::limit::seconds;
use crate::plugin::{Plugin, Plugins, builtin, check_name, fold_name, same_name};
use crate::sandbox::capability::process::LazyConfiner;
use crate::sandbox::policy::{Hidden, Policy};
use crate::temp::LazyTempFolder;

/// `older` is what it replaces.
pub(super) fn assemble(recipe: Recipe, older: Option<&Registry>) -> Result<Toolbox> {
    let mut warnings = Vec::new();
    let installed = Plugins::new(&recipe.home, &recipe.config);
    let revision = installed.revision();
    let mut plugins = gather_plugins(&recipe, &installed, &mut warnings)?;
    let only_for_hooks = !recipe.config.hooks.is_empty() && !plugins.iter().any(runs_commands);
    if only_for_hooks {
        plugins.extend(Plugin::builtins()?.into_iter().find(runs_commands));
    }
    let embedded = gather_embedded_sources(&recipe, &plugins)?;

    let grantees = plugins.iter().map(Grantee::plugin).chain(embedded.iter().map(|(name, ..)| Grantee::host(name)));
    let base = Arc::new(grants::base_policy(&recipe, grantees)?);
    if !base.hidden.is_empty() {
        // A skill may be a hidden file's second name.
        base.hidden.find(&[base.project().into()]);
    }
    let (mut skills, mut named_agents, mut hosted) = (Vec::new(), Vec::new(), Vec::new());
    if recipe.has_builtins {
        skills = skills::find(&base, &mut warnings);
        named_agents = named_agents::find(&base, &mut warnings);
        hosted = own_sources(&named_agents);
    }
    hosted.extend(embedded);
    let workspace = Workspace::open(&base.workspace, &recipe.config.host)?;
    if workspace.limits != recipe.config.host {
        warnings.push("this process has the workspace open with other [host] limits, which stay in force".into());
    }

    let compiler = Arc::new(installed.compiler()?);
    let mut sources = Vec::new();
    let mut shared_tmp = None;
    for plugin in plugins {
        // A read-only subagent could otherwise leave a script in the `/tmp` of its parent.
        let kept = older.filter(|older| older.recipe.read_only == recipe.read_only);
        let kept = kept.and_then(|older| kept_for(&plugin, older));
        let (confiner, own_tmp) = kept.unwrap_or_else(|| (LazyConfiner::default(), Arc::new(LazyTempFolder::new())));
        let tmp = if plugin.is_builtin() { shared_tmp.get_or_insert(own_tmp).clone() } else { own_tmp };
        let policy = grants::policy(&recipe, Grantee::plugin(&plugin), &base, tmp, &skills, &mut warnings)?;
        if let Some(running) = older.and_then(|older| unchanged_server(&plugin, &policy, older)) {
            sources.push(running);
            continue;
        }
        let (runner, origin): (Arc<dyn ToolSource>, _) = if let Some(server) = plugin.server().cloned() {
            let idle =
                recipe.settings(plugin.name()).and_then(|settings| settings.idle_seconds).unwrap_or(IDLE_SECONDS);
            let server = Arc::new(ServerSource::new(plugin, server, &policy, seconds(idle)));
            (server.clone(), Origin::Server(server))
        } else {
            let wasm = Arc::new(WasmSource::new(plugin, confiner, compiler.clone(), workspace.clone()));
            match recipe.workers_for(&wasm.plugin).cloned() {
                Some(workers) => {
                    let settings = recipe.variables(wasm.plugin.name());
                    (Arc::new(WorkerSource { local: wasm.clone(), workers, settings }), Origin::Plugin(wasm))
                }
                None => (wasm.clone(), Origin::Plugin(wasm)),
            }
        };
        sources.push(Arc::new(RegisteredSource::new(runner, origin, Arc::new(policy))));
    }
    let commands = sources.iter().find(|source| source.plugin().is_some_and(runs_commands)).cloned();
    if only_for_hooks {
        sources.pop();
    }
    for (name, runner, origin) in hosted {
        let tmp = Arc::new(LazyTempFolder::new());
        let mut policy = grants::policy(&recipe, Grantee::host(&name), &base, tmp, &skills, &mut warnings)?;
        if let Origin::Subagents = origin {
            // The config file's limits are meant for each of a subagent's calls.
            (policy.user_limits, policy.is_configurable) = (recipe.limits.clone(), false);
        }
        sources.push(Arc::new(RegisteredSource::new(runner, origin, Arc::new(policy))));
    }

    if !base.hidden.is_empty() {
        let policies: Vec<_> = sources.iter().map(|source| source.policy()).collect();
        let granted = policies.iter().filter(|policy| !policy.unconfined).flat_map(|policy| policy.host_paths());
        let roots: BTreeSet<_> = granted.map(|granted| granted.path.clone()).chain([base.workspace.clone()]).collect();
        // Guests are kept from the links and second names that this finds.
        let roots = Vec::from_iter(roots);
        base.hidden.find(&roots);
        // The config file's globs serve every project, and need not match in this one.
        for glob in &recipe.hidden {
            let alone = Hidden::new(std::slice::from_ref(glob), &base.workspace, base.user_home.as_deref())?;
            let is_elsewhere = |stem: &PathBuf| stem.exists() && !roots.iter().any(|root| stem.starts_with(root));
            if !alone.stems().iter().any(is_elsewhere) && alone.find(&roots).is_empty() {
                let rule = "A glob with a slash starts in the workspace, or at / or ~/";
                warnings.push(format!("--hide {} matches nothing yet. {rule}", glob.escape_debug()));
            }
        }
    }

    let mut tools = list_tools(&sources, &skills)?;
    let mut misnamed = misnamed(&recipe, &sources, &tools);
    if older.is_none() && !misnamed.is_empty() {
        bail!(UsageError::new(misnamed.remove(0)));
    }
    warnings.extend(misnamed);
    if recipe.has_builtins && recipe.has_installed {
        warnings.extend(unmatched_config(&recipe.config, &tools));
    }
    remove_disabled(&recipe, &mut tools);
    fill_finder(&recipe, &mut tools);
    warnings.sort();
    warnings.dedup();

    let registry = Registry {
        recipe,
        installed,
        revision,
        workspace,
        base,
        sources,
        commands,
        index: index(&tools),
        tools,
        skills,
        named_agents,
        warnings,
        allowed: Arc::default(),
        read_only_twin: Arc::default(),
    };
    Ok(Toolbox(Arc::new(registry)))
}

/// Where each folded name is in `tools`.
pub(super) fn index(tools: &[RegisteredTool]) -> HashMap<String, usize> {
    let mut index = HashMap::new();
    for (position, registered) in tools.iter().enumerate() {
        index.entry(fold_name(&registered.tool.name)).or_insert(position);
    }
    index
}

fn runs_commands(plugin: &Plugin) -> bool {
    plugin.is_builtin() && plugin.needs().contains(&Grant(Permission::Process))
}

fn gather_plugins(recipe: &Recipe, installed: &Plugins, warnings: &mut Vec<String>) -> Result<Vec<Plugin>> {
    let mut plugins = if recipe.has_builtins { Plugin::builtins()? } else { Vec::new() };
    if recipe.has_installed {
        for plugin in installed.list() {
            match plugin.and_then(|plugin| plugin.check_present().map(|()| plugin)) {
                Ok(plugin) => plugins.push(plugin),
                Err(error) => warnings.push(format!("{error:#}")),
            }
        }
        for name in recipe.config.plugins.keys() {
            let is_known = builtin::has(name)
                || plugins.iter().chain(&recipe.plugins).any(|plugin| same_name(plugin.name(), name))
                || recipe.sources.iter().any(|(source, _)| same_name(source, name));
            if !is_known {
                warnings.push(format!("the config file has [plugins.{name}], and no such plugin is installed"));
            }
        }
    }
    plugins.retain(|plugin| recipe.is_enabled(plugin.name()));
    for plugin in &recipe.plugins {
        check_new_name(plugin.name(), plugins.iter().map(Plugin::name))?;
        plugins.push(plugin.clone());
    }
    Ok(plugins)
}

type HostSource = (String, Arc<dyn ToolSource>, Origin);

/// No plugin can have such a name, and so none shares their settings.
fn own_sources(named_agents: &[NamedAgent]) -> Vec<HostSource> {
    vec![
        ("(tidecell)".into(), Arc::new(Jobs), Origin::Tidecell),
        ("(agent)".into(), Arc::new(AgentTool::new(named_agents)), Origin::Subagents),
        ("(find)".into(), Arc::new(ToolFinder::default()), Origin::Tidecell),
    ]
}

fn gather_embedded_sources(recipe: &Recipe, plugins: &[Plugin]) -> Result<Vec<HostSource>> {
    let mut sources: Vec<HostSource> = Vec::new();
    for (name, source) in recipe.sources.iter().filter(|(name, _)| recipe.is_enabled(name)) {
        check_new_name(name, plugins.iter().map(Plugin::name).chain(sources.iter().map(|(name, ..)| &**name)))?;
        sources.push((name.clone(), source.clone(), Origin::Embedder));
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

/// An unchanged plugin's commands keep their home, `/tmp` and network.
fn kept_for(plugin: &Plugin, older: &Registry) -> Option<(LazyConfiner, Arc<LazyTempFolder>)> {
    let is_same = |old: &Plugin| {
        old.name() == plugin.name() && old.sha256() == plugin.sha256() && old.grants() == plugin.grants()
    };
    let unchanged = older.sources.iter().find(|source| source.plugin().is_some_and(is_same))?;
    Some((unchanged.wasm()?.confiner.clone(), unchanged.policy().tmp.clone()))
}

/// A server goes on running, with its state, unless it or what it may do has changed.
fn unchanged_server(plugin: &Plugin, policy: &Policy, older: &Registry) -> Option<Arc<RegisteredSource>> {
    let server = plugin.server()?;
    let is_same = |old: &Plugin| {
        (old.name(), old.version(), old.sha256(), old.server())
            == (plugin.name(), plugin.version(), plugin.sha256(), Some(server))
    };
    let source = older.sources.iter().find(|source| source.plugin().is_some_and(is_same))?;
    let old = source.policy();
    // One grant may cover another by its text and not on disk, where a link can lead elsewhere.
    let has_same_grants = old.grants.iter().all(|grant| policy.grants.contains(grant))
        && policy.grants.iter().all(|grant| old.grants.contains(grant));
    let is_unchanged =
        has_same_grants && old.base.read_only == policy.base.read_only && old.kept_secrets == policy.kept_secrets;
    is_unchanged.then(|| source.clone())
}

/// It knows only the tools that are left, so it is made anew once those are settled.
pub(super) fn fill_finder(recipe: &Recipe, tools: &mut [RegisteredTool]) {
    let Some(place) = tools.iter().position(is_finder) else { return };
    let runner = Arc::new(defer_if_many(recipe, tools));
    let (policy, is_offered) = (tools[place].source.policy(), tools[place].is_offered);
    if let Some(tool) = runner.tools().pop() {
        tools[place] = register(tool, Arc::new(RegisteredSource::new(runner, Origin::Tidecell, policy)), is_offered);
    }
}

/// What the options name that is not there.
fn misnamed(recipe: &Recipe, sources: &[Arc<RegisteredSource>], tools: &[RegisteredTool]) -> Vec<String> {
    let mut problems = Vec::new();
    for name in recipe.grants.iter().filter_map(|(name, _)| name.as_ref()) {
        if !sources.iter().any(|source| same_name(&source.policy().plugin, name)) {
            problems.push(format!("--allow names `{name}`, and no such plugin is enabled. See `tidecell plugin list`"));
        }
    }
    for name in recipe.disabled.iter().filter(|name| !has_tool(tools, name)) {
        problems.push(format!("there is no tool `{name}` to disable. `tidecell tools` lists them"));
    }
    problems
}

/// What the config file names that is no tool.
fn unmatched_config(config: &Config, tools: &[RegisteredTool]) -> Vec<String> {
    let mut problems = Vec::new();
    for (number, hook) in (1..).zip(&config.hooks) {
        if !tools.iter().any(|own| hook.covers(&own.tool.name)) {
            problems.push(format!(
                "the `tools` of hook {number} in the config file match no tool. `tidecell tools` lists them"
            ));
        }
    }
    for name in config.disabled_tools.iter().filter(|name| !has_tool(tools, name)) {
        problems.push(format!("disabled_tools in the config file names `{name}`, which is no tool"));
    }
    problems
}

fn remove_disabled(recipe: &Recipe, tools: &mut Vec<RegisteredTool>) {
    for name in recipe.disabled.iter().chain(&recipe.config.disabled_tools) {
        tools.retain(|own| {
            !same_name(name, &own.tool.name) && own.replaces().is_none_or(|other| !same_name(name, &other))
        });
    }
}
