//! Connects the UI to a session: one that is running, one that is stored, or a new one.

use anyhow::{Result, ensure};
use ratatui::style::Stylize;
use ratatui::text::Line;

use super::app::App;
use super::slash::{login, sessions};
use crate::args::{AgentArgs, SessionArgs};
use crate::commands::session_list;
use crate::live::{Connection, Launch, Request};

const NO_MODEL: &str = "**No model is connected yet.** Pick a provider, or take the tour first.";

/// What the UI starts with.
pub enum Opening {
    New(Box<AgentArgs>, SessionArgs),
    /// With no id, the session that is running in this project.
    Attach(Option<String>),
}

pub async fn open_first(app: &mut App, opening: Opening) -> Result<()> {
    show_title(app)?;
    match opening {
        Opening::New(mut args, session_args) => {
            let is_picking = args.resume.take_if(|id| id.is_empty()).is_some();
            app.setup.resolve_session(&mut args)?;
            let model = app
                .setup
                .model(&args, args.resume.as_deref())
                .ok()
                .flatten();
            app.url_provider = model.and_then(|model| Some(model.split('/').next()?.to_owned()));
            let launch = Launch::new(&app.setup, &args);
            app.args = AgentArgs {
                resume: None,
                ..*args
            };
            app.session_args = SessionArgs {
                name: None,
                ..session_args.clone()
            };
            if is_picking {
                // The list comes first, as there may be nothing on it.
                sessions::list(app, "").await?;
                return open(app, launch, &SessionArgs::default()).await;
            }
            open(app, launch, &session_args).await?;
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

/// Joins the session that `launch` resumes if it is running, and else starts a process.
pub async fn open(app: &mut App, mut launch: Launch, args: &SessionArgs) -> Result<()> {
    let resumed = launch.agent.resume.clone();
    if let Some(id) = &resumed
        && join(app, id).await?
    {
        return Ok(());
    }
    launch.start.mode = Some(app.settings.mode);
    launch.start.has_keyboard = true;
    let (connection, remarks) = Connection::start(&app.setup, launch, args).await?;
    connect(app, connection).await?;
    for remark in remarks {
        app.conversation.say(remark);
    }
    if let Some(id) = resumed {
        let how = if app.settings.is_unconfined {
            ", which is --unconfined"
        } else {
            ""
        };
        app.conversation.say(format!("Resumed session {id}{how}."));
    }
    Ok(())
}

/// The options that a stored session had, with those of this command line on top. It takes a whole
/// id.
pub fn options_of(app: &App, id: &str) -> Result<Launch> {
    fn lower<T: PartialOrd>(one: Option<T>, other: Option<T>) -> Option<T> {
        one.into_iter()
            .chain(other)
            .reduce(|a, b| if b < a { b } else { a })
    }
    let mut launch = Launch::to_resume(&app.setup, id)?;
    let agent = &mut launch.agent;
    agent.max_cost = lower(agent.max_cost, app.args.max_cost);
    agent.max_turns = lower(agent.max_turns, app.args.max_turns);
    if agent.base_url.is_none() {
        let stored = app.setup.sessions().read(id)?;
        agent.base_url = stored.model().and_then(|model| app.url_for(model));
    }
    Ok(launch)
}

/// The options of a new session that takes the place of one without a message.
pub fn fresh_options(app: &App) -> Launch {
    let mut launch = Launch::new(&app.setup, &app.args);
    if let Some(model) = &app.settings.model {
        launch.agent.model = Some(model.name.clone());
        launch.agent.base_url = app.url_for(&model.name);
        launch.agent.effort = app.settings.effort;
    }
    launch
}

async fn attach(app: &mut App, id: &str) -> Result<()> {
    open(app, options_of(app, id)?, &SessionArgs::default()).await
}

/// After the session's process has ended.
pub async fn reconnect(app: &mut App) -> Result<()> {
    match app.status.session.clone() {
        Some(id) => attach(app, &id).await,
        None => open(app, fresh_options(app), &app.session_args.clone()).await,
    }
}

/// Says whether the session was running.
async fn join(app: &mut App, id: &str) -> Result<bool> {
    let Some(connection) = Connection::find(&app.setup.home, id).await else {
        return Ok(false);
    };
    Launch::check_limits(&app.setup, &app.args, id)?;
    // It may be ending just now.
    let has_joined = connect(app, connection).await.is_ok();
    if has_joined {
        app.has_joined = true;
        app.conversation.say(format!(
            "Attached to session {id}. /detach or ctrl+d leaves it at work."
        ));
    }
    Ok(has_joined)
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
