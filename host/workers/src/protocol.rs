//! What clients and workers say to each other.
//!
//! 1. The client puts a short-lived [`Offer`] into a JetStream queue, and renews it until it is taken.
//! 2. A worker with room pulls it, gets the component ready, and claims the call.
//! 3. The client answers one claim with the [`Order`], and every other with [`Reply::Stop`].
//! 4. The worker reports [`Update`]s in numbered pieces, each until it is acknowledged.
//!
//! So the client alone decides who runs a call. Any message may be lost or repeated, and the server
//! holds no state that matters.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidecell_core::event::{Access, Outcome};
use tidecell_core::grant::Grant;
use tidecell_toolbox::ResolvedCall;

pub const OFFERS: &str = "tidecell.v1.offers";
/// One of the workers that take calls answers.
pub const ANY_WORKER: &str = "tidecell.v1.any";
/// Those answer that would give a plugin all its grants.
pub const FIT_WORKERS: &str = "tidecell.v1.fit";

pub const OFFER_LIFE: Duration = Duration::from_secs(3);
/// A worker with nothing to report says so this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// After which a client takes a worker for dead.
pub const SILENCE: Duration = Duration::from_secs(8);
pub const MAX_ORDER_BYTES: usize = 64 << 20;

/// Takes [`Notice`]s.
pub fn client_subject(client: u64) -> String {
    format!("tidecell.v1.client.{client:016x}")
}

/// Takes the [`Run`] to cancel, and answers once that has stopped.
pub fn worker_subject(worker: u64) -> String {
    format!("tidecell.v1.worker.{worker:016x}")
}

/// In JSON. It is all that the server stores of a call.
#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub client: u64,
    pub call: u64,
    pub plugin: PluginOutline,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PluginOutline {
    pub name: String,
    pub sha256: String,
    /// For a script's errors.
    pub file_name: String,
    pub grants: Vec<Grant>,
}

/// One worker's attempt at one call.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Run {
    pub worker: u64,
    pub number: u64,
}

/// From a worker to a client, in postcard's format, as is the [`Reply`].
#[derive(Serialize, Deserialize)]
pub struct Notice {
    pub call: u64,
    pub run: Run,
    pub kind: NoticeKind,
}

#[derive(Serialize, Deserialize)]
pub enum NoticeKind {
    /// With the grants that the worker would not give in full.
    Claim {
        withheld: Vec<Grant>,
    },
    /// The object store lacks the component, or holds other bytes under its digest.
    NeedsComponent(String),
    Unable {
        why: String,
        withheld: Vec<Grant>,
    },
    /// Asks for more of the order.
    Fetch {
        offset: usize,
    },
    /// A piece of the updates, which are lines of JSON.
    Report {
        offset: usize,
        bytes: Bytes,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The call is another's, or is over.
    Stop,
    /// A piece of the order, which is JSON.
    Order {
        total: usize,
        bytes: Bytes,
    },
    Received,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub call: ResolvedCall,
    /// The tool's name within its plugin.
    pub export: String,
    pub settings: BTreeMap<String, String>,
    /// Only for the words of a denial.
    pub workspace: String,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Update {
    Started,
    Output(String),
    Log(String),
    Progress(String, Option<f32>),
    Accessed(Access),
    Denied {
        grant: Option<Grant>,
        reason: String,
    },
    /// Always last. `binary` is what the program printed that is no text, in base64.
    Finished {
        outcome: Outcome,
        binary: Option<String>,
    },
}

/// For what is not JSON. These types hold nothing that postcard cannot write.
pub fn encode(message: &impl Serialize) -> Bytes {
    postcard::to_allocvec(message).unwrap_or_default().into()
}
