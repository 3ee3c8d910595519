//! The thread that makes running guests take turns.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::time::Duration;

use tidecell_core::sync::lock;
use wasmtime::Engine;

/// How long a guest runs before its neighbours get a turn.
const TIME_SLICE: Duration = Duration::from_millis(1);
/// It ticks on for a while after the last call, so that a series of quick calls need not wake it
/// for each.
const LINGER_TICKS: u32 = 50;

pub(super) struct Ticker {
    shared: Arc<Shared>,
    thread: Thread,
}

#[derive(Default)]
struct Shared {
    running_guests: AtomicUsize,
    engines: Mutex<Vec<Engine>>,
}

impl Ticker {
    pub fn spawn() -> std::io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let watched = shared.clone();
        let thread = std::thread::Builder::new()
            .name("epoch".into())
            .spawn(move || tick(&watched))?;
        Ok(Self {
            shared,
            thread: thread.thread().clone(),
        })
    }

    pub fn add(&self, engine: &Engine) {
        lock(&self.shared.engines).push(engine.clone());
    }

    /// Keeps it ticking until the guard is dropped.
    pub fn keep_ticking(&'static self) -> Ticking {
        self.add_guest();
        Ticking(self)
    }

    fn add_guest(&self) {
        if self.shared.running_guests.fetch_add(1, SeqCst) == 0 {
            self.thread.unpark();
        }
    }

    fn remove_guest(&self) {
        self.shared.running_guests.fetch_sub(1, SeqCst);
    }
}

fn tick(shared: &Shared) {
    let mut idle_ticks = 0;
    loop {
        idle_ticks = if shared.running_guests.load(SeqCst) == 0 {
            idle_ticks + 1
        } else {
            0
        };
        if idle_ticks > LINGER_TICKS {
            std::thread::park();
            idle_ticks = 0;
        }
        std::thread::sleep(TIME_SLICE);
        for engine in lock(&shared.engines).iter() {
            engine.increment_epoch();
        }
    }
}

pub(super) struct Ticking(&'static Ticker);

impl Ticking {
    /// Lets the ticker rest until the guard is dropped. The guest must not run meanwhile.
    pub fn pause(&mut self) -> Pause<'_> {
        self.0.remove_guest();
        Pause(self.0)
    }
}

impl Drop for Ticking {
    fn drop(&mut self) {
        self.0.remove_guest();
    }
}

pub(super) struct Pause<'a>(&'a Ticker);

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.add_guest();
    }
}
