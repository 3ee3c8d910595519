//! Sessions that are running. Each is one process, and a front end is a client of its socket.

mod allowance;
mod client;
mod controls;
mod hub;
mod launch;
mod notify;
mod own_commands;
mod protocol;
mod recap;
mod runner;
mod server;
mod socket;

pub use client::{Connection, Ended, statuses};
pub use hub::{ClientEvent, Hub};
pub use launch::Launch;
pub use own_commands::ID_PREFIX;
pub use protocol::{Activity, HeldGrant, Reply, Request, Settings, Status, Update};
#[cfg(test)]
pub use server::serve;
pub use server::serve_starter;
