//! Passes what happens to a server on to the calls that it is serving. The host cannot tell which
//! of them it is about.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rmcp::model::{
    ClientConfig, Implementation, ProgressNotificationParam, ProgressToken, ProtocolVersion,
};
use rmcp::service::NotificationContext;
use rmcp::{ClientHandler, RoleClient};
use tidecell_core::event::text::plain;
use tidecell_core::event::{Access, Denial, Question};
use tidecell_core::sync::{closed_tracker, lock};
use tidecell_policy::{Monitor, Observer, User};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const OUTPUT_TAIL_BYTES: usize = 2_000;

pub(super) struct Relay {
    /// Cancelled when the server has ended, or must.
    pub ended: CancellationToken,
    /// Those that follow a cancel, and have no answer yet.
    pub pings: TaskTracker,
    state: Mutex<State>,
}

impl Default for Relay {
    fn default() -> Self {
        Self {
            ended: CancellationToken::new(),
            pings: closed_tracker(),
            state: Mutex::default(),
        }
    }
}

#[derive(Default)]
struct State {
    calls: Vec<(Arc<Monitor>, Option<ProgressToken>)>,
    last_used: Option<Instant>,
    output_tail: Vec<u8>,
    /// The bytes that it has sent beside results, since the last call began.
    noise_bytes: u64,
    why_ended: Option<String>,
    has_listed_tools: bool,
}

/// Keeps a call in the relay's list until it is dropped.
pub(super) struct ActiveCall<'a> {
    relay: &'a Relay,
    call: &'a Arc<Monitor>,
}

impl Drop for ActiveCall<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.relay.state);
        state
            .calls
            .retain(|(call, _)| !Arc::ptr_eq(call, self.call));
        state.last_used = Some(Instant::now());
    }
}

impl ActiveCall<'_> {
    pub fn set_progress_token(&self, token: ProgressToken) {
        let mut state = lock(&self.relay.state);
        let entry = state
            .calls
            .iter_mut()
            .find(|(call, _)| Arc::ptr_eq(call, self.call));
        if let Some((_, slot)) = entry {
            *slot = Some(token);
        }
    }
}

impl Relay {
    pub fn add_call<'a>(&'a self, call: &'a Arc<Monitor>) -> ActiveCall<'a> {
        let mut state = lock(&self.state);
        state.calls.push((call.clone(), None));
        state.noise_bytes = 0;
        ActiveCall { relay: self, call }
    }

    fn calls(&self) -> Vec<Arc<Monitor>> {
        lock(&self.state)
            .calls
            .iter()
            .map(|(call, _)| call.clone())
            .collect()
    }

    pub fn unused_for(&self) -> Duration {
        let state = lock(&self.state);
        match state.last_used {
            Some(time) if state.calls.is_empty() => time.elapsed(),
            _ => Duration::ZERO,
        }
    }

    /// Keeps the end of what it prints.
    pub fn record_output(&self, bytes: &[u8]) {
        let tail = &mut lock(&self.state).output_tail;
        tail.extend(&bytes[bytes.len().saturating_sub(OUTPUT_TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(OUTPUT_TAIL_BYTES));
    }

    /// Gives the total since the last call began.
    pub fn count_noise(&self, bytes: usize) -> u64 {
        let noise_bytes = &mut lock(&self.state).noise_bytes;
        *noise_bytes += bytes as u64;
        *noise_bytes
    }

    pub fn last_words(&self) -> Option<String> {
        let words = plain(&String::from_utf8_lossy(&lock(&self.state).output_tail))
            .trim()
            .to_owned();
        (!words.is_empty()).then(|| format!("Its last words:\n{words}"))
    }

    pub fn end(&self, why: impl Into<String>) {
        lock(&self.state).why_ended.get_or_insert(why.into());
        self.ended.cancel();
    }

    pub fn why_ended(&self) -> Option<String> {
        lock(&self.state).why_ended.clone()
    }

    /// Whether its tools may have changed since this was last asked.
    pub fn take_tools_changed(&self) -> bool {
        !std::mem::replace(&mut lock(&self.state).has_listed_tools, true)
    }
}

/// A server's requests, such as for sampling or a form, are all declined.
pub(super) struct Client(pub Arc<Relay>);

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut config = ClientConfig::default();
        config.protocol_version = ProtocolVersion::LATEST_WITH_INITIALIZE;
        config.client_info = Implementation::new("tidecell", tidecell_core::VERSION);
        config
    }

    async fn on_progress(
        &self,
        update: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let calls = lock(&self.0.state).calls.clone();
        if let Some((call, _)) = calls
            .iter()
            .find(|(_, token)| token.as_ref() == Some(&update.progress_token))
        {
            let fraction = update.total.map(|total| (update.progress / total) as f32);
            // Past its limit, the call's monitor ends it.
            let _ = call.progress(&update.message.unwrap_or_default(), fraction);
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        lock(&self.0.state).has_listed_tools = false;
    }
}

impl Observer for Relay {
    fn output(&self, _: &str) {}
    fn progress(&self, _: &str, _: Option<f32>) {}

    fn accessed(&self, access: &Access) {
        for call in &self.calls() {
            call.observer.accessed(access);
        }
    }

    fn denied(&self, denial: &Denial) {
        for call in &self.calls() {
            call.refusals.report(denial);
        }
    }

    fn warn(&self, message: &str) {
        if let Some(call) = self.calls().first() {
            call.observer.warn(message);
        }
    }

    fn note(&self, line: &str) {
        for call in &self.calls() {
            call.observer.note(line);
        }
    }
}

impl User for Relay {
    fn is_present(&self) -> bool {
        self.calls().iter().any(|call| call.has_user())
    }

    fn has_keyboard(&self) -> bool {
        false
    }

    fn ask(&self, question: Question) -> BoxFuture<'_, bool> {
        let call = self.calls().into_iter().find(|call| call.has_user());
        Box::pin(async move {
            let Some(call) = call else { return false };
            call.ask(question).await
        })
    }
}
