//! Replaces text in a file, leaving every other byte as it was.

use std::ops::Range;

use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Result, bail, ensure};

use crate::document::{Document, decode_line, ending_near, lines, with_endings_of};

/// How many places an error lists, and how many lines it quotes.
const HINTS: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    path: String,
    /// Must occur once, unless `all`
    old: String,
    new: String,
    all: Option<bool>,
}

pub fn run(Args { path, old, new, all }: Args) -> Result<String> {
    ensure!(!old.is_empty(), "`old` is empty. Give the text to replace, or use `write`.");
    ensure!(old != new, "`old` and `new` are the same, so nothing would change.");
    let mut document = Document::open(&path)?;
    let body = &document.body;
    let haystack = Haystack::new(body);
    let needle = old.replace("\r\n", "\n");

    // A file with stray bytes is mostly UTF-8, so that spelling is tried first.
    let mut needle_bytes = needle.as_bytes().into();
    let mut replacement = document.encode(&new);
    if memmem::find(&haystack.text, needle.as_bytes()).is_none() {
        needle_bytes = document.encode(&needle).unwrap_or(needle_bytes);
    } else if !needle.is_ascii() {
        replacement = Some(new.as_bytes().into());
    }
    let starts = haystack.find(&needle_bytes, all == Some(true));
    let Some(&first) = starts.first() else {
        bail!("`old` is not in {path}. {}", nearest(body, &needle));
    };
    if starts.len() > 1 && all != Some(true) {
        let places: Vec<_> = starts.iter().take(HINTS).map(|&at| haystack.line(at).to_string()).collect();
        bail!(
            "`old` occurs {} times in {path}, at lines {}. Add surrounding text to pick one, or set `all`.",
            starts.len(),
            places.join(", ")
        );
    }
    let replacement = replacement
        .with_context(|| format!("{path} is not UTF-8, and its encoding lacks a character of `new`. Use an escape."))?;

    let mut edited = Vec::with_capacity(body.len());
    let mut copied = 0;
    for &start in &starts {
        let span = haystack.original(start..start + needle_bytes.len());
        edited.extend(&body[copied..span.start]);
        let ending = if new.contains('\n') { ending_near(body, span.start) } else { None };
        // With the ending that follows, in case `new` keeps the last line and adds more.
        let follows = lines(&body[span.end..body.len().min(span.end + 2)]).next().filter(|(text, _)| text.is_empty());
        let replaced = &body[span.start..span.end + follows.map_or(0, |(_, ending)| ending.len())];
        edited.extend(with_endings_of(replaced, &replacement, ending.unwrap_or(b"\n")));
        copied = span.end;
    }
    edited.extend(&body[copied..]);
    let report = match starts.len() {
        1 => format!("Edited {path} at line {}.", haystack.line(first)),
        count => format!("Edited {path} in {count} places."),
    };
    document.body = edited;
    document.save(&path)?;
    Ok(report)
}

/// A file's text with CRLF folded to LF, which is how the model saw it.
struct Haystack {
    text: Vec<u8>,
    /// Where in `text` the newlines that lost a CR are.
    folded: Vec<usize>,
}

impl Haystack {
    fn new(body: &[u8]) -> Self {
        let mut text = Vec::with_capacity(body.len());
        let mut folded = Vec::new();
        let mut copied = 0;
        for at in memmem::find_iter(body, b"\r\n") {
            text.extend(&body[copied..at]);
            folded.push(text.len());
            copied = at + 1;
        }
        text.extend(&body[copied..]);
        Self { text, folded }
    }

    /// Overlapping matches count unless all are to be replaced: they too make an edit ambiguous.
    fn find(&self, needle: &[u8], disjoint: bool) -> Vec<usize> {
        let finder = memmem::Finder::new(needle);
        let step = if disjoint { needle.len() } else { 1 };
        let next = |from: usize| finder.find(&self.text[from..]).map(|at| from + at);
        std::iter::successors(next(0), |&at| next(at + step)).collect()
    }

    fn original(&self, span: Range<usize>) -> Range<usize> {
        let unfold = |at: usize| at + self.folded.partition_point(|&newline| newline < at);
        unfold(span.start)..unfold(span.end)
    }

    fn line(&self, at: usize) -> usize {
        memchr::memchr_iter(b'\n', &self.text[..at]).count() + 1
    }
}

/// Quotes the place that shares the most lines with `old`, whitespace aside.
fn nearest(body: &[u8], old: &str) -> String {
    let wanted: Vec<_> = old.lines().take(HINTS).map(|line| line.trim().as_bytes()).collect();
    let file: Vec<_> = lines(body).map(|(text, _)| text).collect();
    let likeness = |start: usize| -> usize {
        let shared = |(line, wanted): (&&[u8], &&[u8])| {
            line.trim_ascii().iter().zip(*wanted).take_while(|(a, b)| a == b).count()
        };
        file[start..].iter().zip(&wanted).map(shared).sum()
    };
    let total: usize = wanted.iter().map(|line| line.len()).sum();
    match (0..file.len()).rev().max_by_key(|&start| likeness(start)) {
        Some(start) if likeness(start) * 3 > total => {
            let quote = |line: &&[u8]| decode_line(&line[..line.len().min(300)], line.len() > 300);
            let quoted: Vec<_> = file[start..].iter().take(wanted.len()).map(quote).collect();
            format!(
                "Copy it exactly, whitespace too. The nearest text is at line {}:\n{}",
                start + 1,
                quoted.join("\n")
            )
        }
        _ => "Read the file again and copy the text exactly.".into(),
    }
}
