//! The vocabulary that every other module shares.

mod access;
mod ancestry;
mod cache;
mod call;
mod change;
mod conversation;
mod input;
mod kind;
mod mode;
mod question;
mod stream;
pub mod text;
mod time;
mod traits;
mod usage;

pub use access::{Access, AccessKind};
pub use ancestry::{Ancestry, nested_id};
pub use cache::{Cache, CacheLife};
pub use call::{Call, Content, Denial, Effect, Mistake, Outcome, Status, Tool, is_required};
pub use change::{ChangeKind, FileChange, Hunk};
pub use conversation::{
    Block, Effort, FailureKind, Message, Messages, Part, Prefix, PromptFacts, ProviderError,
    Request, Response, WAIT_TOOL,
};
pub use input::{Answer, Input, InputKind};
pub use kind::{Event, EventKind, StopReason};
pub use mode::Mode;
pub use question::{Question, QuestionKind};
pub use stream::{EventSender, Events, channel};
pub use time::Time;
pub use traits::{OfferedWith, Replacement, Show, Traits};
pub use usage::{Model, Prices, Usage};
