//! `/login`, which the first start leads through: a provider, its key, and a model.

use anyhow::{Result, ensure};
use tidecell_runtime::{Credentials, Vendor};

use super::app::{App, Overlay};
use super::picker::Choice;
use crate::commands::login::open_browser;

const TOUR: &str = "tour";

impl App {
    pub async fn login(&mut self, provider: &str) -> Result<()> {
        match provider {
            "" => self.list_providers(),
            TOUR if self.run.is_none() => self.start_tour().await?,
            _ if Vendor::named(provider).is_some_and(Vendor::signs_in) => {
                let sign_in = self.setup.config.chatgpt(&self.setup.home)?.sign_in(false).await?;
                self.conversation.say(format!("Continue with ChatGPT: {}", sign_in.url()));
                open_browser(sign_in.url());
                let (paste, pasted) = tokio::sync::oneshot::channel();
                let pasted = async {
                    match pasted.await {
                        Ok(address) => address,
                        Err(_) => std::future::pending().await,
                    }
                };
                self.signing_in = Some((provider.into(), Box::pin(sign_in.finish(pasted))));
                self.overlay =
                    Some(Overlay::Secret { provider: provider.into(), typed: String::new(), paste: Some(paste) });
            }
            _ if Vendor::named(provider).is_some_and(|vendor| !vendor.needs_key()) => self.list_models(provider),
            _ => {
                ensure!(
                    self.setup.config.providers().contains(&provider),
                    "there is no such provider. /login lists them"
                );
                self.overlay = Some(Overlay::Secret { provider: provider.into(), typed: String::new(), paste: None });
            }
        }
        Ok(())
    }

    pub fn list_providers(&mut self) {
        let mut choices = Vec::new();
        if self.provider.is_none() && self.run.is_none() && !self.has_toured {
            choices.push(Choice::new(TOUR, "a short look around, which needs no key and changes nothing"));
        }
        for name in self.setup.config.providers() {
            let detail = match Vendor::named(name) {
                Some(vendor) if self.setup.config.has_key(vendor) => "connected".into(),
                Some(vendor) if vendor.signs_in() => "sign in with your plan".into(),
                Some(vendor) if !vendor.needs_key() => "needs no key".into(),
                Some(vendor) => format!("a key, or {}", self.setup.config.key_variable(vendor)),
                None => "a key".into(),
            };
            choices.push(Choice::new(name, detail));
        }
        self.choose("/login", "Connect a model", choices);
    }

    pub fn save_key(&mut self, provider: &str, key: &str) -> Result<()> {
        Credentials::new(&self.setup.home).save_key(provider, key)?;
        self.conversation.say(format!("The key is stored in {}.", self.setup.home.credentials_file().display()));
        self.list_models(provider);
        Ok(())
    }

    pub fn end_sign_in(&mut self, account: Result<String>) {
        let Some((provider, _)) = self.signing_in.take() else { return };
        self.overlay = None;
        match account {
            Ok(account) => {
                self.conversation.say(format!("Signed in as {account}."));
                self.list_models(&provider);
            }
            Err(error) => self.conversation.complain(format!("{error:#}")),
        }
    }

    /// With the usual one first.
    fn list_models(&mut self, provider: &str) {
        let prefix = format!("{provider}/");
        let usual = self.setup.config.default_model().filter(|model| model.starts_with(&prefix));
        let mut models = self.setup.config.models();
        models.retain(|model| model.starts_with(&prefix) && Some(model) != usual.as_ref());
        let choices: Vec<_> = usual.into_iter().chain(models).map(|model| Choice::new(model, "")).collect();
        if choices.is_empty() {
            self.conversation.say("Type the model's name.");
            return self.composer.set(&format!("/model {prefix}"));
        }
        self.choose_model(choices);
    }
}
