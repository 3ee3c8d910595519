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
use tidecell_core::sync::lock;
use tidecell_policy::{Monitor, Observer, User};
use tokio_util::sync::CancellationToken;

const LAST_WORDS_BYTES: usize = 2_000;

#[derive(Default)]
pub(super) struct Relay {
    /// Cancelled when the server has ended, or must.
    pub ended: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    calls: Vec<(Arc<Monitor>, Option<ProgressToken>)>,
    last_used: Option<Instant>,
    last_words: Vec<u8>,
    /// What it has sent beside results, since the last call began.
    chatter: u64,
    why_ended: Option<String>,
    has_listed_tools: bool,
}

/// A call's presence, until it is dropped.
pub(super) struct ActiveCall<'a>(&'a Relay, &'a Arc<Monitor>);

impl Drop for ActiveCall<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.calls.retain(|(call, _)| !Arc::ptr_eq(call, self.1));
        state.last_used = Some(Instant::now());
    }
}

impl ActiveCall<'_> {
    pub fn follow(&self, token: ProgressToken) {
        let mut state = lock(&self.0.state);
        if let Some((_, own)) = state
            .calls
            .iter_mut()
            .find(|(call, _)| Arc::ptr_eq(call, self.1))
        {
            *own = Some(token);
        }
    }
}

impl Relay {
    pub fn add_call<'a>(&'a self, call: &'a Arc<Monitor>) -> ActiveCall<'a> {
        let mut state = lock(&self.state);
        state.calls.push((call.clone(), None));
        state.chatter = 0;
        ActiveCall(self, call)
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
        state
            .last_used
            .filter(|_| state.calls.is_empty())
            .map_or(Duration::ZERO, |time| time.elapsed())
    }

    /// Keeps the end of what it prints.
    pub fn hear(&self, bytes: &[u8]) {
        let words = &mut lock(&self.state).last_words;
        words.extend(&bytes[bytes.len().saturating_sub(LAST_WORDS_BYTES)..]);
        words.drain(..words.len().saturating_sub(LAST_WORDS_BYTES));
    }

    /// Gives the total since the last call began.
    pub fn count_chatter(&self, bytes: usize) -> u64 {
        let chatter = &mut lock(&self.state).chatter;
        *chatter += bytes as u64;
        *chatter
    }

    pub fn last_words(&self) -> Option<String> {
        let words = plain(&String::from_utf8_lossy(&lock(&self.state).last_words))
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
    pub fn take_tool_news(&self) -> bool {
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
        news: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        let calls = lock(&self.0.state).calls.clone();
        if let Some((call, _)) = calls
            .iter()
            .find(|(_, token)| token.as_ref() == Some(&news.progress_token))
        {
            let fraction = news.total.map(|total| (news.progress / total) as f32);
            // Past its limit, the call's monitor ends it.
            let _ = call.progress(&news.message.unwrap_or_default(), fraction);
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
        self.calls()
            .iter()
            .for_each(|call| call.observer.accessed(access));
    }

    fn denied(&self, denial: &Denial) {
        self.calls()
            .iter()
            .for_each(|call| call.refusals.report(denial, None));
    }

    fn warn(&self, message: &str) {
        if let Some(call) = self.calls().first() {
            call.observer.warn(message);
        }
    }

    fn note(&self, line: &str) {
        self.calls()
            .iter()
            .for_each(|call| call.observer.note(line));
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
