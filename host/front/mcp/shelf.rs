//! The tools on offer, kept in step with the plugin store, and each call's way back to its request.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tidecell::{Call, CallOptions, Calls, Event, EventKind, Events, Toolbox};
use tokio::sync::mpsc;

use crate::front::output;
use crate::front::setup::Setup;

const POLL: Duration = Duration::from_millis(500);
/// Progress that a slow client has not taken yet. More is dropped.
const MAX_PENDING_PROGRESS: usize = 64;

type Routes = Mutex<HashMap<String, mpsc::Sender<Event>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Shelf {
    toolbox: Mutex<Toolbox>,
    calls: Calls,
    routes: Arc<Routes>,
}

impl Shelf {
    pub fn new(setup: &Setup, has_builtins: bool) -> Result<Self> {
        let builder = setup.toolbox().builtins(has_builtins);
        // Calls here share no session, so `job` would have nothing to show.
        let toolbox = if has_builtins { builder.disable("job") } else { builder }.build()?;
        toolbox.warnings().iter().for_each(|warning| output::warning(warning));
        let (calls, events) = toolbox.calls(CallOptions::for_programs().start_inline(true));
        let routes = Arc::default();
        tokio::spawn(route(events, Arc::clone(&routes)));
        Ok(Self { toolbox: Mutex::new(toolbox), calls, routes })
    }

    /// The tools as they are now, which later calls use too.
    pub fn toolbox(&self) -> Result<Toolbox> {
        let mut toolbox = lock(&self.toolbox);
        // If this fails, the old tools are not used either: they may hold a grant that has been revoked.
        if toolbox.is_stale() {
            *toolbox = toolbox.reload()?;
            toolbox.warnings().iter().for_each(|warning| output::warning(warning));
            self.calls.use_tools(&toolbox);
        }
        Ok(toolbox.clone())
    }

    /// Waits until the store has changed.
    pub async fn changed(&self) {
        let mut seen = self.toolbox();
        while !seen.as_ref().is_ok_and(Toolbox::is_stale) {
            tokio::time::sleep(POLL).await;
            seen = seen.or_else(|_| self.toolbox());
        }
        // An install takes a few steps.
        tokio::time::sleep(POLL / 5).await;
    }

    /// Starts a call, and gives its id and its events, up to its result.
    pub fn start(&self, tool: &str, arguments: String) -> (String, mpsc::Receiver<Event>) {
        static STARTED: AtomicU64 = AtomicU64::new(1);

        let id = STARTED.fetch_add(1, Relaxed).to_string();
        // The other half is room for the events that must not be dropped, of which a call has few.
        let (sender, events) = mpsc::channel(2 * MAX_PENDING_PROGRESS);
        lock(&self.routes).insert(id.clone(), sender);
        self.calls.next_response();
        self.calls.start(Call::new(&id, tool, arguments));
        (id, events)
    }

    pub fn cancel(&self, call: &str) {
        self.calls.cancel(call);
    }
}

async fn route(mut events: Events, routes: Arc<Routes>) {
    while let Some(event) = events.next().await {
        let mut routes = lock(&routes);
        let sender = match &event.kind {
            EventKind::CallStarted { call, .. } | EventKind::CallDenied { call, .. } => routes.get(call).cloned(),
            EventKind::CallProgress { call, .. } | EventKind::CallOutput { call, .. } => {
                routes.get(call).filter(|sender| sender.capacity() > MAX_PENDING_PROGRESS).cloned()
            }
            EventKind::CallFinished { call, .. } => routes.remove(call),
            EventKind::Warning { message, .. } => {
                output::warning(message);
                None
            }
            _ => None,
        };
        // A request that has gone wants no more.
        if let Some(sender) = sender {
            let _ = sender.try_send(event);
        }
    }
}
