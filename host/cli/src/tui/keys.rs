//! What each key does.

use anyhow::Result;
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tidecell_runtime::{Answer, InputKind, Time};

use super::app::{App, Ending};
use super::calls::CallView;
use super::overlay::{self, Overlay};
use super::question::OpenQuestion;
use super::slash::{SlashCommand, login, permissions, undo};
use crate::exit::Exit;
use crate::live::Request;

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
    let was_quitting = std::mem::take(&mut app.is_quitting);
    if let Some(overlay) = app.overlay.take() {
        return overlay::take_key(app, overlay, key).await;
    }
    // While a message is being typed, keys go to it and answer nothing.
    let is_asked = app.composer.is_empty() && has_read_question(app);
    match key.code {
        _ if is_control(key, 'c') && !app.composer.is_empty() => app.composer.set(""),
        _ if is_control(key, 'c') && app.is_busy() && !was_quitting => app.is_quitting = true,
        _ if is_control(key, 'c') => app.ending = Some(Ending::Quit(Exit::Interrupted)),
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
        KeyCode::Up if is_asked && let Some(shown) = &mut app.shown_question => {
            shown.picker.step(-1)
        }
        KeyCode::Down if is_asked && let Some(shown) = &mut app.shown_question => {
            shown.picker.step(1)
        }
        KeyCode::Enter if is_asked => answer_by_key(app, None).await,
        KeyCode::Char(digit @ '1'..='3') if is_asked => answer_by_key(app, Some(digit)).await,
        KeyCode::Esc if app.composer.is_empty() && !app.conversation.questions.is_empty() => {
            // Or else the next call of the same work would ask at once.
            if app
                .conversation
                .questions
                .front()
                .is_some_and(|open| open.question.grant().is_none())
            {
                app.tell_agent(InputKind::Halt).await;
            }
            give_answer(app, Answer::No).await
        }
        KeyCode::Esc if app.composer.dismiss() => {}
        KeyCode::Esc => app.tell_agent(InputKind::Halt).await,
        KeyCode::Enter if app.status.pause.is_some() && app.composer.is_empty() => {
            app.tell(Request::GoOn).await
        }
        KeyCode::Enter
            if app.settings.model.is_none() && app.is_fresh() && app.composer.is_empty() =>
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

/// Ctrl-D. Whoever has only come to look at a session does not stop it by leaving.
pub fn end_input(app: &mut App) {
    app.ending = Some(if app.has_joined {
        Ending::Detach
    } else {
        Ending::Quit(Exit::Success)
    });
}

async fn submit(app: &mut App, text: &str) -> Result<()> {
    if let Some(command) = text
        .strip_prefix('!')
        .map(str::trim)
        .filter(|command| !command.is_empty())
    {
        return app.ask(Request::Command(command.into())).await.map(drop);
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

async fn answer_by_key(app: &mut App, key: Option<char>) {
    if let Some(answer) = app
        .shown_question
        .as_ref()
        .and_then(|shown| shown.answer(key))
    {
        give_answer(app, answer).await;
    }
}

async fn give_answer(app: &mut App, answer: Answer) {
    app.shown_question = None;
    if let Some(OpenQuestion { call, .. }) = app.conversation.questions.pop_front() {
        app.tell_agent(InputKind::answer(call, answer)).await;
    }
}
