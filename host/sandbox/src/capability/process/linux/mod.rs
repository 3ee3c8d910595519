//! Confinement on Linux: bubblewrap where it works, and otherwise Landlock.

mod announce;
mod bubblewrap;
mod gate;
mod git_config;
mod husky;
mod intercept;
mod landlock;
mod leftovers;
mod mounts;
mod network;
mod perform;
mod refused;
mod relay;
mod running;
mod seccomp;
mod skip_worktree;
mod syscalls;
mod thread;
mod thread_pool;
mod tier;
mod tracer;
mod usage;

pub(super) use announce::serve_announcements;
pub(super) use network::Network;
pub(super) use relay::relay;
pub(super) use running::{Profile, Running};
pub(super) use tier::{Tier, Trial};
pub(super) use usage::can_hold;
