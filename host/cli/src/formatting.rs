//! How figures and states are written, the same in every front end.

use std::time::Duration;

use tidecell_runtime::{Status, Usage};

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn tokens(count: u64) -> String {
    match count {
        0..1_000 => count.to_string(),
        1_000..1_000_000 => format!("{:.1}k", count as f64 / 1e3),
        _ => format!("{:.2}M", count as f64 / 1e6),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", part as f64 * 100.0 / whole.max(1) as f64)
}

pub fn cost(dollars: Option<f64>) -> String {
    match dollars {
        None => "cost unknown".into(),
        Some(dollars) if dollars > 0.0 && dollars < 0.1 => format!("${dollars:.4}"),
        Some(dollars) => format!("${dollars:.2}"),
    }
}

pub fn usage(usage: Usage, dollars: Option<f64>) -> String {
    format!(
        "{} in ({} cached) · {} out · {}",
        tokens(usage.input),
        percent(usage.cached, usage.input),
        tokens(usage.output),
        cost(dollars)
    )
}

pub fn status_mark(status: Status) -> &'static str {
    match status {
        Status::Ok => "✓",
        Status::Denied => "⊘",
        Status::Cancelled | Status::Interrupted => "■",
        _ => "✗",
    }
}

/// Rows with their columns lined up.
pub fn table(rows: &[Vec<String>]) -> String {
    use unicode_width::UnicodeWidthStr;

    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| cell.width())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0))
        .map(width)
        .collect();
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell}{}  ", " ".repeat(width - cell.width())));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn token_reduction(before: u64, after: u64) -> String {
    format!("from {} to {} tokens", tokens(before), tokens(after))
}

pub fn grants(grants: &[tidecell_runtime::Grant]) -> String {
    let spelled: Vec<_> = grants.iter().map(ToString::to_string).collect();
    if spelled.is_empty() {
        "no grants".into()
    } else {
        spelled.join(" ")
    }
}

/// Keeps text from being read as Markdown. The fence is longer than any in it.
pub fn fenced(text: &str) -> String {
    let longest = text
        .split(|c| c != '`')
        .map(str::len)
        .max()
        .unwrap_or_default();
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", text.trim_end())
}
