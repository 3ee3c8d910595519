//! `tidecell session list`, and what the terminal UI lists.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use tidecell_runtime::{SessionSummary, Time};

use crate::formatting;
use crate::live::{self, Activity};
use crate::output::Output;
use crate::setup::Setup;

#[derive(Serialize)]
pub struct Listed {
    #[serde(flatten)]
    pub summary: SessionSummary,
    pub state: Activity,
    /// In US dollars, unless a price was unknown.
    cost: Option<f64>,
}

impl Listed {
    /// Its name and its first words.
    pub fn label(&self) -> String {
        match &self.summary.name {
            Some(name) => format!("[{name}] {}", self.summary.title),
            None => self.summary.title.clone(),
        }
    }

    pub fn age(&self) -> String {
        format!(
            "{} ago",
            formatting::duration(Time::now().since(self.summary.updated))
        )
    }

    pub fn cost(&self) -> String {
        self.cost
            .map_or("-".into(), |_| formatting::cost(self.cost))
    }
}

/// The root of the user's project around the workspace, also if that is in a worktree.
pub fn project(setup: &Setup) -> Result<PathBuf> {
    let workspace = setup.workspace()?;
    if let Some(worktree) = setup.worktrees().around(&workspace)? {
        return Ok(worktree.project().into());
    }
    // A repository of the whole home folder is no project.
    let home = std::env::home_dir().unwrap_or("/".into());
    let mut folders = workspace
        .ancestors()
        .take_while(|folder| !home.starts_with(folder));
    let root = folders.find(|folder| folder.join(".git").exists());
    Ok(root.unwrap_or(&workspace).into())
}

/// The latest first. Those of every project if `project` is `None`.
pub async fn find(setup: &Setup, project: Option<&Path>, words: &[String]) -> Vec<Listed> {
    let statuses = live::statuses(&setup.home).await;
    let sessions = setup.sessions();
    let words: Vec<_> = words
        .iter()
        .flat_map(|word| word.split_whitespace())
        .map(String::from)
        .collect();
    // One that cannot be read has no workspace, and its title says why.
    let is_wanted = |summary: &SessionSummary| {
        let is_unread = summary.workspace.as_os_str().is_empty();
        project.is_none_or(|project| is_unread || summary.workspace.starts_with(project))
            && (words.is_empty() || sessions.mentions(&summary.id, &words))
    };
    let describe = |summary: SessionSummary| Listed {
        state: statuses
            .get(&summary.id)
            .map_or(Activity::Ended, |status| status.activity),
        cost: sessions.cost(&summary.id),
        summary,
    };
    sessions
        .list()
        .into_iter()
        .filter(is_wanted)
        .map(describe)
        .collect()
}

/// This project's that have not ended.
pub async fn running(setup: &Setup) -> Result<Vec<Listed>> {
    let mut listed = find(setup, Some(&project(setup)?), &[]).await;
    listed.retain(|session| session.state != Activity::Ended);
    Ok(listed)
}

pub async fn print(setup: &Setup, words: &[String], all: bool, output: &mut Output) -> Result<()> {
    let project = (!all).then(|| project(setup)).transpose()?;
    let listed = find(setup, project.as_deref(), words).await;
    let worktrees = setup.worktrees();
    let row = |session: &Listed| {
        let SessionSummary {
            id,
            workspace,
            worktree,
            ..
        } = &session.summary;
        let copy = worktree.as_ref().and_then(|copy| worktrees.id_of(copy));
        let mut row = vec![
            id.clone(),
            session.state.to_string(),
            session.age(),
            session.cost(),
        ];
        row.push(copy.map_or("-".into(), |id| format!("worktree {id}")));
        row.extend(all.then(|| workspace.display().to_string()));
        row.push(session.label());
        row
    };
    let text = match (listed.is_empty(), words.is_empty(), all) {
        (false, ..) => formatting::table(&listed.iter().map(row).collect::<Vec<_>>()),
        (true, true, true) => "There are no sessions yet.".into(),
        (true, true, false) => "This project has no sessions yet. --all lists the others.".into(),
        (true, false, true) => "No session has those words.".into(),
        (true, false, false) => {
            "No session of this project has those words. --all searches the others.".into()
        }
    };
    output.either(&listed, &text)
}
