//! Runs plugins' calls on other machines, through NATS. `protocol.rs` is the place to start.

mod allowance;
mod client;
mod components;
mod execution;
mod link;
mod outbox;
mod plugin_cache;
mod presence;
mod protocol;
mod remote_call;
mod runner;
mod worker;

pub use client::Workers;
pub use worker::{Worker, WorkerBuilder};
