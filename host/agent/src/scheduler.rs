//! Orders the calls of a workspace.
//!
//! Every call waits for all earlier `edits` calls, and an `edits` call waits for the earlier
//! `reads` calls of its response. Whatever follows a waiting call therefore waits too, so one queue
//! is exact. A nested call stands right behind its parent, and so waits neither for it nor for what
//! waits on it.

use std::collections::{BTreeMap, HashMap};

use tidecell_core::event::Effect;

/// Names a call, and gives its place in line: a number for each of its ancestors, and then its own.
/// The default is the parent of every call that is not nested.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(Vec<u64>);

#[derive(Clone, Copy)]
struct Place {
    effect: Effect,
    response: u64,
}

pub struct Scheduler<T> {
    waiting: BTreeMap<Ticket, (Place, T)>,
    running: HashMap<Ticket, Place>,
    /// How many `reads` calls of each response are running.
    reading: HashMap<u64, usize>,
    /// The `edits` calls that are running, each nested in the one before.
    editing: Vec<Ticket>,
    issued: u64,
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self {
            waiting: BTreeMap::new(),
            running: HashMap::new(),
            reading: HashMap::new(),
            editing: Vec::new(),
            issued: 0,
        }
    }
}

impl<T> Scheduler<T> {
    pub fn add(&mut self, call: T, effect: Effect, response: u64, parent: &Ticket) -> Ticket {
        self.issued += 1;
        let ticket = Ticket([&parent.0[..], &[self.issued]].concat());
        self.waiting
            .insert(ticket.clone(), (Place { effect, response }, call));
        ticket
    }

    /// Takes the next call that may start.
    pub fn start_next(&mut self) -> Option<(Ticket, T)> {
        // While an edit runs, only the calls that it makes may start.
        let (first, (place, _)) = match self.editing.last() {
            Some(edit) => self
                .waiting
                .range(edit..)
                .next()
                .filter(|(next, _)| next.0.starts_with(&edit.0))?,
            None => self.waiting.first_key_value()?,
        };
        if place.effect == Effect::Edits && self.reading.contains_key(&place.response) {
            return None;
        }
        let (ticket, (place, call)) = self.waiting.remove_entry(&first.clone())?;
        match place.effect {
            Effect::Reads => *self.reading.entry(place.response).or_default() += 1,
            Effect::Edits => self.editing.push(ticket.clone()),
            Effect::Acts => {}
        }
        self.running.insert(ticket.clone(), place);
        Some((ticket, call))
    }

    /// Forgets a call that has ended, or gives back one that never started.
    pub fn remove(&mut self, ticket: &Ticket) -> Option<T> {
        if let Some(place) = self.running.remove(ticket) {
            match place.effect {
                Effect::Reads => match self.reading.get_mut(&place.response) {
                    Some(count) if *count > 1 => *count -= 1,
                    _ => {
                        self.reading.remove(&place.response);
                    }
                },
                Effect::Edits => self.editing.retain(|edit| edit != ticket),
                Effect::Acts => {}
            }
        }
        self.waiting.remove(ticket).map(|(_, call)| call)
    }
}
