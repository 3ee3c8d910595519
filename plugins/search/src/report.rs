//! Writes what was found as grep does: `FILE:LINE:TEXT`, with `-` for a line of context.

use common::marks;
use tidecell_sdk::scan::{File, Finding, Found, Line, Query};

/// Small enough that the host passes the result to the model whole.
pub const MAX_BYTES: usize = 24_000;
/// A minified file would otherwise fill the result with one line.
pub const MAX_LINE_BYTES: usize = 300;

pub fn report(query: &Query, found: &Found) -> String {
    let mut text = String::new();
    for File { path, finding } in &found.files {
        let name = path.strip_prefix("./").unwrap_or(path);
        match finding {
            Finding::Link(target) => text += &format!("{name} -> {target}\n"),
            Finding::Skipped(why) => text += &format!("[{name} was skipped: {why}]\n"),
            Finding::Lines(lines) if lines.is_empty() || query.first_only => {
                text += &format!("{name}\n")
            }
            Finding::Lines(lines) => add_lines(&mut text, name, lines, query),
        }
        if text.len() > MAX_BYTES {
            break;
        }
    }
    if found.is_cut || text.len() > MAX_BYTES {
        text += "[stopped here; narrow the pattern, path or glob for the rest]";
    }
    if text.is_empty() {
        "No matches.".into()
    } else {
        text
    }
}

fn add_lines(text: &mut String, name: &str, lines: &[Line], query: &Query) {
    let mut next = None;
    for line in lines {
        if query.context > 0 && !text.is_empty() && next != Some(line.number) {
            *text += "--\n";
        }
        next = Some(line.number + 1);
        let separator = if line.is_match { ':' } else { '-' };
        let is_whole = line.text.len() < query.line_bytes as usize;
        *text += &format!(
            "{name}{separator}{}{separator}{}\n",
            line.number,
            shown(&line.text, is_whole)
        );
        if text.len() > MAX_BYTES {
            return;
        }
    }
}

/// As `read` shows the line, so that `edit` finds what is copied from here.
fn shown(bytes: &[u8], is_whole: bool) -> String {
    let bytes = if is_whole {
        bytes.trim_ascii_end()
    } else {
        bytes
    };
    let line = marks::show(&bytes[..bytes.len().min(MAX_LINE_BYTES + 4)]);
    let kept = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
    let cut = if kept.len() < line.len() {
        " […]"
    } else {
        ""
    };
    let is_invalid =
        str::from_utf8(bytes).is_err_and(|error| is_whole || error.error_len().is_some());
    format!(
        "{kept}{cut}{}",
        if is_invalid { " [not UTF-8]" } else { "" }
    )
}
