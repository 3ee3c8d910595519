//! One session, as it is read from its log.

use std::path::{Path, PathBuf};

use anyhow::Result;
use tidecell_agent::{Entry, Record, Subagent};
use tidecell_core::event::{Event, EventKind, Mode, Part};

use super::log::{self, Header, LOG_FILE};
use super::stats::{Stats, SubagentStats};
use super::timeline::Timeline;
use super::tokens::{self, TokenShare};

/// A stored session.
#[derive(Debug)]
pub struct Session {
    id: String,
    pub(super) header: Header,
    pub(super) entries: Vec<Entry>,
    /// The folder of all sessions.
    store: PathBuf,
}

impl Session {
    pub(super) fn read(store: &Path, id: String) -> Result<Self> {
        let mut reader = log::Reader::open(&store.join(&id).join(LOG_FILE))?;
        let entries = reader.by_ref().collect::<Result<_>>()?;
        Ok(Self {
            id,
            entries,
            header: reader.header,
            store: store.into(),
        })
    }

    fn depth(&self) -> u32 {
        self.header.parent.as_ref().map_or(0, |parent| parent.depth)
    }

    /// The session of a subagent that it started, unless that is gone.
    pub(super) fn subagent(&self, link: &Subagent) -> Option<Self> {
        Self::read(&self.store, link.session.clone())
            .ok()
            .filter(|child| child.depth() > self.depth())
    }

    pub(super) fn subagents(&self) -> impl Iterator<Item = (&Subagent, Self)> {
        self.entries.iter().filter_map(|entry| match &entry.record {
            Record::Subagent(link) => Some((link, self.subagent(link)?)),
            _ => None,
        })
    }

    /// Its whole id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The folder in which it started.
    pub fn workspace(&self) -> &Path {
        &self.header.workspace
    }

    /// If it started in a worktree, the folder in the user's project of which its workspace is a
    /// copy.
    pub fn copy_of(&self) -> Option<&Path> {
        self.header.copy_of.as_deref()
    }

    /// Whether its worktree has been merged, and that has not been undone.
    pub fn is_merged(&self) -> bool {
        Timeline::of(&self.entries).is_merged()
    }

    /// The model that it last used, as `PROVIDER/NAME`.
    pub fn model(&self) -> Option<&str> {
        self.entries
            .iter()
            .rev()
            .find_map(|entry| match &entry.record {
                Record::Prefix { prefix, .. } => Some(&*prefix.model),
                _ => None,
            })
    }

    /// The mode that it was last in.
    pub fn mode(&self) -> Mode {
        let mode = |entry: &Entry| {
            if let Record::Mode(mode) = entry.record {
                Some(mode)
            } else {
                None
            }
        };
        self.entries.iter().rev().find_map(mode).unwrap_or_default()
    }

    /// Whether it started on a server that was named for that run alone. The URL itself is not
    /// stored.
    pub fn had_base_url(&self) -> bool {
        self.header.had_base_url
    }

    /// The user's messages that have not been undone, in order.
    pub fn messages(&self) -> Vec<&str> {
        Timeline::of(&self.entries)
            .messages()
            .map(|(_, text)| text)
            .collect()
    }

    /// The conversation, as the events that show it: inputs, replies, calls and results. What was
    /// undone is left out.
    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        let mut turn = 0;
        for Entry { time, record, .. } in Timeline::of(&self.entries).current {
            let mut push = |kind| {
                let mut event = Event::new(events.len() as u64 + 1, kind);
                event.time = *time;
                events.push(event);
            };
            match record.clone() {
                Record::Input(input) => push(EventKind::accepted(input)),
                Record::Request { turn: sent, .. } => turn = sent,
                Record::Response { response, cost } => {
                    push(EventKind::TurnFinished {
                        turn,
                        text: Part::join(&response.parts),
                        usage: response.usage,
                        cost,
                    });
                    Part::calls(&response.parts)
                        .map(EventKind::started)
                        .for_each(push);
                }
                Record::Result { call, outcome, .. } => {
                    push(EventKind::CallFinished { call, outcome })
                }
                Record::Discarded { usage, cost } => {
                    push(EventKind::SummaryRejected { usage, cost })
                }
                Record::Subagent(Subagent {
                    call,
                    name,
                    session,
                    model,
                    ..
                }) => push(EventKind::SubagentStarted {
                    call,
                    name,
                    session,
                    model,
                    depth: self.depth() + 1,
                }),
                Record::Delegated { call, usage, cost } => {
                    push(EventKind::SubagentSpent { call, usage, cost })
                }
                Record::Prefix { .. }
                | Record::Aborted { .. }
                | Record::Notice { .. }
                | Record::Instructions { .. }
                | Record::Cleared { .. }
                | Record::Mode(_)
                | Record::Checkpoint(_)
                | Record::Merge(_)
                | Record::Rewind(_) => {}
            }
        }
        events
    }

    /// What fills the context window now, the largest share first.
    pub fn context(&self) -> Vec<TokenShare> {
        tokens::standing(&Timeline::of(&self.entries).history())
    }

    /// Tokens and cost for each turn, and when each call ran.
    pub fn stats(&self) -> Stats {
        let of_child = |(link, child): (&Subagent, Self)| SubagentStats {
            root_call: link.root_call().into(),
            call: link.call.clone(),
            name: link.name.clone(),
            stats: child.stats(),
            session: child.id,
        };
        Stats {
            subagents: self.subagents().map(of_child).collect(),
            ..Stats::of(&self.entries)
        }
    }
}
