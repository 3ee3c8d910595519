//! A client's one connection to the workers, which hands each worker's notice to the call that it
//! is about.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use async_nats::{Subject, Subscriber};
use futures_util::StreamExt;
use tidecell_core::sync::lock;
use tidecell_plugin::Plugin;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::components;
use super::link::{Link, Servers};
use super::presence::Presence;
use super::protocol::{Notice, Reply, client_subject, encode};

/// The others wait in this process, so that a large batch does not fill the server.
const MAX_OFFERS: usize = 256;
/// So that each of many calls does not wait for a connection of its own to fail.
const FAILURE_LIFE: Duration = Duration::from_secs(2);
/// A worker repeats a notice that is dropped.
const MAILBOX_NOTICES: usize = 16;

/// The client of some [`Worker`](crate::Worker)s, for `ToolboxBuilder::workers`. It connects at the
/// first call.
pub struct Workers {
    servers: Servers,
    state: tokio::sync::Mutex<State>,
}

enum State {
    Unconnected,
    Failed(Instant, String),
    Connected(Arc<Connection>),
}

pub struct Connection {
    pub link: Link,
    pub id: u64,
    pub offers: Semaphore,
    pub presence: Presence,
    mailboxes: Mutex<HashMap<u64, mpsc::Sender<Delivery>>>,
    calls: AtomicU64,
    /// When each component was last uploaded, by digest.
    uploads: tokio::sync::Mutex<HashMap<String, Instant>>,
    _router: AbortOnDropHandle<()>,
}

/// A notice, and where its reply goes.
pub struct Delivery {
    pub notice: Notice,
    pub reply_to: Subject,
}

/// The notices about one call. Once it is dropped, workers are told to stop.
pub struct Mailbox {
    pub call: u64,
    pub deliveries: mpsc::Receiver<Delivery>,
    connection: Arc<Connection>,
}

impl Workers {
    /// The workers of these NATS servers, which have commas between them. It fails if a URL is not
    /// valid.
    pub fn new(urls: &str) -> Result<Self> {
        Ok(Self {
            servers: Servers::parse(urls)?,
            state: tokio::sync::Mutex::new(State::Unconnected),
        })
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>> {
        let mut state = self.state.lock().await;
        match &*state {
            State::Connected(connection) => return Ok(connection.clone()),
            State::Failed(time, why) if time.elapsed() < FAILURE_LIFE => {
                return Err(anyhow!(why.clone()));
            }
            _ => {}
        }
        let opened = Box::pin(Connection::open(&self.servers)).await;
        *state = match &opened {
            Ok(connection) => State::Connected(connection.clone()),
            Err(error) => State::Failed(Instant::now(), format!("{error:#}")),
        };
        opened
    }
}

impl Connection {
    async fn open(servers: &Servers) -> Result<Arc<Self>> {
        let link = Link::connect(servers, "tidecell").await?;
        let id = getrandom::u64()?;
        let notices = link.client.subscribe(client_subject(id)).await?;
        Ok(Arc::new_cyclic(|connection| Self {
            link,
            id,
            offers: Semaphore::new(MAX_OFFERS),
            presence: Presence::default(),
            mailboxes: Mutex::default(),
            calls: AtomicU64::default(),
            uploads: Default::default(),
            _router: AbortOnDropHandle::new(tokio::spawn(route(connection.clone(), notices))),
        }))
    }

    pub fn mailbox(self: &Arc<Self>) -> Mailbox {
        let call = self.calls.fetch_add(1, Relaxed);
        let (sender, deliveries) = mpsc::channel(MAILBOX_NOTICES);
        lock(&self.mailboxes).insert(call, sender);
        Mailbox {
            call,
            deliveries,
            connection: self.clone(),
        }
    }

    /// A worker asks again if this is lost.
    pub async fn reply(&self, to: Subject, reply: &Reply) {
        let _ = self.link.client.publish(to, encode(reply)).await;
    }

    /// Uploads a plugin's file, unless another call has done so after `since`.
    pub async fn upload(&self, plugin: &Plugin, since: Instant) -> Result<()> {
        let mut uploads = self.uploads.lock().await;
        if uploads
            .get(plugin.sha256())
            .is_none_or(|time| *time < since)
        {
            let copy = plugin.clone();
            let bytes = tokio::task::spawn_blocking(move || copy.bytes()).await??;
            let uploaded = self
                .link
                .unless_refused(components::upload(&self.link, plugin.sha256(), &bytes))
                .await;
            uploaded.context("the server's object store does not take the plugin")?;
            uploads.insert(plugin.sha256().into(), Instant::now());
        }
        Ok(())
    }
}

async fn route(connection: Weak<Connection>, mut messages: Subscriber) {
    while let Some(message) = messages.next().await {
        let Ok(notice) = postcard::from_bytes::<Notice>(&message.payload) else {
            continue;
        };
        let Some(reply_to) = message.reply else {
            continue;
        };
        let Some(connection) = connection.upgrade() else {
            continue;
        };
        let mailbox = lock(&connection.mailboxes).get(&notice.call).cloned();
        match mailbox {
            Some(mailbox) => {
                let _ = mailbox.try_send(Delivery { notice, reply_to });
            }
            None => connection.reply(reply_to, &Reply::Stop).await,
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        lock(&self.connection.mailboxes).remove(&self.call);
    }
}
