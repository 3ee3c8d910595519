/// Marks an error as the caller's mistake, such as a grant that cannot be given.
/// Test for it with `error.is::<UsageError>()`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(String);

impl UsageError {
    /// A mistake that `message` explains.
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}
