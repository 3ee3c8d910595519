//! A run that has not started: an embedder's, or a subagent's.

use std::sync::Arc;

use anyhow::Result;
use tidecell_core::event::{Effort, Events, Input};
use tidecell_provider::Provider;
use tidecell_toolbox::{Lineage, OutputSchema, Toolbox};

use super::agent::Agent;
use super::family::{Family, RunOptions};
use crate::session::ParentSession;

/// Starts a run, and blocks. Each run is given it for its subagents.
pub(super) type Start = fn(RunPlan) -> Result<(Agent, Events)>;

pub(super) struct RunPlan {
    pub toolbox: Toolbox,
    pub provider: Arc<dyn Provider>,
    pub inputs: Vec<Input>,
    pub resume: Option<String>,
    pub effort: Option<Effort>,
    pub output_schema: Option<Arc<OutputSchema>>,
    pub interactive: bool,
    pub holds_calls: bool,
    pub has_keyboard: bool,
    pub options: RunOptions,
    pub parent: Option<Parent>,
}

/// What makes a run a subagent's.
pub(super) struct Parent {
    pub link: ParentSession,
    pub lineage: Lineage,
    pub family: Arc<Family>,
    /// Whether it has a worktree of its own, and so a journal of its own.
    pub has_worktree: bool,
}

impl RunPlan {
    pub fn new(toolbox: Toolbox, provider: Arc<dyn Provider>) -> Self {
        Self {
            toolbox,
            provider,
            inputs: Vec::new(),
            resume: None,
            effort: None,
            output_schema: None,
            interactive: false,
            holds_calls: false,
            has_keyboard: false,
            options: RunOptions::default(),
            parent: None,
        }
    }

    pub async fn start_async(self, start: Start) -> Result<(Agent, Events)> {
        let span = tracing::Span::current();
        tokio::task::spawn_blocking(move || span.in_scope(|| start(self))).await?
    }
}
