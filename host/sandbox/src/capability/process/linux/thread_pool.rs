//! The threads that answer a command's system calls.
//!
//! One of them, the leader, takes call after call, as waking another costs more than most calls do.
//! But any signal interrupts a call that is not yet taken, so before the leader waits for anything,
//! it hands the lead to another thread.

use std::cell::RefCell;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use tidecell_core::sync::lock;

thread_local! {
    /// The pool that this thread leads.
    static LED_POOL: RefCell<Option<Arc<ThreadPool>>> = const { RefCell::new(None) };
}

pub(super) struct ThreadPool {
    /// Takes one call and answers it. It says whether more can come.
    serve_one: Box<dyn Fn() -> bool + Send + Sync>,
    state: Mutex<State>,
    leader_left: Condvar,
}

#[derive(Default)]
struct State {
    has_leader: bool,
    has_standby: bool,
}

impl ThreadPool {
    /// The calling thread is the first leader. Later threads inherit its credentials and its
    /// Landlock rules.
    pub fn serve(serve_one: impl Fn() -> bool + Send + Sync + 'static) {
        Arc::new(Self {
            serve_one: Box::new(serve_one),
            state: Mutex::default(),
            leader_left: Condvar::new(),
        })
        .work();
    }

    fn work(self: Arc<Self>) {
        while is_leading() || self.wait_to_lead() {
            let has_more = (self.serve_one)();
            if !has_more {
                break;
            }
        }
    }

    /// Waits to become the leader. Returns false at once if another thread is already waiting.
    fn wait_to_lead(self: &Arc<Self>) -> bool {
        let mut state = lock(&self.state);
        if state.has_leader {
            if state.has_standby {
                return false;
            }
            state.has_standby = true;
            state = self
                .leader_left
                .wait_while(state, |state| state.has_leader)
                .unwrap_or_else(PoisonError::into_inner);
            state.has_standby = false;
        }
        state.has_leader = true;
        LED_POOL.set(Some(self.clone()));
        true
    }
}

pub(super) fn is_leading() -> bool {
    LED_POOL.with_borrow(Option::is_some)
}

/// Lets another thread take calls. Call it before anything that may block.
pub(super) fn yield_leadership() {
    let Some(pool) = LED_POOL.take() else { return };
    let mut state = lock(&pool.state);
    state.has_leader = false;
    if state.has_standby {
        pool.leader_left.notify_one();
    } else {
        drop(state);
        // Without a new thread, the calls wait for this one.
        let _ = std::thread::Builder::new().spawn(move || pool.work());
    }
}
