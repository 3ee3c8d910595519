//! `tidecell run`: one task, with nobody to ask, or in a process that outlives this one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use serde_json::json;
use tidecell_runtime::{Agent, Event, EventKind, Events, OutputSchema, Toolbox, UsageError};
use tokio::sync::mpsc;

use super::lines::{self, Line};
use super::printer::Printer;
use super::prompt::Prompt;
use crate::args::{AgentArgs, RunArgs};
use crate::exit::Exit;
use crate::live::{ClientEvent, Connection, Hub, Launch, Reply, Request, Settings};
use crate::output::{self, Output};
use crate::setup::{Setup, TOUR, warm_builtins};
use crate::signals;
use crate::worktrees::{self, Entered};

/// What a run starts with, besides its options.
struct Task {
    model: String,
    prompt: Option<Prompt>,
    inputs: Option<mpsc::Receiver<Line>>,
    output_schema: Option<Arc<OutputSchema>>,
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
    let output_schema = args.output_schema.as_deref().map(read_schema).transpose()?;
    let prompt = Prompt::read(setup, args, &model).await?;
    Ok(Task {
        model,
        prompt,
        inputs: args.inputs.clone().map(lines::json_lines).transpose()?,
        output_schema,
    })
}

fn read_schema(file: &Path) -> Result<Arc<OutputSchema>> {
    let unusable =
        |why| UsageError::new(format!("{why}. Give --output-schema a JSON Schema's file"));
    let text = lines::text_of(file).map_err(|error| unusable(format!("{error:#}")))?;
    let schema = serde_json::from_str(&text)
        .map_err(|error| unusable(format!("{} is not JSON: {error}", file.display())))?;
    OutputSchema::new(schema).map(Arc::new)
}

async fn detach(setup: &Setup, args: &RunArgs, task: Task, output: &mut Output) -> Result<Exit> {
    let toolbox = setup.toolbox()?.build()?;
    // Nobody reads the events in which the session gives them.
    toolbox.warnings().iter().for_each(|it| output::warning(it));
    let prompt = task.prompt.map(|it| it.into_input(&toolbox)).transpose()?;
    let launch = Launch::new(setup, &args.agent);
    let (mut connection, remarks) = Connection::start(setup, launch, &args.session).await?;
    output::remarks(&remarks);
    if let Some(prompt) = prompt {
        connection.ask(Request::Input(prompt)).await?;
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
    let mut builder = setup
        .agent(&args.agent, &toolbox, provider, args.agent.resume.clone())
        .output_schema(task.output_schema);
    let prompt = task.prompt.map(|it| it.into_input(&toolbox)).transpose()?;
    for input in entered.notes.iter().cloned().chain(prompt) {
        builder = builder.input(input);
    }
    let (hub, clients) = Hub::new();
    if let Some(id) = &args.agent.resume {
        hub.restart(Some(&setup.sessions().read(id)?));
    }
    let (agent, mut events) = builder.start_async().await?;
    let (bad_lines, problems) = mpsc::unbounded_channel();
    tokio::spawn(forward_inputs(
        agent.clone(),
        toolbox.clone(),
        task.inputs,
        bad_lines,
    ));
    tokio::spawn(serve_clients(
        agent.clone(),
        toolbox.clone(),
        hub.clone(),
        clients,
    ));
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
    let mut printer = Printer::new(session, toolbox.workspace(), output);
    if args.output_schema.is_some() {
        printer.expect_json_answer();
    }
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

async fn forward_inputs(
    agent: Agent,
    toolbox: Toolbox,
    mut inputs: Option<mpsc::Receiver<Line>>,
    bad_lines: mpsc::UnboundedSender<String>,
) {
    while let Some(lines) = &mut inputs
        && let Some(line) = lines.recv().await
    {
        match lines::input(line).and_then(|input| toolbox.expand(input)) {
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
async fn serve_clients(
    agent: Agent,
    toolbox: Toolbox,
    hub: Hub,
    mut clients: mpsc::UnboundedReceiver<ClientEvent>,
) {
    while let Some(event) = clients.recv().await {
        let ClientEvent::Request(client, request) = event else {
            continue;
        };
        match request {
            Request::Input(input) => match toolbox.expand(input) {
                Ok(input) => {
                    // Otherwise the client sees the session end, and can resume it.
                    if agent.deliver(input).await {
                        hub.reply(client, Ok(Reply::Done));
                    }
                }
                Err(error) => hub.reply(client, Err(error)),
            },
            Request::Prompts => hub.reply(client, Ok(Reply::Prompts(toolbox.named_prompts()))),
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
