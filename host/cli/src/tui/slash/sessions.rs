//! `/resume`, `/fork` and `/new`.

use anyhow::{Context, Result, ensure};
use tidecell_runtime::Time;

use super::SlashCommand;
use crate::formatting;
use crate::tui::app::{App, REPLAYED};
use crate::tui::picker::Choice;

pub fn list(app: &mut App) -> Result<()> {
    let mut choices = Vec::new();
    for session in app.setup.sessions().list() {
        if session.workspace == app.toolbox.workspace() {
            let age = formatting::duration(Time::now().since(session.updated));
            let detail = format!("{age} ago · {}", session.id);
            choices.push(Choice {
                label: session.title,
                ..Choice::new(session.id, detail)
            });
        }
    }
    ensure!(!choices.is_empty(), "this folder has no sessions yet");
    app.choose(SlashCommand::Resume, "Resume", choices);
    Ok(())
}

/// The session gets the model that `--resume` would give it.
pub async fn resume(app: &mut App, id: &str) -> Result<()> {
    let setup = &app.setup;
    let model = setup
        .model(&app.args, Some(id))?
        .ok_or_else(|| setup.no_model())?;
    let mut args = app.args.clone();
    let provider = setup.switch_model(&mut args, app.model_name().as_deref(), &model)?;
    // The switch may have dropped a --base-url that the session needs.
    setup.model(&args, Some(id))?;

    app.leave().await;
    app.args = args;
    app.provider = Some(provider);
    app.resume(id, REPLAYED).await
}

pub async fn fork(app: &mut App) -> Result<()> {
    let original = app.leave().await.context("there is nothing to fork yet")?;
    app.resume(&app.setup.sessions().fork(&original)?, 0)
        .await?;
    app.conversation.say(format!(
        "It is a copy of {original}, which stays as it was."
    ));
    Ok(())
}

pub async fn start_new(app: &mut App) {
    let mut report = "This is a new session.".to_owned();
    if let Some(old) = app.leave().await {
        report += &format!(" /resume {old} returns to the last.");
    }
    app.conversation.say(report);
}
