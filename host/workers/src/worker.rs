//! A worker: it pulls offers while it has room, and answers clients' questions.

use std::num::NonZeroU32;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, stream};
use async_nats::{Message, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tidecell_core::grant::Grant;
use tidecell_core::home::Home;
use tidecell_core::limit::{Limit, Limits};
use tidecell_core::sync::lock;
use tidecell_toolbox::Config;
use tokio::sync::Semaphore;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::allowance::Allowance;
use super::execution::{Execution, WorkerState};
use super::link::{Link, Servers};
use super::plugin_cache::PluginCache;
use super::protocol::{ANY_WORKER, FIT_WORKERS, OFFER_LIFE, OFFERS, Run, worker_subject};

const STREAM: &str = "TIDECELL_OFFERS";
const CONSUMER: &str = "workers";
/// Some accounts take no stream without a bound. It is room for a hundred busy clients.
const MAX_QUEUE_BYTES: i64 = 16 << 20;
const DEFAULT_CONCURRENCY: u32 = 64;
/// The most offers that one pull asks for. The server deals them out to the workers in turn.
const BATCH: usize = 32;
const PULL_LIFE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Runs the calls that clients send with
/// [`ToolboxBuilder::workers`](tidecell_toolbox::ToolboxBuilder::workers).
pub struct Worker {
    id: u64,
    state: Arc<WorkerState>,
    queue: PullConsumer,
    /// One permit for each call that may run at once.
    slots: Arc<Semaphore>,
    executions: TaskTracker,
    started: u64,
    /// Clients are told of this worker only while it can take calls.
    is_pulling: Arc<AtomicBool>,
    inquiries: AbortOnDropHandle<()>,
    _cancels: AbortOnDropHandle<()>,
}

/// Builds a [`Worker`].
pub struct WorkerBuilder {
    home: Home,
    config: Config,
    grants: Vec<(Option<String>, Grant)>,
    limits: Limits,
    concurrency: u32,
}

impl WorkerBuilder {
    /// Lets calls have a grant, if their client gives it too. No call gets a folder, a port or
    /// commands.
    pub fn allow(mut self, grant: Grant) -> Self {
        self.grants.push((None, grant));
        self
    }

    /// As [`allow`](Self::allow), for the calls that clients say are of this plugin.
    pub fn allow_plugin(mut self, plugin: impl Into<String>, grant: Grant) -> Self {
        self.grants.push((Some(plugin.into()), grant));
        self
    }

    /// Sets the most that any call may use, over the config file's limit.
    pub fn limit(mut self, limit: Limit, value: f64) -> Self {
        self.limits = self.limits.with(limit, value);
        self
    }

    /// How many calls it runs at once. The default is 64.
    pub fn concurrency(mut self, calls: NonZeroU32) -> Self {
        self.concurrency = calls.get();
        self
    }

    /// The grants that were given, and that no call can get.
    pub fn useless_grants(&self) -> Vec<&Grant> {
        self.grants
            .iter()
            .map(|(_, grant)| grant)
            .filter(|grant| grant.is_local())
            .collect()
    }

    /// Connects to one of these servers, which have commas between them.
    pub async fn connect(self, urls: &str) -> Result<Worker> {
        let allowance = Arc::new(Allowance::new(&self.home, self.grants, self.limits)?);
        let plugins = PluginCache::new(&self.home, &self.config, allowance.workspace())?;
        let link = Link::connect(&Servers::parse(urls)?, "tidecell worker").await?;
        let queue = open_queue(&link).await?;

        let id = getrandom::u64()?;
        let client = link.client.clone();
        let state = Arc::new(WorkerState {
            link,
            allowance,
            plugins,
            running: Mutex::default(),
        });
        let is_pulling = Arc::new(AtomicBool::new(true));
        let cancels = take_cancels(state.clone(), client.subscribe(worker_subject(id)).await?);
        let any = client.queue_subscribe(ANY_WORKER, CONSUMER.into()).await?;
        let fit = client.subscribe(FIT_WORKERS).await?;
        let inquiries = answer_inquiries(state.clone(), any, fit, is_pulling.clone());
        let cancels = AbortOnDropHandle::new(tokio::spawn(cancels));
        // A worker that may not speak would take offers, and never claim one.
        state
            .link
            .unless_refused(async { Ok(client.request(worker_subject(id), Bytes::new()).await?) })
            .await?;
        Ok(Worker {
            id,
            state,
            queue,
            slots: Arc::new(Semaphore::new(self.concurrency as usize)),
            executions: TaskTracker::new(),
            started: 0,
            is_pulling,
            inquiries: AbortOnDropHandle::new(tokio::spawn(inquiries)),
            _cancels: cancels,
        })
    }
}

impl Worker {
    /// A worker that grants nothing. It keeps its compiled components in `home`, and takes its
    /// limits from `config`.
    pub fn builder(home: &Home, config: &Config) -> WorkerBuilder {
        WorkerBuilder {
            home: home.clone(),
            config: config.clone(),
            grants: Vec::new(),
            limits: config.limits.clone(),
            concurrency: DEFAULT_CONCURRENCY,
        }
    }

    /// The hosts and ports of its servers.
    pub fn servers(&self) -> String {
        self.state.link.servers.to_string()
    }

    /// Takes calls until `drain` completes, and then finishes those that it has. `warn` hears of
    /// each outage.
    pub async fn serve(mut self, drain: impl Future<Output = ()>, warn: impl Fn(&str)) {
        tokio::select! {
            () = drain => {}
            () = self.pull_for_ever(warn) => {}
        }
        self.inquiries.abort();
        self.executions.close();
        self.executions.wait().await;
    }

    async fn pull_for_ever(&mut self, warn: impl Fn(&str)) {
        let link = self.state.link.clone();
        loop {
            let pulled = tokio::select! {
                pulled = self.pull() => pulled,
                // A server that was restarted has lost the queue.
                () = link.reconnected.notified() => Ok(0),
            };
            if pulled.is_ok_and(|offers| offers > 0) && link.check_permitted().is_ok() {
                continue;
            }
            loop {
                match open_queue(&link).await {
                    Ok(queue) => {
                        self.queue = queue;
                        break;
                    }
                    Err(error) if self.is_pulling.swap(false, Relaxed) => {
                        warn(&format!("{error:#}. Trying again"))
                    }
                    Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
            self.is_pulling.store(true, Relaxed);
        }
    }

    /// Starts the calls of one batch of offers, and gives their number.
    async fn pull(&mut self) -> Result<usize> {
        drop(self.slots.acquire().await?);
        let batch = self
            .queue
            .batch()
            .max_messages(self.slots.available_permits().min(BATCH))
            .expires(PULL_LIFE);
        let mut messages = batch.messages().await?;
        let mut count = 0;
        while let Some(message) = messages.next().await {
            let message = message.map_err(|error| anyhow!(error))?;
            if let Ok(offer) = serde_json::from_slice(&message.payload) {
                let slot = self.slots.clone().acquire_owned().await?;
                self.started += 1;
                let run = Run {
                    worker: self.id,
                    number: self.started,
                };
                let execution = Execution {
                    state: self.state.clone(),
                    offer,
                    run,
                };
                self.executions.spawn(execution.run(slot));
            }
            count += 1;
        }
        Ok(count)
    }
}

/// Makes the stream and its consumer, unless they are there.
async fn open_queue(link: &Link) -> Result<PullConsumer> {
    let servers = &link.servers;
    anyhow::ensure!(link.is_connected(), "the NATS server at {servers} is gone");
    link.check_permitted()?;
    let stream = stream::Config {
        name: STREAM.into(),
        subjects: vec![OFFERS.into()],
        retention: stream::RetentionPolicy::Interest,
        storage: stream::StorageType::Memory,
        max_age: OFFER_LIFE,
        max_bytes: MAX_QUEUE_BYTES,
        ..Default::default()
    };
    let consumer = pull::Config {
        durable_name: Some(CONSUMER.into()),
        // If a worker dies with an offer, the client makes that again.
        ack_policy: AckPolicy::None,
        // Each worker has one pull waiting.
        max_waiting: 10_000,
        ..Default::default()
    };
    let open = async {
        let stream = jetstream::new(link.client.clone())
            .get_or_create_stream(stream)
            .await?;
        anyhow::Ok(stream.get_or_create_consumer(CONSUMER, consumer).await?)
    };
    let remedy = "It needs `nats-server -js`, and an account with memory storage";
    link.unless_refused(open)
        .await
        .with_context(|| format!("cannot use JetStream at {servers}. {remedy}"))
}

async fn answer(state: &WorkerState, question: Message) {
    if let Some(subject) = question.reply {
        let _ = state.link.client.publish(subject, Bytes::new()).await;
    }
}

async fn answer_inquiries(
    state: Arc<WorkerState>,
    any: Subscriber,
    fit: Subscriber,
    is_pulling: Arc<AtomicBool>,
) {
    let is_fit = |question: &Message| {
        serde_json::from_slice(&question.payload)
            .is_ok_and(|plugin| state.allowance.withheld(&plugin).is_empty())
    };
    let mut questions = futures_util::stream::select(any, fit);
    while let Some(question) = questions.next().await {
        if is_pulling.load(Relaxed)
            && (question.subject.as_str() == ANY_WORKER || is_fit(&question))
        {
            answer(&state, question).await;
        }
    }
}

async fn take_cancels(state: Arc<WorkerState>, mut cancels: Subscriber) {
    while let Some(question) = cancels.next().await {
        let run = postcard::from_bytes::<Run>(&question.payload).ok();
        let running = run.and_then(|run| lock(&state.running).get(&run).cloned());
        let state = state.clone();
        tokio::spawn(async move {
            if let Some(running) = running {
                running.cancel.cancel();
                running.stopped.cancelled().await;
            }
            answer(&state, question).await;
        });
    }
}
