//! The options with which a session's process starts. They are kept with the session, so that a
//! later `attach` or `session send` gets the same limits.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tidecell_core::home::write_atomically;
use tidecell_runtime::{Home, Input, Mode};

use crate::args::{AgentArgs, GlobalArgs};
use crate::setup::Setup;

const FILE: &str = "options.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct Launch {
    /// What the paths among the options start from.
    #[serde(with = "tidecell_core::raw_path")]
    pub folder: PathBuf,
    pub global: GlobalArgs,
    pub agent: AgentArgs,
    #[serde(default)]
    pub start: Start,
}

/// What holds for one start alone, and is not kept.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Start {
    pub name: Option<String>,
    pub mode: Option<Mode>,
    pub has_keyboard: bool,
    /// For the model to read with the first message.
    pub notes: Vec<Input>,
}

impl Launch {
    pub fn new(setup: &Setup, agent: &AgentArgs) -> Self {
        Self {
            folder: std::env::current_dir().unwrap_or("/".into()),
            global: setup.args.clone(),
            agent: agent.clone(),
            start: Start::default(),
        }
    }

    /// That of a stored session's last run, with the options of this command on top. It takes a whole
    /// id.
    pub fn to_resume(setup: &Setup, session: &str) -> Result<Self> {
        let path = setup.home.sessions().join(session).join(FILE);
        let mut launch = match std::fs::read(&path) {
            Ok(json) => {
                let mut stored: Self = serde_json::from_slice(&json).with_context(|| {
                    format!(
                        "cannot read {}. Go on with --resume {session}",
                        path.display()
                    )
                })?;
                stored.global.add(&setup.args);
                stored
            }
            Err(_) => {
                let mut launch = Self::new(setup, &AgentArgs::default());
                launch.global.workspace = setup.sessions().read(session)?.workspace().into();
                launch
            }
        };
        launch.agent.resume = Some(session.into());
        launch.agent.continue_latest = false;
        Ok(launch)
    }

    pub fn save(&self, home: &Home, session: &str) -> Result<()> {
        let kept = Self {
            start: Start::default(),
            ..self.clone()
        };
        let path = home.sessions().join(session).join(FILE);
        write_atomically(&path, &serde_json::to_vec(&kept)?)
    }
}
