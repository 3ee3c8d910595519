//! A queue of events that never blocks its writers and never loses a result.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;

use super::ancestry::Ancestry;
use super::kind::{Event, EventKind};

/// How far a reader may fall behind before it loses deltas.
const BACKLOG_BYTES: usize = 8 << 20;

pub fn channel() -> (EventSender, Events) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let backlog = Arc::new(AtomicUsize::new(0));
    (
        EventSender {
            sender,
            backlog: backlog.clone(),
        },
        Events {
            receiver,
            backlog,
            seq: 0,
        },
    )
}

/// The memory that a delta holds while it is queued. Other events are never dropped, and count as
/// none.
fn delta_bytes(kind: &EventKind) -> usize {
    match kind {
        EventKind::TextDelta { text, .. }
        | EventKind::ReasoningDelta { text, .. }
        | EventKind::CallOutput { text, .. }
        | EventKind::CallLog { text, .. }
        | EventKind::CallProgress { message: text, .. } => text.len() + size_of::<Event>(),
        _ => 0,
    }
}

#[derive(Clone)]
pub struct EventSender {
    sender: mpsc::UnboundedSender<Event>,
    backlog: Arc<AtomicUsize>,
}

impl EventSender {
    pub fn send(&self, kind: EventKind) {
        self.send_nested(Ancestry::default(), kind);
    }

    pub fn send_nested(&self, ancestry: Ancestry, kind: EventKind) {
        let bytes = delta_bytes(&kind);
        if bytes == 0 || self.backlog.load(Relaxed) < BACKLOG_BYTES {
            self.backlog.fetch_add(bytes, Relaxed);
            // A reader that has left wants no more.
            let _ = self.sender.send(Event::new(0, kind).nested_in(ancestry));
        }
    }
}

/// The events of a run, in order. A reader that falls 8 MiB behind loses deltas, and nothing else.
#[derive(Debug)]
pub struct Events {
    receiver: mpsc::UnboundedReceiver<Event>,
    backlog: Arc<AtomicUsize>,
    seq: u64,
}

impl Events {
    /// The next event, or `None` after the last. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Event> {
        let event = self.receiver.recv().await?;
        self.backlog.fetch_sub(delta_bytes(&event.kind), Relaxed);
        self.seq += 1;
        Some(Event {
            seq: self.seq,
            ..event
        })
    }

    /// Whether [`next`](Self::next) would have to wait, which is a good moment to flush or redraw.
    pub fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }
}
