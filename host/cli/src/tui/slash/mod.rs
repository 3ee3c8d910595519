//! The slash commands. A new one needs a variant, a row in `COMMANDS` and an arm in `run`. Its name
//! has only letters, as any other line that starts with a slash is taken for a message.

mod jobs;
pub mod login;
mod merge;
mod model;
pub mod permissions;
pub mod sessions;
pub mod undo;

use anyhow::{Context, Result, ensure};
use ratatui::style::Stylize;
use ratatui::text::Line;
use tidecell_runtime::InputKind;

use super::app::{App, Ending};
use super::keys::KEYS;
use crate::exit::Exit;
use crate::live::{Reply, Request};
use crate::{commands, formatting};

#[derive(Clone, Copy, PartialEq)]
pub enum SlashCommand {
    Help,
    Diff,
    Undo,
    Redo,
    Merge,
    Permissions,
    Model,
    Login,
    Effort,
    Tools,
    Jobs,
    Compact,
    Resume,
    Fork,
    New,
    Rename,
    Detach,
    Quit,
}

/// Each with its name and what it does, as `/help` and the completion list them.
#[rustfmt::skip]
pub const COMMANDS: &[(SlashCommand, &str, &str)] = &[
    (SlashCommand::Help, "/help", "show commands and keys"),
    (SlashCommand::Diff, "/diff", "show what this session has changed"),
    (SlashCommand::Undo, "/undo", "take the last message back; or N, or list"),
    (SlashCommand::Redo, "/redo", "take the last undo back"),
    (SlashCommand::Merge, "/merge", "bring this worktree into the project"),
    (SlashCommand::Permissions, "/permissions", "show and change the mode and the grants"),
    (SlashCommand::Model, "/model", "change the model"),
    (SlashCommand::Login, "/login", "connect a provider"),
    (SlashCommand::Effort, "/effort", "change how hard it thinks"),
    (SlashCommand::Tools, "/tools", "list the tools"),
    (SlashCommand::Jobs, "/jobs", "open or cancel a call"),
    (SlashCommand::Compact, "/compact", "summarise older turns"),
    (SlashCommand::Resume, "/resume", "switch to another session"),
    (SlashCommand::Fork, "/fork", "go on in a copy of this session"),
    (SlashCommand::New, "/new", "start a new session; or --worktree"),
    (SlashCommand::Rename, "/rename", "name this session"),
    (SlashCommand::Detach, "/detach", "leave, and let the work go on"),
    (SlashCommand::Quit, "/quit", "stop all calls and leave"),
];

impl SlashCommand {
    pub fn named(name: &str) -> Result<Self> {
        match name {
            "/exit" => return Ok(Self::Quit),
            "/sessions" => return Ok(Self::Resume),
            _ => {}
        }
        let row = COMMANDS.iter().find(|(_, known, _)| *known == name);
        let (command, ..) =
            row.with_context(|| format!("there is no command {name}. /help lists them"))?;
        Ok(*command)
    }

    /// `argument` is the rest of the line, or what the user has picked from the command's list.
    pub async fn run(self, app: &mut App, argument: &str) -> Result<()> {
        match self {
            Self::Help => help(app),
            Self::Diff if argument.is_empty() => undo::show_diff(app, Some(1)).await?,
            Self::Diff => {
                let from = argument.parse().context("give a message's number")?;
                undo::show_diff(app, Some(from)).await?;
            }
            Self::Undo => undo::undo(app, argument).await?,
            Self::Redo => undo::redo(app, argument).await?,
            Self::Merge => merge::merge(app, argument).await?,
            Self::Permissions => permissions::permissions(app, argument).await?,
            Self::Model => model::model(app, argument).await?,
            Self::Login => login::login(app, argument).await?,
            Self::Effort => model::effort(app, argument).await?,
            Self::Tools => tools(app).await?,
            Self::Jobs if argument.is_empty() => jobs::list(app)?,
            Self::Jobs => jobs::open(app, argument)?,
            Self::Compact => {
                ensure!(!app.is_fresh(), "there is nothing to compact yet");
                app.ask(Request::Input(InputKind::Compact.into())).await?;
            }
            Self::Resume => sessions::resume(app, argument).await?,
            Self::Fork => sessions::fork(app).await?,
            Self::New => sessions::start_new(app, argument).await?,
            Self::Rename => sessions::rename(app, argument)?,
            Self::Detach => sessions::detach(app)?,
            Self::Quit => app.ending = Some(Ending::Quit(Exit::Success)),
        }
        Ok(())
    }
}

fn help(app: &mut App) {
    let commands = COMMANDS.iter().map(|(_, name, help)| (*name, *help));
    let rows = commands.chain([("", "")]).chain(KEYS);
    let rows: Vec<_> = rows
        .map(|(name, help)| vec![name.into(), help.into()])
        .collect();
    app.conversation.say(formatting::table(&rows));
}

async fn tools(app: &mut App) -> Result<()> {
    let Reply::Tools(tools) = app.ask(Request::Tools).await? else {
        return Ok(());
    };
    let mut lines = vec![Line::default()];
    for line in commands::tools::table(&tools).lines() {
        lines.push(Line::from(line.to_owned()).dim());
    }
    app.conversation.show(lines);
    Ok(())
}
