//! `tidecell session stats`, as text.

use tidecell_runtime::text::one_line;
use tidecell_runtime::{CallStats, ClearingStats, Stats, SubagentStats, Time, Usage};

use crate::formatting;

const TIMELINE_COLUMNS: usize = 48;

pub fn describe(stats: &Stats) -> String {
    [turns(stats), shares(stats), timeline(stats)].join("\n\n")
}

fn turns(stats: &Stats) -> String {
    let header = [
        "turn",
        "input",
        "cached",
        "cache write",
        "output",
        "reasoning",
        "hits",
        "cost",
    ];
    let mut rows = vec![header.map(String::from).to_vec()];
    for turn in &stats.turns {
        let name = turn
            .turn
            .map_or("compact".into(), |number| number.to_string());
        rows.push(usage_row(name, turn.usage, turn.cost));
    }
    for child in &stats.subagents {
        rows.push(subagent_row("↳", child));
        for grandchild in &child.stats.subagents {
            rows.push(subagent_row("  of which", grandchild));
        }
    }
    rows.push(usage_row("total".into(), stats.usage, stats.cost));
    formatting::table(&rows)
}

fn subagent_row(prefix: &str, subagent: &SubagentStats) -> Vec<String> {
    let name = format!("{prefix} {} ({})", subagent.name, subagent.session);
    usage_row(name, subagent.stats.usage, subagent.stats.cost)
}

fn usage_row(name: String, usage: Usage, cost: Option<f64>) -> Vec<String> {
    vec![
        name,
        usage.input.to_string(),
        usage.cached.to_string(),
        usage.cache_write.to_string(),
        usage.output.to_string(),
        usage.reasoning.to_string(),
        formatting::percent(usage.cached, usage.input),
        cost.map_or("unknown".into(), |_| formatting::cost(cost)),
    ]
}

fn shares(stats: &Stats) -> String {
    let total: u64 = stats.shares.iter().map(|share| share.tokens).sum();
    let mut rows = vec![
        ["input, estimated", "tokens", "share"]
            .map(String::from)
            .into(),
    ];
    for share in stats.shares.iter().filter(|share| share.tokens > 0) {
        rows.push(vec![
            one_line(&share.kind, 40),
            share.tokens.to_string(),
            formatting::percent(share.tokens, total),
        ]);
    }
    let ClearingStats { count, saved, .. } = stats.clearing;
    if count == 0 {
        return formatting::table(&rows);
    }
    let part = formatting::percent(saved, total + saved);
    format!(
        "{}\nClearings: {count}, which saved {saved} tokens, or {part} of the input.",
        formatting::table(&rows)
    )
}

fn timeline(stats: &Stats) -> String {
    let model: Vec<_> = stats
        .turns
        .iter()
        .map(|turn| (turn.started, turn.finished))
        .collect();
    let Some(&(start, _)) = model.first() else {
        return String::new();
    };
    let end = model
        .iter()
        .map(|span| span.1)
        .chain(stats.calls.iter().filter_map(|call| call.finished))
        .max()
        .unwrap_or(start);
    let column = |time: Time| {
        let share = time.since(start).as_secs_f64() / end.since(start).as_secs_f64().max(1e-3);
        ((share * TIMELINE_COLUMNS as f64) as usize).min(TIMELINE_COLUMNS - 1)
    };
    let bar = |spans: &[(Time, Time)]| -> String {
        let is_busy = |at| {
            spans
                .iter()
                .any(|&(from, to)| (column(from)..=column(to)).contains(&at))
        };
        (0..TIMELINE_COLUMNS)
            .map(|at| if is_busy(at) { '█' } else { '·' })
            .collect()
    };
    let mut rows = vec![
        vec![
            "timeline".into(),
            String::new(),
            formatting::duration(end.since(start)),
        ],
        vec!["model".into(), bar(&model)],
    ];
    for (depth, call) in calls_in_order(stats, 0) {
        let ended = call.finished.unwrap_or(end);
        let label = "↳ ".repeat(depth) + &one_line(&format!("{} {}", call.tool, call.subject), 32);
        let status = call
            .status
            .map_or("open".into(), |status| status.to_string());
        rows.push(vec![
            label,
            bar(&[(call.started, ended)]),
            formatting::duration(ended.since(call.started)),
            status,
        ]);
    }
    formatting::table(&rows)
}

/// Each with its depth. A subagent's calls follow the one that started it.
fn calls_in_order(stats: &Stats, depth: usize) -> Vec<(usize, &CallStats)> {
    let mut calls = Vec::new();
    for call in &stats.calls {
        calls.push((depth, call));
        for child in stats
            .subagents
            .iter()
            .filter(|child| child.root_call == call.call)
        {
            calls.extend(calls_in_order(&child.stats, depth + 1));
        }
    }
    calls
}
