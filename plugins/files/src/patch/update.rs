//! Applies hunks to one file.

use common::marks::Copied;
use memchr::memmem;
use tidecell_sdk::{Result, ensure};

use super::parse::Hunk;
use crate::document::Document;
use crate::edit::{LISTED, difference, splice};
use crate::haystack::Haystack;

/// Each is numbered by counting lines, so a file of like lines must not be gone through.
const MAX_PLACES: usize = 1_000;

pub fn update(document: &mut Document, path: &str, hunks: &[Hunk]) -> Result<()> {
    // Every line then has an ending, and the file gets back its lack of one afterwards.
    let lacks_ending = document.body.last().is_some_and(|byte| *byte != b'\n');
    if lacks_ending {
        document.body = splice(
            &document.body,
            [(document.body.len()..document.body.len(), "\n")],
        );
    }
    let haystack = Haystack::new(&document.body);
    // With a newline before each line, whole lines are found in one search.
    let padded = format!("\n{}", haystack.text);
    let mut changes = Vec::new();
    let mut position = 0;
    let mut passed: &[&str] = &[];
    for (index, hunk) in hunks.iter().enumerate() {
        let kept = hunk
            .lines
            .iter()
            .rposition(|(sign, _)| *sign != '\n')
            .map_or(0, |last| last + 1);
        let lines = &hunk.lines[..kept];
        let copied = Copied::new(&side(lines, '+'), haystack.text.as_bytes());
        let old = copied.restore(&side(lines, '+'));
        position =
            locate(&haystack.text, &padded, position, hunk, passed, &old).map_err(|wanted| {
                tidecell_sdk::anyhow!(
                    "{path} lacks the lines of a hunk, or has them before the hunk above, or its \
                     `@@` fits several. {}",
                    haystack.nearest(&wanted)
                )
            })?;
        let is_placed = !hunk.anchors.is_empty() || hunk.line_number.is_some() || hunk.is_at_end;
        if !is_placed && !old.is_empty() {
            let is_alike = |other: &&Hunk| side(&other.lines, '+') == side(&hunk.lines, '+');
            let alike = hunks[index..].iter().filter(is_alike).count();
            let lines = lines_of(&haystack, &padded, position, &old);
            ensure!(
                lines.len() <= alike,
                "a hunk fits several places in {path}, at lines {}. Add lines of context, or an \
                 `@@` line, to pick one.",
                lines[..lines.len().min(LISTED)].join(", ")
            );
        }
        if !hunk.anchors.is_empty() {
            passed = &hunk.anchors;
        }
        let is_change = |(sign, _): &(char, &str)| matches!(sign, '-' | '+');
        for run in lines.chunk_by(|a, b| is_change(a) == is_change(b)) {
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
    Ok(())
}

/// The numbers of the lines at which `old` starts, from `position` on.
fn lines_of(haystack: &Haystack, padded: &str, position: usize, old: &str) -> Vec<String> {
    let needle = format!("\n{old}");
    let finder = memmem::Finder::new(&needle);
    let next = |from: usize| Some(from + finder.find(&padded.as_bytes()[from..])?);
    let starts = std::iter::successors(next(position), |&at| next(at + 1));
    starts
        .take(MAX_PLACES)
        .map(|at| haystack.line(at).to_string())
        .collect()
}

/// The text of all lines but those with the sign `other`.
fn side(lines: &[(char, &str)], other: char) -> String {
    lines
        .iter()
        .filter(|(sign, _)| *sign != other)
        .flat_map(|(_, text)| [text, "\n"])
        .collect()
}

/// Where the lines `old` start, from `position` on. Otherwise, the text that is not there.
/// `passed` are the anchors of the hunk above: several hunks in one function may each name it.
fn locate(
    text: &str,
    padded: &str,
    mut position: usize,
    hunk: &Hunk,
    passed: &[&str],
    old: &str,
) -> Result<usize, String> {
    let mut after_anchor = None;
    let repeated = hunk
        .anchors
        .iter()
        .zip(passed)
        .take_while(|(own, other)| own == other)
        .count();
    for anchor in &hunk.anchors[repeated..] {
        // The hunk may repeat that line.
        position = find_anchor(text, after_anchor.unwrap_or(position), anchor).ok_or(*anchor)?;
        after_anchor = Some(
            text[position..]
                .find('\n')
                .map_or(text.len(), |end| position + end + 1),
        );
    }
    let after_lines = |count: usize| {
        text.split_inclusive('\n')
            .take(count)
            .map(str::len)
            .sum::<usize>()
    };
    if old.is_empty() {
        let numbered = hunk
            .line_number
            .map(after_lines)
            .filter(|at| *at >= position);
        return Ok(numbered
            .or(after_anchor)
            .filter(|_| !hunk.is_at_end)
            .unwrap_or(text.len()));
    }
    let numbered = hunk
        .line_number
        .map(|number| after_lines(number.saturating_sub(1)));
    if let Some(at) = numbered.filter(|at| *at >= position && text[*at..].starts_with(old)) {
        return Ok(at);
    }
    let rest = &padded.as_bytes()[position..];
    let needle = format!("\n{old}");
    let found = if hunk.is_at_end {
        memmem::rfind(rest, needle.as_bytes())
    } else {
        memmem::find(rest, needle.as_bytes())
    };
    found.map(|at| position + at).ok_or_else(|| old.into())
}

/// The start of the first line that is `anchor`, or else of the only line that holds it.
fn find_anchor(text: &str, from: usize, anchor: &str) -> Option<usize> {
    let mut partial = Vec::new();
    let mut start = from;
    for line in text[from..].split_inclusive('\n') {
        if line.trim() == anchor {
            return Some(start);
        }
        if line.contains(anchor) {
            partial.push(start);
        }
        start += line.len();
    }
    partial.pop().filter(|_| partial.is_empty())
}
