//! The exit statuses.

use tidecell_runtime::Status;

/// How a command ended, when it has already said all there is to say.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Interrupted = 130,
}

impl Exit {
    pub fn of_run(status: Status) -> Self {
        match status {
            Status::Ok | Status::Cancelled => Self::Success,
            Status::Interrupted => Self::Interrupted,
            _ => Self::Failure,
        }
    }
}
