//! Where a typed line goes: to a question, a shell, a slash command, the model or the queue.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use tidecell_runtime::InputKind;

use super::answering::{decide, shown_question, takes_words};
use super::app::App;
use super::question::ShownQuestion;
use super::slash::SlashCommand;
use crate::attachments;
use crate::live::Request;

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

pub async fn submit(app: &mut App, text: &str) -> Result<()> {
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

pub async fn queue(app: &mut App) -> Result<()> {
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
