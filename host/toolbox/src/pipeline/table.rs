//! One caller's calls by id: those that run, and those that `job` can still show.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use tidecell_core::sync::lock;

use super::operation::Operation;
use super::options::CallOptions;
use super::spool::Spool;

/// How many ended calls `job` can show. Of older ones, it still finds long output on disk.
const REMEMBERED: usize = 1_000;

pub(crate) struct CallTable {
    pub spool: Arc<Spool>,
    most_ended: usize,
    calls: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    by_id: HashMap<String, Arc<Operation>>,
    ended: VecDeque<String>,
}

impl CallTable {
    pub fn new(options: &CallOptions) -> Self {
        Self {
            spool: Arc::new(Spool::new(options.output_folder.clone())),
            most_ended: if options.remembers { REMEMBERED } else { 0 },
            calls: Mutex::default(),
        }
    }

    /// Adds a call, unless its id is taken.
    pub fn insert(&self, operation: &Arc<Operation>) -> bool {
        let mut calls = lock(&self.calls);
        Arc::ptr_eq(
            calls
                .by_id
                .entry(operation.id.clone())
                .or_insert_with(|| operation.clone()),
            operation,
        )
    }

    pub fn find(&self, call: &str) -> Option<Arc<Operation>> {
        lock(&self.calls).by_id.get(call).cloned()
    }

    pub fn note_ended(&self, call: &str) {
        let mut calls = lock(&self.calls);
        calls.ended.push_back(call.into());
        if calls.ended.len() > self.most_ended
            && let Some(oldest) = calls.ended.pop_front()
        {
            calls.by_id.remove(&oldest);
        }
    }

    pub fn cancel_all(&self) {
        for operation in lock(&self.calls).by_id.values() {
            operation.end_with_run();
        }
    }
}
