//! Writes one run's changes into the journal.

mod call;
mod run;
mod targets;
mod unit;
mod units;
mod windows;

pub use call::CallJournal;
pub use run::Recorder;
