//! `/model` and `/effort`.

use anyhow::Result;

use super::SlashCommand;
use crate::live::Request;
use crate::setup::EFFORTS;
use crate::tui::app::App;
use crate::tui::overlay::Overlay;
use crate::tui::picker::{Choice, Picker};

pub async fn model(app: &mut App, model: &str) -> Result<()> {
    if model.is_empty() {
        choose_model(app, app.setup.config.models());
        return Ok(());
    }
    app.ask(Request::Model(model.into())).await?;
    // From now on, a session that is resumed brings its own.
    app.args.model = None;
    Ok(())
}

pub async fn effort(app: &mut App, level: &str) -> Result<()> {
    if level.is_empty() {
        let choices = EFFORTS.map(|level| Choice::new(level, ""));
        app.choose(SlashCommand::Effort, "Effort", choices.into());
        return Ok(());
    }
    let effort = level.parse()?;
    app.ask(Request::Effort(effort)).await?;
    app.args.effort = Some(effort);
    app.conversation.say(format!("The effort is now {level}."));
    Ok(())
}

pub fn choose_model(app: &mut App, models: Vec<String>) {
    let choices = models
        .into_iter()
        .map(|model| Choice::new(model, ""))
        .collect();
    app.overlay = Some(Overlay::Choose {
        command: SlashCommand::Model,
        title: "Pick a model, or type PROVIDER/NAME",
        picker: Picker::new(choices)
            .also_typed(|typed| typed.contains('/') && !typed.ends_with('/')),
    });
}
