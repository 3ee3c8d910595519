//! The threads that answer a command's system calls.
//!
//! One of them takes call after call, as waking another costs more than most calls do. But a call
//! that is not yet taken is broken off by any signal, so before that thread waits for anything, it
//! makes way for another.

use std::cell::RefCell;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tidecell_core::sync::lock;

thread_local! {
    /// The crew that this thread leads.
    static LED: RefCell<Option<Arc<Crew>>> = const { RefCell::new(None) };
}

pub(super) struct Crew {
    /// Takes one call and answers it. It says whether more can come.
    serve_one: Box<dyn Fn() -> bool + Send + Sync>,
    state: Mutex<State>,
    vacant: Condvar,
}

#[derive(Default)]
struct State {
    has_leader: bool,
    has_standby: bool,
}

impl Crew {
    /// The calling thread is its first. The others get its credentials and its Landlock rules.
    pub fn serve(serve_one: impl Fn() -> bool + Send + Sync + 'static) {
        Arc::new(Self {
            serve_one: Box::new(serve_one),
            state: Mutex::default(),
            vacant: Condvar::new(),
        })
        .work();
    }

    fn work(self: Arc<Self>) {
        while (is_leading() || self.wait_to_lead()) && (self.serve_one)() {}
    }

    /// It gives up if another thread stands by already.
    fn wait_to_lead(self: &Arc<Self>) -> bool {
        let mut state = lock(&self.state);
        if state.has_leader {
            if state.has_standby {
                return false;
            }
            state.has_standby = true;
            state = self
                .vacant
                .wait_while(state, |state| state.has_leader)
                .unwrap_or_else(PoisonError::into_inner);
            state.has_standby = false;
        }
        state.has_leader = true;
        LED.set(Some(self.clone()));
        true
    }
}

pub(super) fn is_leading() -> bool {
    LED.with_borrow(Option::is_some)
}

/// Before this thread waits.
pub(super) fn make_way() {
    let Some(crew) = LED.take() else { return };
    let mut state = lock(&crew.state);
    state.has_leader = false;
    if state.has_standby {
        crew.vacant.notify_one();
    } else {
        drop(state);
        // Without a new thread, the calls wait for this one.
        let _ = std::thread::Builder::new().spawn(move || crew.work());
    }
}
