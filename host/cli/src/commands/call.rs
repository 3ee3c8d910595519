//! `tidecell call`: one call, or a batch of them, with no model.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;
use tidecell_core::read_ahead::Reservation;
use tidecell_core::sync::lock;
use tidecell_runtime::{Call, CallOptions, Calls, EventKind, Events, Outcome, Status};
use tokio::sync::mpsc;

use super::lines::{self, Line};
use super::progress::Progress;
use crate::args::CallArgs;
use crate::exit::Exit;
use crate::output::{self, Output};
use crate::setup::Setup;
use crate::signals;

/// With more calls than this under way, their events are written in bursts.
pub const BUSY_CALLS: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchLine {
    #[serde(rename = "id")]
    _id: Option<String>,
    tool: String,
    arguments: Option<Value>,
}

/// The lines whose results are yet to be written, by id. A batch may repeat one by mistake.
type Unwritten = Mutex<HashMap<String, Vec<Reservation>>>;

pub async fn run(setup: &Setup, args: CallArgs, output: &mut Output) -> Result<Exit> {
    let toolbox = setup.toolbox()?.build()?;
    let arguments = lines::text_or_stdin(args.arguments.unwrap_or_else(|| "{}".into()))?;
    let batch = args.batch.map(lines::json_lines).transpose()?;
    let is_batch = batch.is_some();
    let signalled = signals::watch(|| {})?;
    // Without --json, a lone call's result is the only place where its output shows.
    let options = if is_batch || output.json {
        CallOptions::default()
    } else {
        CallOptions::for_programs()
    };
    let (calls, mut events) = toolbox.calls(options.remember(is_batch));
    if let Some(tool) = args.tool {
        calls.start(Call::new("1", tool, arguments));
    }
    let stop = signalled.child_token();
    let unwritten = Arc::new(Unwritten::default());
    let stopped = stop.clone();
    let fed = unwritten.clone();
    tokio::spawn(async move {
        stopped.run_until_cancelled(feed(&calls, batch, &fed)).await;
        calls.stop().await;
    });

    for warning in toolbox.warnings() {
        output::warning(warning);
        if output.json {
            output.emit(EventKind::warning(warning))?;
        }
    }
    let reported = report(&mut events, is_batch, &unwritten, output).await;
    stop.cancel();
    while events.next().await.is_some() {}
    if signalled.is_cancelled() {
        Ok(Exit::Interrupted)
    } else {
        reported
    }
}

async fn feed(calls: &Calls, mut batch: Option<mpsc::Receiver<Line>>, unwritten: &Unwritten) {
    while let Some(lines) = &mut batch
        && let Some(Line {
            number,
            object,
            reservation,
            ..
        }) = lines.recv().await
    {
        let id = object
            .as_ref()
            .ok()
            .and_then(|line| line.get("id")?.as_str())
            .map_or_else(|| format!("line-{number}"), String::from);
        lock(unwritten)
            .entry(id.clone())
            .or_default()
            .push(reservation);
        let example = r#"{"id": "a", "tool": "read", "arguments": {"path": "README.md"}}"#;
        let parsed = object.and_then(|line| Ok(serde_json::from_value(line.into())?));
        match parsed.with_context(|| format!("Line {number} is not like {example}")) {
            Ok(BatchLine {
                tool,
                arguments: Some(Value::String(json)),
                ..
            }) => calls.start(Call::new(id, tool, json)),
            Ok(BatchLine {
                tool, arguments, ..
            }) => calls.start(Call::new(
                id,
                tool,
                arguments.map_or("{}".into(), |json| json.to_string()),
            )),
            Err(error) => calls.refuse(&Call::new(id, "", "{}"), &format!("{error:#}")),
        }
    }
    calls.settled().await;
}

async fn report(
    events: &mut Events,
    is_batch: bool,
    unwritten: &Unwritten,
    output: &mut Output,
) -> Result<Exit> {
    let mut progress = (!output.json).then(|| Progress::new(is_batch));
    let mut exit = Exit::Success;
    while let Some(event) = events.next().await {
        let finished = match &event.kind {
            EventKind::CallFinished { call, outcome, .. } if event.parent.is_none() => {
                Some((call, outcome))
            }
            _ => None,
        };
        if let Some((call, outcome)) = finished {
            lock(unwritten).remove(call);
            if outcome.status != Status::Ok {
                exit = Exit::Failure;
            }
        }
        match &mut progress {
            None => output.event(event)?,
            Some(progress) => {
                progress.show(&event);
                if let EventKind::CallLog { text, .. } = &event.kind {
                    progress.suspend(|| output::log(text));
                }
                if let Some((call, outcome)) = finished {
                    progress.suspend(|| print(is_batch.then_some(call), outcome, output))?;
                }
            }
        }
        if events.is_empty() {
            output.flush()?;
            // Being woken for each event takes longer than a quick call does.
            if lock(unwritten).len() > BUSY_CALLS {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }
    Ok(exit)
}

fn print(heading: Option<&String>, outcome: &Outcome, output: &mut Output) -> Result<()> {
    let text = outcome.text();
    match (heading, outcome.status) {
        (Some(call), status) => output.text(&format!("[{call}: {status}]\n{text}"))?,
        (None, Status::Ok) if text.is_empty() => {}
        (None, Status::Ok) => output.text(&text)?,
        (None, status) => output::note(output::BAD.bold(), &format!("{status}: "), text.trim_end()),
    }
    output.flush()
}
