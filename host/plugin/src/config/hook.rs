//! The `[[hooks]]` of the config file.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;
use tidecell_core::limit::seconds;

use crate::config::tool_globs::ToolGlobs;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookPoint {
    Before,
    After,
    Stop,
}

#[derive(Clone, Debug)]
pub enum HookAction {
    Tool(String),
    Command(String),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Written")]
pub struct Hook {
    pub on: HookPoint,
    /// `None` matches every tool.
    tools: Option<ToolGlobs>,
    pub action: HookAction,
    pub timeout: Duration,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    on: HookPoint,
    tools: Option<Vec<String>>,
    tool: Option<String>,
    command: Option<String>,
    timeout_seconds: Option<f64>,
}

impl TryFrom<Written> for Hook {
    type Error = anyhow::Error;

    fn try_from(written: Written) -> Result<Self> {
        let Written {
            on,
            tools,
            tool,
            command,
            timeout_seconds,
        } = written;
        let action = match (tool, command) {
            (Some(tool), None) => HookAction::Tool(tool),
            (None, Some(command)) => HookAction::Command(command),
            _ => bail!("give a hook either a `tool` or a `command`"),
        };
        ensure!(
            on != HookPoint::Stop || tools.is_none(),
            "a `stop` hook follows no call, so it takes no `tools`"
        );
        let timeout = timeout_seconds.unwrap_or(if on == HookPoint::Stop { 600.0 } else { 60.0 });
        ensure!(timeout > 0.0, "a hook's `timeout_seconds` must be above 0");
        Ok(Self {
            on,
            tools: tools.as_deref().map(ToolGlobs::new).transpose()?,
            action,
            timeout: seconds(timeout),
        })
    }
}

impl Hook {
    pub fn covers(&self, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|globs| globs.covers(tool))
    }
}

/// In words that complete "It asks to".
impl std::fmt::Display for Hook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.action {
            HookAction::Tool(tool) => write!(f, "call the tool {tool:?}")?,
            HookAction::Command(command) => {
                write!(f, "run {command:?}, confined as commands are,")?
            }
        }
        f.write_str(match self.on {
            HookPoint::Before => " before each call",
            HookPoint::After => " after each call",
            HookPoint::Stop => " whenever the model has finished",
        })?;
        if let Some(tools) = &self.tools {
            write!(f, " of {:?}", tools.patterns)?;
        }
        write!(f, ", for up to {} s", self.timeout.as_secs_f64())
    }
}
