//! Opens a session, and sets its run going.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use tidecell_agent::{Coordinator, Setup};
use tidecell_core::error::UsageError;
use tidecell_core::event::{self, EventKind, Events};
use tidecell_toolbox::{CallOptions, Calls, Lineage};
use tokio::sync::{mpsc, watch};
use tracing::Instrument;

use super::agent::Agent;
use super::checkpoints::Checkpointer;
use super::driver::{Driver, unpriced};
use super::family::{AgentSettings, Family, RunOptions};
use super::instructions::{self, PrefixSource};
use super::plan::{Parent, RunPlan};
use super::subagent::Subagents;
use crate::session::{OpenSession, Sessions};

/// It blocks.
pub(super) fn start(plan: RunPlan) -> Result<(Agent, Events)> {
    let added = plan.options.instructions.clone();
    let shares_journal = plan
        .parent
        .as_ref()
        .is_some_and(|parent| !parent.has_worktree);
    let (family, link, lineage) = match plan.parent {
        Some(Parent {
            family,
            link,
            lineage,
            ..
        }) => (family, Some(link), Some(lineage)),
        None => (Family::new(plan.options), None, None),
    };
    let RunOptions {
        blocking,
        keeps_results,
        waits_out_limits,
        max_turns,
        max_cost,
        ..
    } = family.options;
    let depth = link.as_ref().map_or(0, |link| link.depth);
    let is_subagent = link.is_some();
    let model = plan.provider.model();
    if max_cost.is_some() && !model.has_known_cost() {
        bail!(UsageError::new(unpriced(&model)));
    }
    let runtime = tokio::runtime::Handle::try_current()?;
    let sessions = Sessions::new(plan.toolbox.home());
    let workspace = plan.toolbox.workspace();
    let OpenSession {
        log,
        history,
        last_response,
        mut warnings,
    } = match &plan.resume {
        Some(id) => sessions.resume(id)?,
        None => sessions.create(plan.toolbox.policy(), model.has_own_url, link)?,
    };
    let session = log.id().to_owned();

    let (events, receiver) = event::channel();
    events.send(EventKind::SessionStarted {
        session: session.clone(),
        version: tidecell_core::VERSION.into(),
        model: Some(model.name.clone()),
    });
    warnings.extend_from_slice(plan.toolbox.warnings());
    if !log.has_worked_in(workspace) {
        warnings.push(format!(
            "this session started in {}, and goes on in {}",
            log.workspace().display(),
            workspace.display()
        ));
    }
    let source = PrefixSource::new(&plan.toolbox, &family.options, &added);
    let prefix = Arc::new(source.prefix_for(&model, &mut warnings));
    // A subagent's warnings would repeat those of its parent.
    if !is_subagent {
        for warning in warnings {
            events.send(EventKind::warning(warning));
        }
    }
    let keeps_results = keeps_results || plan.toolbox.config().keep_results;
    let clearing = plan.toolbox.tool_list().clearing_rules();
    let setup = Setup {
        session: session.clone(),
        prefix: prefix.clone(),
        renew_prefix: instructions::is_outdated(&history.prefix, &prefix),
        model,
        effort: plan.effort,
        blocking,
        interactive: plan.interactive,
        waits_out_limits,
        mode: plan.toolbox.mode(),
        has_stop_hooks: plan.toolbox.has_stop_hooks() && !is_subagent,
        answer_format: plan.output_schema.map(|schema| schema as _),
        is_subagent,
        max_turns,
        max_cost,
        quick_tools: plan.toolbox.tool_list().quick_tools(),
        skill_tools: clearing.kept.clone(),
        clearing: (!keeps_results).then_some(clearing),
        last_response,
        lost_work: sessions.lost_work(&history),
    };
    let options = CallOptions::for_session(log.output_folder())
        .ask(plan.interactive)
        .hold(plan.holds_calls)
        .take_replies(family.options.takes_replies)
        .keyboard(plan.has_keyboard);
    let span = tracing::debug_span!("run", session);
    let lineage = lineage.unwrap_or_else(|| Lineage::new(&options));
    let settings = AgentSettings {
        toolbox: plan.toolbox.clone(),
        provider: plan.provider,
        effort: plan.effort,
    };
    let settings = watch::Sender::new(settings);
    let subagents = Arc::new(Subagents::new(
        &session,
        depth,
        family.clone(),
        settings.subscribe(),
        start,
    ));
    let (calls, call_events) =
        span.in_scope(|| Calls::new(&plan.toolbox, options, lineage, Some(subagents.clone())));
    let (commands, inbox) = mpsc::unbounded_channel();
    let driver = Driver {
        coordinator: Coordinator::new(setup, history),
        settings,
        family,
        depth,
        source,
        prefix,
        looked_at: HashSet::new(),
        agent_calls: HashSet::new(),
        subagents,
        log,
        calls,
        checkpointer: if shares_journal {
            None
        } else {
            Checkpointer::new(&plan.toolbox, &events)
        },
        events,
        reply: None,
        summary: None,
        stop_check: None,
        delegated: None,
        has_delegated: false,
    };
    runtime.spawn(driver.run(plan.inputs, inbox, call_events).instrument(span));
    Ok((Agent { session, commands }, receiver))
}
