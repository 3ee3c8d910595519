//! A subagent's worktree: making it, showing the parent what it holds, and the `merge` tool.

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, anyhow, ensure};
use tidecell_checkpoint::worktree::{
    Journaling, MergeConflict, MergeOptions, Merged, Worktree, Worktrees,
};
use tidecell_core::event::text::one_line;
use tidecell_core::event::{ChangeKind, FileChange, Outcome, Question, QuestionKind, Status};
use tidecell_core::prompts::prompt;
use tidecell_toolbox::{CallContext, ResolvedCall, Toolbox};
use tokio::task::spawn_blocking;

use crate::session::Sessions;

/// How often the call's status line moves while the project is copied.
const PROGRESS_STEPS: u64 = 50;

pub(super) async fn create(
    parent: &Toolbox,
    session: &str,
    context: &CallContext,
) -> Result<Worktree> {
    let toolbox = parent.clone();
    let new = spawn_blocking(move || toolbox.new_worktree()).await??;
    let monitor = context.monitor.clone();
    let total = new.bytes().max(1);
    if new.needs_consent() {
        let reason = format!("a worktree takes {} MiB of disk space", total >> 20);
        context.reporter().warn(&reason);
        let kind = QuestionKind::Consent { change: None };
        ensure!(
            monitor.has_user() && monitor.ask(Question::new("agent", &reason, kind)).await,
            "No subagent has started, as {reason}, and the user has not agreed. Do without one."
        );
    }
    let new = new.for_subagent_of(session);
    let copied = AtomicU64::new(0);
    let progress = move |bytes: u64| {
        monitor.check_running().map_err(io::Error::other)?;
        let before = copied.fetch_add(bytes, Relaxed);
        let [old, new] = [before, before + bytes].map(|done| done * PROGRESS_STEPS / total);
        if new > old {
            let fraction = new as f32 / PROGRESS_STEPS as f32;
            let shown = monitor.progress("Copying the project", Some(fraction));
            shown.map_err(io::Error::other)?;
        }
        Ok(())
    };
    let made = context.spawn(async { spawn_blocking(move || new.create(&progress)).await });
    let (worktree, _) = made.await???;
    Ok(worktree)
}

/// Adds to a subagent's result what it has left in its worktree, or deletes one that it has not
/// changed.
pub(super) async fn conclude(worktree: Worktree, ended: Result<Outcome>) -> Result<Outcome> {
    let mut outcome =
        ended.unwrap_or_else(|error| Outcome::saying(Status::Error, format!("{error:#}")));
    let describe = move || {
        if worktree.remove_if_unchanged()? {
            return anyhow::Ok("It has changed nothing.".into());
        }
        let work = worktree.unmerged_work()?.join(", ");
        let files = worktree.diff()?;
        let diff: String = files
            .iter()
            .map(|file| patch(file, worktree.root()))
            .collect();
        Ok(prompt!(
            "worktree-result",
            id = worktree.id(),
            work = work,
            diff = diff
        ))
    };
    let described = spawn_blocking(describe).await?;
    outcome.note(&described.unwrap_or_else(|error| format!("Its worktree is kept: {error:#}")));
    Ok(outcome)
}

fn heading(file: &FileChange, root: &Path) -> String {
    let verb = match file.kind {
        ChangeKind::Added => "added",
        ChangeKind::Deleted => "deleted",
        _ => "changed",
    };
    let name = file.path.strip_prefix(root).unwrap_or(&file.path);
    format!("{verb} {}\n", one_line(&name.to_string_lossy(), 300))
}

fn patch(file: &FileChange, root: &Path) -> String {
    let mut text = heading(file, root);
    for hunk in file
        .hunks
        .iter()
        .filter(|_| file.kind != ChangeKind::Deleted)
    {
        text += &format!("@@ {}\n", hunk.new_start);
        for line in &hunk.lines {
            text += line.trim_end_matches('\n');
            text.push('\n');
        }
    }
    text
}

pub(super) async fn merge(
    session: &str,
    call: &ResolvedCall,
    context: &CallContext,
) -> Result<Outcome> {
    ensure!(
        !call.read_only,
        "Nothing can be merged, as this run is --read-only or planning."
    );
    let id = call.arguments["worktree"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    let marks_conflicts = call.arguments["markers"] == true;
    let session = session.to_owned();
    let monitor = context.monitor.clone();
    let merge = move || {
        let policy = &monitor.policy;
        let home = &policy.base.home;
        let project = policy.base.project();
        let is_own = |worktree: &Worktree| {
            worktree.parent() == Some(&session) && worktree.target() == project
        };
        let worktree = Worktrees::new(home).open(&id)?.filter(is_own);
        let mut worktree = worktree
            .context("No subagent of yours has such a worktree. Give the id from its result.")?;
        let journal = monitor.recording().journal();
        let journaling = Journaling {
            journal: journal.as_deref(),
            policy,
        };
        let aside = Sessions::new(home).folder_for_unmerged(&session);
        let options = MergeOptions {
            marks_conflicts,
            aside: &aside,
            saved: None,
        };
        match worktree.merge(options, || Ok(journaling)) {
            Err(error) if error.is::<MergeConflict>() => Err(anyhow!(
                "{error}. With `markers`, the conflicts are left in your files to resolve."
            )),
            merged => Ok(report(&merged?, project)),
        }
    };
    let text = context
        .spawn(async { spawn_blocking(merge).await })
        .await???;
    Ok(Outcome::saying(Status::Ok, text))
}

fn report(merged: &Merged, project: &Path) -> String {
    let mut text = match merged.commits {
        0 => "Merged.\n".into(),
        count => format!("Merged, with {count} of its commits.\n"),
    };
    text.extend(merged.notes.iter().map(|note| format!("{note}.\n")));
    text.extend(merged.files.iter().map(|file| heading(file, project)));
    text
}
