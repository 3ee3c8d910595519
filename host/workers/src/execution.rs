//! One call, as its worker sees it: from the offer to the last report.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use async_nats::{Request, RequestErrorKind};
use tidecell_core::event::{Outcome, Status};
use tidecell_core::sync::lock;
use tidecell_policy::{Monitor, Nobody, Scope};
use tidecell_toolbox::remote::{
    Returned, WasmSource, always_an_outcome, inline, run_within_limits,
};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::allowance::Allowance;
use super::link::Link;
use super::outbox::Outbox;
use super::plugin_cache::PluginCache;
use super::protocol::{
    MAX_ORDER_BYTES, Notice, NoticeKind, Offer, Order, Reply, Run, SILENCE, Update, client_subject,
    encode,
};

const REPLY_TIME: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// After this many notices that nobody listens for, the client is gone, and not just reconnecting.
const MAX_ABSENCES: u32 = 6;
/// How long to wait for a client that is still connected and does not answer, as after Ctrl-Z.
const CLIENT_PAUSE: Duration = Duration::from_secs(600);

/// What the calls of one worker share.
pub struct WorkerState {
    pub link: Link,
    pub allowance: Arc<Allowance>,
    pub plugins: PluginCache,
    pub running: Mutex<HashMap<Run, Running>>,
}

#[derive(Clone, Default)]
pub struct Running {
    pub cancel: CancellationToken,
    pub stopped: CancellationToken,
}

pub struct Execution {
    pub state: Arc<WorkerState>,
    pub offer: Offer,
    pub run: Run,
}

impl Execution {
    pub async fn run(self, slot: OwnedSemaphorePermit) {
        let WorkerState {
            allowance,
            plugins,
            link,
            running,
        } = &*self.state;
        let source = match plugins.get(link, &self.offer.plugin, allowance).await {
            Ok(source) => source,
            Err(notice) => {
                self.notify(notice).await;
                return;
            }
        };
        // Before the claim, so that no cancel can come too early.
        let handle = Running::default();
        lock(running).insert(self.run, handle.clone());
        match self.claim().await {
            Some(order) => self.carry_out(order, source, &handle, slot).await,
            None => handle.stopped.cancel(),
        }
        lock(running).remove(&self.run);
    }

    /// `None` if the call is not this worker's.
    async fn claim(&self) -> Option<Order> {
        let mut notice = NoticeKind::Claim {
            withheld: self.state.allowance.withheld(&self.offer.plugin),
        };
        let mut order = Vec::new();
        loop {
            let Reply::Order { total, bytes } = self.notify(notice).await? else {
                return None;
            };
            order.extend_from_slice(&bytes);
            if order.len() >= total.min(MAX_ORDER_BYTES) || bytes.is_empty() {
                return serde_json::from_slice(&order).ok();
            }
            notice = NoticeKind::Fetch {
                offset: order.len(),
            };
        }
    }

    async fn carry_out(
        &self,
        order: Order,
        source: Arc<WasmSource>,
        handle: &Running,
        slot: OwnedSemaphorePermit,
    ) {
        let allowance = self.state.allowance.clone();
        let outbox = Arc::new(Outbox::new(allowance.clone(), &order));
        let updates = outbox.clone();
        let Running { cancel, stopped } = handle.clone();
        let work = async move {
            let returned = execute(&order, &source, &allowance, &updates, &cancel).await;
            tracing::debug!(
                plugin = ?order.call.plugin,
                tool = ?order.export,
                status = %returned.0.status,
                "finished"
            );
            updates.finish(returned);
            stopped.cancel();
            drop(slot);
        };
        // Guests that spin must not hold up the heartbeats, so only a lone call has its first time
        // slice here.
        let is_alone = lock(&self.state.running)
            .values()
            .filter(|other| !other.stopped.is_cancelled())
            .nth(1)
            .is_none();
        inline::spawn(self.state.plugins.runtime(), is_alone, work);

        let mut offset = 0;
        while let Some(bytes) = outbox.next(self.state.link.piece_bytes()).await {
            let length = bytes.len();
            let Some(Reply::Received) = self.notify(NoticeKind::Report { offset, bytes }).await
            else {
                break;
            };
            offset += length;
        }
        handle.cancel.cancel();
        handle.stopped.cancelled().await;
    }

    /// Repeats a notice until the client replies. `None` if that is gone.
    async fn notify(&self, kind: NoticeKind) -> Option<Reply> {
        let link = &self.state.link;
        // The offer of a dead client should not take up room. A live one renews its own.
        let is_under_way = matches!(kind, NoticeKind::Fetch { .. } | NoticeKind::Report { .. });
        let mut absences = if is_under_way { 0 } else { MAX_ABSENCES };
        let notice = encode(&Notice {
            call: self.offer.call,
            run: self.run,
            kind,
        });
        let repeat = async {
            loop {
                let request = Request::new()
                    .payload(notice.clone())
                    .timeout(Some(REPLY_TIME));
                let subject = client_subject(self.offer.client);
                match link.client.send_request(subject, request).await {
                    Ok(reply) => return postcard::from_bytes(&reply.payload).ok(),
                    // It may have arrived, so the client may be counting on this worker.
                    Err(error) if error.kind() == RequestErrorKind::TimedOut => absences = 0,
                    Err(_) if absences == MAX_ABSENCES => return None,
                    Err(_) => {
                        absences += 1;
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }
            }
        };
        let patience = if is_under_way { CLIENT_PAUSE } else { SILENCE };
        link.within(patience, repeat).await.flatten()
    }
}

/// The pipeline's *run* stage. The other stages are the client's.
async fn execute(
    order: &Order,
    source: &WasmSource,
    allowance: &Allowance,
    outbox: &Arc<Outbox>,
    cancel: &CancellationToken,
) -> Returned {
    let mut binary = None;
    let run = async {
        let export = source
            .plugin
            .manifest
            .tools
            .iter()
            .find(|export| export.tool.name == order.export);
        let export = export.context("The plugin has no such tool.")?;
        let effect = export.tool.effect;
        let limits = allowance.limits(order);
        let scope = Scope {
            effect,
            uses_files: export.tool.traits.files,
            is_awaited: false,
            limits,
        };
        let monitor = Monitor::new(
            Arc::new(allowance.policy(order)?),
            scope,
            outbox.clone(),
            Arc::new(Nobody),
        );
        let start = |_: &mut _| {
            outbox.add(&Update::Started);
            monitor.clock.start();
        };
        let work = async {
            let outcome;
            (outcome, binary) = source.execute(export, &order.call, &monitor, start).await?;
            Ok(outcome)
        };
        let mut outcome = run_within_limits(&monitor, &cancel.child_token(), work).await;
        let has_lower_limits = monitor
            .scope
            .limits
            .iter()
            .any(|(limit, value)| value < order.call.limits.get(limit));
        if has_lower_limits
            && (monitor.meter.breach().is_some() || outcome.status == Status::Timeout)
        {
            outcome.note("It ran on a worker, whose own limits count too.");
        }
        monitor.explain_denials(&mut outcome, false);
        Result::<Outcome>::Ok(outcome)
    };
    let outcome = always_an_outcome(run).await;
    (outcome, binary)
}
