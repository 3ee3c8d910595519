//! Decides where a session works: in the project, or in a copy that may have to be made first.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{BinaryBytes, ProgressBar, ProgressStyle};
use tidecell_runtime::text::{list_first, one_line};
use tidecell_runtime::{Input, InputKind, NewWorktree, Session, Sessions, UsageError, Worktree};

use crate::args::{AgentArgs, SessionArgs};
use crate::commands::consent;
use crate::setup::Setup;

const MAX_NAMED: usize = 5;

/// What comes of [`enter`].
#[derive(Default)]
pub struct Entered {
    pub worktree: Option<Worktree>,
    /// For the user.
    pub remarks: Vec<String>,
    /// For the model.
    pub notes: Vec<Input>,
}

/// Where a session that started in a worktree goes on. `None` if it did not, or needs a new one.
pub fn workspace_of(session: &Session) -> Option<&Path> {
    let original = session.copy_of()?;
    if session.workspace().exists() {
        Some(session.workspace())
    } else {
        session.is_merged().then_some(original)
    }
}

/// Points `setup` at the folder in which the session is to work. It blocks.
pub fn enter(setup: &mut Setup, agent: &AgentArgs, args: &SessionArgs) -> Result<Entered> {
    let sessions = setup.sessions();
    if let Some(name) = &args.name
        && agent
            .resume
            .as_ref()
            .is_none_or(|id| sessions.name(id).as_ref() != Some(name))
    {
        sessions
            .check_name(name)
            .map_err(|error| UsageError::new(error.to_string()))?;
    }
    let stored = agent
        .resume
        .as_ref()
        .map(|id| sessions.read(id))
        .transpose()?;
    let mut entered = Entered::default();
    match stored.as_ref().map(|stored| (stored, stored.copy_of())) {
        None if args.worktree => create(setup, survey(setup)?, args.yes, &mut entered)?,
        Some((stored, Some(original))) => match workspace_of(stored) {
            Some(workspace) if !args.worktree || workspace != original => {
                setup.args.workspace = workspace.into()
            }
            _ => {
                setup.args.workspace = original.into();
                let id = setup.worktrees().id_of(stored.workspace());
                let id = id.context("the session's worktree was in another home")?;
                // The user has agreed to its size before.
                create(setup, survey(setup)?.with_id(id), true, &mut entered)?;
                if !stored.is_merged() {
                    entered
                        .notes
                        .push(InputKind::note(Sessions::renewal_note()).into());
                }
            }
        },
        Some((stored, None)) if args.worktree => bail!(UsageError::new(format!(
            "session {} works in the project itself. Leave out --worktree, or start a new one",
            stored.id()
        ))),
        _ => {}
    }
    if entered.worktree.is_none() {
        entered.worktree = setup.worktrees().around(&setup.workspace()?)?;
    }
    Ok(entered)
}

fn survey(setup: &Setup) -> Result<NewWorktree> {
    setup.toolbox()?.build()?.new_worktree()
}

fn create(
    setup: &mut Setup,
    new: NewWorktree,
    is_agreed: bool,
    entered: &mut Entered,
) -> Result<()> {
    if new.needs_consent() && !is_agreed {
        let size = format!(
            "a worktree takes {}, as this file system cannot share the project's files",
            BinaryBytes(new.bytes())
        );
        let is_raw = crossterm::terminal::is_raw_mode_enabled().unwrap_or(false);
        ensure!(
            std::io::stdin().is_terminal() && !is_raw,
            "{size}. --yes goes ahead"
        );
        crate::output::warning(&size);
        consent::confirm("Copy it?")?;
    }
    let bar = ProgressBar::new(new.bytes()).with_style(ProgressStyle::with_template(
        "Copying the project {wide_bar} {binary_bytes} of {binary_total_bytes}",
    )?);
    let made = new.create(&|bytes| {
        bar.inc(bytes);
        Ok(())
    });
    bar.finish_and_clear();
    let (worktree, left_out) = made?;

    let branch = worktree
        .branch()
        .map(|branch| format!(", on branch {branch}"));
    entered.remarks.push(format!(
        "Working in a copy{}: {}",
        branch.unwrap_or_default(),
        worktree.root().display()
    ));
    if !left_out.is_empty() {
        let name = |path: &std::path::PathBuf| one_line(&path.to_string_lossy(), 100);
        let lack = format!(
            "The copy lacks these, which are large and ignored, or unreadable: {}",
            list_first(left_out.iter().map(name), MAX_NAMED)
        );
        entered.notes.push(InputKind::note(&lack).into());
        entered.remarks.push(lack);
    }
    setup.args.workspace = worktree.workspace().into();
    entered.worktree = Some(worktree);
    Ok(())
}

/// Deletes a worktree that holds no work. Otherwise it says how to go on. It blocks.
pub fn leave(worktree: &Worktree, session: Option<&str>) -> Option<String> {
    if !worktree.exists() || worktree.remove_if_unchanged().unwrap_or(false) {
        return None;
    }
    let id = session.unwrap_or(worktree.id());
    Some(format!(
        "The work is in {}. Bring it into the project with: tidecell session merge {id}",
        worktree.root().display()
    ))
}
