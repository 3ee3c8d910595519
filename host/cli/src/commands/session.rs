//! `tidecell session`.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tidecell_runtime::{EventKind, NeedsForce, Rewound, Session};

use super::{attach, consent, session_list, session_stats, worktree};
use crate::args::SessionCommand;
use crate::exit::Exit;
use crate::output::{Output, warning};
use crate::setup::Setup;
use crate::{changes, formatting, live};

pub async fn run(setup: &Setup, command: SessionCommand, output: &mut Output) -> Result<Exit> {
    let sessions = setup.sessions();
    match command {
        SessionCommand::Serve => return live::serve_starter().await,
        SessionCommand::List { words, all } => {
            session_list::print(setup, &words, all, output).await?
        }
        SessionCommand::Send { id, text } => attach::send(setup, &id, text, output).await?,
        SessionCommand::Stop { id } => attach::stop(setup, &id, output).await?,
        SessionCommand::Rename { id, name } => sessions.rename(&id, &name)?,
        SessionCommand::Merge { id, resolve } => {
            return worktree::merge(setup, &id, resolve, output).await;
        }
        SessionCommand::Discard { id, force } => worktree::discard(setup, &id, force, output)?,
        SessionCommand::Worktrees { all } => worktree::list(setup, all, output)?,
        SessionCommand::Open { id, print } => return worktree::open(setup, &id, print, output),
        SessionCommand::Show { id } => show(&sessions.read(&id)?, output)?,
        SessionCommand::Stats { id } => {
            let stats = sessions.read(&id)?.stats();
            output.either(&stats, &session_stats::describe(&stats))?;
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
    let text = changes::restored(verb, rewound, session);
    output.either(
        rewound,
        &[&[text][..], &rewound.restored.notes].concat().join("\n"),
    )
}

pub fn show(session: &Session, output: &mut Output) -> Result<()> {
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
