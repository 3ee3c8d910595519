//! Reads a server's reply within limits of size and silence.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tidecell_core::clock;

/// Many times what the longest response takes, with the framing of each token.
const MAX_STREAM_BYTES: usize = 128 << 20;
const MAX_EVENT_BYTES: usize = 16 << 20;
const MAX_ERROR_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("it timed out")]
    Silent,
    #[error("{0} is over {1} MiB")]
    TooLarge(&'static str, usize),
    #[error("{0}")]
    Broken(String),
}

impl From<reqwest::Error> for ReadError {
    fn from(error: reqwest::Error) -> Self {
        Self::Broken(tidecell_http::cause(&error))
    }
}

/// The result of one step of an exchange, unless the server is silent for `idle`.
pub(super) async fn within<T>(
    idle: Duration,
    step: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, ReadError> {
    match clock::timeout(idle, step).await {
        Some(result) => result.map_err(ReadError::from),
        None => Err(ReadError::Silent),
    }
}

/// As much of an error's body as arrives, and is worth reading.
pub(super) async fn error_text(mut response: reqwest::Response, idle: Duration) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_ERROR_BYTES
        && let Ok(Some(chunk)) = within(idle, response.chunk()).await
    {
        bytes.extend(chunk);
    }
    String::from_utf8_lossy(&bytes).into()
}

/// The data of each server-sent event. `pending` is for counting the bytes of the event that is
/// being read.
pub(super) fn events(
    response: reqwest::Response,
    idle: Duration,
    pending: &AtomicUsize,
) -> impl Stream<Item = Result<String, ReadError>> {
    let chunks = stream::try_unfold((response, 0), move |(mut response, total)| async move {
        let Some(chunk): Option<Bytes> = within(idle, response.chunk()).await? else {
            return Ok(None);
        };
        let total = total + chunk.len();
        if total > MAX_STREAM_BYTES {
            return Err(ReadError::TooLarge("the response", MAX_STREAM_BYTES >> 20));
        }
        if pending.fetch_add(chunk.len(), Relaxed) > MAX_EVENT_BYTES {
            return Err(ReadError::TooLarge("one event", MAX_EVENT_BYTES >> 20));
        }
        Ok(Some((chunk, (response, total))))
    });
    sse_stream::SseStream::from_bytes_stream(chunks).map(|event| {
        pending.store(0, Relaxed);
        match event {
            Ok(event) => Ok(event.data.unwrap_or_default()),
            Err(sse_stream::Error::Body(error)) => match error.downcast() {
                Ok(read_error) => Err(*read_error),
                Err(other) => Err(ReadError::Broken(other.to_string())),
            },
            Err(other) => Err(ReadError::Broken(other.to_string())),
        }
    })
}
