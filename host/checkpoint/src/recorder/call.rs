//! Records what one call announces, and refuses what cannot be kept.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use tidecell_core::sync::lock;
use tidecell_policy::{Author, Irreversible, Journal, Touch, keep_outermost};
use tokio_util::sync::CancellationToken;

use super::run::{CLOSING_PATIENCE, MessageJournal, OpenRows, Recorder, RecorderState};
use super::targets::{HardLinks, Targets};
use super::unit::Opening;
use crate::caches::Caches;
use crate::disk;
use crate::read::{Need, Reader};
use crate::store::LockWait;

/// One call's part of the journal.
pub struct CallJournal {
    recorder: Arc<Recorder>,
    call: u64,
    cancelled: CancellationToken,
    is_used: AtomicBool,
    links: Mutex<Option<HardLinks>>,
}

impl CallJournal {
    /// It does not block.
    pub fn new(recorder: Arc<Recorder>, cancelled: CancellationToken) -> Self {
        let call = recorder.calls.fetch_add(1, Relaxed);
        Self {
            recorder,
            call,
            cancelled,
            is_used: false.into(),
            links: Mutex::default(),
        }
    }

    /// Whether it must be [ended](Self::end). It does not block.
    pub fn is_used(&self) -> bool {
        self.is_used.load(Relaxed)
    }

    /// Notes what the call has left.
    pub fn end(&self) {
        let mut state = lock(&self.recorder.state);
        let units = state.rows.units.release(self.call);
        let windows = state.rows.windows.release(self.call);
        self.recorder
            .close(&mut state, &units, &windows, CLOSING_PATIENCE);
        self.recorder.wake_closer();
    }

    /// The inner error is a file that cannot be kept, and the outer one the store's.
    fn write<T>(
        &self,
        author: Author,
        work: impl FnOnce(Reader, &MessageJournal, &mut OpenRows) -> Result<Result<T, Irreversible>>,
    ) -> Result<Result<T, Irreversible>> {
        let RecorderState { message, rows, .. } = &mut *lock(&self.recorder.state);
        let message = message.as_mut().map_err(|error| anyhow!("{error:#}"))?;
        if !self.is_used.swap(true, Relaxed) {
            // Anybody may have made or removed a cache since the last call.
            message.caches = Caches::new(&message.store, &self.recorder.workspace)?;
        }
        self.recorder.wake_closer();
        // A server goes on when its call has ended.
        let cancelled = if author.policy.server.is_some() {
            &self.recorder.ended
        } else {
            &self.cancelled
        };
        message.write(rows, &LockWait::until(cancelled), |reader, rows| {
            work(reader, message, rows)
        })
    }

    /// Without a journal, only a change that can destroy nothing of the user's goes ahead.
    fn judge_unrecorded(
        &self,
        touch: &Touch,
        author: Author,
        error: &anyhow::Error,
    ) -> Result<(), Irreversible> {
        if self.cancelled.is_cancelled() && author.policy.server.is_none() {
            return Err(Irreversible {
                path: touch.paths()[1].into(),
                why: format!("{error:#}"),
            });
        }
        self.recorder.warn_of_no_journal(error);
        let made = &mut lock(&self.recorder.state).made_unrecorded;
        for path in touch.paths() {
            if !author.covers(path) || author.may_lose(path) {
                continue;
            }
            if made.iter().any(|new| path.starts_with(new)) {
                continue;
            }
            if path.symlink_metadata().is_err() {
                made.push(path.into());
            } else if !matches!(touch, Touch::Create(_)) {
                return Err(Irreversible {
                    path: path.into(),
                    why: format!("{error:#}"),
                });
            }
        }
        Ok(())
    }

    /// The outermost folders of which work that announces nothing gets snapshots.
    fn folders_of(&self, author: Author, is_confined: bool) -> Vec<PathBuf> {
        let mut folders = author.folders.to_vec();
        if !is_confined {
            folders.push(self.recorder.checkpoints.project().into());
            folders.extend(self.recorder.git.linked.clone());
        }
        folders.retain(|folder| author.policy.base.check_grantable(folder).is_ok());
        keep_outermost(&mut folders);
        folders
    }
}

impl Journal for CallJournal {
    fn record(&self, touch: &Touch, author: Author) -> Result<Option<PathBuf>, Irreversible> {
        if self.recorder.ended.is_cancelled()
            || !touch.paths().into_iter().any(|path| author.covers(path))
        {
            return Ok(None);
        }
        let recorded = self.write(author, |reader, message, rows| {
            let links = &mut *lock(&self.links);
            let Targets {
                mut paths, cache, ..
            } = Targets::of(touch, reader, author, links);
            // Otherwise a large file that the work has just left would seem to have changed since.
            if let Touch::Retime(path) = touch
                && rows.units.has(path)
            {
                paths.push((path.clone(), Need::Compare));
            }
            let opening = Opening {
                reader,
                signature: message.signature,
                git: &self.recorder.git,
                call: self.call,
                is_command: author.is_command,
                is_swept: author.is_swept,
                may_hold: author.policy.server.is_some(),
                system_call: author.system_call,
            };
            for (path, need) in paths {
                let is_kept = rows.units.open(opening, &path, need)?;
                if !is_kept && !author.may_lose(&path) {
                    return Ok(Err(Irreversible {
                        why: message.why_not_kept(&path),
                        path,
                    }));
                }
            }
            if author.covers(touch.paths()[0]) {
                rows.units.expect_outcome(opening, touch)?;
            }
            Ok(Ok(cache))
        });
        recorded.unwrap_or_else(|error| self.judge_unrecorded(touch, author, &error).map(|()| None))
    }

    fn has_name_for(&self, real: &Path, author: Author) -> bool {
        let Ok(stat) = disk::stat_real(real) else {
            return false;
        };
        if self.recorder.ended.is_cancelled() {
            return false;
        }
        let is_live = self.write(author, |reader, _, _| {
            Ok(Ok(reader.store.kept.is_live(&stat)))
        });
        matches!(is_live, Ok(Ok(true)))
    }

    fn record_all(&self, author: Author, is_confined: bool) -> Result<(), Irreversible> {
        if self.recorder.ended.is_cancelled() {
            return Ok(());
        }
        for folder in self.folders_of(author, is_confined) {
            let recorded = self.write(author, |reader, message, rows| {
                let git = &self.recorder.git;
                let signature = message.signature;
                let at_risk = rows
                    .windows
                    .open(reader, git, signature, self.call, &folder)?;
                rows.units.cut(reader, git, signature)?;
                let Some(path) = at_risk.iter().find(|path| !author.may_lose(path)) else {
                    return Ok(Ok(()));
                };
                Ok(Err(Irreversible {
                    path: path.clone(),
                    why: message.why_not_kept(path),
                }))
            });
            let refusal = match recorded {
                Ok(Ok(())) => continue,
                Ok(Err(refusal)) => refusal,
                Err(_) if author.may_lose(&folder) => continue,
                Err(error) => Irreversible {
                    path: folder,
                    why: format!("{error:#}"),
                },
            };
            // The user has chosen to let what is not confined do anything.
            if is_confined || self.cancelled.is_cancelled() {
                return Err(refusal);
            }
            let Irreversible { path, why } = refusal;
            self.recorder.warn(format!(
                "an unconfined change to {} may not be undone, as {why}",
                path.display()
            ));
        }
        Ok(())
    }
}
