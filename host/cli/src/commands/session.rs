//! `tidecell session`.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tidecell_runtime::text::one_line;
use tidecell_runtime::{
    CallStats, ClearingStats, EventKind, NeedsForce, Rewound, Session, SessionSummary, Stats,
    SubagentStats, Time, Usage,
};

use super::consent;
use crate::args::SessionCommand;
use crate::exit::Exit;
use crate::output::{Output, warning};
use crate::setup::Setup;
use crate::{changes, formatting};

const TIMELINE_COLUMNS: usize = 48;

pub fn run(setup: &Setup, command: SessionCommand, output: &mut Output) -> Result<Exit> {
    let sessions = setup.sessions();
    match command {
        SessionCommand::List => {
            let list = sessions.list();
            let row = |session: &SessionSummary| {
                let age = format!(
                    "{} ago",
                    formatting::duration(Time::now().since(session.updated))
                );
                vec![
                    session.id.clone(),
                    age,
                    session.workspace.display().to_string(),
                    session.title.clone(),
                ]
            };
            let table = formatting::table(&list.iter().map(row).collect::<Vec<_>>());
            output.either(
                &list,
                if list.is_empty() {
                    "There are no sessions yet."
                } else {
                    &table
                },
            )?;
        }
        SessionCommand::Show { id } => show(&sessions.read(&id)?, output)?,
        SessionCommand::Stats { id } => {
            let stats = sessions.read(&id)?.stats();
            output.either(
                &stats,
                &format!(
                    "{}\n\n{}\n\n{}",
                    turns(&stats),
                    shares(&stats),
                    timeline(&stats)
                ),
            )?;
        }
        SessionCommand::Diff { id, from } => {
            let files = sessions.diff(&id, from)?;
            let session = sessions.read(&id)?;
            let root = session
                .workspace()
                .ancestors()
                .find(|root| files.iter().all(|file| file.path.starts_with(root)));
            if output.json {
                output.value(&files)?;
            } else {
                output.exact(&changes::patch(&files, root.unwrap_or(session.workspace())))?;
            }
        }
        SessionCommand::Undo { id, to, force } => report(
            "Undid",
            &with_consent(force, |force| sessions.undo(&id, to, force))?,
            &sessions.read(&id)?,
            output,
        )?,
        SessionCommand::Redo { id, force } => report(
            "Redid",
            &with_consent(force, |force| sessions.redo(&id, force))?,
            &sessions.read(&id)?,
            output,
        )?,
        SessionCommand::Fork { id } => {
            let copy = sessions.fork(&id)?;
            output.either(&json!({ "session": copy }), &copy)?;
        }
        SessionCommand::Export {
            id,
            output: Some(file),
            ..
        } => export(&sessions.read(&id)?, &file)?,
        SessionCommand::Export {
            id, output: None, ..
        } => {
            let session = sessions.read(&id)?;
            output.value(
                &session.to_atif(&setup.home.sessions().join(session.id()).join("images"))?,
            )?;
        }
    }
    Ok(Exit::Success)
}

/// On a terminal, a yes stands for `--force`.
fn with_consent(force: bool, rewind: impl Fn(bool) -> Result<Rewound>) -> Result<Rewound> {
    let refusal = match rewind(force) {
        Err(error) if std::io::stdin().is_terminal() && std::io::stderr().is_terminal() => {
            error.downcast::<NeedsForce>()?
        }
        done => return done,
    };
    warning(&refusal.why);
    consent::confirm("Go ahead? A copy is kept of all that is removed or overwritten.")?;
    rewind(true)
}

fn report(verb: &str, rewound: &Rewound, session: &Session, output: &mut Output) -> Result<()> {
    let text = changes::restored(
        verb,
        &rewound.message,
        &rewound.restored,
        session.workspace(),
    );
    output.either(
        rewound,
        &[&[text][..], &rewound.restored.notes].concat().join("\n"),
    )
}

fn show(session: &Session, output: &mut Output) -> Result<()> {
    let mut messages = 0;
    for event in session.events() {
        let text = match &event.kind {
            EventKind::InputAccepted {
                text: Some(text), ..
            } => {
                messages += 1;
                let number = if std::io::stdout().is_terminal() {
                    format!("message {messages}\n")
                } else {
                    String::new()
                };
                format!("\n{number}{}\n\n", textwrap::indent(text.trim(), "> "))
            }
            EventKind::TurnFinished { text, .. } => text.clone(),
            EventKind::CallStarted {
                call,
                tool,
                subject,
                ..
            } => format!("▸ {call}: {tool} {subject}"),
            EventKind::SubagentStarted {
                call,
                name,
                session,
                ..
            } => format!("↳ {call}: {name}, in session {session}"),
            EventKind::CallFinished { call, outcome, .. } => {
                format!(
                    "{} {call}: {}\n{}",
                    formatting::status_mark(outcome.status),
                    outcome.status,
                    textwrap::indent(&outcome.text(), "    ")
                )
            }
            _ => String::new(),
        };
        if output.json || !text.is_empty() {
            output.either(&event, &text)?;
        }
    }
    Ok(())
}

/// The images are named relative to the file, so that both can be moved.
fn export(session: &Session, file: &Path) -> Result<()> {
    fn shorten(value: &mut Value, folder: &Path) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| shorten(item, folder)),
            Value::Object(fields) if fields.contains_key("media_type") => {
                let inside = fields
                    .get("path")
                    .and_then(|path| Path::new(path.as_str()?).strip_prefix(folder).ok());
                fields.extend(inside.map(|path| ("path".to_owned(), json!(path))));
            }
            Value::Object(fields) => fields.values_mut().for_each(|field| shorten(field, folder)),
            _ => {}
        }
    }
    let file = std::path::absolute(file)?;
    let mut trajectory = session.to_atif(&file.with_extension("images"))?;
    shorten(&mut trajectory, file.parent().unwrap_or(&file));
    std::fs::write(&file, format!("{trajectory:#}\n"))
        .with_context(|| format!("cannot write {}", file.display()))
}

fn turns(stats: &Stats) -> String {
    let header = [
        "turn",
        "input",
        "cached",
        "cache write",
        "output",
        "reasoning",
        "hits",
        "cost",
    ];
    let mut rows = vec![header.map(String::from).to_vec()];
    for turn in &stats.turns {
        let name = turn
            .turn
            .map_or("compact".into(), |number| number.to_string());
        rows.push(usage_row(name, turn.usage, turn.cost));
    }
    for child in &stats.subagents {
        rows.push(subagent_row("↳", child));
        for grandchild in &child.stats.subagents {
            rows.push(subagent_row("  of which", grandchild));
        }
    }
    rows.push(usage_row("total".into(), stats.usage, stats.cost));
    formatting::table(&rows)
}

fn subagent_row(prefix: &str, subagent: &SubagentStats) -> Vec<String> {
    let name = format!("{prefix} {} ({})", subagent.name, subagent.session);
    usage_row(name, subagent.stats.usage, subagent.stats.cost)
}

fn usage_row(name: String, usage: Usage, cost: Option<f64>) -> Vec<String> {
    vec![
        name,
        usage.input.to_string(),
        usage.cached.to_string(),
        usage.cache_write.to_string(),
        usage.output.to_string(),
        usage.reasoning.to_string(),
        formatting::percent(usage.cached, usage.input),
        cost.map_or("unknown".into(), |_| formatting::cost(cost)),
    ]
}

fn shares(stats: &Stats) -> String {
    let total: u64 = stats.shares.iter().map(|share| share.tokens).sum();
    let mut rows = vec![
        ["input, estimated", "tokens", "share"]
            .map(String::from)
            .into(),
    ];
    for share in stats.shares.iter().filter(|share| share.tokens > 0) {
        rows.push(vec![
            one_line(&share.kind, 40),
            share.tokens.to_string(),
            formatting::percent(share.tokens, total),
        ]);
    }
    let ClearingStats { count, saved, .. } = stats.clearing;
    if count == 0 {
        return formatting::table(&rows);
    }
    let part = formatting::percent(saved, total + saved);
    format!(
        "{}\nClearings: {count}, which saved {saved} tokens, or {part} of the input.",
        formatting::table(&rows)
    )
}

fn timeline(stats: &Stats) -> String {
    let model: Vec<_> = stats
        .turns
        .iter()
        .map(|turn| (turn.started, turn.finished))
        .collect();
    let Some(&(start, _)) = model.first() else {
        return String::new();
    };
    let end = model
        .iter()
        .map(|span| span.1)
        .chain(stats.calls.iter().filter_map(|call| call.finished))
        .max()
        .unwrap_or(start);
    let column = |time: Time| {
        let share = time.since(start).as_secs_f64() / end.since(start).as_secs_f64().max(1e-3);
        ((share * TIMELINE_COLUMNS as f64) as usize).min(TIMELINE_COLUMNS - 1)
    };
    let bar = |spans: &[(Time, Time)]| -> String {
        let is_busy = |at| {
            spans
                .iter()
                .any(|&(from, to)| (column(from)..=column(to)).contains(&at))
        };
        (0..TIMELINE_COLUMNS)
            .map(|at| if is_busy(at) { '█' } else { '·' })
            .collect()
    };
    let mut rows = vec![
        vec![
            "timeline".into(),
            String::new(),
            formatting::duration(end.since(start)),
        ],
        vec!["model".into(), bar(&model)],
    ];
    for (depth, call) in calls_in_order(stats, 0) {
        let ended = call.finished.unwrap_or(end);
        let label = "↳ ".repeat(depth) + &one_line(&format!("{} {}", call.tool, call.subject), 32);
        let status = call
            .status
            .map_or("open".into(), |status| status.to_string());
        rows.push(vec![
            label,
            bar(&[(call.started, ended)]),
            formatting::duration(ended.since(call.started)),
            status,
        ]);
    }
    formatting::table(&rows)
}

/// Each with its depth. A subagent's calls follow the one that started it.
fn calls_in_order(stats: &Stats, depth: usize) -> Vec<(usize, &CallStats)> {
    let mut calls = Vec::new();
    for call in &stats.calls {
        calls.push((depth, call));
        for child in stats
            .subagents
            .iter()
            .filter(|child| child.root_call == call.call)
        {
            calls.extend(calls_in_order(&child.stats, depth + 1));
        }
    }
    calls
}
