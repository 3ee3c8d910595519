//! The slash commands. A new one needs a variant, a row in `COMMANDS` and an arm in `run`.

mod context;
mod copy;
mod jobs;
pub mod login;
mod merge;
mod model;
pub mod permissions;
pub mod sessions;
pub mod undo;

use anyhow::{Result, ensure};
use ratatui::style::Stylize;
use ratatui::text::Line;
use tidecell_runtime::{InputKind, NamedPrompt};

use super::app::{App, Ending};
use super::keys::KEYS;
use super::picker::Choice;
use crate::exit::Exit;
use crate::live::{Reply, Request};
use crate::{commands, formatting, prompts};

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
    Context,
    Compact,
    Copy,
    Editor,
    /// It has no name, and takes the choice of Ctrl-R.
    Recall,
    Resume,
    Fork,
    New,
    Rename,
    Detach,
    Quit,
}

/// Each with its name and what it does, as `/help` and the completion list them.
#[rustfmt::skip]
const COMMANDS: &[(SlashCommand, &str, &str)] = &[
    (SlashCommand::Help, "/help", "show commands and keys"),
    (SlashCommand::Diff, "/diff", "show what has changed; or N, or a git revision"),
    (SlashCommand::Undo, "/undo", "take the last message back; or N, or list"),
    (SlashCommand::Redo, "/redo", "take the last undo back"),
    (SlashCommand::Merge, "/merge", "bring this worktree into the project"),
    (SlashCommand::Permissions, "/permissions", "show and change the mode and the grants"),
    (SlashCommand::Model, "/model", "change the model"),
    (SlashCommand::Login, "/login", "connect a provider"),
    (SlashCommand::Effort, "/effort", "change how hard it thinks"),
    (SlashCommand::Tools, "/tools", "list the tools"),
    (SlashCommand::Jobs, "/jobs", "open or cancel a call"),
    (SlashCommand::Context, "/context", "show what fills the context window"),
    (SlashCommand::Compact, "/compact", "summarise older turns"),
    (SlashCommand::Copy, "/copy", "copy the last reply"),
    (SlashCommand::Editor, "/editor", "write a message in your editor"),
    (SlashCommand::Resume, "/resume", "switch to another session"),
    (SlashCommand::Fork, "/fork", "go on in a copy of this session"),
    (SlashCommand::New, "/new", "start a new session; or --worktree"),
    (SlashCommand::Rename, "/rename", "name this session"),
    (SlashCommand::Detach, "/detach", "leave, and let the work go on"),
    (SlashCommand::Quit, "/quit", "stop all calls and leave"),
];

const ALIASES: [(SlashCommand, &str); 2] = [
    (SlashCommand::Quit, "/exit"),
    (SlashCommand::Resume, "/sessions"),
];

fn names() -> impl Iterator<Item = (SlashCommand, &'static str)> {
    let listed = COMMANDS.iter().map(|&(command, name, _)| (command, name));
    listed.chain(ALIASES)
}

/// The commands, and then the named prompts.
pub fn choices(named: &[NamedPrompt]) -> Vec<Choice> {
    let own = COMMANDS
        .iter()
        .map(|(_, name, help)| Choice::new(*name, *help));
    let taken: Vec<_> = names().map(|(_, name)| &name[1..]).collect();
    let choice = |(name, prompt): (String, &NamedPrompt)| {
        let hint = prompt.argument_hint().map(|hint| format!("{hint}  "));
        Choice::new(
            format!("/{name}"),
            hint.unwrap_or_default() + prompt.description(),
        )
    };
    own.chain(prompts::listed(named, &taken).into_iter().map(choice))
        .collect()
}

impl SlashCommand {
    pub fn named(name: &str) -> Option<Self> {
        let found = names().find(|(_, known)| known.eq_ignore_ascii_case(name));
        found.map(|(command, _)| command)
    }

    /// `argument` is the rest of the line, or what the user has picked from the command's list.
    pub async fn run(self, app: &mut App, argument: &str) -> Result<()> {
        match self {
            Self::Help => help(app).await,
            Self::Diff => undo::diff(app, argument).await?,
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
            Self::Context => context::context(app).await?,
            Self::Copy => copy::copy(app).await?,
            Self::Editor => {
                app.composer.restore(argument);
                app.wants_editor = true;
            }
            Self::Recall => {
                app.composer.clear();
                app.composer.set(argument);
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

async fn help(app: &mut App) {
    let commands = choices(&app.named_prompts().await.unwrap_or_default());
    let commands = commands.iter().map(|it| (&*it.label, &*it.detail));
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
