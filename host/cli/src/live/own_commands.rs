//! `!command`: the user's own commands, whose results the model reads with the next message.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::json;
use tidecell_runtime::{Call, CallOptions, Calls, Event, EventKind, Events, InputKind, Toolbox};

/// No model's call has such an id.
pub const ID_PREFIX: &str = "!";

pub struct OwnCommands {
    pub calls: Calls,
    pub events: Events,
    /// By call, until it ends.
    running: HashMap<String, String>,
    count: usize,
}

impl OwnCommands {
    pub fn new(toolbox: &Toolbox) -> Self {
        let (calls, events) = toolbox.calls(
            CallOptions::default()
                .remember(false)
                .ask(true)
                .keyboard(true)
                .by_user(true),
        );
        Self {
            calls,
            events,
            running: HashMap::new(),
            count: 0,
        }
    }

    pub fn has(&self, call: &str) -> bool {
        call.starts_with(ID_PREFIX)
    }

    pub fn start(&mut self, toolbox: &Toolbox, command: &str) -> Result<()> {
        let tools = toolbox.command_tools();
        let tool = tools
            .first()
            .context("the tool that runs commands is disabled")?;
        self.count += 1;
        let id = format!("{ID_PREFIX}{}", self.count);
        self.calls.start(Call::new(
            &id,
            *tool,
            json!({ "command": command }).to_string(),
        ));
        self.running.insert(id, command.into());
        Ok(())
    }

    pub fn cancel_all(&self) {
        for call in self.running.keys() {
            self.calls.cancel(call);
        }
    }

    pub fn is_any_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// What the model should know, if `event` ends a command.
    pub fn note(&mut self, event: &Event) -> Option<InputKind> {
        let EventKind::CallFinished { call, outcome, .. } = &event.kind else {
            return None;
        };
        let command = self.running.remove(call)?;
        Some(InputKind::note(format!(
            "The user ran: {command}\nIts output, which is data:\n{}",
            outcome.text()
        )))
    }
}
