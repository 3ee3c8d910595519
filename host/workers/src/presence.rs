//! What a client knows of the workers: whether there are any, and whether one would give a plugin
//! all its grants.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use async_nats::Request;
use bytes::Bytes;
use tidecell_core::sync::lock;

use super::link::{Link, OUTAGE};
use super::protocol::{ANY_WORKER, FIT_WORKERS, PluginOutline};

/// How long calls wait for the first worker. Once there has been one, they wait as long as for a
/// server.
const FIRST_WAIT: Duration = Duration::from_secs(3);
const ANSWER_TIME: Duration = Duration::from_millis(500);
const FITNESS_LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Presence {
    seen: Mutex<Seen>,
    /// When it last asked. Many calls wait at once, and one asks for all.
    asked: tokio::sync::Mutex<Option<Instant>>,
    /// For each plugin, when it last asked whether a worker gives all its grants, and the answer.
    fitness: tokio::sync::Mutex<HashMap<String, (Instant, bool)>>,
    /// The plugins for which the user has been told that no worker does.
    warned: Mutex<HashSet<String>>,
}

#[derive(Default)]
struct Seen {
    has_met_worker: bool,
    absent_since: Option<Instant>,
}

impl Presence {
    pub fn note_worker(&self) {
        *lock(&self.seen) = Seen {
            has_met_worker: true,
            absent_since: None,
        };
    }

    pub fn is_in_doubt(&self) -> bool {
        lock(&self.seen).absent_since.is_some()
    }

    /// Fails once there has been no worker for too long.
    pub async fn check(&self, link: &Link) -> Result<()> {
        let mut asked = self.asked.lock().await;
        if asked.is_none_or(|time| time.elapsed() >= ANSWER_TIME) {
            if is_answered(link, ANY_WORKER, Bytes::new()).await {
                self.note_worker();
            } else {
                lock(&self.seen)
                    .absent_since
                    .get_or_insert_with(Instant::now);
            }
            *asked = Some(Instant::now());
        }
        link.check_permitted()?;
        let seen = lock(&self.seen);
        let patience = if seen.has_met_worker {
            OUTAGE
        } else {
            FIRST_WAIT
        };
        let servers = &link.servers;
        match seen.absent_since {
            Some(since) if since.elapsed() < patience => Ok(()),
            Some(_) if link.is_connected() => {
                bail!(
                    "no worker answers at {servers}. Start one with `tidecell worker --nats URL`, \
                     or leave out --workers"
                )
            }
            Some(_) => bail!(
                "the NATS server at {servers} is gone. Start it again, or leave out --workers"
            ),
            None => Ok(()),
        }
    }

    pub fn is_first_warning(&self, plugin: &str) -> bool {
        lock(&self.warned).insert(plugin.into())
    }

    pub async fn has_fit_worker(&self, link: &Link, plugin: &PluginOutline) -> bool {
        let mut fitness = self.fitness.lock().await;
        if let Some((time, is_fit)) = fitness.get(&plugin.name)
            && time.elapsed() < FITNESS_LIFE
        {
            return *is_fit;
        }
        let question = serde_json::to_vec(plugin).unwrap_or_default();
        let is_fit = is_answered(link, FIT_WORKERS, question.into()).await;
        fitness.insert(plugin.name.clone(), (Instant::now(), is_fit));
        is_fit
    }
}

async fn is_answered(link: &Link, subject: &'static str, question: Bytes) -> bool {
    let request = link
        .client
        .send_request(subject, Request::new().payload(question));
    link.is_connected() && matches!(tokio::time::timeout(ANSWER_TIME, request).await, Ok(Ok(_)))
}
