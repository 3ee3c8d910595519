//! What each key does.

use anyhow::Result;
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tidecell_runtime::{Answer, InputKind, Time};

use super::app::App;
use super::calls::CallView;
use super::overlay::{self, Overlay};
use super::question::OpenQuestion;
use super::slash::{SlashCommand, login, permissions, undo};
use crate::exit::Exit;

/// As `/help` lists them.
pub const KEYS: [(&str, &str); 11] = [
    ("enter", "send, also while it works"),
    ("ctrl+j", "new line; or alt+enter"),
    ("esc", "stop the model and its commands"),
    ("ctrl+o", "open, type into or cancel a call"),
    ("ctrl+g", "show the whole diff"),
    ("shift+tab", "change the mode: work, ask or plan"),
    ("@", "pick a file, or attach an image"),
    ("!", "run a command"),
    ("↑ ↓", "earlier messages"),
    ("ctrl+c", "clear the message, or quit"),
    ("ctrl+d", "quit"),
];

pub fn is_control(key: KeyEvent, letter: char) -> bool {
    key.code == KeyCode::Char(letter) && key.modifiers == KeyModifiers::CONTROL
}

pub async fn take_terminal_event(app: &mut App, event: Event) {
    let done = match event {
        Event::Key(key) if key.kind != KeyEventKind::Release => take_key(app, key).await,
        Event::Paste(text) if app.overlay.is_some() => {
            overlay::paste(app, &text);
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
    let was_quitting = std::mem::take(&mut app.is_quitting);
    if let Some(overlay) = app.overlay.take() {
        return overlay::take_key(app, overlay, key).await;
    }
    // While a message is being typed, keys go to it and answer nothing.
    let is_asked = app.composer.is_empty() && has_read_question(app);
    match key.code {
        _ if is_control(key, 'c') && !app.composer.is_empty() => app.composer.set(""),
        _ if is_control(key, 'c') && app.is_busy() && !was_quitting => app.is_quitting = true,
        _ if is_control(key, 'c') => app.exit = Some(Exit::Interrupted),
        _ if is_control(key, 'd') && app.composer.is_empty() => app.exit = Some(Exit::Success),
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
        KeyCode::BackTab => permissions::next_mode(app)?,
        KeyCode::Up if is_asked && let Some(shown) = &mut app.shown_question => {
            shown.picker.step(-1)
        }
        KeyCode::Down if is_asked && let Some(shown) = &mut app.shown_question => {
            shown.picker.step(1)
        }
        KeyCode::Enter if is_asked => answer_by_key(app, None),
        KeyCode::Char(digit @ '1'..='3') if is_asked => answer_by_key(app, Some(digit)),
        KeyCode::Esc if app.composer.is_empty() && !app.conversation.questions.is_empty() => {
            // Or else the next call of the same work would ask at once.
            if app
                .conversation
                .questions
                .front()
                .is_some_and(|open| open.question.grant().is_none())
            {
                app.tell_agent(InputKind::Halt);
            }
            give_answer(app, Answer::No)
        }
        KeyCode::Esc if app.composer.dismiss() => {}
        KeyCode::Esc => {
            app.own_commands.cancel_all();
            app.tell_agent(InputKind::Halt);
        }
        KeyCode::Enter
            if app.provider.is_none() && app.run.is_none() && app.composer.is_empty() =>
        {
            login::list_providers(app)
        }
        _ => {
            if let Some(text) = app.composer.take_key(key) {
                submit(app, &text).await?;
            }
        }
    }
    Ok(())
}

async fn submit(app: &mut App, text: &str) -> Result<()> {
    if let Some(command) = text
        .strip_prefix('!')
        .map(str::trim)
        .filter(|command| !command.is_empty())
    {
        return app.own_commands.start(&app.toolbox, command);
    }
    let (word, argument) = text.split_once(' ').unwrap_or((text, ""));
    // A message may well start with a path.
    match word
        .strip_prefix('/')
        .filter(|name| name.chars().all(char::is_alphabetic))
    {
        Some(_) => SlashCommand::named(word)?.run(app, argument.trim()).await,
        None => app
            .send(text)
            .await
            .inspect_err(|_| app.composer.restore(text)),
    }
}

fn has_read_question(app: &App) -> bool {
    let first = app.conversation.questions.front();
    app.shown_question
        .as_ref()
        .is_some_and(|shown| Some(&shown.open) == first && shown.has_been_read())
}

fn answer_by_key(app: &mut App, key: Option<char>) {
    if let Some(answer) = app
        .shown_question
        .as_ref()
        .and_then(|shown| shown.answer(key))
    {
        give_answer(app, answer);
    }
}

fn give_answer(app: &mut App, answer: Answer) {
    app.shown_question = None;
    match app.conversation.questions.pop_front() {
        Some(OpenQuestion { call, .. }) if app.own_commands.has(&call) => {
            app.own_commands.calls.answer(&call, answer)
        }
        Some(OpenQuestion { call, .. }) => app.tell_agent(InputKind::answer(call, answer)),
        None => {}
    }
}
