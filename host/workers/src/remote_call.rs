//! One call, as its client sees it: from the offer to the one result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use tidecell_core::event::text::one_line;
use tidecell_core::event::{Outcome, Status};
use tidecell_core::grant::Grant;
use tidecell_core::limit::Limit;
use tidecell_core::prompts::prompt;
use tidecell_plugin::Plugin;
use tidecell_toolbox::CallContext;
use tidecell_toolbox::remote::Returned;

use super::client::{Connection, Delivery, Mailbox};
use super::protocol::{
    NoticeKind, OFFER_LIFE, OFFERS, Offer, PluginOutline, Reply, Run, SILENCE, Update, encode,
    worker_subject,
};

/// A call that kills its worker must not kill them all.
const MAX_RUNS: u32 = 5;
const MAX_SETBACKS: u32 = 8;
const PRESENCE_INTERVAL: Duration = Duration::from_millis(500);
/// The wait before a call is offered again, after a worker has been turned down.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub struct RemoteCall<'a> {
    pub connection: Arc<Connection>,
    pub mailbox: Mailbox,
    pub plugin: &'a Plugin,
    pub outline: PluginOutline,
    pub order: Bytes,
    /// Whether it only reads, and so may run twice.
    pub may_repeat: bool,
    pub context: &'a CallContext,
}

/// What has passed between the client and the worker that has the call.
struct Exchange<'a> {
    run: Run,
    /// Whether the worker may have given up its claim, as when this process was paused.
    may_be_stale: bool,
    /// Until then, the worker cannot have begun.
    has_whole_order: bool,
    received: usize,
    /// The part of the next update that has arrived so far.
    line: Vec<u8>,
    is_over: bool,
    connection: Arc<Connection>,
    context: &'a CallContext,
}

fn lost() -> Returned {
    (
        Outcome::saying(Status::Interrupted, prompt!("worker-lost")),
        None,
    )
}

impl RemoteCall<'_> {
    pub async fn run(mut self) -> Result<Returned> {
        for _ in 0..MAX_RUNS {
            let offered = Instant::now();
            let claim = self.find_worker().await.context("The call did not run")?;
            let mut exchange = Exchange {
                run: claim.notice.run,
                may_be_stale: offered.elapsed() >= SILENCE / 2,
                has_whole_order: false,
                received: 0,
                line: Vec::new(),
                is_over: false,
                connection: self.connection.clone(),
                context: self.context,
            };
            if let Some(returned) = self.follow(&mut exchange, claim).await? {
                return Ok(returned);
            }
            tracing::debug!("its worker is silent");
            if exchange.has_whole_order && !self.may_repeat {
                break;
            }
            self.context.discard_output();
        }
        Ok(lost())
    }

    /// Offers the call until a worker claims it.
    async fn find_worker(&mut self) -> Result<Delivery> {
        let connection = self.connection.clone();
        let Connection { link, presence, .. } = &*connection;
        let _permit = connection.offers.acquire().await?;
        let offer = Offer {
            client: connection.id,
            call: self.mailbox.call,
            plugin: self.outline.clone(),
        };
        let offer = Bytes::from(serde_json::to_vec(&offer)?);
        let mut offered = None::<Instant>;
        let mut setbacks = 0;
        let mut pause = FIRST_PAUSE;
        let mut is_waiting = presence.is_in_doubt();
        loop {
            if is_waiting {
                Box::pin(presence.check(link)).await?;
            }
            if offered.is_none_or(|time| time.elapsed() >= OFFER_LIFE) && link.is_connected() {
                offered = Some(Instant::now());
                link.client.publish(OFFERS, offer.clone()).await?;
            }
            let delivery = tokio::time::timeout(PRESENCE_INTERVAL, self.mailbox.deliveries.recv())
                .await
                .ok()
                .flatten();
            is_waiting = delivery.is_none();
            let Some(delivery) = delivery else { continue };
            let setback = match &delivery.notice.kind {
                NoticeKind::Claim { withheld } if Box::pin(self.accepts(withheld)).await => {
                    return Ok(delivery);
                }
                NoticeKind::Claim { .. } => None,
                NoticeKind::NeedsComponent(why) => {
                    let since = offered.unwrap_or_else(Instant::now);
                    match Box::pin(connection.upload(self.plugin, since)).await {
                        Ok(()) => Some(why.clone()),
                        Err(error) => Some(format!("{error:#}")),
                    }
                }
                NoticeKind::Unable { why, withheld } if withheld.is_empty() => Some(why.clone()),
                NoticeKind::Unable { .. }
                    if Box::pin(presence.has_fit_worker(link, &self.outline)).await =>
                {
                    None
                }
                NoticeKind::Unable { why, .. } => {
                    Some(format!("{why}. It is `tidecell worker` that lacks a grant"))
                }
                // From a worker that was given up on.
                NoticeKind::Fetch { .. } | NoticeKind::Report { .. } => {
                    connection.reply(delivery.reply_to, &Reply::Stop).await;
                    continue;
                }
            };
            connection.reply(delivery.reply_to, &Reply::Stop).await;
            if let Some(why) = setback {
                link.check_permitted()?;
                setbacks += 1;
                ensure!(
                    setbacks < MAX_SETBACKS,
                    "the workers cannot load {}: {}",
                    self.outline.name,
                    one_line(&why, 600)
                );
            }
            tokio::time::sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
            offered = None;
        }
    }

    /// A worker that would withhold grants gets the call only if no other would give them.
    async fn accepts(&self, withheld: &[Grant]) -> bool {
        let Connection { link, presence, .. } = &*self.connection;
        presence.note_worker();
        if withheld.is_empty() {
            return true;
        }
        if presence.has_fit_worker(link, &self.outline).await {
            return false;
        }
        if presence.is_first_warning(&self.outline.name) {
            let grants: Vec<_> = withheld.iter().map(Grant::to_string).collect();
            let plugin = &self.outline.name;
            let grants = one_line(&grants.join(", "), 300);
            let warning = format!(
                "no worker gives {plugin} all of {grants}. Add that to `tidecell worker` with \
                 --allow"
            );
            self.context.monitor.observer.warn(&warning);
        }
        true
    }

    /// `None` if the worker falls silent.
    async fn follow(
        &mut self,
        exchange: &mut Exchange<'_>,
        claim: Delivery,
    ) -> Result<Option<Returned>> {
        let connection = self.connection.clone();
        let mut delivery = claim;
        loop {
            let (reply, returned) = match delivery.notice.kind {
                NoticeKind::Claim { .. } => (self.piece_of_order(exchange, 0), None),
                NoticeKind::Fetch { offset } => (self.piece_of_order(exchange, offset), None),
                NoticeKind::Report { offset, bytes } => {
                    (Reply::Received, exchange.take(offset, &bytes)?)
                }
                NoticeKind::NeedsComponent(_) | NoticeKind::Unable { .. } => (Reply::Stop, None),
            };
            connection.reply(delivery.reply_to, &reply).await;
            if returned.is_some() {
                return Ok(returned);
            }
            let next = connection
                .link
                .within(SILENCE, self.next_delivery(exchange.run))
                .await;
            match next.flatten() {
                Some(next) => delivery = next,
                None => return Ok(None),
            }
        }
    }

    async fn next_delivery(&mut self, run: Run) -> Option<Delivery> {
        loop {
            let delivery = self.mailbox.deliveries.recv().await?;
            if delivery.notice.run == run {
                return Some(delivery);
            }
            self.connection.reply(delivery.reply_to, &Reply::Stop).await;
        }
    }

    fn piece_of_order(&self, exchange: &mut Exchange<'_>, offset: usize) -> Reply {
        let total = self.order.len();
        let start = offset.min(total);
        // Such a worker must ask for the last byte. If it is silent, the call is free for another.
        let held_back = usize::from(exchange.may_be_stale && offset == 0);
        let end = (total - held_back).min(start + self.connection.link.piece_bytes());
        exchange.has_whole_order |= end == total;
        Reply::Order {
            total,
            bytes: self.order.slice(start..end),
        }
    }
}

impl Exchange<'_> {
    /// Shows the updates that a piece completes, and gives the result if that is among them.
    fn take(&mut self, offset: usize, bytes: &[u8]) -> Result<Option<Returned>> {
        if offset != self.received {
            return Ok(None);
        }
        self.received += bytes.len();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if !piece.ends_with(b"\n") {
                break;
            }
            let update = serde_json::from_slice(&std::mem::take(&mut self.line));
            let update = update.context("The worker's report is malformed")?;
            if let Some(returned) = self.show(update)? {
                self.is_over = true;
                return Ok(Some(returned));
            }
        }
        // JSON can spell a byte with six, and a result is there as text and as a value.
        let limits = &self.context.monitor.scope.limits;
        let most = limits
            .amount(Limit::OutputMb)
            .saturating_add(limits.amount(Limit::ResultMb))
            .saturating_mul(12);
        if self.line.len() as u64 > most {
            bail!("The worker's report is longer than the call's limits allow.");
        }
        Ok(None)
    }

    fn show(&self, update: Update) -> Result<Option<Returned>> {
        let monitor = &self.context.monitor;
        match update {
            Update::Started => self.context.start(),
            Update::Output(text) => monitor.output(&text)?,
            Update::Log(text) => monitor.log(&text)?,
            Update::Progress(message, fraction) => monitor.progress(&message, fraction)?,
            Update::Accessed(access) => monitor.audit.accessed(access),
            Update::Denied { grant, reason } => {
                monitor.refusals.report_from_elsewhere(grant, &reason)
            }
            // This client has not cancelled the call, so the worker had lost touch.
            Update::Finished { outcome, .. } if outcome.status == Status::Cancelled => {
                return Ok(Some(lost()));
            }
            Update::Finished { outcome, binary } => {
                let binary = binary
                    .map(|text| BASE64_STANDARD.decode(text))
                    .transpose()?;
                // The denials have come as updates.
                let outcome = Outcome {
                    denials: Vec::new(),
                    ..outcome
                };
                return Ok(Some((outcome, binary)));
            }
        }
        Ok(None)
    }
}

impl Drop for Exchange<'_> {
    /// The call's result waits for the worker's answer, so that nothing happens after a cancel.
    fn drop(&mut self) {
        if !self.is_over {
            let client = self.connection.link.client.clone();
            let run = self.run;
            self.context.spawn(async move {
                client
                    .request(worker_subject(run.worker), encode(&run))
                    .await
            });
        }
    }
}
