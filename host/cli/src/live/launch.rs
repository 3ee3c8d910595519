//! The options with which a session's process starts. They are kept with the session, so that a
//! later `attach` or `session send` gets the same limits.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tidecell_core::home::write_atomically;
use tidecell_runtime::{Home, Input, Mode, UsageError};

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

    fn stored(home: &Home, session: &str) -> Result<Option<Self>> {
        let path = home.sessions().join(session).join(FILE);
        let Ok(json) = std::fs::read(&path) else {
            return Ok(None);
        };
        let remedy = || {
            format!(
                "cannot read {}. Go on with --resume {session}",
                path.display()
            )
        };
        let mut launch: Self = serde_json::from_slice(&json).with_context(remedy)?;
        launch.global.workspace = launch.folder.join(&launch.global.workspace);
        Ok(Some(launch))
    }

    /// That of a stored session's last run, with the options of this command on top. It takes a whole
    /// id.
    pub fn to_resume(setup: &Setup, session: &str) -> Result<Self> {
        let mut launch = match Self::stored(&setup.home, session)? {
            Some(stored) => stored,
            None => {
                let mut launch = Self::new(setup, &AgentArgs::default());
                launch.global.workspace = setup.sessions().read(session)?.workspace().into();
                launch
            }
        };
        launch.global.add(&setup.args);
        launch.agent.resume = Some(session.into());
        Ok(launch)
    }

    /// Fails if this command restricts the tools or the spending, and a running session does not.
    pub fn check_limits(setup: &Setup, agent: &AgentArgs, session: &str) -> Result<()> {
        fn is_looser<T: PartialOrd>(own: Option<T>, wanted: Option<T>) -> bool {
            wanted.is_some_and(|wanted| own.is_none_or(|own| own > wanted))
        }
        let lacks = |own: &[String], wanted: &[String]| wanted.iter().any(|it| !own.contains(it));
        let running = Self::stored(&setup.home, session)?;
        let (own, own_agent) = running
            .map(|own| (own.global, own.agent))
            .unwrap_or_default();
        let wanted = &setup.args;
        let flags = [
            ("--read-only", wanted.read_only && !own.read_only),
            ("--hide", lacks(&own.hide, &wanted.hide)),
            (
                "--disable-tool",
                lacks(&own.disable_tool, &wanted.disable_tool),
            ),
            ("--timeout", is_looser(own.timeout, wanted.timeout)),
            ("--max-cost", is_looser(own_agent.max_cost, agent.max_cost)),
            (
                "--max-turns",
                is_looser(own_agent.max_turns, agent.max_turns),
            ),
        ];
        match flags.iter().find(|(_, is_lacking)| *is_lacking) {
            Some((flag, _)) => bail!(UsageError::new(format!(
                "session {session} is running without your {flag}. Leave that out, or stop the \
                 session first"
            ))),
            None => Ok(()),
        }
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
