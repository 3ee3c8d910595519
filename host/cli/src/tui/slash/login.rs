//! `/login`, which the first start leads through: a provider, its key, and a model.

use anyhow::{Result, ensure};
use tidecell_runtime::{Credentials, Vendor};

use super::SlashCommand;
use super::model::choose_model;
use crate::commands::login::open_browser;
use crate::live::Request;
use crate::tui::app::App;
use crate::tui::overlay::Overlay;
use crate::tui::picker::Choice;

const TOUR: &str = "tour";

pub async fn login(app: &mut App, provider: &str) -> Result<()> {
    match provider {
        "" => list_providers(app),
        TOUR if app.is_fresh() => {
            app.ask(Request::Tour).await?;
            app.has_toured = true;
        }
        _ if Vendor::named(provider).is_some_and(Vendor::signs_in) => {
            let sign_in = app
                .setup
                .config
                .chatgpt(&app.setup.home)?
                .sign_in(false)
                .await?;
            app.conversation
                .say(format!("Continue with ChatGPT: {}", sign_in.url()));
            open_browser(sign_in.url());
            let (paste, pasted) = tokio::sync::oneshot::channel();
            let pasted = async {
                match pasted.await {
                    Ok(address) => address,
                    Err(_) => std::future::pending().await,
                }
            };
            app.signing_in = Some((provider.into(), Box::pin(sign_in.finish(pasted))));
            app.overlay = Some(Overlay::Secret {
                provider: provider.into(),
                typed: String::new(),
                paste: Some(paste),
            });
        }
        _ if Vendor::named(provider).is_some_and(|vendor| !vendor.needs_key()) => {
            list_models(app, provider)
        }
        _ => {
            ensure!(
                app.setup.config.providers().contains(&provider),
                "there is no such provider. /login lists them"
            );
            app.overlay = Some(Overlay::Secret {
                provider: provider.into(),
                typed: String::new(),
                paste: None,
            });
        }
    }
    Ok(())
}

pub fn list_providers(app: &mut App) {
    let mut choices = Vec::new();
    if app.settings.model.is_none() && app.is_fresh() && !app.has_toured {
        choices.push(Choice::new(
            TOUR,
            "a short look around, which needs no key and changes nothing",
        ));
    }
    for name in app.setup.config.providers() {
        let detail = match Vendor::named(name) {
            Some(vendor) if app.setup.config.has_key(vendor) => "connected".into(),
            Some(vendor) if vendor.signs_in() => "sign in with your plan".into(),
            Some(vendor) if !vendor.needs_key() => "needs no key".into(),
            Some(vendor) => format!("a key, or {}", app.setup.config.key_variable(vendor)),
            None => "a key".into(),
        };
        choices.push(Choice::new(name, detail));
    }
    app.choose(SlashCommand::Login, "Connect a model", choices);
}

pub fn save_key(app: &mut App, provider: &str, key: &str) -> Result<()> {
    Credentials::new(&app.setup.home).save_key(provider, key)?;
    app.conversation.say(format!(
        "The key is stored in {}.",
        app.setup.home.credentials_file().display()
    ));
    list_models(app, provider);
    Ok(())
}

pub fn end_sign_in(app: &mut App, account: Result<String>) {
    let Some((provider, _)) = app.signing_in.take() else {
        return;
    };
    app.overlay = None;
    match account {
        Ok(account) => {
            app.conversation.say(format!("Signed in as {account}."));
            list_models(app, &provider);
        }
        Err(error) => app.conversation.complain(format!("{error:#}")),
    }
}

/// With the usual one first.
fn list_models(app: &mut App, provider: &str) {
    let prefix = format!("{provider}/");
    let usual = app
        .setup
        .config
        .default_model()
        .filter(|model| model.starts_with(&prefix));
    let mut models = app.setup.config.models();
    models.retain(|model| model.starts_with(&prefix) && Some(model) != usual.as_ref());
    let models: Vec<_> = usual.into_iter().chain(models).collect();
    if models.is_empty() {
        app.conversation.say("Type the model's name.");
        return app.composer.set(&format!("/model {prefix}"));
    }
    choose_model(app, models);
}
