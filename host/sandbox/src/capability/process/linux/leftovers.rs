//! Tells the model of the processes that a command has left running, before they are stopped.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tidecell_core::event::text::list_first;

use super::thread_pool::yield_leadership;
use super::usage::descendants;
use crate::capability::process::lifeline::Report;

/// Helpers that end with their parent, or git's upkeep, need a moment.
const GRACE: Duration = Duration::from_millis(150);
const LOOKS: u32 = 15;
/// Few programs have this many files open, so few of their writes are held.
const SIGNAL_DESCRIPTOR: i32 = 1_000;

/// Bubblewrap's exit ends its whole sandbox. Just before that it writes the status here, and holding
/// that write is the one chance to look. Make it before any thread: the table of descriptors then
/// grows without a wait.
pub(super) fn status_descriptor() -> Option<OwnedFd> {
    let null = File::options().write(true).open("/dev/null").ok()?;
    rustix::io::fcntl_dupfd_cloexec(null, SIGNAL_DESCRIPTOR).ok()
}

/// Of the processes below `parent`, a name in `/proc`.
pub(super) fn report(parent: &str) {
    let mut names = running_below(parent);
    for _ in 0..LOOKS {
        if names.is_empty() {
            break;
        }
        yield_leadership();
        std::thread::sleep(GRACE / LOOKS);
        names = running_below(parent);
    }
    if !names.is_empty() {
        Report::Note(format!(
            "Stopped with the command: {}. For a server to stay, run it in the foreground, in a \
             call with `background`",
            list_first(names.into_iter(), 5)
        ))
        .send();
    }
}

fn running_below(parent: &str) -> BTreeSet<String> {
    let name = |pid: String| {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        (!name.ends_with("bwrap") && !rest.starts_with(['Z', 'X'])).then(|| name.to_owned())
    };
    descendants(parent).into_iter().filter_map(name).collect()
}
