//! A session's worktree: finding it, merging it so that an undo can take that back, and handing a
//! conflict to the model.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tidecell_agent::{Entry, Merge, Record};
use tidecell_checkpoint::worktree::{Journaling, MergeOptions, Merged, Worktree, Worktrees};
use tidecell_checkpoint::{CallJournal, Checkpoints, Recorder};
use tidecell_core::event::{self, Time};
use tidecell_core::limit::Limits;
use tidecell_core::prompts::prompt;
use tidecell_policy::git::linked_folder;
use tidecell_policy::{BasePolicy, Policy};
use tokio_util::sync::CancellationToken;

use super::log::{self, Log};
use super::store::Sessions;

impl Sessions {
    /// The worktree of this id, or else that of the session with it.
    pub fn worktree(&self, id: &str) -> Result<Worktree> {
        let worktrees = Worktrees::new(&self.home);
        if let Some(worktree) = worktrees.open(id)? {
            return Ok(worktree);
        }
        let session = self.read(id)?;
        let why = match session.copy_of() {
            None => "did not start with --worktree",
            Some(_) if session.is_merged() => "has been merged already",
            Some(_) => "has no worktree any more, as that was unchanged or discarded",
        };
        let worktree = worktrees.around(session.workspace())?;
        worktree.with_context(|| format!("session {} {why}", session.id()))
    }

    /// The latest session that started in a worktree, a subagent's too.
    pub fn session_in(&self, worktree: &Worktree) -> Option<String> {
        let started = |id: String| {
            let header = log::Reader::open(&self.log_file(&id)).ok()?.header;
            let is_subagent = header.parent.is_some();
            // A subagent of one that works there may have started later.
            let rank = (!is_subagent, header.time, id);
            header
                .workspace
                .starts_with(worktree.root())
                .then_some(rank)
        };
        self.ids().filter_map(started).max().map(|(.., id)| id)
    }

    /// Brings a worktree's changes and commits into its project, and deletes it. It fails with a
    /// [`MergeConflict`](crate::MergeConflict), having changed nothing, if both have changed the
    /// same places.
    ///
    /// It is logged in `session`, or else in the worktree's latest one, whose id it gives for an
    /// [`undo`](Self::undo). It blocks, and no session may be running in the worktree.
    pub fn merge(
        &self,
        worktree: &mut Worktree,
        session: Option<&str>,
    ) -> Result<(String, Merged)> {
        let (mut log, _) = match session
            .map(String::from)
            .or_else(|| self.session_in(worktree))
        {
            Some(session) => self.lock(&session)?,
            None => {
                let policy = BasePolicy::new(worktree.workspace(), &self.home)?;
                (self.create(&policy, false, None)?.log, Vec::new())
            }
        };
        let project = &worktree.target().to_owned();
        let base = Arc::new(BasePolicy::new(project, &self.home)?);
        let policy = Policy::new("(merge)", base, Limits::default(), Arc::default());
        let (warnings, _) = event::channel();
        let checkpoints = Checkpoints::new(&self.home, project);
        let linked = linked_folder(project).filter(|git| !git.starts_with(project));
        let recorder = Recorder::new(checkpoints, project, linked, warnings);
        let journal = CallJournal::new(recorder.clone(), CancellationToken::new());
        let aside = self.folder_for_unmerged(log.id());

        let saved = format!("{:016x}", fastrand::u64(..));
        let options = MergeOptions {
            marks_conflicts: false,
            aside: &aside,
            saved: Some(&self.folder_for_merged(log.id()).join(&saved)),
        };

        let merged = worktree.merge(options, || {
            let name = recorder.begin(&CancellationToken::new()).with_context(|| {
                let store = self.home.checkpoints();
                format!(
                    "nothing was merged, as {} cannot be written",
                    store.display()
                )
            })?;
            let merge = Merge {
                project: project.into(),
                saved,
                journal: name,
            };
            log.append(&Entry::new(Time::now(), Record::Merge(merge)))?;
            log.sync_now()?;
            Ok(Journaling {
                journal: Some(&journal),
                policy: &policy,
            })
        });
        journal.end();
        recorder.finish();
        Ok((log.id().into(), merged?))
    }

    /// After a conflict: merges the project's changes into the worktree, with markers. Gives the
    /// message that asks its session's model to resolve them. It blocks.
    pub fn hand_over_conflicts(&self, worktree: &mut Worktree) -> Result<Option<String>> {
        let lines = worktree.take_in_project()?;
        let conflicts: Vec<_> = lines.iter().map(|line| format!("- {line}")).collect();
        let conflicts = conflicts.join("\n");
        Ok((!lines.is_empty()).then(|| prompt!("worktree-resolve", conflicts = conflicts)))
    }

    /// What the model of a resumed session should be told, if its worktree had to be made anew.
    #[doc(hidden)]
    pub fn renewal_note() -> String {
        prompt!("worktree-renewed")
    }

    /// Before the undo of these merges: their work is in the session's worktree again.
    pub(super) fn give_back<'a>(
        &self,
        log: &Log,
        merges: impl Iterator<Item = &'a Merge>,
    ) -> Result<()> {
        let worktrees = Worktrees::new(&self.home);
        let id = worktrees
            .id_of(log.workspace())
            .context("the session's worktree was in another home")?;
        let folder = self.folder_for_merged(log.id());
        let saved: Vec<_> = merges.map(|merge| folder.join(&merge.saved)).collect();
        worktrees.give_back(&id, &saved)
    }

    fn folder_for_merged(&self, session: &str) -> PathBuf {
        self.folder.join(session).join("merged")
    }

    /// For the files that a merge keeps aside.
    pub(crate) fn folder_for_unmerged(&self, session: &str) -> PathBuf {
        let now = Time::of_system().as_millis().to_string();
        self.folder.join(session).join("unmerged").join(now)
    }
}
