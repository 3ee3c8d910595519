//! Applies hunks to one file.

use common::marks::Copied;
use tidecell_sdk::{Result, anyhow, ensure};

use super::parse::Hunk;
use super::place::{Cursor, Places, Wanted};
use crate::document::Document;
use crate::edit::{difference, splice};
use crate::haystack::Haystack;

/// Gives a sentence for each hunk whose `@@` line left it several places.
pub fn update(document: &mut Document, path: &str, hunks: &[Hunk]) -> Result<String> {
    // Every line then has an ending, and the file gets back its lack of one afterwards.
    let lacks_ending = document.body.last().is_some_and(|byte| *byte != b'\n');
    if lacks_ending {
        document.body = splice(
            &document.body,
            [(document.body.len()..document.body.len(), "\n")],
        );
    }
    let haystack = Haystack::new(&document.body);
    let marks_of = |hunk: &Hunk| Copied::new(&side(lines_of(hunk), '+'), haystack.text.as_bytes());
    let wanted = |hunk| Wanted {
        hunk,
        old: marks_of(hunk).restore(&side(lines_of(hunk), '+')),
    };
    let (starts, notes) = place_all(
        &haystack,
        path,
        &hunks.iter().map(wanted).collect::<Vec<_>>(),
    )?;
    let mut changes = Vec::new();
    for (hunk, mut position) in hunks.iter().zip(starts) {
        let copied = marks_of(hunk);
        let is_change = |(sign, _): &(char, &str)| matches!(sign, '-' | '+');
        for run in lines_of(hunk).chunk_by(|a, b| is_change(a) == is_change(b)) {
            let old = copied.restore(&side(run, '+'));
            let new = copied.restore(&side(run, '-'));
            if old != new {
                let (changed, replacement) = difference(&old, &new);
                document.check_can_hold(replacement, path)?;
                changes.push((
                    haystack.original(position + changed.start..position + changed.end),
                    replacement.to_owned(),
                ));
            }
            position += old.len();
        }
    }
    ensure!(!changes.is_empty(), "the patch changes nothing in {path}.");
    document.body = splice(
        &document.body,
        changes.iter().map(|(span, new)| (span.clone(), &**new)),
    );
    if lacks_ending && document.body.pop_if(|byte| *byte == b'\n').is_some() {
        document.body.pop_if(|byte| *byte == b'\r');
    }
    Ok(notes)
}

/// Where each hunk starts, and what the model should know of that.
fn place_all(haystack: &Haystack, path: &str, hunks: &[Wanted]) -> Result<(Vec<usize>, String)> {
    let places = Places::new(&haystack.text);
    let mut cursor = Cursor::default();
    let mut starts = Vec::new();
    let mut notes = String::new();
    for (index, wanted) in hunks.iter().enumerate() {
        let start = places.first(cursor, wanted).map_err(|missing| {
            anyhow!(
                "{path} lacks the lines of a hunk, or has them before the hunk above, or its `@@` \
                 fits several. {}",
                haystack.nearest(&missing)
            )
        })?;
        if let Some(rival) = places.rival(cursor, start, &hunks[index..]) {
            let line = haystack.line(start);
            let other = haystack.line(rival);
            ensure!(
                !wanted.hunk.anchors.is_empty(),
                "a hunk fits several places in {path}, such as lines {line} and {other}. Add lines \
                 of context, or an `@@` line, to pick one."
            );
            notes += &format!(
                " A hunk went to line {line}, the first of several places after its `@@`."
            );
        }
        cursor = cursor.after(start, wanted);
        starts.push(start);
    }
    Ok((starts, notes))
}

/// Without the blank lines at its end.
fn lines_of<'a>(hunk: &'a Hunk) -> &'a [(char, &'a str)] {
    let last = hunk.lines.iter().rposition(|(sign, _)| *sign != '\n');
    &hunk.lines[..last.map_or(0, |last| last + 1)]
}

/// The text of all lines but those with the sign `other`.
fn side(lines: &[(char, &str)], other: char) -> String {
    lines
        .iter()
        .filter(|(sign, _)| *sign != other)
        .flat_map(|(_, text)| [text, "\n"])
        .collect()
}
