//! The folder of all sessions: finding, copying and opening them.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tidecell_agent::{Entry, History, Record};
use tidecell_core::event::{Time, text};
use tidecell_core::home::Home;
use tidecell_core::prompts::prompt;
use tidecell_policy::BasePolicy;

use super::log::{self, Header, LOG_FILE, Log, ParentSession};
use super::stats::Stats;
use super::stored::Session;
use super::timeline::Timeline;

/// The sessions that are stored in a [`Home`].
#[derive(Clone, Debug)]
pub struct Sessions {
    pub(super) home: Home,
    pub(super) folder: PathBuf,
}

/// A session that a run holds.
pub(crate) struct OpenSession {
    pub log: Log,
    /// What the log adds up to.
    pub history: History,
    pub last_response: Option<Time>,
    /// What opening it did to the user's files.
    pub warnings: Vec<String>,
}

impl Sessions {
    /// The sessions in `home`.
    pub fn new(home: &Home) -> Self {
        Self {
            home: home.clone(),
            folder: home.sessions(),
        }
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = String> {
        let entries = std::fs::read_dir(&self.folder)
            .into_iter()
            .flatten()
            .flatten();
        entries
            .filter(|entry| entry.path().join(LOG_FILE).exists())
            .filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// The whole id of the session that has this name, or of the one whose id starts so.
    pub fn find(&self, prefix: &str) -> Result<String> {
        let ids: Vec<_> = self.ids().collect();
        let starts_so = |id: &&String| !prefix.is_empty() && id.starts_with(prefix);
        match ids.iter().filter(starts_so).collect::<Vec<_>>()[..] {
            [id] if id == prefix => Ok(id.clone()),
            _ if let Some(id) = self.named(prefix) => Ok(id),
            [id] => Ok(id.clone()),
            [] => bail!("there is no session `{prefix}`. `tidecell session list` shows them"),
            ref many => bail!(
                "{} sessions start with `{prefix}`. Give more of the id",
                many.len()
            ),
        }
    }

    /// Reads a session, even one that is running. The start of its id is enough.
    pub fn read(&self, id: &str) -> Result<Session> {
        Session::read(&self.folder, self.find(id)?)
    }

    /// What is kept of a call's output, if that was too long for its result.
    pub fn output(&self, id: &str, call: &str) -> Option<String> {
        let folder = super::log::output_folder(&self.folder.join(self.find(id).ok()?));
        let bytes = std::fs::read(folder.join(tidecell_toolbox::output_file_name(call))).ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    /// Copies a session as it stands, and gives the copy's id. Resuming the copy closes its open
    /// calls.
    pub fn fork(&self, id: &str) -> Result<String> {
        let id = self.find(id)?;
        let mut reader = log::Reader::open(&self.folder.join(&id).join(LOG_FILE))?;
        let records = reader.copy_records()?;
        let header = Header {
            forked_from: Some(id.clone()),
            copy_of: reader.header.copy_of.clone(),
            ..Header::new(&reader.header.workspace, reader.header.had_base_url)
        };
        let log = Log::create(&self.folder, header, &records)?;
        for output in std::fs::read_dir(log::output_folder(&self.folder.join(id)))
            .into_iter()
            .flatten()
            .flatten()
        {
            tidecell_core::home::create_private_dir(&log.output_folder())?;
            std::fs::copy(output.path(), log.output_folder().join(output.file_name()))
                .context("cannot copy a call's output")?;
        }
        Ok(log.id().into())
    }

    pub(crate) fn create(
        &self,
        policy: &BasePolicy,
        has_base_url: bool,
        parent: Option<ParentSession>,
    ) -> Result<OpenSession> {
        let workspace = &policy.workspace;
        let header = Header {
            parent,
            copy_of: policy
                .worktree
                .as_ref()
                .map(|worktree| worktree.in_project(workspace)),
            ..Header::new(workspace, has_base_url)
        };
        let log = Log::create(&self.folder, header, b"")?;
        Ok(OpenSession {
            log,
            history: History::default(),
            last_response: None,
            warnings: Vec::new(),
        })
    }

    pub(crate) fn resume(&self, id: &str) -> Result<OpenSession> {
        let id = self.find(id)?;
        if let Some(parent) = log::Reader::open(&self.folder.join(&id).join(LOG_FILE))?
            .header
            .parent
        {
            // It would have none of the limits that its parent set.
            bail!(
                "session {id} is a subagent's. Resume its parent {}, or a copy from `tidecell \
                 session fork {id}`",
                parent.session
            );
        }
        let mut history = History::default();
        let mut last_response = None;
        let mut has_rewinds = false;
        let mut log = Log::resume(self.folder.join(&id), id.clone(), |entry| {
            history.apply(&entry.record);
            has_rewinds |= matches!(entry.record, Record::Rewind(_));
            if let Record::Response { .. } = entry.record {
                last_response = Some(entry.time);
            }
        })?;
        let mut warnings = Vec::new();
        // Only then must the whole log be held in memory.
        if has_rewinds {
            let entries = self.read(&id)?.entries;
            let timeline = Timeline::of(&entries);
            if let Some(restored) = self.restore_unfinished(&mut log, &timeline)? {
                warnings.push("an undo or a redo had been cut short, and is now finished".into());
                warnings.extend(restored.notes);
            }
            history = timeline.history();
        }
        Ok(OpenSession {
            log,
            history,
            last_response,
            warnings,
        })
    }

    /// For each open call that had started a subagent, what to tell the model of that one's work.
    pub(crate) fn lost_work(&self, history: &History) -> Vec<(String, String)> {
        const MAX_BYTES: usize = 4_000;

        let describe = |(call, session): &(String, String)| {
            let entries = Session::read(&self.folder, session.clone()).ok()?.entries;
            let calls = Stats::of(&entries).calls;
            let lines: Vec<_> = calls
                .iter()
                .map(|call| format!("{} {}", call.tool, call.subject))
                .collect();
            let calls = text::abridge(&lines.join("\n"), MAX_BYTES).into_owned();
            Some((
                call.clone(),
                prompt!("subagent-interrupted", session = session, calls = calls),
            ))
        };
        history.open_subagents.iter().filter_map(describe).collect()
    }

    pub(super) fn lock(&self, id: &str) -> Result<(Log, Vec<Entry>)> {
        let id = self.find(id)?;
        let mut entries = Vec::new();
        let log = Log::resume(self.folder.join(&id), id, |entry| entries.push(entry))?;
        Ok((log, entries))
    }
}
