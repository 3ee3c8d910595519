//! What JavaScript knows only by a number.

use std::collections::BTreeMap;
use std::rc::Rc;

pub struct Handles<T> {
    last: u32,
    held: BTreeMap<u32, Rc<T>>,
}

impl<T> Handles<T> {
    /// The numbers of the standard streams are left out.
    pub const fn new() -> Self {
        Self {
            last: 2,
            held: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, value: T) -> u32 {
        self.last += 1;
        self.held.insert(self.last, Rc::new(value));
        self.last
    }

    pub fn get(&self, number: u32) -> Option<Rc<T>> {
        self.held.get(&number).cloned()
    }

    /// Says whether it was there.
    pub fn remove(&mut self, number: u32) -> bool {
        self.held.remove(&number).is_some()
    }
}
