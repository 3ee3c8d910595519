//! Tests of the real binary and real components, against servers that they start on loopback.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    reason = "a test's helpers fail by panicking too"
)]

mod acp;
mod attacks;
mod batch;
mod clearing;
mod compatibility;
mod confinement;
mod derived;
mod detached;
mod embedding;
mod extism;
mod faults;
mod file_text;
mod files;
mod forgiving;
mod grants;
mod hooks;
mod instructions;
mod limits;
mod locks;
mod login;
mod mcp;
mod models;
mod network;
mod output_schema;
mod patch;
mod plugins;
mod projects;
mod prompts;
mod providers;
mod recovery;
mod rpc;
mod run;
mod scratch;
mod scripts;
mod search;
mod seatbelt;
mod servers;
mod sessions;
mod shell;
mod snapshots;
mod steering;
mod subagents;
mod support;
mod terminal;
mod tools;
mod tracing;
mod traits;
mod undo;
mod vendors;
mod waking;
mod workers;
mod worktrees;
