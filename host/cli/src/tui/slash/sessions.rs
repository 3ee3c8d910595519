//! `/resume`, `/fork`, `/new` and `/rename`.

use anyhow::{Context, Result, bail, ensure};

use super::SlashCommand;
use crate::args::{AgentArgs, SessionArgs};
use crate::commands::session_list::{self, Listed};
use crate::live::{Connection, Request};
use crate::tui::app::{App, Left};
use crate::tui::picker::Choice;
use crate::tui::sessions::open;

pub async fn list(app: &mut App, words: &str) -> Result<()> {
    let project = session_list::project(&app.setup)?;
    let listed = session_list::find(&app.setup, Some(&project), &[words.into()]).await;
    ensure!(!listed.is_empty(), "this project has no such session");
    choose(app, listed);
    Ok(())
}

pub fn choose(app: &mut App, listed: Vec<Listed>) {
    let choice = |session: Listed| {
        let summary = &session.summary;
        let mut facts = vec![session.state.to_string(), session.age()];
        facts.extend(summary.worktree.as_ref().map(|_| "worktree".into()));
        facts.push(summary.id.clone());
        if app.status.session.as_ref() == Some(&summary.id) {
            facts.insert(0, "this one".into());
        }
        Choice {
            label: tidecell_runtime::text::one_line(&session.label(), 48),
            ..Choice::new(&summary.id, facts.join(" · "))
        }
    };
    let choices = listed.into_iter().map(choice).collect();
    app.choose(SlashCommand::Resume, "Resume", choices);
}

/// Switches to a session, or lists those with these words. One that has ended gets the model that
/// `--resume` would give it.
pub async fn resume(app: &mut App, id: &str) -> Result<()> {
    let Ok(id) = app.setup.sessions().find(id) else {
        return list(app, id).await;
    };
    if app.status.session.as_ref() == Some(&id) && app.connection.is_some() {
        return Ok(());
    }
    let mut args = app.args.clone();
    let setup = &app.setup;
    if Connection::find(&setup.home, &id).await.is_none() {
        let model = setup
            .model(&args, Some(&id))?
            .ok_or_else(|| setup.no_model())?;
        let old = app.settings.model.as_ref().map(|model| &*model.name);
        setup.switch_model(&mut args, old, &model)?;
        // The switch may have dropped a --base-url that the session needs.
        setup.model(&args, Some(&id))?;
    }
    args.resume = Some(id);
    switch(app, &args, &SessionArgs::default()).await.map(drop)
}

/// The session that is left goes on with any work that it has.
async fn switch(
    app: &mut App,
    args: &AgentArgs,
    session_args: &SessionArgs,
) -> Result<Option<String>> {
    let left = app.leave(Request::Detach).await;
    if let Some(Left {
        session,
        goes_on: true,
    }) = &left
    {
        app.conversation.say(format!("Session {session} goes on."));
    }
    open(app, args, session_args).await?;
    Ok(left.map(|left| left.session))
}

/// With the model and the effort that are in use.
fn current_args(app: &App) -> AgentArgs {
    let model = app.settings.model.as_ref().map(|model| model.name.clone());
    AgentArgs {
        model,
        effort: app.settings.effort,
        ..app.args.clone()
    }
}

pub async fn fork(app: &mut App) -> Result<()> {
    let original = app
        .status
        .session
        .clone()
        .context("there is nothing to fork yet")?;
    let mut args = current_args(app);
    app.leave(Request::Quit).await;
    args.resume = Some(app.setup.sessions().fork(&original)?);
    open(app, &args, &SessionArgs::default()).await?;
    app.conversation.say(format!(
        "It is a copy of {original}, which stays as it was."
    ));
    Ok(())
}

pub async fn start_new(app: &mut App, options: &str) -> Result<()> {
    let mut session_args = app.session_args.clone();
    for option in options.split_whitespace() {
        match option.trim_start_matches('-') {
            "worktree" => session_args.worktree = true,
            "yes" => session_args.yes = true,
            _ => bail!("give nothing, --worktree, or --worktree --yes"),
        }
    }
    let mut report = "This is a new session.".to_owned();
    if let Some(old) = switch(app, &current_args(app), &session_args).await? {
        report += &format!(" /resume {old} returns to the last.");
    }
    app.conversation.say(report);
    Ok(())
}

pub fn rename(app: &mut App, name: &str) -> Result<()> {
    let id = app
        .status
        .session
        .as_ref()
        .context("no message has been sent yet")?;
    app.setup.sessions().rename(id, name)?;
    app.conversation
        .say(format!("The session is now named {name}."));
    Ok(())
}
