//! The calls that have no result yet. The coordinator asks about them after every result, so no
//! answer may take longer with more calls.

use std::collections::HashMap;

use tidecell_core::event::Call;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct OpenCall {
    pub call: Call,
    pub turn: u32,
    pub order: usize,
    pub is_wait: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct OpenCalls {
    /// Those that a tool is to answer.
    running: HashMap<String, OpenCall>,
    /// How many of them each turn has, if it has any.
    running_by_turn: HashMap<u32, usize>,
    waits: Vec<OpenCall>,
}

impl OpenCalls {
    pub fn insert(&mut self, open: OpenCall) {
        if open.is_wait {
            self.waits.push(open);
        } else {
            *self.running_by_turn.entry(open.turn).or_default() += 1;
            self.running.insert(open.call.id.clone(), open);
        }
    }

    pub fn remove(&mut self, id: &str) -> Option<OpenCall> {
        let Some(open) = self.running.remove(id) else {
            let at = self.waits.iter().position(|wait| wait.call.id == id)?;
            return Some(self.waits.remove(at));
        };
        match self.running_by_turn.get_mut(&open.turn) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.running_by_turn.remove(&open.turn);
            }
        }
        Some(open)
    }

    pub fn get(&self, id: &str) -> Option<&OpenCall> {
        let wait = || self.waits.iter().find(|wait| wait.call.id == id);
        self.running.get(id).or_else(wait)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty() && self.waits.is_empty()
    }

    pub fn is_running(&self, id: &str) -> bool {
        self.running.contains_key(id)
    }

    pub fn has_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn has_running_from(&self, turn: u32) -> bool {
        self.running_by_turn.contains_key(&turn)
    }

    /// The open `wait` calls, in order.
    pub fn waits(&self) -> &[OpenCall] {
        &self.waits
    }

    pub fn in_order(&self) -> Vec<OpenCall> {
        let mut open: Vec<_> = self.running.values().chain(&self.waits).cloned().collect();
        open.sort_by_key(|open| open.order);
        open
    }
}
