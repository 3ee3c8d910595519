//! What every provider is to an agent.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use async_trait::async_trait;
use tidecell_core::event::{Model, ProviderError, Request, Response};

/// A source of model responses. Implement it to run an `Agent` on your own.
#[async_trait]
pub trait Provider: Send + Sync {
    /// The model that answers.
    fn model(&self) -> Model;

    /// Answers one request. The agent does the retrying, and cancels by dropping the future.
    async fn respond(
        &self,
        request: &Request,
        stream: &TextStream,
    ) -> Result<Response, ProviderError>;
}

/// Shows a response's text to the user while it is being written.
pub struct TextStream {
    show: Callback,
    reason: Callback,
    warn: Callback,
    has_shown: AtomicBool,
}

type Callback = Box<dyn Fn(&str) + Send + Sync>;

impl TextStream {
    /// A stream that hands each piece of text to `show`.
    pub fn new(show: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            show: Box::new(show),
            reason: Box::new(|_| {}),
            warn: Box::new(|_| {}),
            has_shown: false.into(),
        }
    }

    /// The same stream, which also hands each piece of the model's reasoning to `reason`.
    pub fn with_reasoning(self, reason: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            reason: Box::new(reason),
            ..self
        }
    }

    /// Shows a piece of the model's reasoning, or of a summary of it.
    pub fn push_reasoning(&self, text: &str) {
        if !text.is_empty() {
            (self.reason)(text);
        }
    }

    /// The same stream, which also hands each warning to `warn`.
    pub fn with_warnings(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            warn: Box::new(warn),
            ..self
        }
    }

    /// Tells the user that something is amiss, and that the request goes on.
    pub fn warn(&self, message: &str) {
        (self.warn)(message);
    }

    /// Adds `text`. The [`Response`] must hold it too.
    pub fn push(&self, text: &str) {
        if !text.is_empty() {
            self.has_shown.store(true, Relaxed);
            (self.show)(text);
        }
    }

    pub(super) fn has_shown_text(&self) -> bool {
        self.has_shown.load(Relaxed)
    }
}
