//! How a request's task writes to the client, and calls back into it.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde_json::Value;
use tidecell_core::sync::lock;
use tokio::sync::{mpsc, oneshot};

use super::protocol::{Line, Message};

/// The callbacks that the client has yet to return from.
#[derive(Default)]
pub struct Callbacks {
    made: AtomicU64,
    open: Mutex<HashMap<String, oneshot::Sender<Result<Value>>>>,
}

impl Callbacks {
    pub fn is_open(&self, callback: &str) -> bool {
        lock(&self.open).contains_key(callback)
    }

    /// One that has been withdrawn may still return, and is ignored.
    pub fn end(&self, callback: &str, returned: Result<Value>) {
        if let Some(waiting) = lock(&self.open).remove(callback) {
            let _ = waiting.send(returned);
        }
    }
}

/// The client, as one request sees it.
#[derive(Clone)]
pub struct Client {
    pub request: String,
    pub outbox: mpsc::Sender<Line>,
    pub callbacks: Arc<Callbacks>,
}

impl Client {
    pub async fn tell(&self, message: Message) {
        let id = Some(self.request.clone());
        // The server is ending if this fails.
        let _ = self.outbox.send(Line { id, message }).await;
    }

    /// Sends the message that `with_id` makes, and waits for what the client returns. Dropping the
    /// future withdraws the callback.
    pub async fn call_back(&self, with_id: impl FnOnce(String) -> Message) -> Result<Value> {
        let callback = format!("c{}", self.callbacks.made.fetch_add(1, Relaxed));
        let (sender, returned) = oneshot::channel();
        lock(&self.callbacks.open).insert(callback.clone(), sender);
        let _withdrawal = Withdrawal {
            client: self,
            callback: callback.clone(),
        };
        self.tell(with_id(callback)).await;
        returned.await.context("the program has left")?
    }
}

struct Withdrawal<'a> {
    client: &'a Client,
    callback: String,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        let callback = std::mem::take(&mut self.callback);
        if lock(&self.client.callbacks.open)
            .remove(&callback)
            .is_some()
        {
            let client = self.client.clone();
            tokio::spawn(async move { client.tell(Message::Withdrawn { callback }).await });
        }
    }
}
