//! What the slash commands do to a running session.

use anyhow::{Context, Result, bail, ensure};
use tidecell_runtime::{
    Agent, Config, Event, EventKind, GivenGrant, InputKind, MergeConflict, Rewound,
};
use tokio::task::spawn_blocking;

use super::protocol::{HeldGrant, Reply, Request};
use super::runner::Runner;
use crate::changes;
use crate::setup::with_grant;

pub async fn carry_out(runner: &mut Runner, request: Request) -> Result<Reply> {
    match request {
        Request::Input(input) => runner.send(input).await?,
        Request::Queue(input) => runner.queue(input).await?,
        Request::Unqueue => return Ok(Reply::Unqueued(runner.unqueue())),
        Request::Prompts => return Ok(Reply::Prompts(runner.toolbox.named_prompts())),
        Request::Context => return context(runner).await,
        Request::GitDiff(revision) => {
            return runner.toolbox.git_diff(&revision).await.map(Reply::Diff);
        }
        Request::Type { call, text } => runner.type_into(&call, &text),
        Request::Command(command) => runner.own_commands.start(&runner.toolbox, &command)?,
        Request::Tour if runner.agent().is_none() => runner.start_tour().await?,
        Request::Model(model) => switch_model(runner, &model)?,
        Request::Effort(effort) => {
            runner.launch.agent.effort = Some(effort);
            runner.reconfigure()?;
        }
        Request::Mode(mode) => runner.use_tools(runner.toolbox.with_mode(mode)?)?,
        Request::Allow(allow) => runner.use_tools(with_grant(&runner.toolbox, &allow)?)?,
        Request::Revoke(allow) => {
            let toolbox = runner
                .toolbox
                .revoke(allow.plugin.as_deref(), &allow.grant)?;
            runner.setup.args.allow.retain(|other| *other != allow);
            runner.use_tools(toolbox)?;
        }
        Request::Grants => {
            let held = |GivenGrant {
                            plugin,
                            grant,
                            scope,
                            ..
                        }| HeldGrant {
                plugin,
                grant,
                scope,
            };
            let given = runner.toolbox.given_grants();
            return Ok(Reply::Grants(given.into_iter().map(held).collect()));
        }
        Request::Tools => return Ok(Reply::Tools(runner.toolbox.tools().cloned().collect())),
        Request::Undo { to, force } => return undo(runner, to, force).await,
        Request::Redo { force } => redo(runner, force).await?,
        Request::Merge => return merge(runner).await,
        Request::Resolve => return resolve(runner).await,
        _ => bail!("that cannot be done now"),
    }
    Ok(Reply::Done)
}

fn switch_model(runner: &mut Runner, model: &str) -> Result<()> {
    let old = runner
        .provider
        .as_ref()
        .map(|provider| provider.model().name);
    let args = &mut runner.launch.agent;
    runner.provider = Some(runner.setup.switch_model(args, old.as_deref(), model)?);
    let is_first = old.is_none() && args.base_url.is_none();
    runner.reconfigure()?;
    runner.hub.notice(format!("The model is now {model}."));
    if is_first {
        let home = &runner.setup.home;
        Config::save_model(home, model)?;
        runner
            .hub
            .notice(format!("It is saved in {}.", home.config_file().display()));
    }
    Ok(())
}

async fn context(runner: &Runner) -> Result<Reply> {
    let sessions = runner.setup.sessions();
    let session = runner.hub.status().session;
    let fresh = runner.agent_builder(None)?;
    let shares = move || match session {
        Some(id) => Ok(sessions.read(&id)?.context()),
        None => Ok(fresh.context()),
    };
    spawn_blocking(shares).await?.map(Reply::Context)
}

fn session_of(runner: &Runner) -> Result<String> {
    runner
        .hub
        .status()
        .session
        .context("no message has been sent yet")
}

async fn undo(runner: &mut Runner, to: Option<usize>, force: bool) -> Result<Reply> {
    let sessions = runner.setup.sessions();
    let checker = sessions.clone();
    let id = session_of(runner)?;
    // A refusal must not cost the calls that are running.
    spawn_blocking(move || checker.check_undo(&id, to, force)).await??;
    let rewound = rewind(runner, "Undid", move |id| sessions.undo(id, to, force)).await?;
    Ok(Reply::Undone(rewound.message))
}

async fn redo(runner: &mut Runner, force: bool) -> Result<()> {
    let sessions = runner.setup.sessions();
    let checker = sessions.clone();
    let id = session_of(runner)?;
    spawn_blocking(move || checker.check_redo(&id, force)).await??;
    rewind(runner, "Redid", move |id| sessions.redo(id, force))
        .await
        .map(drop)
}

/// Stops the run, as nothing may change files meanwhile, and starts it again.
async fn rewind(
    runner: &mut Runner,
    verb: &str,
    rewind: impl FnOnce(&str) -> Result<Rewound> + Send + 'static,
) -> Result<Rewound> {
    let id = session_of(runner)?;
    runner.stop(Agent::abort).await;
    runner.worktree = None;
    let task_id = id.clone();
    let rewound = spawn_blocking(move || rewind(&task_id)).await?;
    runner.reopen(&id).await?;
    let rewound = rewound?;
    let stored = runner.setup.sessions().read(&id)?;
    runner
        .hub
        .notice(changes::restored(verb, &rewound, &stored));
    for note in &rewound.restored.notes {
        runner.hub.publish(&Event::new(0, EventKind::warning(note)));
    }
    Ok(rewound)
}

/// Stops the run for a merge, or for the hand-over of its conflicts.
async fn rest_in_worktree(runner: &mut Runner) -> Result<tidecell_runtime::Worktree> {
    ensure!(
        !runner.hub.status().activity.is_busy(),
        "the session is at work. Wait for it, or stop that first"
    );
    let worktree = runner
        .worktree
        .take()
        .context("this session works in the project itself")?;
    runner.stop(Agent::abort).await;
    Ok(worktree)
}

async fn merge(runner: &mut Runner) -> Result<Reply> {
    let mut worktree = rest_in_worktree(runner).await?;
    let sessions = runner.setup.sessions();
    let session = runner.hub.status().session;
    let own = session.clone();
    let merge = move || (sessions.merge(&mut worktree, own.as_deref()), worktree);
    let (merged, worktree) = spawn_blocking(merge).await?;
    let target = worktree.target().to_owned();
    let logged = merged.as_ref().ok().map(|(session, _)| session.clone());
    runner.worktree = Some(worktree);
    if let Some(session) = session.or(logged) {
        runner.reopen(&session).await?;
    }
    match merged {
        Err(error) if error.is::<MergeConflict>() => Ok(Reply::Conflict(error.to_string())),
        merged => Ok(Reply::Merged(changes::merged(&merged?.1, &target))),
    }
}

async fn resolve(runner: &mut Runner) -> Result<Reply> {
    let mut worktree = rest_in_worktree(runner).await?;
    let sessions = runner.setup.sessions();
    let hand_over = move || (sessions.hand_over_conflicts(&mut worktree), worktree);
    let (message, worktree) = spawn_blocking(hand_over).await?;
    runner.worktree = Some(worktree);
    if let Some(session) = runner.hub.status().session {
        runner.reopen(&session).await?;
    }
    match message? {
        Some(message) => runner.send(InputKind::message(message).into()).await?,
        None => return merge(runner).await,
    }
    Ok(Reply::Done)
}
