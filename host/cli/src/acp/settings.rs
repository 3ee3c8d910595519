//! What an editor can choose for a session: the mode, the model and the effort.

use std::sync::Arc;

use agent_client_protocol::v1::schema::{
    SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOption, SessionMode,
    SessionModeState,
};
use anyhow::{Context, Result, bail};
use tidecell_runtime::{Agent, Mode, Provider, Toolbox, Vendor};

use crate::args::AgentArgs;
use crate::modes::{self, MODES};
use crate::setup::{EFFORTS, Setup};

const DEFAULT_EFFORT: &str = "default";

pub struct Settings {
    pub setup: Setup,
    pub args: AgentArgs,
    pub toolbox: Toolbox,
    pub provider: Arc<dyn Provider>,
}

impl Settings {
    pub fn new(setup: Setup, mut args: AgentArgs, model: &str, mode: Mode) -> Result<Self> {
        args.effort = args.effort.or(setup.config.effort());
        let provider = setup.config.provider(model, args.base_url.as_deref())?;
        let toolbox = setup.toolbox()?.build()?;
        Ok(Self {
            toolbox: if mode == toolbox.mode() {
                toolbox
            } else {
                toolbox.with_mode(mode)?
            },
            provider,
            setup,
            args,
        })
    }

    pub fn modes(&self) -> SessionModeState {
        let modes =
            MODES.map(|(name, _, meaning)| SessionMode::new(name, name).description(meaning));
        SessionModeState::new(modes::name(self.toolbox.mode()), modes.into())
    }

    pub fn options(&self) -> Vec<SessionConfigOption> {
        let plain = |name: &str| SessionConfigSelectOption::new(name.to_owned(), name);
        let modes = Vec::from(MODES.map(|(name, _, meaning)| plain(name).description(meaning)));
        let efforts: Vec<_> = [DEFAULT_EFFORT]
            .into_iter()
            .chain(EFFORTS)
            .map(plain)
            .collect();
        let effort = self
            .args
            .effort
            .map_or(DEFAULT_EFFORT.into(), |effort| effort.to_string());
        let current = self.provider.model().name;
        let models: Vec<_> = self
            .usable_models(&current)
            .iter()
            .map(|model| plain(model))
            .collect();
        vec![
            SessionConfigOption::select("mode", "Mode", modes::name(self.toolbox.mode()), modes)
                .category(SessionConfigOptionCategory::Mode),
            SessionConfigOption::select("model", "Model", current, models)
                .category(SessionConfigOptionCategory::Model),
            SessionConfigOption::select("effort", "Effort", effort, efforts)
                .category(SessionConfigOptionCategory::ThoughtLevel),
        ]
    }

    /// The current one, and those of the providers that are connected.
    fn usable_models(&self, current: &str) -> Vec<String> {
        let config = &self.setup.config;
        let is_usable = |name: &&str| {
            current.starts_with(&format!("{name}/"))
                || Vendor::named(name)
                    .is_none_or(|vendor| !vendor.needs_key() || config.has_key(vendor))
        };
        let usable: Vec<_> = config.providers().into_iter().filter(is_usable).collect();
        let mut models = config.models();
        models.retain(|model| {
            model != current
                && model
                    .split('/')
                    .next()
                    .is_some_and(|name| usable.contains(&name))
        });
        models.insert(0, current.into());
        models
    }

    pub async fn set(&mut self, option: &str, value: &str, agent: &Agent) -> Result<()> {
        match option {
            "mode" => {
                let mode = modes::named(value).context("the modes are work, ask and plan")?;
                let toolbox = self.toolbox.clone();
                self.toolbox =
                    tokio::task::spawn_blocking(move || toolbox.with_mode(mode)).await??;
                agent.use_tools(&self.toolbox);
            }
            "model" => {
                self.provider = self.setup.switch_model(
                    &mut self.args,
                    Some(&self.provider.model().name),
                    value,
                )?
            }
            "effort" if value == DEFAULT_EFFORT => self.args.effort = None,
            "effort" => self.args.effort = Some(value.parse()?),
            _ => bail!("the options are mode, model and effort"),
        }
        agent.configure(self.provider.clone(), self.args.effort);
        Ok(())
    }
}
