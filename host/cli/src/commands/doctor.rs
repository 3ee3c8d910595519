//! `tidecell doctor`: what works on this machine, and how to mend what does not.

use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use tidecell_runtime::{CommandLimit, Config, Confinement, Credentials, Home, Language, Vendor};

use crate::args::GlobalArgs;
use crate::exit::Exit;
use crate::formatting;
use crate::output::Output;
use crate::setup::Setup;

#[derive(Serialize)]
struct Finding {
    name: String,
    ok: bool,
    detail: String,
}

fn finding(name: impl Into<String>, detail: Result<String, String>) -> Finding {
    Finding {
        name: name.into(),
        ok: detail.is_ok(),
        detail: detail.unwrap_or_else(|problem| problem),
    }
}

pub async fn run(args: &GlobalArgs, output: &mut Output) -> Result<Exit> {
    let home = Home::from_env()?;
    let config = Config::load(&home);
    let exit = if config.is_ok() {
        Exit::Success
    } else {
        Exit::Failure
    };
    let path = |path: &Path| Ok(path.display().to_string());
    let mut findings = vec![
        finding(
            "config",
            config
                .as_ref()
                .map_err(|error| format!("{error:#}"))
                .and_then(|_| path(&home.config_file())),
        ),
        finding("plugins", path(&home.plugins())),
        finding("sessions", path(&home.sessions())),
        finding("checkpoints", path(&home.checkpoints())),
        finding("private homes", path(&home.private_homes())),
        finding("cache", path(home.cache())),
    ];
    let setup = Setup {
        home,
        config: config.unwrap_or_default(),
        args: args.clone(),
        extra_plugins: Vec::new(),
    };
    let toolbox = setup.toolbox()?.build()?;
    findings.extend(
        toolbox
            .warnings()
            .iter()
            .map(|warning| finding("tools", Err(warning.clone()))),
    );
    findings.push(finding(
        "confinement",
        match toolbox.confinement().await {
            Some(Confinement::Bubblewrap) => Ok("bubblewrap".into()),
            Some(Confinement::Seatbelt) => Ok("seatbelt".into()),
            Some(Confinement::Landlock { why, remedy, .. }) => Err(format!(
                "landlock, as {why}: commands have no network. {remedy}"
            )),
            Some(Confinement::Unavailable { why, remedy, .. }) => Err(format!(
                "none, so commands are refused: {why}. {remedy}, or use --unconfined"
            )),
            _ => Err("none: the shell is unconfined or disabled".into()),
        },
    ));
    for CommandLimit {
        limit,
        value,
        holds,
        ..
    } in toolbox.command_limits()
    {
        let detail = if holds {
            Ok(format!("{value}, which holds"))
        } else {
            Err("this system cannot enforce it".into())
        };
        findings.push(finding(limit.to_string(), detail));
    }

    findings.push(finding(
        "model",
        setup
            .config
            .default_model()
            .ok_or_else(|| setup.no_model().to_string()),
    ));
    for vendor in Vendor::all().iter().filter(|vendor| vendor.needs_key()) {
        let variable = setup.config.key_variable(vendor);
        let is_stored = Credentials::new(&setup.home)
            .has(vendor.name())
            .unwrap_or(false);
        findings.push(finding(
            vendor.name(),
            match std::env::var(variable) {
                Ok(key) if !key.trim().is_empty() => Ok(format!("{variable} is set")),
                _ if is_stored => Ok("logged in".into()),
                _ if vendor.signs_in() => {
                    Err(format!("run `tidecell login {}` to use it", vendor.name()))
                }
                _ => Err(format!("set {variable} to use it")),
            },
        ));
    }
    for language in Language::ALL {
        let toolchain = language
            .toolchain(toolbox.workspace())
            .map_err(|error| error.to_string());
        findings.push(finding(
            format!("{language} plugins"),
            toolchain.and_then(|program| path(&program)),
        ));
    }
    let row = |finding: &Finding| {
        vec![
            format!("{} {}", if finding.ok { "✓" } else { "!" }, finding.name),
            finding.detail.clone(),
        ]
    };
    output
        .either(
            &findings,
            &formatting::table(&findings.iter().map(row).collect::<Vec<_>>()),
        )
        .map(|()| exit)
}
