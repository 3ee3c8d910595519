//! The exit statuses.

/// How a command ended, when it has already said all there is to say.
#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    Usage = 2,
    Interrupted = 130,
}
