//! What a call on a worker has shown, and its client has yet to get.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{BufMut, Bytes, BytesMut};
use tidecell_core::event::{Access, Denial};
use tidecell_core::grant::Grant;
use tidecell_core::sync::lock;
use tidecell_policy::{Observer, Scrubber};
use tidecell_toolbox::remote::{Returned, scrub_outcome};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::allowance::Allowance;
use super::protocol::{HEARTBEAT, Order, Update};

/// A quick call then sends all that it has to say in one message.
const GATHERING: Duration = Duration::from_millis(5);

/// The call's limit on output bounds it.
pub struct Outbox {
    unsent: Mutex<BytesMut>,
    added: Notify,
    /// Cancelled when the result is in.
    finished: CancellationToken,
    allowance: Arc<Allowance>,
    scrubber: Arc<Scrubber>,
    client_grants: Vec<Grant>,
    client_workspace: String,
}

impl Outbox {
    pub fn new(allowance: Arc<Allowance>, order: &Order) -> Self {
        let client_grants = order.call.grants.clone();
        let client_workspace = order.workspace.clone();
        let (unsent, added, finished) = Default::default();
        Self {
            unsent,
            added,
            finished,
            scrubber: allowance.scrubber(),
            allowance,
            client_grants,
            client_workspace,
        }
    }

    pub fn add(&self, update: &Update) {
        let mut unsent = lock(&self.unsent);
        // It can fail neither on these types nor on memory.
        let _ = serde_json::to_writer((&mut *unsent).writer(), update);
        unsent.put_u8(b'\n');
        self.added.notify_one();
    }

    pub fn finish(&self, (mut outcome, binary): Returned) {
        scrub_outcome(&self.scrubber, &mut outcome);
        let binary = binary.map(|bytes| BASE64_STANDARD.encode(self.scrubber.scrub_bytes(&bytes)));
        self.add(&Update::Finished { outcome, binary });
        self.finished.cancel();
    }

    /// The next piece to send, which is empty for a heartbeat. `None` once all has been taken.
    pub async fn next(&self, most: usize) -> Option<Bytes> {
        let gather = async {
            if lock(&self.unsent).is_empty() {
                let _ = timeout(HEARTBEAT, self.added.notified()).await;
            }
            if lock(&self.unsent).len() < most {
                tokio::time::sleep(GATHERING).await;
            }
        };
        let is_finished = self.finished.is_cancelled()
            || self.finished.run_until_cancelled(gather).await.is_none();
        let mut unsent = lock(&self.unsent);
        let length = unsent.len().min(most);
        (length > 0 || !is_finished).then(|| unsent.split_to(length).freeze())
    }
}

impl Observer for Outbox {
    fn output(&self, text: &str) {
        self.add(&Update::Output(self.scrubber.scrub(text).into()));
    }

    fn log(&self, text: &str) {
        self.add(&Update::Log(self.scrubber.scrub(text).into()));
    }

    fn progress(&self, message: &str, fraction: Option<f32>) {
        self.add(&Update::Progress(
            self.scrubber.scrub(message).into(),
            fraction,
        ));
    }

    fn accessed(&self, access: &Access) {
        self.add(&Update::Accessed(access.clone()));
    }

    fn denied(&self, denial: &Denial) {
        let grant: Option<Grant> = denial.grant.as_ref().and_then(|grant| grant.parse().ok());
        let place = match &grant {
            Some(grant) if grant.is_local() || self.allowance.covers(&denial.plugin, grant) => "",
            Some(grant) if self.client_grants.iter().any(|own| own.covers(grant)) => {
                " to `tidecell worker`"
            }
            Some(_) => " here and to `tidecell worker`",
            None => "",
        };
        let reason = denial.reason.replace(
            &*self.allowance.workspace().to_string_lossy(),
            &self.client_workspace,
        );
        self.add(&Update::Denied {
            grant,
            reason: reason + place,
        });
    }

    // These come only of files and commands, or repeat a denial.
    fn warn(&self, _: &str) {}
    fn note(&self, _: &str) {}
}
