//! Shows a nested call under the call or subagent that made it.

use std::collections::HashMap;

use tidecell_runtime::{Ancestry, Event, EventKind};

#[derive(Default)]
pub struct Nesting {
    /// The names of the subagents at work, by call.
    subagents: HashMap<String, String>,
}

impl Nesting {
    pub fn follow(&mut self, event: &Event) {
        match &event.kind {
            EventKind::SubagentStarted { call, name, .. } => {
                self.subagents.insert(call.clone(), name.clone());
            }
            EventKind::CallFinished { call, .. } => {
                self.subagents.remove(call);
            }
            _ => {}
        }
    }

    /// A tool's name, as the title of a call with this ancestry starts.
    pub fn title(&self, ancestry: &Ancestry, tool: &str) -> String {
        if ancestry.is_empty() {
            return tool.into();
        }
        match ancestry
            .iter()
            .rev()
            .find_map(|call| self.subagents.get(call))
        {
            Some(name) => format!("↳ {name}: {tool}"),
            None => format!("↳ {tool}"),
        }
    }
}
