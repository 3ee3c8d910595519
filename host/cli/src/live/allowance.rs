//! What a session may spend after it has lost its terminal. Once that is used up, its requests and
//! its subagents' wait, and its calls go on.

use std::sync::Arc;

use tidecell_runtime::{
    Model, Provider, ProviderError, Request, Response, TextStream, async_trait,
};
use tokio::sync::watch;

#[derive(Clone, Copy, Default)]
struct State {
    /// In US dollars. `None` is no limit.
    left: Option<f64>,
    /// Whether a request waits.
    is_paused: bool,
}

#[derive(Clone, Default)]
pub struct Allowance(watch::Sender<State>);

impl Allowance {
    /// It also ends a pause.
    pub fn set(&self, dollars: Option<f64>) {
        self.0.send_replace(State {
            left: dollars,
            is_paused: false,
        });
    }

    pub fn is_limited(&self) -> bool {
        self.0.borrow().left.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.0.borrow().is_paused
    }

    /// Completes when a pause has begun. It is safe to cancel.
    pub async fn paused(&self) {
        let _ = self.0.subscribe().wait_for(|state| state.is_paused).await;
    }

    /// The same provider, whose requests count towards this.
    pub fn meter(&self, provider: Arc<dyn Provider>) -> Arc<dyn Provider> {
        Arc::new(Metered {
            provider,
            allowance: self.clone(),
        })
    }
}

struct Metered {
    provider: Arc<dyn Provider>,
    allowance: Allowance,
}

#[async_trait]
impl Provider for Metered {
    fn model(&self) -> Model {
        self.provider.model()
    }

    async fn respond(
        &self,
        request: &Request,
        stream: &TextStream,
    ) -> Result<Response, ProviderError> {
        let state = &self.allowance.0;
        state.send_modify(|state| state.is_paused = state.left.is_some_and(|left| left <= 0.0));
        let _ = state.subscribe().wait_for(|state| !state.is_paused).await;

        let response = self.provider.respond(request, stream).await?;
        let priced = || Some(self.model().prices?.cost(response.usage));
        let cost = response.cost.or_else(priced).unwrap_or_default();
        state.send_modify(|state| state.left = state.left.map(|left| left - cost));
        Ok(response)
    }
}
