//! `/permissions`.

use anyhow::{Context, Result, bail};
use tidecell_runtime::{GivenGrant, Toolbox};

use super::app::App;
use super::picker::Choice;
use crate::args::Allow;
use crate::modes::{self, MODES};

impl App {
    pub fn permissions(&mut self, argument: &str) -> Result<()> {
        let (verb, rest) = argument.split_once(' ').unwrap_or((argument, ""));
        match (verb, rest.trim()) {
            ("", _) => self.list_permissions(),
            ("allow", "") => self.composer.set("/permissions allow "),
            ("allow", spelled) => {
                let Allow { plugin, grant } = spelled.parse()?;
                let builtin = self.toolbox.plugins().find(|plugin| plugin.is_builtin()).map(|plugin| plugin.name());
                self.toolbox
                    .allow(plugin.as_deref().or(builtin).context("name a plugin, as in NAME=GRANT")?, &grant)?;
                // A grant can make a tool worth offering.
                self.use_tools(self.toolbox.with_mode(self.toolbox.mode())?);
                self.conversation.say(format!("For this session, {grant} is allowed: to {}.", grant.explain()));
            }
            ("revoke", spelled) => {
                let Allow { plugin, grant } = spelled.parse()?;
                self.use_tools(self.toolbox.revoke(plugin.as_deref(), &grant)?);
                self.conversation.say(format!("{spelled} is revoked. Calls that are running keep it."));
            }
            (name, "") if let Some(mode) = modes::named(name) => {
                self.use_tools(self.toolbox.with_mode(mode)?);
                self.conversation.say(format!("The mode is now {name}."));
            }
            _ => bail!("give work, ask, plan, allow GRANT or revoke GRANT"),
        }
        Ok(())
    }

    /// As Shift-Tab does.
    pub fn next_mode(&mut self) -> Result<()> {
        let place = MODES.iter().position(|(_, mode, _)| *mode == self.toolbox.mode()).unwrap_or_default();
        self.use_tools(self.toolbox.with_mode(MODES[(place + 1) % MODES.len()].1)?);
        Ok(())
    }

    pub fn use_tools(&mut self, toolbox: Toolbox) {
        if let Some(agent) = self.agent() {
            agent.use_tools(&toolbox);
        }
        self.own_commands.calls.use_tools(&toolbox);
        self.toolbox = toolbox;
    }

    fn list_permissions(&mut self) {
        let mut choices = Vec::new();
        for (name, mode, meaning) in MODES {
            let mark = if mode == self.toolbox.mode() { " (now)" } else { "" };
            choices.push(Choice::new(name, format!("{meaning}{mark}")));
        }
        choices.push(Choice {
            label: "allow …".into(),
            ..Choice::new("allow", "as in net:HOST, read:PATH or listen:PORT")
        });
        let mut held =
            vec![format!("The built-in tools have {}, and run commands.", self.toolbox.workspace().display())];
        for GivenGrant { plugin, grant, is_stored, .. } in self.toolbox.given_grants() {
            let spelled = plugin.map_or(grant.to_string(), |plugin| format!("{plugin}={grant}"));
            held.push(format!("{spelled}: {}, {}", grant.explain(), if is_stored { "always" } else { "this session" }));
            choices.push(Choice::new(format!("revoke {spelled}"), if is_stored { "also in later runs" } else { "" }));
        }
        if self.setup.args.unconfined {
            held[0] = "The built-in tools have the whole machine, as this run is --unconfined.".into();
        }
        self.conversation.say(held.join("\n"));
        self.choose("/permissions", "Permissions", choices);
    }
}
