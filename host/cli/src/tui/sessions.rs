//! Connects the UI to a session: one that is running, one that is stored, or a new one.

use anyhow::{Result, ensure};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::app::App;
use super::slash::{login, sessions};
use crate::args::{AgentArgs, SessionArgs};
use crate::commands::{attach, session_list};
use crate::live::{Connection, Launch, Request};
use crate::worktrees;

const NO_MODEL: &str = "**No model is connected yet.** Pick a provider, or take the tour first.";

/// What the UI starts with.
pub enum Opening {
    New(AgentArgs, SessionArgs),
    /// With no id, the session that is running in this project.
    Attach(Option<String>),
}

pub async fn open_first(app: &mut App, opening: Opening) -> Result<()> {
    show_title(app)?;
    match opening {
        Opening::New(mut args, session_args) => {
            app.setup.resolve_session(&mut args)?;
            let first = args.clone();
            app.args = AgentArgs {
                resume: None,
                ..args
            };
            app.session_args = SessionArgs {
                name: None,
                ..session_args.clone()
            };
            open(app, &first, &session_args).await?;
        }
        Opening::Attach(Some(id)) => attach(app, &app.setup.sessions().find(&id)?).await?,
        Opening::Attach(None) => {
            let running = session_list::running(&app.setup).await?;
            ensure!(
                !running.is_empty(),
                "no session is running in this project. `tidecell session list` shows the others"
            );
            attach(app, &running[0].summary.id).await?;
            if running.len() > 1 {
                sessions::choose(app, running);
            }
        }
    }
    greet(app);
    Ok(())
}

pub fn show_title(app: &mut App) -> Result<()> {
    let workspace = app.setup.workspace()?;
    let details = format!(
        " {} · {} · /help",
        tidecell_runtime::VERSION,
        workspace.display()
    );
    app.conversation
        .show(vec![Line::from(vec!["Tidecell".bold(), details.dim()])]);
    Ok(())
}

fn greet(app: &mut App) {
    if app.settings.model.is_none() {
        app.conversation.show_markdown(NO_MODEL);
        login::list_providers(app);
    }
}

/// Joins the session that `args` resumes if it is running, and else starts a process with them.
pub async fn open(app: &mut App, args: &AgentArgs, session_args: &SessionArgs) -> Result<()> {
    if let Some(id) = &args.resume
        && join(app, id).await
    {
        return Ok(());
    }
    let mut setup = app.setup.clone();
    let entered = worktrees::enter(&mut setup, args, session_args)?;
    let mut launch = Launch::new(&setup, args);
    launch.start.name.clone_from(&session_args.name);
    launch.start.mode = Some(app.settings.mode);
    launch.start.has_keyboard = true;
    launch.start.notes = entered.notes;
    let spawned = Connection::spawn(&setup.home, &launch).await;
    if let Some(worktree) = entered.worktree.filter(|_| spawned.is_err()) {
        worktrees::leave(&worktree, None);
    }
    connect(app, spawned?).await?;
    for remark in entered.remarks {
        app.conversation.say(remark);
    }
    if let Some(id) = &args.resume {
        app.conversation.say(format!("Resumed session {id}."));
    }
    Ok(())
}

/// One that has ended goes on with the options that it had. It takes a whole id.
async fn attach(app: &mut App, id: &str) -> Result<()> {
    if !join(app, id).await {
        let mut launch = Launch::to_resume(&app.setup, id)?;
        launch.start.has_keyboard = true;
        let connection = attach::resume(&app.setup, launch).await?;
        connect(app, connection).await?;
        app.conversation.say(format!("Resumed session {id}."));
    }
    Ok(())
}

/// After the session's process has ended.
pub async fn reconnect(app: &mut App) -> Result<()> {
    match app.status.session.clone() {
        Some(id) => attach(app, &id).await,
        None => open(app, &app.args.clone(), &app.session_args.clone()).await,
    }
}

/// Says whether the session was running.
async fn join(app: &mut App, id: &str) -> bool {
    let Some(connection) = Connection::find(&app.setup.home, id).await else {
        return false;
    };
    // It may be ending just now.
    let has_joined = connect(app, connection).await.is_ok();
    if has_joined {
        app.has_joined = true;
        app.conversation.say(format!(
            "Attached to session {id}. /detach or ctrl+d leaves it at work."
        ));
    }
    has_joined
}

pub async fn connect(app: &mut App, mut connection: Connection) -> Result<()> {
    connection
        .ask(Request::Attach { is_terminal: true })
        .await?;
    app.connection = Some(connection);
    app.has_joined = false;
    app.catch_up();
    Ok(())
}
