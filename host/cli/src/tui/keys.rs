//! What each key does.

use std::time::Instant;

use anyhow::{Result, ensure};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tidecell_runtime::Time;

use super::answering::{decide, decline, has_read_question, takes_words};
use super::app::{App, Ending};
use super::calls::CallView;
use super::overlay::{self, Overlay};
use super::sending::{queue, submit};
use super::slash::{self, SlashCommand, login, permissions, undo};
use crate::exit::Exit;
use crate::live::Request;

/// As `/help` lists them.
pub const KEYS: [(&str, &str); 14] = [
    ("enter", "send, also while it works"),
    ("tab", "queue for after the task; ↑ takes it back"),
    ("ctrl+j", "new line; or alt+enter"),
    ("esc", "stop the model and its commands"),
    ("ctrl+o", "read, type into or cancel a call"),
    ("ctrl+g", "show the whole diff"),
    ("shift+tab", "change the mode: work, ask or plan"),
    ("@", "pick a file, or attach an image"),
    ("!", "run a command"),
    ("↑ ↓", "earlier messages"),
    ("ctrl+r", "search earlier messages"),
    ("ctrl+x ctrl+e", "write the message in your editor"),
    ("ctrl+c", "clear the message; twice quits"),
    ("ctrl+d", "quit"),
];

pub fn is_control(key: KeyEvent, letter: char) -> bool {
    key.code == KeyCode::Char(letter) && key.modifiers == KeyModifiers::CONTROL
}

pub async fn take_terminal_event(app: &mut App, event: Event) {
    if let Some(shown) = &mut app.shown_question {
        shown.has_older_draft &= !app.composer.is_empty();
    }
    let done = match event {
        Event::Key(key) if key.kind != KeyEventKind::Release => take_key(app, key).await,
        Event::Paste(text) if app.overlay.is_some() => {
            overlay::paste(app, &text).await;
            Ok(())
        }
        Event::Paste(text) => {
            app.composer.paste(&text);
            Ok(())
        }
        _ => Ok(()),
    };
    if let Err(error) = done {
        app.conversation.complain(format!("{error:#}"));
    }
}

async fn take_key(app: &mut App, key: KeyEvent) -> Result<()> {
    let pending_key = app.pending_key();
    app.pending_key = None;
    if let Some(overlay) = app.overlay.take() {
        return overlay::take_key(app, overlay, key).await;
    }
    // While a message is being typed, keys go to it and answer nothing.
    let is_asked = app.composer.is_empty() && has_read_question(app);
    match key.code {
        _ if is_control(key, 'c') && !app.composer.is_empty() => app.composer.clear(),
        _ if is_control(key, 'c') && pending_key != Some('c') => {
            app.pending_key = Some(('c', Instant::now()))
        }
        _ if is_control(key, 'c') => app.ending = Some(Ending::Quit(Exit::Interrupted)),
        _ if is_control(key, 'x') => app.pending_key = Some(('x', Instant::now())),
        _ if is_control(key, 'e') && pending_key == Some('x') => app.wants_editor = true,
        _ if is_control(key, 'r') => {
            let history = app.composer.history();
            ensure!(!history.is_empty(), "there are no earlier messages");
            app.choose(SlashCommand::Recall, "Earlier messages", history);
        }
        _ if is_control(key, 'd') && app.composer.is_empty() => end_input(app),
        _ if is_control(key, 'o') => {
            let asks = |call: &&CallView| call.seems_to_ask(Time::now());
            let asking = app
                .conversation
                .running()
                .find(asks)
                .map(|call| call.id.clone());
            match asking {
                Some(call) => app.overlay = Some(Overlay::Call(call)),
                None => SlashCommand::Jobs.run(app, "").await?,
            }
        }
        _ if is_control(key, 'g') => match app.conversation.latest_edits.clone() {
            edits if edits.is_empty() => undo::show_diff(app, None).await?,
            edits => app.conversation.show_whole(edits),
        },
        KeyCode::BackTab => permissions::next_mode(app).await?,
        KeyCode::Up if is_asked && let Some(shown) = &mut app.shown_question => shown.step(-1),
        KeyCode::Down if is_asked && let Some(shown) = &mut app.shown_question => shown.step(1),
        KeyCode::Enter if is_asked => drop(decide(app, None).await?),
        KeyCode::Char(digit @ '1'..='4') if is_asked && !takes_words(app) => {
            decide(app, Some(digit)).await?;
        }
        KeyCode::Esc if app.composer.is_empty() && app.topic().is_some() => decline(app).await?,
        KeyCode::Esc if app.composer.dismiss() => {}
        KeyCode::Esc => app.halt().await?,
        KeyCode::Up if app.composer.is_empty() && !app.status.queued.is_empty() => {
            app.unqueue().await?
        }
        KeyCode::Tab if app.status.activity.is_busy() && !app.composer.is_completing() => {
            queue(app).await?
        }
        KeyCode::Enter if app.status.pause.is_some() && app.composer.is_empty() => {
            app.tell(Request::GoOn).await
        }
        KeyCode::Enter
            if app.settings.model.is_none() && app.is_fresh() && app.composer.is_empty() =>
        {
            login::list_providers(app)
        }
        _ => {
            let starts_command = key.code == KeyCode::Char('/') && app.composer.is_empty();
            if starts_command && app.connection.is_some() {
                let prompts = app.named_prompts().await.unwrap_or_default();
                app.composer.commands = slash::choices(&prompts);
            }
            if let Some(text) = app.composer.take_key(key) {
                submit(app, &text).await?;
            }
        }
    }
    Ok(())
}

/// Ctrl-D. Whoever has only come to look at a session does not stop it by leaving.
pub fn end_input(app: &mut App) {
    app.ending = Some(if app.has_joined {
        Ending::Detach
    } else {
        Ending::Quit(Exit::Success)
    });
}
