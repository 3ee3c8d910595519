//! `/permissions`.

use anyhow::{Context, Result, bail};
use tidecell_runtime::GivenGrant;

use super::SlashCommand;
use crate::args::Allow;
use crate::modes::{self, MODES};
use crate::tui::app::App;
use crate::tui::picker::Choice;

pub fn permissions(app: &mut App, argument: &str) -> Result<()> {
    let (verb, rest) = argument.split_once(' ').unwrap_or((argument, ""));
    match (verb, rest.trim()) {
        ("", _) => list_permissions(app),
        ("allow", "") => app.composer.set("/permissions allow "),
        ("allow", spelled) => {
            let Allow { plugin, grant } = spelled.parse()?;
            let builtin = app
                .toolbox
                .plugins()
                .find(|plugin| plugin.is_builtin())
                .map(|plugin| plugin.name());
            app.toolbox.allow(
                plugin
                    .as_deref()
                    .or(builtin)
                    .context("name a plugin, as in NAME=GRANT")?,
                &grant,
            )?;
            // A grant can make a tool worth offering.
            app.use_tools(app.toolbox.with_mode(app.toolbox.mode())?);
            app.conversation.say(format!(
                "For this session, {grant} is allowed: to {}.",
                grant.explain()
            ));
        }
        ("revoke", spelled) => {
            let Allow { plugin, grant } = spelled.parse()?;
            app.use_tools(app.toolbox.revoke(plugin.as_deref(), &grant)?);
            app.conversation.say(format!(
                "{spelled} is revoked. Calls that are running keep it."
            ));
        }
        (name, "") if let Some(mode) = modes::named(name) => {
            app.use_tools(app.toolbox.with_mode(mode)?);
            app.conversation.say(format!("The mode is now {name}."));
        }
        _ => bail!("give work, ask, plan, allow GRANT or revoke GRANT"),
    }
    Ok(())
}

/// As Shift-Tab does.
pub fn next_mode(app: &mut App) -> Result<()> {
    let place = MODES
        .iter()
        .position(|(_, mode, _)| *mode == app.toolbox.mode())
        .unwrap_or_default();
    app.use_tools(app.toolbox.with_mode(MODES[(place + 1) % MODES.len()].1)?);
    Ok(())
}

fn list_permissions(app: &mut App) {
    let mut choices = Vec::new();
    for (name, mode, meaning) in MODES {
        let mark = if mode == app.toolbox.mode() {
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
        app.toolbox.workspace().display()
    )];
    for GivenGrant {
        plugin,
        grant,
        is_stored,
        ..
    } in app.toolbox.given_grants()
    {
        let spelled = plugin.map_or(grant.to_string(), |plugin| format!("{plugin}={grant}"));
        held.push(format!(
            "{spelled}: {}, {}",
            grant.explain(),
            if is_stored { "always" } else { "this session" }
        ));
        choices.push(Choice::new(
            format!("revoke {spelled}"),
            if is_stored { "also in later runs" } else { "" },
        ));
    }
    if app.setup.args.unconfined {
        held[0] = "The built-in tools have the whole machine, as this run is --unconfined.".into();
    }
    app.conversation.say(held.join("\n"));
    app.choose(SlashCommand::Permissions, "Permissions", choices);
}
