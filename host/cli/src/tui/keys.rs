//! What each key does.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tidecell_runtime::{Answer, InputKind, Mode, Time};

use super::app::{App, Ending};
use super::calls::CallView;
use super::overlay::{self, Overlay};
use super::question::{Decision, ShownQuestion};
use super::slash::{self, SlashCommand, login, permissions, undo};
use crate::attachments;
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
        KeyCode::Esc => halt(app).await?,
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

/// The prompt of the command line. It waits in the composer while something must be chosen first.
pub async fn submit_first(app: &mut App, prompt: &str) {
    app.composer.restore(prompt);
    if app.overlay.is_none()
        && let Some(text) = app.composer.submit()
        && let Err(error) = submit(app, &text).await
    {
        app.conversation.complain(format!("{error:#}"));
    }
}

async fn submit(app: &mut App, text: &str) -> Result<()> {
    if takes_words(app)
        && let Ok(digit) = text.parse()
        && decide(app, Some(digit)).await?
    {
        return Ok(());
    }
    if let Some(command) = text
        .strip_prefix('!')
        .map(str::trim)
        .filter(|command| !command.is_empty())
    {
        return app.ask(Request::Command(command.into())).await.map(drop);
    }
    let (word, argument) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    if let Some(command) = SlashCommand::named(word) {
        return command.run(app, argument.trim()).await;
    }
    if !is_named_prompt(app, text).await?
        && let Some(call) = shown_question(app).and_then(ShownQuestion::awaits_reply)
        && attachments::named_in(text, &app.settings.workspace).is_empty()
    {
        app.tell_agent(InputKind::reply(call, text)).await;
        return Ok(());
    }
    let sent = app.send(text, Request::Input).await;
    sent.inspect_err(|_| app.composer.restore(text))
}

async fn queue(app: &mut App) -> Result<()> {
    let draft = app.composer.message();
    ensure!(
        !draft.starts_with('!') && SlashCommand::named(first_word(&draft)).is_none(),
        "only a message can be queued. Enter runs this now"
    );
    let Some(text) = app.composer.submit() else {
        return Ok(());
    };
    is_named_prompt(app, &text).await?;
    let sent = app.send(&text, Request::Queue).await;
    sent.inspect_err(|_| app.composer.restore(&text))
}

fn first_word(text: &str) -> &str {
    text.split_whitespace().next().unwrap_or_default()
}

/// It fails, and gives the text back, if that starts with an unknown command.
async fn is_named_prompt(app: &mut App, text: &str) -> Result<bool> {
    let word = first_word(text);
    let Some(name) = word.strip_prefix('/') else {
        return Ok(false);
    };
    if app
        .named_prompts()
        .await?
        .iter()
        .any(|it| it.is_named(name))
    {
        return Ok(true);
    }
    // A message may well start with a path.
    if name.chars().all(|c| c.is_alphabetic() || "-_:".contains(c)) && !Path::new(word).exists() {
        app.composer.restore(text);
        bail!("there is no command {word}. /help lists them");
    }
    Ok(false)
}

/// What was queued was meant to follow work that has ended well.
async fn halt(app: &mut App) -> Result<()> {
    app.tell_agent(InputKind::Halt).await;
    app.unqueue().await
}

fn shown_question(app: &App) -> Option<&ShownQuestion> {
    let shown = app.shown_question.as_ref();
    shown.filter(|shown| Some(&shown.topic) == app.topic().as_ref())
}

fn has_read_question(app: &App) -> bool {
    shown_question(app).is_some_and(ShownQuestion::has_been_read)
}

fn takes_words(app: &App) -> bool {
    shown_question(app).is_some_and(ShownQuestion::takes_words)
}

/// Carries out the choice of a key, or else the selected one. Says whether there is one.
async fn decide(app: &mut App, key: Option<char>) -> Result<bool> {
    let Some(decision) = shown_question(app).and_then(|shown| shown.decision(key)) else {
        return Ok(false);
    };
    app.shown_question = None;
    match decision {
        Decision::Answer(offer) => {
            if let Some(open) = app.conversation.questions.pop_front() {
                app.tell_agent(offer.input(&open.call)).await;
            }
        }
        Decision::Mode(Mode::Plan) => app.conversation.ends_in_reply = false,
        Decision::Mode(mode) => {
            app.ask(Request::Mode(mode)).await?;
            app.send("Go ahead with the plan.", Request::Input).await?;
        }
    }
    Ok(true)
}

/// Esc at a question.
async fn decline(app: &mut App) -> Result<()> {
    app.shown_question = None;
    let Some(open) = app.conversation.questions.pop_front() else {
        app.conversation.ends_in_reply = false;
        return Ok(());
    };
    // Or else the next call of the same work would ask at once.
    if open.question.grant().is_none() {
        halt(app).await?;
    }
    app.tell_agent(InputKind::answer(open.call, Answer::No))
        .await;
    Ok(())
}
