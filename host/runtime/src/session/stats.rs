//! Where a session's tokens and time went.

use std::collections::HashMap;

use serde::Serialize;
use tidecell_agent::{Compaction, Entry, History, Record};
use tidecell_core::event::{Part, Status, Time, Usage};

use super::timeline::Timeline;
use super::tokens::{ClearingStats, TokenCounter, TokenShare};

/// A session's turns and calls, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The requests that were answered.
    pub turns: Vec<TurnStats>,
    /// The calls that the model made.
    pub calls: Vec<CallStats>,
    /// The tokens of all turns and compactions, the subagents' too.
    pub usage: Usage,
    /// In US dollars, unless a price was unknown.
    pub cost: Option<f64>,
    /// What the input of the turns was made of, the largest share first.
    pub shares: Vec<TokenShare>,
    /// What clearing old results saved.
    pub clearing: ClearingStats,
    /// The subagents that it started.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subagents: Vec<SubagentStats>,
}

/// One subagent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SubagentStats {
    /// The model's own call that led to it: `call` itself, or the script that made that.
    pub root_call: String,
    /// The call that started it.
    pub call: String,
    /// What the user saw it called.
    pub name: String,
    /// The id of its own session.
    pub session: String,
    /// That session's figures.
    #[serde(flatten)]
    pub stats: Stats,
}

/// One request and its response.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TurnStats {
    /// The turn's number, or `None` for a summary or a discarded response.
    pub turn: Option<u32>,
    /// When the request was sent.
    pub started: Time,
    /// When the response was complete.
    pub finished: Time,
    /// Its tokens.
    pub usage: Usage,
    /// In US dollars, if the price was known.
    pub cost: Option<f64>,
}

/// One call.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CallStats {
    /// Its id.
    pub call: String,
    /// Its tool.
    pub tool: String,
    /// Its command, path or the like.
    pub subject: String,
    /// The turn that made it.
    pub turn: u32,
    /// When it left the queue.
    pub started: Time,
    /// When it ended, if it has.
    pub finished: Option<Time>,
    /// How it ended, if it has.
    pub status: Option<Status>,
}

impl Stats {
    pub(super) fn of(entries: &[Entry]) -> Self {
        let mut stats = Self::default();
        let mut history = History::default();
        let mut places = HashMap::new();
        let mut turn = 0;
        let mut sent = Time::default();
        let mut counter = TokenCounter::default();
        for (place, entry) in entries.iter().enumerate() {
            let time = entry.time;
            let record = &entry.record;
            match record {
                Record::Rewind(_) => history = Timeline::of(&entries[..=place]).history(),
                _ => history.apply(record),
            }
            counter.follow(record, &history);
            match record {
                Record::Request { turn: number, .. } => {
                    turn = *number;
                    sent = time;
                }
                Record::Response { response, cost } => {
                    stats.turns.push(TurnStats {
                        turn: Some(turn),
                        started: sent,
                        finished: time,
                        usage: response.usage,
                        cost: *cost,
                    });
                    for call in Part::calls(&response.parts) {
                        places.insert(&call.id, stats.calls.len());
                        stats.calls.push(CallStats {
                            call: call.id.clone(),
                            tool: call.tool.clone(),
                            subject: call.subject(80),
                            turn,
                            started: time,
                            finished: None,
                            status: None,
                        });
                    }
                }
                &Record::Prefix {
                    compaction: Some(Compaction { usage, cost, .. }),
                    ..
                }
                | &Record::Discarded { usage, cost } => {
                    stats.turns.push(TurnStats {
                        turn: None,
                        started: time,
                        finished: time,
                        usage,
                        cost,
                    });
                }
                Record::Result {
                    call,
                    started,
                    outcome,
                } => {
                    if let Some(call) = places
                        .get(call)
                        .and_then(|&place| stats.calls.get_mut(place))
                    {
                        call.started = started.unwrap_or(call.started);
                        call.finished = Some(time);
                        call.status = Some(outcome.status);
                    }
                }
                _ => {}
            }
        }
        let (shares, clearing) = counter.finish();
        Self {
            usage: history.usage,
            cost: history.cost(),
            shares,
            clearing,
            ..stats
        }
    }
}
