//! Listing sessions, naming them, and finding them by their words.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tidecell_agent::{History, Record};
use tidecell_core::event::{Part, Time, text};
use tidecell_core::home::write_atomically;

use super::log::{self, LOG_FILE};
use super::store::Sessions;
use super::timeline::message;

const NAME_FILE: &str = "name";
const MAX_NAME_BYTES: usize = 60;
/// Spares a listing the reading of whole logs.
const COST_FILE: &str = "cost.json";

/// A session, as listed.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SessionSummary {
    /// Its id.
    pub id: String,
    /// What the user has named it.
    pub name: Option<String>,
    /// The folder in which it started, or of which that is a copy.
    pub workspace: PathBuf,
    /// The folder in a worktree in which it started, unless that has been merged or discarded.
    pub worktree: Option<PathBuf>,
    /// When it last changed.
    pub updated: Time,
    /// The start of its first message.
    pub title: String,
}

#[derive(Serialize, Deserialize)]
struct KnownCost {
    log_bytes: u64,
    dollars: Option<f64>,
}

impl Sessions {
    /// All sessions but those of subagents, the latest first. One that cannot be read has the
    /// reason as its title.
    pub fn list(&self) -> Vec<SessionSummary> {
        let mut sessions: Vec<_> = self.ids().filter_map(|id| self.summarise(id)).collect();
        sessions.sort_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        sessions
    }

    pub(super) fn log_file(&self, id: &str) -> PathBuf {
        self.folder.join(id).join(LOG_FILE)
    }

    /// From the first lines of its log. `None` for a subagent's.
    fn summarise(&self, id: String) -> Option<SessionSummary> {
        let path = self.log_file(&id);
        let modified = path.metadata().and_then(|file| file.modified()).ok();
        let age = modified.and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
        let mut summary = SessionSummary {
            name: self.name(&id),
            id,
            workspace: PathBuf::new(),
            worktree: None,
            updated: Time::default() + age.unwrap_or_default(),
            title: String::new(),
        };
        match log::Reader::open(&path) {
            Ok(reader) if reader.header.parent.is_some() => return None,
            Ok(mut reader) => {
                let mut entries = reader.by_ref().map_while(Result::ok);
                let title = entries.find_map(|entry| Some(text::one_line(message(&entry)?, 80)));
                summary.title = title.unwrap_or_default();
                summary.workspace = reader.header.workspace;
                if let Some(original) = reader.header.copy_of {
                    let copy = std::mem::replace(&mut summary.workspace, original);
                    summary.worktree = Some(copy).filter(|copy| copy.exists());
                }
            }
            Err(error) => summary.title = format!("{error:#}"),
        }
        Some(summary)
    }

    /// The id of the latest session of a workspace, or of a copy of it.
    pub fn latest(&self, workspace: &Path) -> Result<String> {
        let latest = self.list().into_iter().find(|session| {
            session.workspace == workspace || session.worktree.as_deref() == Some(workspace)
        });
        let missing = || {
            format!(
                "there is no session in {} to continue. Leave out --continue to start one",
                workspace.display()
            )
        };
        Ok(latest.with_context(missing)?.id)
    }

    /// What a session has cost in US dollars, unless a price was unknown. It takes a whole id.
    pub fn cost(&self, id: &str) -> Option<f64> {
        let path = self.log_file(id);
        let log_bytes = path.metadata().ok()?.len();
        let file = path.with_file_name(COST_FILE);
        let stored = std::fs::read(&file).unwrap_or_default();
        if let Ok(known) = serde_json::from_slice::<KnownCost>(&stored)
            && known.log_bytes == log_bytes
        {
            return known.dollars;
        }
        let mut history = History::default();
        for entry in log::Reader::open(&path).ok()? {
            history.remember(&entry.ok()?.record);
        }
        let dollars = history.cost();
        // Without it, the next listing reads the log again.
        let _ = std::fs::write(
            file,
            serde_json::to_vec(&KnownCost { log_bytes, dollars }).ok()?,
        );
        dollars
    }

    /// Whether each of these words is in a session's name, messages or replies, in any letter case.
    /// It takes a whole id.
    pub fn mentions(&self, id: &str, words: &[String]) -> bool {
        let mut missing: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
        let entries = log::Reader::open(&self.log_file(id)).into_iter().flatten();
        let texts = entries
            .map_while(Result::ok)
            .filter_map(|entry| match &entry.record {
                Record::Response { response, .. } => Some(Part::join(&response.parts)),
                _ => message(&entry).map(String::from),
            });
        let mut texts = [id.to_owned()]
            .into_iter()
            .chain(self.name(id))
            .chain(texts);
        while !missing.is_empty()
            && let Some(text) = texts.next()
        {
            let text = text.to_lowercase();
            missing.retain(|word| !text.contains(word));
        }
        missing.is_empty()
    }

    /// What the user has named a session. It takes a whole id.
    pub fn name(&self, id: &str) -> Option<String> {
        std::fs::read_to_string(self.folder.join(id).join(NAME_FILE)).ok()
    }

    pub(super) fn named(&self, name: &str) -> Option<String> {
        let name = name.trim().to_lowercase();
        self.ids()
            .find(|id| self.name(id).is_some_and(|own| own.to_lowercase() == name))
    }

    /// Fails unless a new session could be given this name.
    pub fn check_name(&self, name: &str) -> Result<()> {
        let name = name.trim();
        ensure!(
            !name.is_empty()
                && name.len() <= MAX_NAME_BYTES
                && text::one_line(name, usize::MAX) == name,
            "a name is one line of at most {MAX_NAME_BYTES} bytes"
        );
        match self.named(name) {
            Some(other) => {
                bail!("session {other} has that name. Choose another, or rename that one")
            }
            None => Ok(()),
        }
    }

    /// Gives a session a name, which does wherever its id does. It may be running.
    pub fn rename(&self, id: &str, name: &str) -> Result<()> {
        let id = self.find(id)?;
        if self.named(name).as_ref() != Some(&id) {
            self.check_name(name)?;
        }
        write_atomically(
            &self.folder.join(id).join(NAME_FILE),
            name.trim().as_bytes(),
        )
    }
}
