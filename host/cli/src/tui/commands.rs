//! The slash commands.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use ratatui::style::Stylize;
use ratatui::text::Line;
use tidecell_runtime::{Config, InputKind, Provider, SessionSummary, Time};

use super::app::{App, Overlay, REPLAYED};
use super::calls::CallView;
use super::composer::COMMANDS;
use super::picker::{Choice, Picker};
use crate::args::AgentArgs;
use crate::exit::Exit;
use crate::setup::EFFORTS;
use crate::{commands, look};

const KEYS: [(&str, &str); 11] = [
    ("enter", "send, also while it works"),
    ("ctrl+j", "new line; or alt+enter"),
    ("esc", "stop the model and its commands"),
    ("ctrl+o", "open, type into or cancel a call"),
    ("ctrl+g", "show the whole diff"),
    ("shift+tab", "change the mode: work, ask or plan"),
    ("@", "pick a file, or attach an image"),
    ("!", "run a command"),
    ("↑ ↓", "earlier messages"),
    ("ctrl+c", "clear the message, or quit"),
    ("ctrl+d", "quit"),
];
/// How much of an ended call's output opening it prints.
const OPENED_LINES: usize = 1_000;

impl App {
    pub async fn command(&mut self, name: &str, argument: &str) -> Result<()> {
        match (name, argument) {
            ("/help", _) => {
                let rows: Vec<_> = COMMANDS
                    .iter()
                    .chain(&[("", "")])
                    .chain(&KEYS)
                    .map(|(name, help)| vec![(*name).into(), (*help).into()])
                    .collect();
                self.conversation.say(look::table(&rows));
            }
            ("/diff", "") => self.show_diff(Some(1)).await?,
            ("/diff", from) => self.show_diff(Some(from.parse().context("give a message's number")?)).await?,
            ("/undo", _) => self.undo(argument).await?,
            ("/redo", _) => self.redo(argument).await?,
            ("/permissions", _) => self.permissions(argument)?,
            ("/login", _) => self.login(argument).await?,
            ("/tools", _) => {
                let table = commands::tools::table(&self.toolbox.tools().cloned().collect::<Vec<_>>());
                self.conversation.show(
                    [Line::default()]
                        .into_iter()
                        .chain(table.lines().map(|line| Line::from(line.to_owned()).dim()))
                        .collect(),
                );
            }
            ("/model", "") => {
                let models = self.setup.config.models().into_iter().map(|model| Choice::new(model, ""));
                self.choose_model(models.collect());
            }
            ("/model", model) => {
                let old = self.provider.as_ref().map(|old| old.model().name);
                self.provider = Some(self.setup.switch_model(&mut self.args, old.as_deref(), model)?);
                // From now on, a session that is resumed brings its own.
                self.args.model = None;
                self.reconfigure(format!("The model is now {model}."));
                if old.is_none() && self.args.base_url.is_none() {
                    Config::save_model(&self.setup.home, model)?;
                    self.conversation.say(format!("It is saved in {}.", self.setup.home.config_file().display()));
                }
            }
            ("/effort", "") => self.choose("/effort", "Effort", EFFORTS.map(|level| Choice::new(level, "")).into()),
            ("/effort", level) => {
                self.args.effort = Some(level.parse()?);
                self.reconfigure(format!("The effort is now {level}."));
            }
            ("/jobs", "") => {
                let mut calls: Vec<_> = self.conversation.calls.iter().rev().collect();
                ensure!(!calls.is_empty(), "there are no calls yet");
                calls.sort_by_key(|call| !call.is_running());
                let state = |call: &CallView| call.status.map_or("running".into(), |status| status.to_string());
                let choices = calls
                    .into_iter()
                    .map(|call| Choice { label: call.label(), ..Choice::new(&call.id, state(call)) })
                    .collect();
                self.choose("/jobs", "enter opens · ctrl+x cancels", choices);
            }
            ("/jobs", id) => match self.conversation.call(id).with_context(|| format!("there is no call {id}"))? {
                call if call.is_running() => self.overlay = Some(Overlay::Call(id.into())),
                call => {
                    let lines =
                        [vec![Line::default(), Line::from(call.label()).bold()], call.tail(OPENED_LINES)].concat();
                    self.conversation.show(lines);
                }
            },
            ("/compact", _) => self.agent().context("there is nothing to compact yet")?.send(InputKind::Compact),
            ("/resume", "") => {
                let sessions = self
                    .setup
                    .sessions()
                    .list()
                    .into_iter()
                    .filter(|session| session.workspace == self.toolbox.workspace());
                let choice = |session: SessionSummary| {
                    let detail = format!("{} ago · {}", look::duration(Time::now().since(session.updated)), session.id);
                    Choice { label: session.title, ..Choice::new(session.id, detail) }
                };
                let choices: Vec<_> = sessions.map(choice).collect();
                ensure!(!choices.is_empty(), "this folder has no sessions yet");
                self.choose("/resume", "Resume", choices);
            }
            ("/resume", id) => {
                let (args, provider) = self.connect_for(id)?;
                self.leave().await;
                (self.args, self.provider) = (args, Some(provider));
                self.resume(id, REPLAYED).await?
            }
            ("/fork", _) => {
                let original = self.leave().await.context("there is nothing to fork yet")?;
                self.resume(&self.setup.sessions().fork(&original)?, 0).await?;
                self.conversation.say(format!("It is a copy of {original}, which stays as it was."));
            }
            ("/new", _) => {
                let old = self
                    .leave()
                    .await
                    .map(|session| format!(" /resume {session} returns to the last."))
                    .unwrap_or_default();
                self.conversation.say(format!("This is a new session.{old}"));
            }
            ("/quit" | "/exit", _) => self.exit = Some(Exit::Success),
            _ => bail!("there is no command {name}. /help lists them"),
        }
        Ok(())
    }

    /// The model that `--resume` would give a session.
    fn connect_for(&self, session: &str) -> Result<(AgentArgs, Arc<dyn Provider>)> {
        let model = self.setup.model(&self.args, Some(session))?.ok_or_else(|| self.setup.no_model())?;
        let (mut args, old) = (self.args.clone(), self.provider.as_ref().map(|old| old.model().name));
        let provider = self.setup.switch_model(&mut args, old.as_deref(), &model)?;
        // The switch may have dropped a --base-url that the session needs.
        self.setup.model(&args, Some(session))?;
        Ok((args, provider))
    }

    pub fn choose(&mut self, command: &'static str, title: &'static str, choices: Vec<Choice>) {
        self.overlay = Some(Overlay::Choose { command, title, picker: Picker::new(choices) });
    }

    pub fn choose_model(&mut self, choices: Vec<Choice>) {
        let picker = Picker::new(choices).also_typed(|typed| typed.contains('/') && !typed.ends_with('/'));
        self.overlay =
            Some(Overlay::Choose { command: "/model", title: "Pick a model, or type PROVIDER/NAME", picker });
    }

    fn reconfigure(&mut self, report: String) {
        if let (Some(agent), Some(provider)) = (self.agent(), &self.provider) {
            agent.configure(provider.clone(), self.args.effort);
        }
        self.conversation.say(report);
    }
}
