//! How a change to a file looks.

use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use tidecell_runtime::text::visible;
use tidecell_runtime::{FileChange, Hunk};
use unicode_width::UnicodeWidthChar;

use super::screen::Lines;
use crate::changes;

/// At most `most` rows. A long line is broken and never cut, and every control character has a
/// mark.
pub fn render(change: &FileChange, title: Option<&str>, width: usize, most: usize) -> Lines {
    let mut lines = Lines::new();
    let size = changes::size(change);
    if let Some(name) = title {
        lines.push(Line::from(vec![
            format!("  {} {name}", changes::letter(change.kind)).bold(),
            format!(" {size}").dim(),
        ]));
    } else if change.hunks.is_empty() {
        lines.push(
            Line::from(format!(
                "  {}",
                if size.is_empty() {
                    "no line has changed"
                } else {
                    &size
                }
            ))
            .dim(),
        );
    }
    let last = change.hunks.last().map_or(0, |hunk| {
        hunk.old_start.max(hunk.new_start) + hunk.lines.len()
    });
    let digits = last.to_string().len();
    let mut left: usize = change.hunks.iter().map(|hunk| hunk.lines.len()).sum();
    for (place, hunk) in change.hunks.iter().enumerate() {
        if place > 0 {
            lines.push(Line::from(format!("  {:>digits$}", "⋮")).dim());
        }
        for (number, line) in numbered(hunk) {
            let rows = rows(number, line, change, digits, width);
            if lines.len() + rows.len() > most {
                lines.push(Line::from(format!("  … {left} more lines (ctrl+g)")).dim());
                return lines;
            }
            lines.extend(rows);
            left -= 1;
        }
    }
    lines
}

/// A removed line has the number that it had, and any other the one that it has.
fn numbered(hunk: &Hunk) -> impl Iterator<Item = (usize, &str)> {
    let mut old = hunk.old_start;
    let mut new = hunk.new_start;
    hunk.lines.iter().map(move |line| {
        let number = if line.starts_with('-') { old } else { new };
        old += usize::from(!line.starts_with('+'));
        new += usize::from(!line.starts_with('-'));
        (number, &**line)
    })
}

fn rows(number: usize, line: &str, change: &FileChange, digits: usize, width: usize) -> Lines {
    let (sign, text) = line.split_at_checked(1).unwrap_or((" ", line));
    let style = match sign {
        "+" => Style::new().green(),
        "-" => Style::new().red(),
        _ => Style::new().dim(),
    };
    // Or a line that only gains or loses its ending would look the same twice.
    let is_like_first = |first: &String| first.ends_with("\r\n") == text.ends_with("\r\n");
    let ending = match change.hunks.first().and_then(|hunk| hunk.lines.first()) {
        _ if sign != " " && !text.ends_with('\n') && change.added > 0 && change.removed > 0 => {
            " (no newline)"
        }
        Some(first) if text.ends_with("\r\n") && !is_like_first(first) => " (CRLF)",
        Some(first) if text.ends_with('\n') && !is_like_first(first) => " (LF)",
        _ => "",
    };
    let text = visible(text).trim_end_matches('\n').replace('\t', "    ") + ending;
    let room = width.saturating_sub(digits + 5).max(2);
    let mut pieces = vec![String::new()];
    let mut used = 0;
    for character in text.chars() {
        let needed = character.width().unwrap_or(0);
        if used + needed > room {
            pieces.push(String::new());
            used = 0;
        }
        used += needed;
        if let Some(piece) = pieces.last_mut() {
            piece.push(character);
        }
    }
    let row = |(place, piece): (usize, String)| {
        let number = if place == 0 {
            number.to_string()
        } else {
            String::new()
        };
        Line::from(vec![
            format!("  {number:>digits$} ").dim(),
            Span::styled(format!("{sign} {piece}"), style),
        ])
    };
    pieces.into_iter().enumerate().map(row).collect()
}
