//! Replaces text in a file, leaving every other byte as it was.

use std::ops::Range;

use common::lines::{ending_near, lines, with_endings_of};
use common::marks::Copied;
use common::paths;
use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Result, bail, ensure};

use crate::document::Document;
use crate::haystack::Haystack;

/// How many places an error lists.
const LISTED: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    path: String,
    /// Must occur once, unless `all`
    old: Option<String>,
    new: Option<String>,
    all: Option<bool>,
    /// Several at once, in order; all or none
    edits: Option<Vec<Replacement>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Replacement {
    old: String,
    new: String,
    all: Option<bool>,
}

pub fn run(args: Args) -> Result<String> {
    let path = paths::expand(&args.path);
    let replacements = replacements(args)?;
    Document::change(&path, |document| {
        let mut places = Vec::new();
        for (number, replacement) in (1..).zip(&replacements) {
            let place = edit(document, &path, replacement);
            places.push(match replacements.len() {
                1 => place?,
                count => place
                    .with_context(|| format!("Nothing was changed. Edit {number} of {count}"))?,
            });
        }
        let note = if document.is_utf8() {
            ""
        } else {
            " It is not UTF-8; its other bytes are unchanged."
        };
        Ok(format!("Edited {path} {}.{note}", places.join(", ")))
    })
}

fn replacements(args: Args) -> Result<Vec<Replacement>> {
    let mut replacements = args.edits.unwrap_or_default();
    let all = args.all;
    match (args.old, args.new) {
        (Some(old), Some(new)) if replacements.is_empty() || old != new => {
            replacements.insert(0, Replacement { old, new, all })
        }
        // Some models fill in every argument, with an empty text for those that they do not mean.
        (old, new) if !replacements.is_empty() && old.iter().chain(&new).all(String::is_empty) => {
            ensure!(
                all != Some(true),
                "set `all` in each of the `edits` that needs it."
            )
        }
        _ => bail!("give both `old` and `new`, or a list of such pairs in `edits`."),
    }
    Ok(replacements)
}

/// Says where it has changed the document.
fn edit(document: &mut Document, path: &str, replacement: &Replacement) -> Result<String> {
    let Replacement { old, new, all } = replacement;
    let all = *all == Some(true);
    ensure!(
        !old.is_empty(),
        "`old` is empty. Give the text to replace, or use `write`."
    );
    ensure!(
        old != new,
        "`old` and `new` are the same, so nothing would change."
    );
    let haystack = Haystack::new(&document.body);
    let fold = |text: &str| {
        let text = text.replace("\r\n", "\n");
        if document.has_cr_endings {
            text.replace('\r', "\n")
        } else {
            text
        }
    };
    let copied = Copied::new(old, haystack.text.as_bytes());
    let old = copied.restore(&fold(old));
    let new = copied.restore(&fold(new));
    let starts: Vec<_> = if all {
        memmem::find_iter(haystack.text.as_bytes(), &old).collect()
    } else {
        only_place(&haystack, &old, path)?
    };
    let Some(&first) = starts.first() else {
        bail!("`old` is not in {path}. {}", haystack.nearest(&old));
    };

    let (changed, replacement) = difference(&old, &new);
    document.check_can_hold(replacement, path)?;
    let is_utf8 = document.is_utf8();
    let mut spans = Vec::with_capacity(starts.len());
    for start in &starts {
        let span = haystack.original(start + changed.start..start + changed.end);
        // In Shift_JIS and the like, the second half of a character can look like ASCII.
        let may_split = !is_utf8
            && document.body[..span.start]
                .last()
                .is_some_and(|byte| !byte.is_ascii());
        if all && may_split {
            bail!(
                "{path} is not UTF-8, and the match at line {} may be half of a character. Edit \
                 each place alone.",
                haystack.line(*start)
            );
        }
        spans.push((span, replacement));
    }
    document.body = splice(&document.body, spans);
    Ok(match starts.len() {
        1 => format!("at line {}", haystack.line(first)),
        count => format!("in {count} places"),
    })
}

/// Overlapping matches count: they too make an edit ambiguous.
fn only_place(haystack: &Haystack, old: &str, path: &str) -> Result<Vec<usize>> {
    let finder = memmem::Finder::new(old);
    let next = |from: usize| {
        finder
            .find(&haystack.text.as_bytes()[from..])
            .map(|at| from + at)
    };
    let starts: Vec<_> = std::iter::successors(next(0), |&at| next(at + 1))
        .take(LISTED)
        .collect();
    if starts.len() > 1 {
        let count = finder
            .find_iter(haystack.text.as_bytes())
            .count()
            .max(starts.len());
        let places: Vec<_> = starts
            .iter()
            .map(|&at| haystack.line(at).to_string())
            .collect();
        bail!(
            "`old` occurs {count} times in {path}, at lines {}. Add surrounding text to pick one, \
             or set `all`.",
            places.join(", ")
        );
    }
    Ok(starts)
}

/// The part of `old` that changes, and what takes its place. What is only quoted keeps its bytes.
pub fn difference<'a>(old: &str, new: &'a str) -> (Range<usize>, &'a str) {
    let same = |(a, b): (char, char)| (a == b).then_some(a.len_utf8());
    let head: usize = old.chars().zip(new.chars()).map_while(same).sum();
    let tail: usize = old[head..]
        .chars()
        .rev()
        .zip(new[head..].chars().rev())
        .map_while(same)
        .sum();
    (head..old.len() - tail, &new[head..new.len() - tail])
}

/// `body` with each span replaced, in the line endings of its place. The spans are in order.
pub fn splice<'a>(
    body: &[u8],
    changes: impl IntoIterator<Item = (Range<usize>, &'a str)>,
) -> Vec<u8> {
    let mut edited = Vec::with_capacity(body.len());
    let mut copied = 0;
    // Looked up once for each line, however many changes it has.
    let mut line_end = None;
    let mut ending = &b"\n"[..];
    for (span, new) in changes {
        edited.extend(&body[copied..span.start]);
        copied = span.end;
        if line_end.is_none_or(|end| end < span.start) {
            line_end = Some(
                memchr::memchr(b'\n', &body[span.start..]).map_or(body.len(), |at| span.start + at),
            );
            ending = ending_near(body, span.start).unwrap_or(b"\n");
        }
        // With the ending that follows, in case `new` keeps the last line and adds more.
        let follows = lines(&body[span.end..body.len().min(span.end + 2)])
            .next()
            .filter(|(text, _)| text.is_empty());
        let replaced = &body[span.start..span.end + follows.map_or(0, |(_, ending)| ending.len())];
        edited.extend(with_endings_of(replaced, new.as_bytes(), ending));
    }
    edited.extend(&body[copied..]);
    edited
}
