//! `/resume`, `/fork`, `/new`, `/detach` and `/rename`.

use anyhow::{Context, Result, bail, ensure};

use super::SlashCommand;
use crate::args::SessionArgs;
use crate::commands::session_list::{self, Listed};
use crate::live::{Connection, Launch, Request};
use crate::tui::app::{App, Ending, Left};
use crate::tui::picker::Choice;
use crate::tui::sessions::{fresh_options, open, options_of};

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

/// Switches to a session, or lists those with these words.
pub async fn resume(app: &mut App, id: &str) -> Result<()> {
    let Ok(id) = app.setup.sessions().find(id) else {
        return list(app, id).await;
    };
    if app.status.session.as_ref() == Some(&id) && app.connection.is_some() {
        return Ok(());
    }
    // What would refuse it comes before this session is left.
    let mut launch = options_of(app, &id)?;
    if Connection::find(&app.setup.home, &id).await.is_some() {
        Launch::check_limits(&app.setup, &app.args, &id)?;
    } else {
        if let Some(model) = &app.args.model {
            launch.agent.model = Some(model.clone());
            launch.agent.base_url = app.url_for(model);
        }
        app.setup.model(&launch.agent, Some(&id))?;
    }
    switch(app, launch, &SessionArgs::default()).await.map(drop)
}

/// The session that is left goes on with any work that it has.
async fn switch(app: &mut App, launch: Launch, args: &SessionArgs) -> Result<Option<String>> {
    let left = app.leave(Request::Detach).await;
    if let Some(Left {
        session,
        goes_on: true,
    }) = &left
    {
        app.conversation.say(format!("Session {session} goes on."));
    }
    open(app, launch, args).await?;
    Ok(left.map(|left| left.session))
}

pub async fn fork(app: &mut App) -> Result<()> {
    let original = app
        .status
        .session
        .clone()
        .context("there is nothing to fork yet")?;
    let mut launch = options_of(app, &original)?;
    app.leave(Request::Quit).await;
    launch.agent.resume = Some(app.setup.sessions().fork(&original)?);
    open(app, launch, &SessionArgs::default()).await?;
    app.conversation.say(format!(
        "It is a copy of {original}, which stays as it was."
    ));
    Ok(())
}

/// It has this session's options, and works in the same project.
pub async fn start_new(app: &mut App, options: &str) -> Result<()> {
    let mut args = app.session_args.clone();
    for option in options.split_whitespace() {
        match option.trim_start_matches('-') {
            "worktree" => args.worktree = true,
            "yes" => args.yes = true,
            _ => bail!("give nothing, --worktree, or --worktree --yes"),
        }
    }
    let mut launch = fresh_options(app);
    if let Some(id) = &app.status.session {
        launch = options_of(app, id)?;
        launch.agent.resume = None;
        let stored = app.setup.sessions().read(id)?;
        if let Some(original) = stored.copy_of()
            && app.setup.workspace().ok().as_deref() != Some(stored.workspace())
        {
            launch.global.workspace = original.into();
        }
    }
    let mut report = "This is a new session.".to_owned();
    if let Some(old) = switch(app, launch, &args).await? {
        report += &format!(" /resume {old} returns to the last.");
    }
    app.conversation.say(report);
    Ok(())
}

pub fn detach(app: &mut App) -> Result<()> {
    ensure!(
        !app.is_fresh() || !app.is_busy(),
        "before the first message there is no session in which your command could go on"
    );
    app.ending = Some(Ending::Detach);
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
