//! `tidecell plugin add` and `import`, and the install of a server's package.

use std::io::{IsTerminal, Write, stdin};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tidecell_runtime::{Grant, ListedServer, McpServer, NeedsSignIn, Plugin, SignInOptions};

use super::consent;
use super::login::sign_in_to_server;
use crate::args::{AddArgs, Allow, ConsentArgs, SignInArgs};
use crate::exit::Exit;
use crate::output::{self, Output};
use crate::setup::Setup;

/// A server may ask for more once it has the first tokens, and must not ask for ever.
const MAX_SIGN_INS: usize = 2;

/// One server on its way in.
pub struct Addition<'a> {
    pub name: String,
    pub server: McpServer,
    pub allowed: Vec<Allow>,
    pub consent: ConsentArgs,
    pub sign_in: &'a SignInArgs,
}

impl Addition<'_> {
    pub async fn install(self, setup: &Setup, output: &mut Output) -> Result<Plugin> {
        let plugins = setup.plugins();
        let Self {
            name,
            server,
            allowed,
            consent,
            sign_in,
        } = self;
        // Grants were given to what came from one source, and no other is started with them.
        let old = plugins
            .get(&name)
            .ok()
            .filter(|old| old.server().is_some_and(|old| server.has_origin_of(old)));
        let mut grants = old.map(|old| old.grants().to_vec()).unwrap_or_default();
        for Allow { grant, .. } in allowed.iter().filter(|allow| allow.is_for(&name)) {
            if !grants.contains(grant) {
                grants.push(grant.clone());
            }
        }
        let mut sign_ins = 0;
        let plugin = loop {
            let bar = ProgressBar::new_spinner().with_message(format!("Trying {name}"));
            bar.enable_steady_tick(std::time::Duration::from_millis(120));
            let fetched = plugins
                .fetch_server(&name, &server, &grants, &setup.args.workspace)
                .await;
            bar.finish_and_clear();
            match fetched {
                Err(error) if error.is::<NeedsSignIn>() && consent.is_unattended => {
                    anyhow::bail!(
                        "{name} needs a sign-in. Install it with `tidecell plugin install`"
                    )
                }
                Err(error) if error.is::<NeedsSignIn>() && sign_ins < MAX_SIGN_INS => sign_ins += 1,
                Err(error) if error.is::<NeedsSignIn>() => {
                    anyhow::bail!("{name} still refuses you after you signed in")
                }
                fetched => break fetched?,
            }
            sign_in_to_server(setup, &server, sign_in).await?;
        };
        consent::install(&plugins, plugin, &allowed, &consent, output)
    }
}

impl SignInArgs {
    pub fn options(&self) -> SignInOptions {
        let mut options = SignInOptions::default();
        options.client_id = self.client_id.clone();
        options.callback_port = self.callback_port;
        options.client_secret = std::env::var("TIDECELL_CLIENT_SECRET").ok();
        options
    }
}

pub async fn add(setup: &Setup, args: AddArgs, output: &mut Output) -> Result<()> {
    let mut server = match &args.url {
        Some(url) => McpServer::remote(url)?,
        None => McpServer::command(&args.command, &std::path::absolute(&setup.args.workspace)?)?,
    };
    for header in &args.header {
        let (name, value) = header
            .split_once(':')
            .context("give a header as NAME: VALUE")?;
        server = server.header(name, value)?;
    }
    let allowed = setup.args.allow.clone();
    Addition {
        name: args.name,
        server,
        allowed,
        consent: ConsentArgs {
            yes: args.yes,
            ..ConsentArgs::default()
        },
        sign_in: &args.sign_in,
    }
    .install(setup, output)
    .await
    .map(drop)
}

/// As in `filesystem`, for `npm:@modelcontextprotocol/server-filesystem@1`.
pub fn name_of_package(package: &str) -> String {
    let spelled = package
        .split_once(':')
        .map_or(package, |(_, spelled)| spelled)
        .trim_start_matches('@');
    let bare = spelled
        .split(['@', '=', '<', '>', '~', '!', '['])
        .next()
        .unwrap_or_default();
    let distinctive_words = |part: &str| {
        let words = part
            .split(['-', '_', '.'])
            .filter(|word| !["mcp", "server"].contains(word));
        Some(words.collect::<Vec<_>>().join("-")).filter(|name| !name.is_empty())
    };
    let name = bare.rsplit('/').find_map(distinctive_words);
    ListedServer::plugin_name(&name.unwrap_or("mcp".into()))
}

pub async fn import(
    setup: &Setup,
    servers: Vec<(String, Result<ListedServer>)>,
    consent: &ConsentArgs,
    output: &mut Output,
) -> Exit {
    let mut exit = Exit::Success;
    for (name, listed) in servers {
        if let Err(error) = import_one(setup, &name, listed, consent, output).await {
            output::error(&format!("{name}: {error:#}"));
            exit = Exit::Failure;
        }
    }
    exit
}

async fn import_one(
    setup: &Setup,
    name: &str,
    listed: Result<ListedServer>,
    consent: &ConsentArgs,
    output: &mut Output,
) -> Result<()> {
    let yes = consent.yes;
    let ListedServer {
        mut server,
        mut grants,
        tokens,
        warnings,
        ..
    } = listed?;
    for warning in &warnings {
        output::warning(&format!("{name}: {warning}"));
    }
    let mut allowed = setup.args.allow.clone();
    allowed.retain(|allow| allow.is_for(name));
    // The file may have come with a repository, and so grants nothing by itself.
    grants.retain(|grant| allowed.iter().all(|allow| allow.grant != *grant));
    if server.is_remote() && !grants.is_empty() {
        let needs: Vec<_> = grants.drain(..).map(|grant| grant.to_string()).collect();
        output::note(
            output::ODD,
            "",
            &format!(
                "{name} would send your variables to {}: {}",
                server.source(),
                needs.join(", ")
            ),
        );
        if !yes {
            consent::ask(&needs)?;
        }
    }
    if !server.is_remote() {
        for grant in &grants {
            output::warning(&format!(
                "{name} wants one of your variables. To give it: tidecell plugin grant {name} \
                 {grant}"
            ));
        }
    }
    for (variable, value) in tokens {
        let prefix = format!("secret:{variable}@");
        let mut host = allowed
            .iter()
            .find_map(|allow| Some(allow.grant.to_string().strip_prefix(&prefix)?.to_owned()));
        if host.is_none() && !yes {
            host = ask_for_host(name, &variable);
        }
        let Some(host) = host else {
            output::warning(&format!(
                "{name} does not get {variable}. Name the host that it is for: --allow \
                 {name}={prefix}HOST"
            ));
            continue;
        };
        allowed.push(Allow {
            plugin: None,
            grant: format!("{prefix}{host}").parse()?,
        });
        if !may_reach(name, &host, &allowed) {
            let scheme = if host.contains(':') { "https://" } else { "" };
            allowed.push(Allow {
                plugin: None,
                grant: format!("net:{scheme}{host}").parse()?,
            });
        }
        if let Some(value) = value {
            server = server.secret(&variable, &value);
        }
    }
    Addition {
        name: name.into(),
        server,
        allowed,
        consent: consent.clone(),
        sign_in: &SignInArgs::default(),
    }
    .install(setup, output)
    .await
    .map(drop)
}

/// Whether `allowed` lets the plugin connect to `host`, by any scheme.
fn may_reach(plugin: &str, host: &str, allowed: &[Allow]) -> bool {
    ["", "http://", "https://"].iter().any(|scheme| {
        let Ok(needed) = format!("net:{scheme}{host}").parse::<Grant>() else {
            return false;
        };
        allowed
            .iter()
            .any(|allow| allow.is_for(plugin) && allow.grant.covers(&needed))
    })
}

fn ask_for_host(plugin: &str, variable: &str) -> Option<String> {
    if !stdin().is_terminal() {
        return None;
    }
    let variable = tidecell_runtime::text::one_line(variable, 80);
    write!(
        std::io::stderr(),
        "Which host is {plugin}'s {variable} for, as in api.github.com? Enter leaves it out: "
    )
    .ok()?;
    let line = stdin().lines().next()?.ok()?;
    let host = line.trim();
    (!host.is_empty()).then(|| host.to_owned())
}
