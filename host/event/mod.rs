//! The vocabulary that every other module shares.

mod access;
mod cache;
mod call;
mod change;
mod conversation;
mod input;
mod kind;
mod mode;
mod stream;
pub mod text;
mod time;
mod traits;
mod usage;

pub use access::{Access, AccessKind};
pub(crate) use cache::{Cache, CacheLife};
pub(crate) use call::is_required;
pub use call::{Call, Content, Denial, Effect, Outcome, Status, Tool};
pub use change::{ChangeKind, FileChange, Hunk};
pub use conversation::{Block, Effort, Message, Part, ProviderError, Request, Response};
pub(crate) use conversation::{FailureKind, Messages, Prefix, PromptFacts};
pub use input::{Answer, Input, InputKind};
pub use kind::{Event, EventKind};
pub use mode::Mode;
pub use stream::Events;
pub(crate) use stream::{EventSender, channel};
pub use time::Time;
pub use traits::{OfferedWith, Show, Traits};
pub use usage::{Model, Prices, Usage};
