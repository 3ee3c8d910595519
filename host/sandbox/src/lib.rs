//! Lets a plugin reach only what its policy allows.

/// Files, the network and native commands, within a policy.
pub mod capability;

/// A fresh WebAssembly instance for each call, bound to those capabilities.
pub mod wasm;

use capability::helper;

/// Lets Tidecell start this program again as its helper. Call it first in `main`, before any thread
/// starts.
///
/// In a helper it does that work and never returns. Without it, plugins are compiled in this
/// process, where a slow compile cannot be killed, and no plugin can spawn a command.
pub fn init() {
    let done = match helper::assignment() {
        None => return,
        Some(helper::Job::Compile) => wasm::serve_compiler().map(|()| 0),
        Some(helper::Job::Supervise) => capability::process::supervise(),
    };
    std::process::exit(done.unwrap_or_else(|error| {
        eprintln!("{error:#}");
        127
    }))
}
