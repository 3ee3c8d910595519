//! Work that needs a process of its own is done by a second copy of this program.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use tokio::process::Command;

const HELPER_NAME: &str = "tidecell-helper";

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Lets Tidecell start this program again as its helper. Call it first in `main`, before any thread starts.
///
/// In a helper it does that work and never returns. Without it, plugins are compiled in this process,
/// where a slow compile cannot be killed, and no plugin can spawn a command.
pub fn init() {
    let mut args = std::env::args_os();
    if args.next().is_none_or(|name| name != HELPER_NAME) {
        return IS_AVAILABLE.store(true, Relaxed);
    }
    let done = match args.next().as_ref().and_then(|job| job.to_str()) {
        Some("compile") => super::compile::serve().map(|()| 0),
        _ => super::process::supervise(),
    };
    std::process::exit(done.unwrap_or_else(|error| {
        eprintln!("{error:#}");
        127
    }))
}

pub(super) fn is_available() -> bool {
    IS_AVAILABLE.load(Relaxed)
}

/// A helper for `job`. It is given none of this process's variables, and so no key.
pub(super) fn command(job: &str) -> Result<Command> {
    ensure!(
        is_available(),
        "this program must call `tidecell::init()` first in `main` before plugins can run commands"
    );
    // On Linux this still works after an upgrade has replaced the file.
    let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new(program);
    command.arg0(HELPER_NAME).arg(job).env_clear();
    Ok(command)
}
