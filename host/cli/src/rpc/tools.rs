//! The server's toolbox, kept in step with the plugin store, and the client's own calls of it.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::Value;
use tidecell_runtime::{Call, CallOptions, Calls, Event, EventKind, Events, Tool, Toolbox};

use super::protocol::{Line, ListedTool, Message, Reply, usage};
use crate::args::Allow;
use crate::setup::with_grant;

pub struct Tools {
    toolbox: Toolbox,
    pub calls: Calls,
    /// What `allow` requests have given, which a reload forgets.
    allowed: Vec<Allow>,
    /// The calls that have no result yet, each with whether its events are wanted.
    open: HashMap<String, bool>,
    /// Those that the client has yet to be told.
    pub warnings: Vec<String>,
}

impl Tools {
    pub fn new(toolbox: Toolbox) -> (Self, Events) {
        let (calls, events) = toolbox.calls(CallOptions::for_programs().start_inline(true));
        let tools = Self {
            warnings: toolbox.warnings().into(),
            toolbox,
            calls,
            allowed: Vec::new(),
            open: HashMap::new(),
        };
        (tools, events)
    }

    /// If a reload fails, the old tools are not used either: they may hold a revoked grant.
    pub fn current(&mut self) -> Result<&Toolbox> {
        if self.toolbox.is_stale() {
            let mut toolbox = self.toolbox.reload()?;
            // The grant of a plugin that is gone goes with it.
            self.allowed
                .retain(|allow| match with_grant(&toolbox, allow) {
                    Ok(wider) => {
                        toolbox = wider;
                        true
                    }
                    Err(_) => false,
                });
            self.replace(toolbox);
        }
        Ok(&self.toolbox)
    }

    fn replace(&mut self, toolbox: Toolbox) {
        let is_new = |warning: &&String| !self.toolbox.warnings().contains(warning);
        self.warnings
            .extend(toolbox.warnings().iter().filter(is_new).cloned());
        self.calls.use_tools(&toolbox);
        self.toolbox = toolbox;
    }

    /// Leaves out those such as `wait` and `agent`, which only Tidecell's own agent can use.
    pub fn list(&mut self) -> Result<Vec<ListedTool>> {
        let toolbox = self.current()?;
        let listed = |tool: &Tool| {
            Some(ListedTool {
                plugin: toolbox.plugin_of(&tool.name)?.name().into(),
                name: tool.name.clone(),
                description: tool.description.clone(),
                input_schema: tool.input_schema.clone(),
                effect: tool.effect,
            })
        };
        Ok(toolbox.tools().filter_map(listed).collect())
    }

    pub fn allow(&mut self, grant: &str) -> Result<()> {
        let allow = grant.parse().map_err(usage)?;
        let wider = with_grant(self.current()?, &allow).map_err(usage)?;
        self.replace(wider);
        self.allowed.push(allow);
        Ok(())
    }

    pub fn start(
        &mut self,
        id: &str,
        tool: String,
        arguments: Option<Value>,
        streams_events: bool,
    ) -> Result<()> {
        self.current()?;
        self.open.insert(id.into(), streams_events);
        let arguments = arguments.map_or("{}".into(), |json| json.to_string());
        self.calls.start(Call::new(id, tool, arguments));
        Ok(())
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.open.contains_key(id)
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    /// The line that an event makes, if the client wants it.
    pub fn report(&mut self, mut event: Event) -> Option<Line> {
        if let EventKind::Warning { message } = event.kind {
            self.warnings.push(message);
            return None;
        }
        let id = match event.ancestry.root() {
            Some(root) => root.to_owned(),
            None => event.kind.call_mut()?.clone(),
        };
        let message = match event.kind {
            EventKind::CallFinished { outcome, .. } if event.parent.is_none() => {
                self.open.remove(&id);
                Message::ending(Ok(Reply::Outcome(outcome)))
            }
            _ if *self.open.get(&id)? => Message::Event {
                event: Box::new(event),
            },
            _ => return None,
        };
        Some(Line {
            id: Some(id),
            message,
        })
    }
}
