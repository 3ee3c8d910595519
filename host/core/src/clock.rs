//! Time for deadlines, which stands still while this process is stopped, as by Ctrl-Z.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::sync::lock;

/// How often a thread reads the clock while it is in use.
const TICK: Duration = Duration::from_millis(50);
/// A longer gap between two readings means that the process did not run.
const MAX_GAP: Duration = Duration::from_millis(200);

static SHARED: Mutex<Option<Arc<Mutex<Clock>>>> = Mutex::new(None);

struct Clock {
    read_at: Instant,
    awake: Duration,
}

impl Clock {
    fn read(&mut self) -> Duration {
        let now = Instant::now();
        self.awake += (now - self.read_at).min(MAX_GAP);
        self.read_at = now;
        self.awake
    }
}

fn shared_clock() -> Option<Arc<Mutex<Clock>>> {
    let mut shared = lock(&SHARED);
    if shared.is_none() {
        std::thread::Builder::new()
            .name("clock".into())
            .spawn(keep_reading)
            .ok()?;
        *shared = Some(Arc::new(Mutex::new(Clock {
            read_at: Instant::now(),
            awake: Duration::ZERO,
        })));
    }
    shared.clone()
}

fn keep_reading() {
    loop {
        std::thread::sleep(TICK);
        let mut shared = lock(&SHARED);
        shared.take_if(|clock| Arc::strong_count(clock) == 1);
        let Some(clock) = &*shared else { return };
        lock(clock).read();
    }
}

/// Measures for how long this process has been running.
#[derive(Clone)]
pub struct Stopwatch {
    started: Instant,
    /// The clock and its reading at the start. If no thread can be made, plain time keeps the
    /// deadline.
    clock: Option<(Arc<Mutex<Clock>>, Duration)>,
}

impl Stopwatch {
    pub fn start() -> Self {
        let clock = shared_clock().map(|clock| {
            let reading = lock(&clock).read();
            (clock, reading)
        });
        Self {
            started: Instant::now(),
            clock,
        }
    }

    pub fn elapsed(&self) -> Duration {
        match &self.clock {
            Some((clock, at_start)) => lock(clock).read() - *at_start,
            None => self.started.elapsed(),
        }
    }

    /// Waits until it shows `time`.
    pub async fn until(&self, time: Duration) {
        while let Some(left) = time.checked_sub(self.elapsed())
            && !left.is_zero()
        {
            tokio::time::sleep(left).await;
        }
    }
}

/// The result of `work`, unless this process runs for `limit` first.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = async { Stopwatch::start().until(limit).await } => None,
    }
}
