//! Steering a session from outside a terminal UI: `attach`, `session send` and `session stop`.

use anyhow::{Result, bail, ensure};
use futures_util::future::OptionFuture;
use serde_json::json;
use tidecell_runtime::{EventKind, Input, InputKind, UsageError};

use super::printer::Printer;
use super::{lines, session, session_list};
use crate::args::{AgentArgs, AttachArgs, SessionArgs};
use crate::exit::Exit;
use crate::live::{Activity, Connection, Ended, Launch, Request, Update};
use crate::output::{self, Output};
use crate::setup::Setup;

/// Prints a session's events until it is idle. One that has ended is shown as it is stored.
pub async fn follow(setup: &Setup, args: AttachArgs, output: &mut Output) -> Result<Exit> {
    let id = match &args.id {
        Some(id) => setup.sessions().find(id)?,
        None => match &session_list::running(setup).await?[..] {
            [only] => only.summary.id.clone(),
            several => bail!(UsageError::new(format!(
                "{} sessions are running in this project. Give the id of one, from `tidecell \
                 session list`",
                several.len()
            ))),
        },
    };
    let stored = setup.sessions().read(&id)?;
    let mut connection = Connection::find(&setup.home, &id).await;
    if let Some(found) = &mut connection
        && found
            .ask(Request::Attach { is_terminal: false })
            .await
            .is_err()
    {
        connection = None;
    }
    let Some(mut connection) = connection else {
        session::show(&setup.sessions().read(&id)?, output)?;
        return Ok(Exit::Success);
    };

    Launch::check_limits(setup, &AgentArgs::default(), &id)?;
    let mut inputs = args.inputs.map(lines::json_lines).transpose()?;
    let mut printer = Printer::new(&id, stored.workspace(), output);
    let mut exit = Exit::Success;
    loop {
        let line = OptionFuture::from(inputs.as_mut().map(|lines| lines.recv()));
        let update = tokio::select! {
            update = connection.next() => update?,
            Some(line) = line => {
                match line.map(lines::input) {
                    Some(Ok(input)) => connection.tell(Request::Input(input)).await?,
                    Some(Err(error)) => output::error(&format!("{error:#}")),
                    None => inputs = None,
                }
                continue;
            }
        };
        let events = match update {
            Some(Update::Event(event)) => vec![*event],
            Some(Update::Recap {
                events,
                is_known: false,
            }) => events,
            Some(Update::Status(status)) if status.activity != Activity::Idle => {
                if let Some(pause) = &status.pause {
                    output::warning(&format!("{pause} `tidecell session send` lets it go on"));
                }
                continue;
            }
            None | Some(Update::Status(_)) => return Ok(exit),
            Some(_) => continue,
        };
        for event in events {
            match event.kind {
                EventKind::TurnStarted { .. } => exit = Exit::Success,
                EventKind::Error { .. } => exit = Exit::Failure,
                EventKind::SessionFinished { status, .. } => exit = Exit::of_run(status),
                _ => {}
            }
            printer.print(event, output)?;
        }
        output.flush()?;
    }
}

pub async fn send(setup: &Setup, id: &str, text: String, output: &mut Output) -> Result<()> {
    let id = setup.sessions().find(id)?;
    let text = lines::text_or_stdin(text)?;
    ensure!(
        !text.trim().is_empty(),
        UsageError::new("the message is empty")
    );
    // With its id, it counts once even if it reaches two processes.
    let input = Input::from(InputKind::message(text));
    let mut is_sent = send_if_running(setup, &id, &input).await?;
    if !is_sent {
        let launch = Launch::to_resume(setup, &id)?;
        match Connection::start(setup, launch, &SessionArgs::default()).await {
            Ok((mut connection, remarks)) => {
                output::remarks(&remarks);
                connection.ask(Request::Input(input)).await?;
            }
            // Another command may have resumed it just now.
            Err(_) if send_if_running(setup, &id, &input).await? => is_sent = true,
            Err(error) => return Err(error),
        }
    }
    let how = if is_sent {
        "has the message"
    } else {
        "goes on, detached"
    };
    let report = json!({ "session": id, "resumed": !is_sent });
    output.either(&report, &format!("Session {id} {how}."))
}

async fn send_if_running(setup: &Setup, id: &str, input: &Input) -> Result<bool> {
    let Some(mut connection) = Connection::find(&setup.home, id).await else {
        return Ok(false);
    };
    Launch::check_limits(setup, &AgentArgs::default(), id)?;
    match connection.ask(Request::Input(input.clone())).await {
        Err(error) if error.is::<Ended>() => Ok(false),
        reply => reply.map(|_| true),
    }
}

pub async fn stop(setup: &Setup, id: &str, output: &mut Output) -> Result<()> {
    let id = setup.sessions().find(id)?;
    let connection = Connection::find(&setup.home, &id).await;
    let was_running = connection.is_some();
    if let Some(connection) = connection {
        connection.leave(Request::Stop).await;
    }
    let how = if was_running {
        "is stopped"
    } else {
        "had ended already"
    };
    let report = json!({ "session": id, "stopped": was_running });
    output.either(&report, &format!("Session {id} {how}."))
}
