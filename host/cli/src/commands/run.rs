//! `tidecell run`: one task, with nobody to ask, or in a process that outlives this one.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use serde_json::json;
use tidecell_runtime::{Agent, Event, EventKind, Events, InputKind, UsageError};
use tokio::sync::mpsc;

use super::lines::{self, Line};
use super::printer::Printer;
use crate::args::{AgentArgs, RunArgs};
use crate::exit::Exit;
use crate::live::{ClientEvent, Connection, Hub, Launch, Reply, Request, Settings};
use crate::output::{self, Output};
use crate::setup::{Setup, TOUR, TOUR_PROMPT, warm_builtins};
use crate::worktrees::{self, Entered};
use crate::{attachments, signals};

/// What a run starts with, besides its options.
struct Task {
    model: String,
    prompt: Option<InputKind>,
    inputs: Option<mpsc::Receiver<Line>>,
}

pub async fn run(mut setup: Setup, mut args: RunArgs, output: &mut Output) -> Result<Exit> {
    setup.resolve_session(&mut args.agent)?;
    // All that could be wrong with the task comes before any copying.
    let task = read_task(&setup, &args).await?;
    if args.detach {
        return detach(&setup, &args, task, output).await;
    }
    let entered = worktrees::enter(&mut setup, &args.agent, &args.session)?;
    output::remarks(&entered.remarks);
    let mut session = None;
    let ended = run_here(&setup, &args, task, &entered, &mut session, output).await;
    if let Some(worktree) = &entered.worktree {
        let id = session.as_ref().map(|(id, _)| &**id);
        output::remarks(worktrees::leave(worktree, id).as_slice());
    }
    drop(entered);
    if let Some((_, hub)) = session {
        hub.close().await;
    }
    ended
}

async fn read_task(setup: &Setup, args: &RunArgs) -> Result<Task> {
    let AgentArgs {
        resume, base_url, ..
    } = &args.agent;
    setup.workspace()?;
    let model = setup
        .model(&args.agent, resume.as_deref())?
        .ok_or_else(|| setup.no_model())?;
    setup.config.provider(&model, base_url.as_deref())?;
    let prompt = match prompt(args, &model, resume.is_some() && !args.detach)? {
        Some(text) => {
            let images = attachments::load(setup, &args.image).await?;
            Some(InputKind::message_with_images(text, images))
        }
        None => None,
    };
    Ok(Task {
        model,
        prompt,
        inputs: args.inputs.clone().map(lines::json_lines).transpose()?,
    })
}

async fn detach(setup: &Setup, args: &RunArgs, task: Task, output: &mut Output) -> Result<Exit> {
    let launch = Launch::new(setup, &args.agent);
    let (mut connection, remarks) = Connection::start(setup, launch, &args.session).await?;
    output::remarks(&remarks);
    if let Some(prompt) = task.prompt {
        connection.ask(Request::Input(prompt.into())).await?;
    }
    let session = connection.status().await?.session.unwrap_or_default();
    output.either(&json!({ "session": session }), &session)?;
    Ok(Exit::Success)
}

/// `started` gets the session's id, and the hub of its clients.
async fn run_here(
    setup: &Setup,
    args: &RunArgs,
    task: Task,
    entered: &Entered,
    started: &mut Option<(String, Hub)>,
    output: &mut Output,
) -> Result<Exit> {
    let toolbox = setup.toolbox()?.build()?;
    let provider = setup
        .config
        .provider(&task.model, args.agent.base_url.as_deref())?;
    if task.model == TOUR {
        warm_builtins(&toolbox).await;
    }
    let signalled = signals::watch(|| {})?;
    let settings = Settings::new(&toolbox, Some(provider.model()));
    let mut builder = setup.agent(&args.agent, &toolbox, provider, args.agent.resume.clone());
    for input in entered
        .notes
        .iter()
        .map(|note| note.kind.clone())
        .chain(task.prompt)
    {
        builder = builder.prompt(input);
    }
    let (hub, clients) = Hub::new();
    if let Some(id) = &args.agent.resume {
        hub.restart(Some(&setup.sessions().read(id)?));
    }
    let (agent, mut events) = builder.start_async().await?;
    let (bad_lines, problems) = mpsc::unbounded_channel();
    tokio::spawn(forward_inputs(agent.clone(), task.inputs, bad_lines));
    tokio::spawn(serve_clients(agent.clone(), hub.clone(), clients));
    let aborter = agent.clone();
    tokio::spawn(async move {
        signalled.cancelled().await;
        aborter.abort();
    });

    let session = agent.session();
    hub.set_settings(settings);
    if let Err(error) = open_to_others(setup, args, session, &hub) {
        output::warning(&format!("{error:#}"));
    }
    *started = Some((session.into(), hub.clone()));
    let printer = Printer::new(session, toolbox.workspace(), output);
    let reported = report(&hub, printer, &mut events, problems, output).await;
    // If nobody reads any more, the calls must still be stopped and logged.
    agent.abort();
    while events.next().await.is_some() {}
    reported
}

fn open_to_others(setup: &Setup, args: &RunArgs, session: &str, hub: &Hub) -> Result<()> {
    if let Some(name) = &args.session.name {
        setup.sessions().rename(session, name)?;
    }
    let mut launch = Launch::new(setup, &args.agent);
    // These may hold a password, and were given for this run alone.
    launch.global.workers = None;
    if launch.agent.base_url.take().is_some() {
        launch.agent.model = None;
    }
    launch.save(&setup.home, session)?;
    hub.listen(&setup.home, session)
}

fn prompt(args: &RunArgs, model: &str, is_resumed: bool) -> Result<Option<String>> {
    if args.prompt.as_deref() == Some("-") && args.inputs.as_deref() == Some(Path::new("-")) {
        bail!(UsageError::new(
            "standard input can hold the prompt or --inputs, not both"
        ));
    }
    let prompt = match &args.prompt {
        Some(prompt) => lines::text_or_stdin(prompt.clone())?,
        None if args.inputs.is_some() => return Ok(None),
        // A supervisor may resume a run with a pipe that it never closes, so that is not waited
        // for.
        None if is_resumed => {
            if lines::is_stdin_piped() {
                output::warning(
                    "the session goes on with no new prompt. To read one from standard input, add \
                     -",
                );
            }
            return Ok(None);
        }
        None if model == TOUR => TOUR_PROMPT.into(),
        None if model.starts_with("script/") => "Play the script.".into(),
        None if std::io::stdin().is_terminal() => String::new(),
        None => lines::text_or_stdin("-".into())?,
    };
    if prompt.trim().is_empty() {
        bail!(UsageError::new(
            r#"there is no prompt. Give the task, as in: tidecell run "fix the failing test""#
        ));
    }
    Ok(Some(prompt))
}

async fn forward_inputs(
    agent: Agent,
    mut inputs: Option<mpsc::Receiver<Line>>,
    bad_lines: mpsc::UnboundedSender<String>,
) {
    while let Some(lines) = &mut inputs
        && let Some(line) = lines.recv().await
    {
        match lines::input(line) {
            Ok(input) => agent.send(input),
            Err(error) => drop(bad_lines.send(format!("{error:#}"))),
        }
    }
    agent.close();
}

async fn report(
    hub: &Hub,
    mut printer: Printer,
    events: &mut Events,
    mut problems: mpsc::UnboundedReceiver<String>,
    output: &mut Output,
) -> Result<Exit> {
    let mut exit = Exit::Failure;
    let mut has_begun = false;
    loop {
        let event = tokio::select! {
            biased;
            Some(problem) = problems.recv(), if has_begun => {
                Event::new(0, EventKind::error(problem))
            }
            event = events.next() => match event {
                Some(event) => event,
                None => return Ok(exit),
            },
        };
        has_begun = true;
        if let EventKind::SessionFinished { status, .. } = event.kind {
            exit = Exit::of_run(status);
        }
        hub.publish(&event);
        printer.print(event, output)?;
        if events.is_empty() {
            output.flush()?;
        }
    }
}

/// Others may watch the run, send it inputs and stop it.
async fn serve_clients(agent: Agent, hub: Hub, mut clients: mpsc::UnboundedReceiver<ClientEvent>) {
    while let Some(event) = clients.recv().await {
        let ClientEvent::Request(client, request) = event else {
            continue;
        };
        match request {
            Request::Input(input) => {
                // Otherwise the client sees the session end, and can resume it.
                if agent.deliver(input).await {
                    hub.reply(client, Ok(Reply::Done));
                }
            }
            Request::Stop | Request::Quit => agent.abort(),
            Request::Detach => hub.dismiss(client),
            _ => hub.reply(
                client,
                Err(anyhow!(
                    "a `tidecell run` takes only messages. Wait for its end"
                )),
            ),
        }
    }
}
