//! Native commands. Each runs under a supervisor that confines it, and that ends all of its
//! descendants when it exits, when its call ends, or when the host dies.

mod access;
mod child;
mod command;
mod confinement;
mod confiner;
mod disarm;
mod fd_passing;
mod git_guard;
mod hints;
mod home;
mod host_task;
mod lifeline;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod macos;
#[cfg(any(test, not(target_os = "linux")))]
mod seatbelt;
mod secrets;
mod supervisor;
mod terminal;
mod toolchains;
mod view;
mod watch;

pub use access::{LazyConfiner, ProcessAccess};
pub use child::Child;
pub use command::{Command, Update};
pub use confinement::{CommandLimit, Confinement};
pub use hints::Hints;
pub(crate) use supervisor::supervise;
