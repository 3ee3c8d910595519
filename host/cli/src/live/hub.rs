//! The clients of one session: it gives each what it has missed and all that follows, and passes
//! their requests on. No client can hold the session up.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tidecell_core::sync::lock;
use tidecell_runtime::{Event, EventKind, Home, Input, InputKind, Session, UsageError};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::protocol::{self, Activity, Reader, Reply, Request, Settings, Status, Update};
use super::recap::Recap;
use super::socket::Socket;

/// How far a client may fall behind before it loses deltas, and before it is dropped.
const DELTA_BACKLOG_BYTES: usize = 8 << 20;
const MAX_BACKLOG_BYTES: usize = 256 << 20;
/// How long the end of a session waits for its clients to read the rest.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClientId(u64);

pub enum ClientEvent {
    /// It must get a [reply](Hub::reply), or be [dismissed](Hub::dismiss).
    Request(ClientId, Request),
    /// One has gone without a word.
    TerminalLost,
    /// A client has attached, or has gone in any other way.
    Changed,
}

#[derive(Clone)]
pub struct Hub {
    state: Arc<Mutex<State>>,
    inbox: mpsc::UnboundedSender<ClientEvent>,
    listener: TaskTracker,
    writers: TaskTracker,
    closed: CancellationToken,
}

#[derive(Default)]
struct State {
    clients: HashMap<ClientId, Client>,
    connections: u64,
    recap: Recap,
    settings: Settings,
    status: Status,
    /// As the clients last heard it.
    told: Status,
}

struct Client {
    lines: mpsc::UnboundedSender<Arc<[u8]>>,
    backlog: Arc<AtomicUsize>,
    is_attached: bool,
    is_terminal: bool,
}

impl Client {
    fn send(&self, line: &Arc<[u8]>) {
        self.backlog.fetch_add(line.len(), Relaxed);
        let _ = self.lines.send(line.clone());
    }

    fn tell(&self, update: &Update) {
        if let Ok(line) = protocol::line(update) {
            self.send(&line.into());
        }
    }
}

impl State {
    fn broadcast(&mut self, update: &Update, is_delta: bool) {
        let most = if is_delta {
            DELTA_BACKLOG_BYTES
        } else {
            MAX_BACKLOG_BYTES
        };
        let mut line = None;
        for client in self.clients.values().filter(|client| client.is_attached) {
            if client.backlog.load(Relaxed) < most
                && let Ok(line) = line.get_or_insert_with(|| protocol::line(update).map(Arc::from))
            {
                client.send(line);
            }
        }
    }

    fn refresh_status(&mut self) {
        self.status.activity =
            if self.recap.questions().next().is_some() || self.status.pause.is_some() {
                Activity::Asking
            } else if self.recap.is_working() {
                Activity::Working
            } else {
                Activity::Idle
            };
        if self.status != self.told {
            self.told = self.status.clone();
            self.broadcast(&Update::Status(self.status.clone()), false);
        }
    }

    fn attach(&mut self, id: ClientId, is_terminal: bool) {
        let Some(client) = self.clients.get_mut(&id) else {
            return;
        };
        client.is_attached = true;
        client.is_terminal = is_terminal;
        client.tell(&Update::Settings(Box::new(self.settings.clone())));
        client.tell(&Update::Recap {
            events: self.recap.events(),
            is_known: false,
        });
        client.tell(&Update::Status(self.status.clone()));
        client.tell(&Update::Reply(Reply::Done));
    }
}

impl Hub {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<ClientEvent>) {
        let (inbox, events) = mpsc::unbounded_channel();
        let hub = Self {
            state: Arc::default(),
            inbox,
            listener: TaskTracker::new(),
            writers: TaskTracker::new(),
            closed: CancellationToken::new(),
        };
        (hub, events)
    }

    /// Lets other processes find the session.
    pub fn listen(&self, home: &Home, session: &str) -> Result<()> {
        self.change_status(|status| status.session = Some(session.into()));
        let socket = Socket::bind(home, session)?;
        let hub = self.clone();
        self.listener.spawn(async move {
            while let Some(stream) = hub.closed.run_until_cancelled(socket.accept()).await {
                let (reader, writer) = protocol::split(stream);
                hub.add(reader, writer);
            }
        });
        Ok(())
    }

    pub(super) fn add(&self, reader: Reader, writer: OwnedWriteHalf) -> ClientId {
        let (lines, queue) = mpsc::unbounded_channel();
        let backlog = Arc::new(AtomicUsize::new(0));
        let mut state = lock(&self.state);
        state.connections += 1;
        let id = ClientId(state.connections);
        let client = Client {
            lines,
            backlog: backlog.clone(),
            is_attached: false,
            is_terminal: false,
        };
        state.clients.insert(id, client);
        self.writers.spawn(write_lines(queue, backlog, writer));
        tokio::spawn(self.clone().read_requests(id, reader));
        id
    }

    async fn read_requests(self, id: ClientId, mut reader: Reader) {
        let mut is_leaving = false;
        while let Some(request) = reader.next().await {
            match request {
                Ok(Request::Status) => self.reply(id, Ok(Reply::Status(self.status()))),
                Ok(Request::Attach { is_terminal }) => {
                    lock(&self.state).attach(id, is_terminal);
                    let _ = self.inbox.send(ClientEvent::Changed);
                }
                Ok(request) => {
                    is_leaving |= matches!(request, Request::Detach | Request::Quit);
                    let _ = self.inbox.send(ClientEvent::Request(id, request));
                }
                Err(error) => {
                    let why = format!(
                        "the session, of Tidecell {}, cannot read that",
                        tidecell_runtime::VERSION
                    );
                    self.reply(id, Err(anyhow::Error::new(error).context(why)));
                }
            }
        }
        let gone = lock(&self.state).clients.remove(&id);
        let is_lost = !is_leaving && gone.is_some_and(|client| client.is_terminal);
        let _ = self.inbox.send(if is_lost {
            ClientEvent::TerminalLost
        } else {
            ClientEvent::Changed
        });
    }

    pub fn reply(&self, id: ClientId, reply: Result<Reply>) {
        let reply = reply.unwrap_or_else(|error| Reply::Failed {
            message: format!("{error:#}"),
            is_usage: error.is::<UsageError>(),
        });
        if let Some(client) = lock(&self.state).clients.get(&id) {
            client.tell(&Update::Reply(reply));
        }
    }

    /// Ends a client's connection, once it has read what it has been sent.
    pub fn dismiss(&self, id: ClientId) {
        lock(&self.state).clients.remove(&id);
    }

    /// Whether a terminal other than `but` is attached.
    pub fn has_terminal(&self, but: Option<ClientId>) -> bool {
        let state = lock(&self.state);
        state
            .clients
            .iter()
            .any(|(id, client)| client.is_terminal && Some(*id) != but)
    }

    pub(super) fn is_connected(&self, id: ClientId) -> bool {
        lock(&self.state).clients.contains_key(&id)
    }

    pub fn publish(&self, event: &Event) {
        let mut state = lock(&self.state);
        state.recap.add(event);
        let mut is_delta = false;
        match event.kind {
            EventKind::TurnFinished { usage, cost, .. }
            | EventKind::ContextCompacted { usage, cost, .. }
            | EventKind::SummaryRejected { usage, cost, .. }
            | EventKind::SubagentSpent { usage, cost, .. } => state.status.spend(usage, cost),
            EventKind::TextDelta { .. }
            | EventKind::ReasoningDelta { .. }
            | EventKind::CallOutput { .. }
            | EventKind::CallLog { .. }
            | EventKind::CallProgress { .. } => is_delta = true,
            _ => {}
        }
        if state.clients.values().any(|client| client.is_attached) {
            state.broadcast(&Update::Event(Box::new(event.clone())), is_delta);
        }
        state.refresh_status();
    }

    /// Before an input goes to the run.
    pub fn expect(&self, input: &Input) {
        if matches!(&input.kind, InputKind::Message { text, .. } if !text.trim().is_empty()) {
            let mut state = lock(&self.state);
            state.recap.expect_message(&input.id);
            state.refresh_status();
        }
    }

    /// Starts afresh, from a stored session or from nothing.
    pub fn restart(&self, stored: Option<&Session>) {
        let mut state = lock(&self.state);
        state.recap = Recap::of_stored(stored.map(Session::events).unwrap_or_default());
        state.status = Status {
            session: state.status.session.take(),
            ..Status::default()
        };
        if let Some(stats) = stored.map(Session::stats) {
            state.status.spend(stats.usage, stats.cost);
        }
        let events = state.recap.events();
        state.broadcast(
            &Update::Recap {
                events,
                is_known: true,
            },
            false,
        );
        state.refresh_status();
    }

    pub fn set_settings(&self, settings: Settings) {
        let mut state = lock(&self.state);
        state.settings = settings.clone();
        state.broadcast(&Update::Settings(Box::new(settings)), false);
    }

    pub fn notice(&self, text: impl Into<String>) {
        lock(&self.state).broadcast(&Update::Notice(text.into()), false);
    }

    pub fn status(&self) -> Status {
        lock(&self.state).status.clone()
    }

    pub(super) fn change_status(&self, change: impl FnOnce(&mut Status)) {
        let mut state = lock(&self.state);
        change(&mut state.status);
        state.refresh_status();
    }

    pub(super) fn is_run_working(&self) -> bool {
        lock(&self.state).recap.is_run_working()
    }

    pub(super) fn first_question(&self) -> Option<Event> {
        lock(&self.state).recap.questions().next().cloned()
    }

    /// Removes the socket, and ends every connection.
    pub async fn close(&self) {
        // The socket goes first, so that whoever sees their connection end finds the session ended.
        self.closed.cancel();
        self.listener.close();
        self.listener.wait().await;
        lock(&self.state).clients.clear();
        self.writers.close();
        let _ = tokio::time::timeout(FAREWELL, self.writers.wait()).await;
    }
}

async fn write_lines(
    mut queue: mpsc::UnboundedReceiver<Arc<[u8]>>,
    backlog: Arc<AtomicUsize>,
    mut writer: OwnedWriteHalf,
) {
    while let Some(line) = queue.recv().await
        && backlog.fetch_sub(line.len(), Relaxed) < MAX_BACKLOG_BYTES
        && writer.write_all(&line).await.is_ok()
    {}
}
