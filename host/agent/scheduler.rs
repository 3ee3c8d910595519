//! Orders calls, for the agent, for batches and for MCP.
//!
//! Every call waits for all earlier `edits` calls, and an `edits` call waits for the earlier `reads`
//! calls of its response. Whatever follows a waiting call therefore waits too, so one queue is exact.

use std::collections::{BTreeMap, HashMap};

use crate::event::Effect;

/// Names a call, and gives its place in line.
pub(crate) type Ticket = u64;

#[derive(Clone, Copy)]
struct Place {
    effect: Effect,
    response: u64,
}

pub(crate) struct Scheduler<T> {
    waiting: BTreeMap<Ticket, (Place, T)>,
    running: HashMap<Ticket, Place>,
    /// How many `reads` calls of each response are running.
    reading: HashMap<u64, usize>,
    is_editing: bool,
    issued: Ticket,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self {
            waiting: BTreeMap::new(),
            running: HashMap::new(),
            reading: HashMap::new(),
            is_editing: false,
            issued: 0,
        }
    }
}

impl<T> Scheduler<T> {
    pub fn add(&mut self, call: T, effect: Effect, response: u64) -> Ticket {
        self.issued += 1;
        self.waiting.insert(self.issued, (Place { effect, response }, call));
        self.issued
    }

    /// Takes the next call that may start.
    pub fn start_next(&mut self) -> Option<(Ticket, T)> {
        let first = self.waiting.first_entry()?;
        let Place { effect, response } = first.get().0;
        if self.is_editing || (effect == Effect::Edits && self.reading.contains_key(&response)) {
            return None;
        }
        match effect {
            Effect::Reads => *self.reading.entry(response).or_default() += 1,
            Effect::Edits => self.is_editing = true,
            Effect::Acts => {}
        }
        let (ticket, (place, call)) = first.remove_entry();
        self.running.insert(ticket, place);
        Some((ticket, call))
    }

    /// Gives back a call, if it has not started.
    pub fn withdraw(&mut self, ticket: Ticket) -> Option<T> {
        if self.running.contains_key(&ticket) { None } else { self.remove(ticket) }
    }

    /// Forgets a call that has ended, or gives back one that never started.
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        match self.running.remove(&ticket) {
            Some(Place { effect: Effect::Edits, .. }) => self.is_editing = false,
            Some(Place { effect: Effect::Reads, response }) => match self.reading.get_mut(&response) {
                Some(count) if *count > 1 => *count -= 1,
                _ => _ = self.reading.remove(&response),
            },
            _ => {}
        }
        self.waiting.remove(&ticket).map(|(_, call)| call)
    }
}
