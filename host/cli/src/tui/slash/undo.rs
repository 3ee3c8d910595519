//! `/diff`, `/undo` and `/redo`.

use anyhow::{Context, Result, bail, ensure};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::SlashCommand;
use crate::live::{Reply, Request};
use crate::tui::app::App;
use crate::tui::calls::coloured;
use crate::tui::picker::Choice;

fn session(app: &App) -> Result<String> {
    app.status
        .session
        .clone()
        .context("no message has been sent yet")
}

/// Git shortens a commit's id to no fewer digits.
const MIN_COMMIT_DIGITS: usize = 4;

pub async fn diff(app: &mut App, argument: &str) -> Result<()> {
    match argument.parse() {
        _ if argument.is_empty() => show_diff(app, Some(1)).await,
        Ok(message) if argument.len() < MIN_COMMIT_DIGITS => show_diff(app, Some(message)).await,
        _ => show_git_diff(app, argument).await,
    }
}

async fn show_git_diff(app: &mut App, revision: &str) -> Result<()> {
    let Reply::Diff(diff) = app.ask(Request::GitDiff(revision.into())).await? else {
        return Ok(());
    };
    let line = |line: &str| match line.strip_prefix("?? ") {
        Some(name) => coloured(&format!("untracked: {name}")).not_dim().bold(),
        None if line.starts_with("diff ") => coloured(line).not_dim().bold(),
        None => coloured(line),
    };
    let mut lines = vec![Line::from(format!("git diff {revision}")).bold()];
    lines.extend(diff.lines().map(line));
    if diff.is_empty() {
        lines.push(Line::from("Nothing differs.").dim());
    }
    app.conversation.show_titled(lines);
    Ok(())
}

/// From a message on, or else of the last one that has changed something.
pub async fn show_diff(app: &mut App, from: Option<usize>) -> Result<()> {
    let sessions = app.setup.sessions();
    let id = session(app)?;
    let diff = move || {
        let count = sessions.read(&id)?.messages().len();
        let mut tries = from
            .map_or(1..=count, |from| from..=from)
            .rev()
            .map(|from| sessions.diff(&id, from));
        tries
            .find(|files| !files.as_ref().is_ok_and(Vec::is_empty))
            .unwrap_or(Ok(Vec::new()))
    };
    let files = tokio::task::spawn_blocking(diff).await??;
    if files.is_empty() {
        app.conversation.say("No file has been changed.");
    }
    app.conversation.show_whole(files);
    Ok(())
}

pub async fn undo(app: &mut App, argument: &str) -> Result<()> {
    let sessions = app.setup.sessions();
    let id = session(app)?;
    if argument == "list" {
        let session = sessions.read(&id)?;
        let choice = |(place, text): (usize, &str)| {
            let number = (place + 1).to_string();
            Choice {
                label: format!("{number}. {text}"),
                ..Choice::new(number, "")
            }
        };
        let choices = session
            .messages()
            .into_iter()
            .enumerate()
            .rev()
            .map(choice)
            .collect();
        app.choose(SlashCommand::Undo, "Go back to before", choices);
        return Ok(());
    }
    let (to, force) = parse(argument)?;
    if let Reply::Undone(message) = app.ask(Request::Undo { to, force }).await?
        && !message.is_empty()
    {
        app.composer.restore(&message);
        app.conversation
            .say("Your message is below. To take this back instead, ctrl+c and /redo.");
    }
    Ok(())
}

pub async fn redo(app: &mut App, argument: &str) -> Result<()> {
    let (to, force) = parse(argument)?;
    ensure!(
        to.is_none(),
        "/redo takes back one undo at a time, and no number"
    );
    app.ask(Request::Redo { force }).await.map(drop)
}

/// A message's number, and whether to force.
fn parse(argument: &str) -> Result<(Option<usize>, bool)> {
    let mut number = None;
    let mut force = false;
    for word in argument.split_whitespace().filter(|word| *word != "--to") {
        match word.parse() {
            Ok(given) => number = Some(given),
            Err(_) if word.trim_start_matches('-') == "force" => force = true,
            Err(_) => {
                bail!("give a message's number, --force, or both. `/undo list` shows the numbers")
            }
        }
    }
    Ok((number, force))
}
