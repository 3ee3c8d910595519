//! `tidecell plugin`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tidecell_runtime::text::one_line;
use tidecell_runtime::{Grant, Language, ListedServer, Plugin, Plugins, SigningKey, UsageError};

use super::install::{self, Install, update};
use super::{consent, project, servers};
use crate::args::{ConsentArgs, PluginCommand};
use crate::exit::Exit;
use crate::formatting;
use crate::output::{self, Output};
use crate::setup::Setup;

pub async fn run(setup: &Setup, command: PluginCommand, output: &mut Output) -> Result<Exit> {
    let plugins = &setup.plugins();
    match command {
        PluginCommand::Install {
            source,
            name,
            consent,
            args,
        } => {
            Install {
                source,
                name,
                consent,
                args,
                ..Install::default()
            }
            .run(setup, output)
            .await?;
        }
        PluginCommand::Add(args) => servers::add(setup, args, output).await?,
        PluginCommand::Import { file, yes } => {
            let listed = ListedServer::read_file(&file, &setup.args.workspace)?;
            let consent = ConsentArgs {
                yes,
                ..ConsentArgs::default()
            };
            return Ok(servers::import(setup, listed, &consent, output).await);
        }
        PluginCommand::Sync => return project::sync(setup, output).await,
        PluginCommand::Search { words } => install::search(plugins, &words, output).await?,
        PluginCommand::List => list(plugins, output)?,
        PluginCommand::Show { plugin } => {
            let plugin = find(setup, &plugin).await?;
            output.either(&plugin, &consent::describe(&plugin))?;
        }
        PluginCommand::Log { name } => log(plugins, &name, output)?,
        PluginCommand::Update {
            name: Some(name),
            consent,
        } => {
            update(setup, &plugins.get(&name)?, &consent, output).await?;
        }
        PluginCommand::Update {
            name: None,
            consent,
        } => return update_all(setup, &consent, output).await,
        PluginCommand::Remove { name } => {
            plugins.remove(&name)?;
            output.either(&json!({ "removed": name }), &format!("{name} is removed."))?;
        }
        PluginCommand::Grant { name, grants } => {
            let plugin = plugins.change(&name, |plugin| {
                for grant in grants {
                    plugin.grant(grant);
                }
                Ok(())
            })?;
            output.either(
                &plugin,
                &format!("{name} now has: {}", formatting::grants(plugin.grants())),
            )?;
        }
        PluginCommand::Revoke { name, grants } => {
            let plugin = plugins.change(&name, |plugin| {
                for grant in &grants {
                    revoke(plugin, grant)?;
                }
                Ok(())
            })?;
            output.either(
                &plugin,
                &format!("{name} now has: {}", formatting::grants(plugin.grants())),
            )?;
        }
        PluginCommand::New { name, lang } => {
            let folder = setup.args.workspace.join(&name);
            lang.scaffold(&folder)?;
            let next = format!(
                "Created {0}. Next:\n  cd {0}\n  tidecell plugin install .",
                name.display()
            );
            output.either(&json!({ "created": folder }), &next)?;
        }
        PluginCommand::Build { folder } => {
            let folder = setup.args.workspace.join(folder.unwrap_or_default());
            let missing = || {
                format!(
                    "{} holds no plugin project. `tidecell plugin new NAME` writes one",
                    folder.display()
                )
            };
            let component = Language::of(&folder)
                .with_context(missing)?
                .build(&folder)?;
            output.either(
                &json!({ "component": component }),
                &component.display().to_string(),
            )?;
        }
        PluginCommand::Push {
            plugin,
            reference,
            sign,
        } => {
            let password = || {
                Ok(std::env::var("TIDECELL_KEY_PASSWORD")
                    .or_else(|_| rpassword::prompt_password("The key's password: "))?)
            };
            let key = sign
                .map(|file| SigningKey::read(&file, password))
                .transpose()?;
            let pinned = plugins
                .push(&find(setup, &plugin).await?, &reference, key.as_ref())
                .await?;
            output.either(&json!({ "reference": pinned }), &pinned)?;
        }
    }
    Ok(Exit::Success)
}

/// An installed plugin, or one at a source.
async fn find(setup: &Setup, text: &str) -> Result<Plugin> {
    let is_source = text.contains(['/', ':']) || Path::new(text).extension().is_some();
    if is_source {
        install::fetch(setup, text, &ConsentArgs::default(), &[]).await
    } else {
        setup.plugins().get(text)
    }
}

fn revoke(plugin: &mut Plugin, grant: &Grant) -> Result<()> {
    let had = formatting::grants(plugin.grants());
    let is_gone = plugin.revoke(grant);
    if let Some(wider) = plugin.grants().iter().find(|held| held.covers(grant)) {
        bail!("{wider} would still allow {grant}. Revoke that, and then grant what should stay");
    }
    ensure!(
        is_gone,
        "{} has no grant {grant}. It has: {had}",
        plugin.name()
    );
    Ok(())
}

fn installed(plugins: &Plugins) -> Vec<Plugin> {
    plugins
        .list()
        .into_iter()
        .filter_map(|plugin| {
            plugin
                .inspect_err(|error| output::warning(&format!("{error:#}")))
                .ok()
        })
        .collect()
}

fn list(plugins: &Plugins, output: &mut Output) -> Result<()> {
    let plugins = installed(plugins);
    let row = |plugin: &Plugin| {
        let tools = format!("tools: {}", plugin.tools().len());
        let source = plugin.source().unwrap_or_default();
        vec![
            plugin.name().into(),
            plugin.version().into(),
            tools,
            formatting::grants(plugin.grants()),
            source.into(),
        ]
    };
    let table = formatting::table(&plugins.iter().map(row).collect::<Vec<_>>());
    output.either(
        &plugins,
        if plugins.is_empty() {
            "No plugins are installed. See `tidecell plugin install --help`."
        } else {
            &table
        },
    )
}

fn log(plugins: &Plugins, name: &str, output: &mut Output) -> Result<()> {
    let entries = plugins.accesses(name)?;
    let mut lines = Vec::new();
    for in_one_place in entries.chunk_by(|a, b| a.workspace == b.workspace) {
        lines.push(format!("In {}:", one_line(&in_one_place[0].workspace, 400)));
        lines.extend(
            in_one_place
                .iter()
                .map(|entry| format!("  {}  {}", entry.time, entry.access)),
        );
    }
    if lines.is_empty() {
        lines.push(format!("No call of {name} has touched a server or a file."));
    }
    output.either(&entries, &lines.join("\n"))
}

async fn update_all(setup: &Setup, consent: &ConsentArgs, output: &mut Output) -> Result<Exit> {
    if consent.sha256.is_some()
        || consent.key.is_some()
        || !consent.without.is_empty()
        || !setup.args.allow.is_empty()
    {
        bail!(UsageError::new(
            "--sha256, --key, --without and --allow apply to one plugin. Name it"
        ));
    }
    let mut exit = Exit::Success;
    for plugin in installed(&setup.plugins()) {
        if let Err(error) = update(setup, &plugin, consent, output).await {
            output::error(&format!("{}: {error:#}", plugin.name()));
            exit = Exit::Failure;
        }
    }
    Ok(exit)
}
