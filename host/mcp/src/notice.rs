//! What the server tells the user who has started it.

#[derive(Clone, Copy)]
pub enum Notice {
    Info,
    Warning,
    Error,
}

/// Shows a line. Standard output may be the client's, so it must not go there.
pub type Report = fn(Notice, &str);
