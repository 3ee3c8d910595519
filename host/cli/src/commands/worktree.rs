//! The `session` commands that are about worktrees: `merge`, `discard`, `worktrees` and `open`.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::BinaryBytes;
use serde::Serialize;
use serde_json::json;
use tidecell_runtime::{MergeConflict, Worktree, trusted_path};

use super::{consent, run, session_list};
use crate::args::{AgentArgs, RunArgs};
use crate::exit::Exit;
use crate::live::{Connection, Launch, Reply, Request};
use crate::output::{self, Output};
use crate::setup::Setup;
use crate::{changes, formatting};

pub async fn merge(setup: &Setup, id: &str, resolves: bool, output: &mut Output) -> Result<Exit> {
    let sessions = setup.sessions();
    let mut worktree = sessions.worktree(id)?;
    let named = sessions.find(id).ok().filter(|_| worktree.id() != id);
    let session = named.or_else(|| sessions.session_in(&worktree));
    if let Some(session) = &session
        && let Some(connection) = Connection::find(&setup.home, session).await
    {
        drop(worktree);
        return merge_running(connection, resolves, output).await;
    }

    let mut merged = sessions.merge(&mut worktree, session.as_deref());
    if let Err(error) = &merged
        && error.is::<MergeConflict>()
    {
        if !resolves && !wants_resolution(error) {
            bail!("{error}. `tidecell session merge {id} --resolve` hands them to the model");
        }
        if let Some(message) = sessions.hand_over_conflicts(&mut worktree)? {
            let workspace = worktree.workspace().to_owned();
            let id = worktree.id().to_owned();
            drop(worktree);
            let exit = run_model(setup, session.as_deref(), workspace, message, output).await?;
            match setup.worktrees().open(&id)? {
                Some(kept) if exit == Exit::Success => worktree = kept,
                // The model may have chosen the project's side in every file.
                _ => return Ok(exit),
            }
        }
        merged = sessions.merge(&mut worktree, None);
    }
    let (session, merged) = merged?;
    let report = changes::merged(&merged, worktree.target());
    let mut value = json!(merged);
    value["session"] = json!(session);
    output.either(
        &value,
        &format!("{report}\n`tidecell session undo {session}` takes it back."),
    )?;
    Ok(Exit::Success)
}

async fn merge_running(
    mut connection: Connection,
    resolves: bool,
    output: &mut Output,
) -> Result<Exit> {
    let mut reply = connection.ask(Request::Merge).await?;
    if let Reply::Conflict(conflict) = &reply {
        ensure!(resolves, "{conflict}. --resolve hands them to the model");
        reply = connection.ask(Request::Resolve).await?;
    }
    let text = match reply {
        Reply::Merged(text) => text,
        Reply::Conflict(conflict) => return Err(anyhow!(conflict)),
        _ => "The model is resolving the conflicts. Merge again once it is idle.".into(),
    };
    output.either(&json!({ "notes": [text] }), &text)?;
    Ok(Exit::Success)
}

fn wants_resolution(conflict: &anyhow::Error) -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal() && {
        output::warning(&conflict.to_string());
        consent::confirm("Hand them to the model?").is_ok()
    }
}

/// A subagent's session cannot go on, so its worktree gets a new one.
async fn run_model(
    setup: &Setup,
    session: Option<&str>,
    workspace: PathBuf,
    message: String,
    output: &mut Output,
) -> Result<Exit> {
    let is_listed = |id: &&str| {
        setup
            .sessions()
            .list()
            .iter()
            .any(|listed| listed.id == *id)
    };
    let launch = match session.filter(is_listed) {
        Some(session) => Launch::to_resume(setup, session)?,
        None => Launch::new(setup, &AgentArgs::default()),
    };
    // A scripted model may be named by a path from there.
    let _ = std::env::set_current_dir(&launch.folder);
    let mut setup = Setup {
        args: launch.global,
        ..setup.clone()
    };
    setup.args.workspace = workspace;
    let args = RunArgs {
        prompt: Some(message),
        agent: launch.agent,
        ..RunArgs::default()
    };
    Box::pin(run::run(setup, args, output)).await
}

pub fn discard(setup: &Setup, id: &str, force: bool, output: &mut Output) -> Result<()> {
    let worktree = setup.sessions().worktree(id)?;
    worktree.discard(force)?;
    let id = worktree.id();
    output.either(
        &json!({ "worktree": id }),
        &format!("Worktree {id} is deleted."),
    )
}

#[derive(Serialize)]
struct Listed {
    id: String,
    session: Option<String>,
    path: PathBuf,
    project: PathBuf,
    branch: Option<String>,
    bytes: u64,
    /// In words.
    unmerged: Vec<String>,
}

impl Listed {
    fn of(setup: &Setup, worktree: &Worktree) -> Self {
        let unmerged = worktree.unmerged_work();
        Self {
            id: worktree.id().into(),
            session: setup.sessions().session_in(worktree),
            path: worktree.root().into(),
            project: worktree.project().into(),
            branch: worktree.branch().map(String::from),
            bytes: worktree.bytes(),
            unmerged: unmerged.unwrap_or_else(|error| vec![format!("{error:#}")]),
        }
    }

    fn row(&self) -> Vec<String> {
        let unmerged = Some(self.unmerged.join(", ")).filter(|work| !work.is_empty());
        vec![
            self.id.clone(),
            self.session
                .as_ref()
                .map_or("-".into(), |id| format!("session {id}")),
            BinaryBytes(self.bytes).to_string(),
            unmerged.unwrap_or("unchanged".into()),
            self.path.display().to_string(),
        ]
    }
}

pub fn list(setup: &Setup, all: bool, output: &mut Output) -> Result<()> {
    let project = (!all).then(|| session_list::project(setup)).transpose()?;
    let worktrees = setup.worktrees();
    worktrees.sweep();
    let is_wanted = |worktree: &Worktree| {
        project
            .as_ref()
            .is_none_or(|root| worktree.project().starts_with(root))
    };
    let mut listed = Vec::new();
    for id in worktrees.ids() {
        match worktrees.open(&id) {
            Ok(opened) => listed.extend(
                opened
                    .filter(is_wanted)
                    .map(|found| Listed::of(setup, &found)),
            ),
            Err(error) => output::warning(&format!("{error:#}")),
        }
    }
    let text = match (listed.is_empty(), all) {
        (false, _) => formatting::table(&listed.iter().map(Listed::row).collect::<Vec<_>>()),
        (true, true) => "There are no worktrees.".into(),
        (true, false) => "This project has no worktrees. --all lists the others.".into(),
    };
    output.either(&listed, &text)
}

pub fn open(setup: &Setup, id: &str, prints: bool, output: &mut Output) -> Result<Exit> {
    let root = setup.sessions().worktree(id)?.root().to_owned();
    let mut editors = ["VISUAL", "EDITOR"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok());
    let editor = editors.find(|editor| !editor.trim().is_empty());
    let Some(editor) = editor.filter(|_| !prints && !output.json) else {
        output.either(&json!({ "path": root }), &root.to_string_lossy())?;
        return Ok(Exit::Success);
    };
    // As for git, the variable may hold arguments too.
    let status = std::process::Command::new("/bin/sh")
        .args(["-c", &format!("{editor} \"$1\""), "editor"])
        .arg(&root)
        .current_dir(&root)
        .env("PATH", trusted_path())
        .status()
        .context("cannot run the editor")?;
    ensure!(
        status.success(),
        "`{editor}` failed ({status}). The worktree is {}",
        root.display()
    );
    Ok(Exit::Success)
}
