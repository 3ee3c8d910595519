//! Tools that do nothing until the simulation moves them, and the trace of what happens.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use async_trait::async_trait;
use futures_util::FutureExt;
use serde_json::json;
use tidecell_core::event::{Ancestry, Denial, Effect, EventKind, Events, Outcome, Status, Tool};
use tidecell_core::sync::lock;
use tokio::sync::mpsc;

use crate::{CallContext, ResolvedCall, ToolSource};

/// What a running tool does next.
pub enum Move {
    Succeed,
    Fail,
    BeDenied,
    Call(&'static str),
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Submitted {
        call: String,
        response: u32,
    },
    Cancelled(String),
    Consented(String),
    UserGone,
    CallerGone,
    /// The pipeline has done all that it can do on its own.
    Settled,
    /// The tool's own code has begun.
    Entered(String),
    /// It has returned, or was dropped.
    Left(String),
    Event(Ancestry, EventKind),
}

#[derive(Default)]
pub struct Stage {
    pub trace: Vec<Step>,
    pub running: BTreeMap<String, mpsc::UnboundedSender<Move>>,
    pub events: Option<Events>,
}

impl Stage {
    /// Adds a step, after the events that have come before it.
    pub fn note(&mut self, step: Step) {
        self.take_events();
        self.trace.push(step);
    }

    pub fn take_events(&mut self) {
        let Some(events) = &mut self.events else {
            return;
        };
        while let Some(Some(event)) = tokio::task::unconstrained(events.next()).now_or_never() {
            self.trace.push(Step::Event(event.ancestry, event.kind));
        }
    }

    pub fn finish(&mut self) -> Vec<Step> {
        self.take_events();
        std::mem::take(self).trace
    }
}

pub struct Puppets(pub Arc<Mutex<Stage>>);

/// Notes the end of a tool's code, however that comes.
struct Presence<'a> {
    stage: &'a Mutex<Stage>,
    call: &'a str,
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        let mut stage = lock(self.stage);
        stage.running.remove(self.call);
        stage.note(Step::Left(self.call.into()));
    }
}

#[async_trait]
impl ToolSource for Puppets {
    fn tools(&self) -> Vec<Tool> {
        let tool = |name, effect| Tool::new(name, "", json!({ "type": "object" }), effect);
        vec![
            tool("look", Effect::Reads),
            tool("change", Effect::Edits),
            tool("act", Effect::Acts),
            tool("hook", Effect::Acts),
        ]
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        let (sender, mut moves) = mpsc::unbounded_channel();
        lock(&self.0).running.insert(call.id.clone(), sender);
        lock(&self.0).note(Step::Entered(call.id.clone()));
        let _presence = Presence {
            stage: &self.0,
            call: &call.id,
        };
        loop {
            match moves.recv().await {
                Some(Move::Succeed) => return Ok(Outcome::saying(Status::Ok, "done")),
                Some(Move::BeDenied) => return Ok(denied(&call.id)),
                Some(Move::Call(tool)) => drop(context.call(tool, json!({})).await),
                Some(Move::Fail) | None => bail!("failed"),
            }
        }
    }
}

/// Each call lacks a grant of its own, so that one answer settles one question.
fn denied(call: &str) -> Outcome {
    let grant = format!("read:{call}");
    let mut outcome = Outcome::saying(Status::Denied, "denied");
    outcome.denials = vec![Denial::new("puppets", Some(grant), "denied".into())];
    outcome
}
