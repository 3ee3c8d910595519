//! Writes one run's changes into the journal.

mod call;
mod run;
mod targets;
mod unit;
mod units;
mod windows;

pub(crate) use call::CallJournal;
pub(crate) use run::Recorder;
