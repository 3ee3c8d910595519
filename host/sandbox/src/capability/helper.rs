//! Work that needs a process of its own is done by a second copy of this program.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use tokio::process::Command;

const HELPER_NAME: &str = "tidecell-helper";

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub(crate) enum Job {
    Compile,
    Supervise,
}

impl Job {
    fn argument(self) -> &'static str {
        match self {
            Self::Compile => "compile",
            Self::Supervise => "supervise",
        }
    }
}

/// What this process was started for, if it is a helper. If it is none, it may start helpers from
/// now on.
pub(crate) fn assignment() -> Option<Job> {
    let mut args = std::env::args_os();
    if args.next().is_none_or(|name| name != HELPER_NAME) {
        IS_AVAILABLE.store(true, Relaxed);
        return None;
    }
    let is_compiler = args
        .next()
        .is_some_and(|job| job == Job::Compile.argument());
    Some(if is_compiler {
        Job::Compile
    } else {
        Job::Supervise
    })
}

pub(crate) fn is_available() -> bool {
    IS_AVAILABLE.load(Relaxed)
}

/// A helper for `job`. It is given none of this process's variables, and so no key.
pub(crate) fn command(job: Job) -> Result<Command> {
    ensure!(
        is_available(),
        "this program must call `tidecell::init()` first in `main` before plugins can run commands"
    );
    // On Linux this still works after an upgrade has replaced the file.
    let program = if cfg!(target_os = "linux") {
        "/proc/self/exe".into()
    } else {
        std::env::current_exe()?
    };
    let mut command = Command::new(program);
    command.arg0(HELPER_NAME).arg(job.argument()).env_clear();
    Ok(command)
}
