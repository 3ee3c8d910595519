//! A guest's standard output and error. Neither ever reaches the host's own.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tidecell_core::event::text::Utf8Stream;
use tidecell_core::limit::Limit;
use tidecell_core::sync::lock;
use tidecell_policy::{Monitor, Stopped};
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};

/// How much a guest may write at once.
pub(super) const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Stream {
    monitor: Arc<Monitor>,
    /// Standard output is the call's streamed output, and standard error its log.
    is_log: bool,
    state: Arc<Mutex<Printed>>,
}

struct Printed {
    decoder: Utf8Stream,
    /// All that a program has printed, in case that proves to be no text.
    copy: Option<Vec<u8>>,
    has_zero: bool,
}

impl Stream {
    pub fn out(monitor: Arc<Monitor>, may_be_binary: bool) -> Self {
        let decoder = Utf8Stream::default();
        let state = Printed {
            decoder,
            copy: may_be_binary.then(Vec::new),
            has_zero: false,
        };
        Self {
            monitor,
            is_log: false,
            state: Arc::new(Mutex::new(state)),
        }
    }

    pub fn log(monitor: Arc<Monitor>) -> Self {
        Self {
            is_log: true,
            ..Self::out(monitor, false)
        }
    }

    /// All that was printed, unless it is text.
    pub fn take_binary(&self) -> Option<Vec<u8>> {
        let mut state = lock(&self.state);
        let has_zero = state.has_zero;
        state
            .copy
            .take()
            .filter(|bytes| has_zero || str::from_utf8(bytes).is_err())
    }

    pub(super) fn take(&self, bytes: &[u8]) -> Result<(), Stopped> {
        let Printed {
            decoder,
            copy,
            has_zero,
        } = &mut *lock(&self.state);
        if let Some(copy) = copy {
            copy.extend(bytes);
            *has_zero |= bytes.contains(&0);
        }
        if *has_zero {
            return self
                .monitor
                .meter
                .charge(Limit::OutputMb, bytes.len() as u64);
        }
        let text = decoder.push(bytes);
        if self.is_log {
            self.monitor.log(&text)
        } else {
            self.monitor.output(&text)
        }
    }
}

impl IsTerminal for Stream {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stream {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn tokio::io::AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[async_trait::async_trait]
impl Pollable for Stream {
    async fn ready(&mut self) {}
}

impl OutputStream for Stream {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        self.take(&bytes)
            .map_err(|stopped| StreamError::Trap(stopped.into()))
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(CHUNK_BYTES)
    }
}
