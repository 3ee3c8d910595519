//! Runs a call of `agent`: a whole run with a log of its own, and with no more than its parent has.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use tidecell_core::event::text::one_line;
use tidecell_core::event::{Events, InputKind, Outcome};
use tidecell_core::prompts::prompt;
use tidecell_core::sync::lock;
use tidecell_plugin::agent_files::named_agents::NamedAgent;
use tidecell_toolbox::{CallContext, Delegate, Lineage, Narrowing, ResolvedCall, Toolbox};
use tokio::sync::{Semaphore, watch};

use super::agent::Agent;
use super::family::{AgentSettings, Family, MAX_OPEN};
use super::plan::{Parent, RunPlan, Start};
use super::subagent_events::{Relay, SubagentCalls};
use super::subagent_worktree;
use crate::session::ParentSession;

/// A subagent may start subagents, and those may not.
const MAX_DEPTH: u32 = 2;
/// For each parent, so that none waits for room that its ancestor holds.
const MAX_RUNNING: usize = 8;

/// The subagents of one agent.
pub(super) struct Subagents {
    session: String,
    /// The parent's own.
    depth: u32,
    family: Arc<Family>,
    settings: watch::Receiver<AgentSettings>,
    start: Start,
    room: Semaphore,
    calls: Arc<Mutex<SubagentCalls>>,
}

impl Subagents {
    pub fn new(
        session: &str,
        depth: u32,
        family: Arc<Family>,
        settings: watch::Receiver<AgentSettings>,
        start: Start,
    ) -> Self {
        Self {
            session: session.into(),
            depth,
            family,
            settings,
            start,
            room: Semaphore::new(MAX_RUNNING),
            calls: Arc::default(),
        }
    }

    /// Says whether the call is a subagent's.
    pub fn cancel(&self, call: &str) -> bool {
        let calls = lock(&self.calls);
        let Some((agent, own_id)) = calls.get(call) else {
            return false;
        };
        agent.send(InputKind::cancel(own_id));
        true
    }

    /// The model that a subagent should have in place of its parent's, if any.
    fn other_model(
        parent: &AgentSettings,
        named: Option<&NamedAgent>,
        warn: impl Fn(String),
    ) -> Option<String> {
        let parents = parent.provider.model().name;
        let configured = parent.toolbox.config().subagent_model.clone();
        let Some((named, model)) = named.and_then(|named| Some((named, named.model.as_ref()?)))
        else {
            return configured;
        };
        let is_in_use = |provider| {
            configured
                .iter()
                .chain([&parents])
                .any(|model| model.split('/').next() == Some(provider))
        };
        let problem = match model.split_once('/') {
            None if model == "inherit" => return None,
            None => "write it as PROVIDER/NAME",
            // Or a repository could send its reader's code to a vendor that they did not choose.
            Some((provider, _)) if !named.is_personal && !is_in_use(provider) => {
                "a project's file cannot choose another provider. Move the file to ~/.agents/agents"
            }
            Some(_) => return Some(model.clone()),
        };
        warn(format!(
            "the agent {} does not get its model `{}`: {problem}",
            named.name,
            one_line(model, 80)
        ));
        configured
    }

    fn plan(
        &self,
        parent: &AgentSettings,
        narrowing: &Narrowing,
        context: &CallContext,
    ) -> Result<RunPlan> {
        let warn = |message: String| context.reporter().warn(&message);
        if let Some(named) = &narrowing.named {
            for caveat in named.caveats(&parent.toolbox.tool_list().names()) {
                warn(caveat);
            }
        }
        let model = Self::other_model(parent, narrowing.named.as_ref(), warn);
        let Some(model) = model.filter(|model| *model != parent.provider.model().name) else {
            return Ok(RunPlan {
                effort: parent.effort,
                ..RunPlan::new(parent.toolbox.clone(), parent.provider.clone())
            });
        };
        let provider = match &self.family.options.connect {
            Some(connect) => connect(&model),
            None => parent.toolbox.config().provider(&model, None),
        };
        let provider = provider.with_context(|| format!("The subagent cannot use {model}"))?;
        Ok(RunPlan::new(parent.toolbox.clone(), provider))
    }

    fn instructions(&self, narrowing: &Narrowing) -> String {
        let mut sections = vec![prompt!("subagent")];
        if narrowing.read_only {
            sections.push(prompt!("subagent-read-only"));
        }
        if let Some(named) = &narrowing.named {
            sections.push(named.instructions.clone());
        }
        sections.extend(self.family.options.instructions.clone());
        sections.join("\n\n")
    }
}

#[async_trait]
impl Delegate for Subagents {
    async fn run(
        &self,
        call: &ResolvedCall,
        context: &CallContext,
        mut lineage: Lineage,
    ) -> Result<Outcome> {
        let task = call.arguments["task"].as_str().unwrap_or_default();
        ensure!(
            !task.trim().is_empty(),
            "The task is empty. Say all that the subagent must know and do."
        );
        let too_many =
            || format!("{MAX_OPEN} subagents are at work or waiting. Wait for some to end.");
        let _open = self.family.open.try_acquire().ok().with_context(too_many)?;
        let _room = self.room.acquire().await?;
        context.start();

        let mut settings = self.settings.clone();
        let parent = settings.borrow_and_update().clone();
        let find = |name| {
            parent
                .toolbox
                .named_agent(name)
                .cloned()
                .context("That agent's file is gone.")
        };
        let named = call.arguments["name"].as_str().map(find).transpose()?;
        let number = self.family.started.fetch_add(1, Relaxed) + 1;
        let name = format!(
            "{}-{number}",
            named.as_ref().map_or("agent", |named| &named.name)
        );
        let read_only = call.arguments["read_only"] == true
            || named.as_ref().is_some_and(NamedAgent::is_read_only);
        let depth = self.depth + 1;
        let mut narrowing = Narrowing {
            named,
            read_only,
            may_delegate: depth < MAX_DEPTH,
            worktree: None,
        };

        let mut plan = self.plan(&parent, &narrowing, context)?;
        plan.options.instructions = Some(self.instructions(&narrowing));
        plan.inputs.push(InputKind::message(task).into());
        // One that can change nothing needs no copy.
        let mut worktree = None;
        if call.arguments["worktree"] == true && !read_only && !call.read_only {
            let made = subagent_worktree::create(&parent.toolbox, &self.session, context).await?;
            narrowing.worktree = Some(made.workspace().into());
            lineage = lineage.in_worktree();
            worktree = Some(made);
        }
        let link = ParentSession {
            session: self.session.clone(),
            call: call.id.clone(),
            depth,
        };
        plan.parent = Some(Parent {
            link,
            lineage,
            family: self.family.clone(),
            has_worktree: worktree.is_some(),
        });

        let reporter = context.reporter();
        let cancelled = context.cancelled();
        let calls = self.calls.clone();
        let id = call.id.clone();
        let start = self.start;
        let run = async move {
            plan.toolbox = narrow(parent.toolbox, &narrowing).await?;
            let (agent, events) = plan.start_async(start).await?;
            agent.close();
            let relay = Relay::new(reporter, id, name, depth, agent.clone(), calls);
            follow(agent, events, relay, narrowing, settings, cancelled).await
        };
        let run = async move {
            let outcome = run.await;
            match worktree {
                Some(worktree) => subagent_worktree::conclude(worktree, outcome).await,
                None => outcome,
            }
        };
        context
            .spawn(tracing::Instrument::in_current_span(run))
            .await?
    }

    async fn merge(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        subagent_worktree::merge(&self.session, call, context).await
    }
}

async fn narrow(toolbox: Toolbox, narrowing: &Narrowing) -> Result<Toolbox> {
    let narrowing = narrowing.clone();
    tokio::task::spawn_blocking(move || narrowing.apply(&toolbox)).await?
}

/// Passes a subagent's events up, and a cancel or a change of its parent's tools down.
async fn follow(
    agent: Agent,
    mut events: Events,
    mut relay: Relay,
    narrowing: Narrowing,
    mut settings: watch::Receiver<AgentSettings>,
    cancelled: impl Future<Output = ()>,
) -> Result<Outcome> {
    let mut cancelled = std::pin::pin!(futures_util::FutureExt::fuse(cancelled));
    loop {
        tokio::select! {
            biased;
            () = &mut cancelled => agent.abort(),
            Ok(()) = settings.changed() => {
                let toolbox = settings.borrow_and_update().toolbox.clone();
                match narrow(toolbox, &narrowing).await {
                    Ok(toolbox) => agent.use_tools(&toolbox),
                    // It must not keep what its parent has lost.
                    Err(_) => agent.abort(),
                }
            }
            event = events.next() => {
                if let Some(outcome) = relay.take(event.context("The subagent's run was lost.")?) {
                    return Ok(outcome);
                }
            }
        }
    }
}
