//! Walks a granted folder and searches its files, on several threads and in a stable order.

mod ignore_rules;
mod lines;
mod threads;
mod walk;

pub(crate) use lines::{Line, LineQuery};
pub(crate) use threads::{Finding, Query, ScanError, scan};
