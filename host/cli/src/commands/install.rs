//! `tidecell plugin install`, `update` and `search`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tidecell_runtime::{FetchOptions, Grant, IndexEntry, McpServer, Plugin, Plugins, UsageError};

use super::consent;
use super::servers::{self, Addition};
use crate::args::{Allow, ConsentArgs, SignInArgs};
use crate::formatting;
use crate::output::{self, Output};
use crate::setup::Setup;

#[derive(Default)]
pub struct Install {
    pub source: String,
    pub name: Option<String>,
    pub consent: ConsentArgs,
    pub args: Vec<String>,
    /// What its index entry asks for, and the user has accepted.
    pub asked: Vec<Grant>,
    /// All that its index entry asks for.
    pub offered: Vec<Grant>,
}

impl Install {
    pub async fn run(mut self, setup: &Setup, output: &mut Output) -> Result<Plugin> {
        let is_name = !self.source.contains(['/', ':', '.']) && !Path::new(&self.source).is_file();
        let server = if is_name {
            self.follow_index(setup, output).await?
        } else if self.source.starts_with("npm:") || self.source.starts_with("pypi:") {
            Some(McpServer::package(&self.source, self.args.clone())?)
        } else {
            None
        };
        let mut allowed = setup.args.allow.clone();
        allowed.extend(self.asked.iter().map(|grant| Allow {
            plugin: None,
            grant: grant.clone(),
        }));
        if let Some(server) = server {
            check_unpinned(&self.consent)?;
            consent::check_refusals(&self.offered, &self.consent)?;
            let name = self
                .name
                .unwrap_or_else(|| servers::name_of_package(&self.source));
            let addition = Addition {
                name,
                server,
                allowed,
                consent: self.consent,
                sign_in: &SignInArgs::default(),
            };
            return addition.install(setup, output).await;
        }
        ensure!(
            self.args.is_empty(),
            UsageError::new("only an MCP server takes arguments after --")
        );
        let mut plugin = fetch(setup, &self.source, &self.consent, &self.asked).await?;
        if let Some(name) = &self.name {
            plugin.rename(name)?;
        }
        consent::check_refusals(&[plugin.needs(), &self.offered].concat(), &self.consent)?;
        // What the user has refused its entry is not asked again.
        self.consent.without.extend(
            self.offered
                .into_iter()
                .filter(|need| !self.asked.contains(need)),
        );
        consent::install(&setup.plugins(), plugin, &allowed, &self.consent, output)
    }

    /// Takes the source from the entry of that name, once the user accepts its grants: a server
    /// starts with those.
    async fn follow_index(
        &mut self,
        setup: &Setup,
        output: &mut Output,
    ) -> Result<Option<McpServer>> {
        let (entries, errors) = setup.plugins().index().await;
        // A later index must not answer for the one that is missing.
        if let Some(error) = errors.into_iter().next() {
            return Err(error);
        }
        let wanted = &self.source;
        let entry = entries
            .into_iter()
            .find(|entry| entry.name.replace('_', "-") == wanted.replace('_', "-"));
        let hint = if Path::new(wanted).is_dir() {
            format!("For the folder, write ./{wanted}")
        } else {
            "See `tidecell plugin search`".into()
        };
        let entry = entry.with_context(|| {
            format!("`{wanted}` is neither a file nor a name in the index. {hint}")
        })?;
        let name = self.name.get_or_insert(entry.name.clone());
        // It states its own needs, for which the user is asked in any case.
        if entry.is_bundled() {
            self.source = entry.source;
            return Ok(None);
        }
        let server = entry.server(&self.args);
        // Grants that were given to another plugin, or to another source under this name, do not
        // count.
        let is_same = |old: &Plugin| match (old.server(), &server) {
            (Some(old), Some(new)) => new.has_origin_of(old),
            _ => old.source() == Some(&entry.source),
        };
        let old = setup.plugins().get(name).ok().filter(is_same);
        let allowed = setup
            .args
            .allow
            .iter()
            .filter(|allow| allow.is_for(name))
            .map(|allow| &allow.grant);
        let given: Vec<_> = allowed
            .chain(old.iter().flat_map(Plugin::grants))
            .cloned()
            .collect();
        self.asked = consent::ask_for_entry(&entry, &given, &self.consent, output)?;

        let IndexEntry {
            source,
            sha256,
            allow,
            ..
        } = entry;
        self.source = source;
        self.offered = allow;
        self.consent.sha256 = self.consent.sha256.take().or(sha256);
        Ok(server)
    }
}

fn check_unpinned(consent: &ConsentArgs) -> Result<()> {
    let is_unpinned = consent.sha256.is_none() && consent.key.is_none();
    ensure!(
        is_unpinned,
        UsageError::new(
            "a server is pinned by its package's version, and not by --sha256 or --key"
        )
    );
    Ok(())
}

/// `grants` are those that it has beside the `--allow` ones.
pub async fn fetch(
    setup: &Setup,
    source: &str,
    consent: &ConsentArgs,
    grants: &[Grant],
) -> Result<Plugin> {
    let mut options = FetchOptions::default();
    options.sha256 = consent.sha256.clone();
    options.key = consent.key.clone();
    options.hide = setup.args.hide.clone();
    options.workspace = Some(setup.args.workspace.clone());
    options.grants = setup
        .args
        .allow
        .iter()
        .map(|allow| &allow.grant)
        .chain(grants)
        .cloned()
        .collect();

    let bar = ProgressBar::new_spinner().with_message(if Path::new(source).is_dir() {
        "Building"
    } else {
        "Compiling"
    });
    let downloading = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes}")?;
    let compiling = bar.style();
    bar.enable_steady_tick(std::time::Duration::from_millis(120));
    let show = |done, total: Option<u64>| {
        bar.set_style(if Some(done) == total {
            compiling.clone()
        } else {
            downloading.clone()
        });
        bar.set_length(total.unwrap_or(done));
        bar.set_position(done);
    };
    let fetched = setup.plugins().fetch_with(source, &options, show).await;
    bar.finish_and_clear();
    fetched
}

pub async fn update(
    setup: &Setup,
    old: &Plugin,
    consent: &ConsentArgs,
    output: &mut Output,
) -> Result<Plugin> {
    let name = old.name();
    let allowed = setup.args.allow.clone();
    let consent = &ConsentArgs {
        projects: old.projects().into(),
        ..consent.clone()
    };
    if let Some(server) = old.server().cloned() {
        check_unpinned(consent)?;
        let addition = Addition {
            name: name.into(),
            server,
            allowed,
            consent: consent.clone(),
            sign_in: &SignInArgs::default(),
        };
        return addition.install(setup, output).await;
    }
    let source = old
        .source()
        .with_context(|| format!("{name} has no source to update from"))?;
    // A build writes there, and whoever can write the workspace can put a link in the folder's
    // place.
    if let Ok(real) = Path::new(source).canonicalize() {
        ensure!(
            !real.is_dir() || real == Path::new(source),
            "{source} now leads to {}. Install that, if you mean it",
            real.display()
        );
    }
    let keeps_pin = old.is_pinned() && consent.sha256.is_none();
    let pin = keeps_pin.then(|| old.sha256().to_owned());
    let key = consent.key.clone().or(old.key().map(Into::into));
    let checks = ConsentArgs {
        sha256: consent.sha256.clone().or(pin.clone()),
        key,
        ..consent.clone()
    };
    let fetched = fetch(setup, source, &checks, old.grants()).await;
    let mut plugin = match pin {
        Some(_) => fetched
            .with_context(|| format!("{name} is pinned, and only a new --sha256 moves the pin"))?,
        None => fetched?,
    };
    plugin.rename(name)?;
    consent::check_refusals(plugin.needs(), consent)?;
    consent::install(&setup.plugins(), plugin, &allowed, consent, output)
}

pub async fn search(plugins: &Plugins, words: &[String], output: &mut Output) -> Result<()> {
    let (mut entries, errors) = plugins.index().await;
    for error in &errors {
        output::warning(&format!("{error:#}"));
    }
    entries.retain(|entry| entry.matches(words));
    let row = |entry: &IndexEntry| {
        vec![
            entry.name.clone(),
            formatting::grants(&entry.allow),
            entry.description.clone(),
        ]
    };
    let table = formatting::table(&entries.iter().map(row).collect::<Vec<_>>());
    output.either(
        &entries,
        if entries.is_empty() {
            "No plugin in the index matches."
        } else {
            &table
        },
    )
}
