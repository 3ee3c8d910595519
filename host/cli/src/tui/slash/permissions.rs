//! `/permissions`.

use anyhow::{Result, bail};
use tidecell_runtime::GrantScope;

use super::SlashCommand;
use crate::args::Allow;
use crate::live::{HeldGrant, Reply, Request};
use crate::modes::{self, MODES};
use crate::tui::app::App;
use crate::tui::picker::Choice;

pub async fn permissions(app: &mut App, argument: &str) -> Result<()> {
    let (verb, rest) = argument.split_once(' ').unwrap_or((argument, ""));
    match (verb, rest.trim()) {
        ("", _) => {
            if let Reply::Grants(grants) = app.ask(Request::Grants).await? {
                list_permissions(app, grants);
            }
        }
        ("allow", "") => app.composer.set("/permissions allow "),
        ("allow", spelled) => {
            let allow: Allow = spelled.parse()?;
            let grant = allow.grant.clone();
            app.ask(Request::Allow(allow)).await?;
            app.conversation.say(format!(
                "For this session, {grant} is allowed: to {}.",
                grant.explain()
            ));
        }
        ("revoke", spelled) => {
            let allow: Allow = spelled.parse()?;
            app.ask(Request::Revoke(allow.clone())).await?;
            app.setup.args.allow.retain(|other| *other != allow);
            app.conversation.say(format!(
                "{spelled} is revoked. Calls that are running keep it."
            ));
        }
        (name, "") if let Some(mode) = modes::named(name) => {
            app.ask(Request::Mode(mode)).await?;
            app.conversation.say(format!("The mode is now {name}."));
        }
        _ => bail!("give work, ask, plan, allow GRANT or revoke GRANT"),
    }
    Ok(())
}

/// As Shift-Tab does.
pub async fn next_mode(app: &mut App) -> Result<()> {
    let place = MODES
        .iter()
        .position(|(_, mode, _)| *mode == app.settings.mode)
        .unwrap_or_default();
    let (_, next, _) = MODES[(place + 1) % MODES.len()];
    app.ask(Request::Mode(next)).await.map(drop)
}

fn list_permissions(app: &mut App, grants: Vec<HeldGrant>) {
    let mut choices = Vec::new();
    for (name, mode, meaning) in MODES {
        let mark = if mode == app.settings.mode {
            " (now)"
        } else {
            ""
        };
        choices.push(Choice::new(name, format!("{meaning}{mark}")));
    }
    choices.push(Choice {
        label: "allow …".into(),
        ..Choice::new("allow", "as in net:HOST, read:PATH or listen:PORT")
    });
    let mut held = vec![format!(
        "The built-in tools have {}, and run commands.",
        app.settings.workspace.display()
    )];
    for HeldGrant {
        plugin,
        grant,
        scope,
    } in grants
    {
        let spelled = plugin.map_or(grant.to_string(), |plugin| format!("{plugin}={grant}"));
        let (lasts, revoked) = match scope {
            GrantScope::Session => ("this session", ""),
            GrantScope::Project => ("always, in this project", "also in later runs"),
            GrantScope::ProjectFile => ("by .tidecell/config.toml", "for this session only"),
            _ => ("always, in every project", "also in later runs, everywhere"),
        };
        held.push(format!("{spelled}: {}, {lasts}", grant.explain()));
        choices.push(Choice::new(format!("revoke {spelled}"), revoked));
    }
    if app.settings.is_unconfined {
        held[0] = "The built-in tools have the whole machine, as this run is --unconfined.".into();
    }
    app.conversation.say(held.join("\n"));
    app.choose(SlashCommand::Permissions, "Permissions", choices);
}
