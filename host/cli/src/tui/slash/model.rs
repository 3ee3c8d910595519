//! `/model` and `/effort`.

use anyhow::Result;
use tidecell_runtime::Config;

use super::SlashCommand;
use crate::setup::EFFORTS;
use crate::tui::app::App;
use crate::tui::overlay::Overlay;
use crate::tui::picker::{Choice, Picker};

pub fn model(app: &mut App, model: &str) -> Result<()> {
    if model.is_empty() {
        choose_model(app, app.setup.config.models());
        return Ok(());
    }
    let old = app.model_name();
    app.provider = Some(
        app.setup
            .switch_model(&mut app.args, old.as_deref(), model)?,
    );
    // From now on, a session that is resumed brings its own.
    app.args.model = None;
    reconfigure(app, format!("The model is now {model}."));
    if old.is_none() && app.args.base_url.is_none() {
        Config::save_model(&app.setup.home, model)?;
        let file = app.setup.home.config_file();
        app.conversation
            .say(format!("It is saved in {}.", file.display()));
    }
    Ok(())
}

pub fn effort(app: &mut App, level: &str) -> Result<()> {
    if level.is_empty() {
        let choices = EFFORTS.map(|level| Choice::new(level, ""));
        app.choose(SlashCommand::Effort, "Effort", choices.into());
        return Ok(());
    }
    app.args.effort = Some(level.parse()?);
    reconfigure(app, format!("The effort is now {level}."));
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

fn reconfigure(app: &mut App, report: String) {
    if let (Some(agent), Some(provider)) = (app.agent(), &app.provider) {
        agent.configure(provider.clone(), app.args.effort);
    }
    app.conversation.say(report);
}
