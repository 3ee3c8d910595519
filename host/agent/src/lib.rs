//! The agent's decisions, as pure state machines: nothing here reads a clock or does I/O.

mod clearing;
mod compaction;
mod context;
mod coordinator;
mod grep_lines;
mod history;
mod loaded_skills;
mod open_calls;
mod payoff;
mod record;
mod retry;
mod scheduler;
mod silent_cut;
pub mod size;
#[cfg(test)]
mod tests;
mod text_call;
mod wake;
mod working_set;

pub use clearing::ClearingRules;
pub use coordinator::{
    Action, AnswerFormat, Coordinator, Setup, Spending, Stimulus, cannot_cancel,
};
pub use history::History;
pub use record::{Checkpoint, Compaction, Entry, FilePlan, Merge, Record, Rewind, Subagent};
pub use scheduler::{Scheduler, Ticket};
