//! Finds in a file what a model quotes from it.

use std::ops::Range;

use common::{marks, similar};
use memchr::memmem;

/// How many lines of a miss are compared, and how much of the file a hint quotes.
const HINT_LINES: usize = 10;
const HINT_BYTES: usize = 2_000;

/// A file's text as the model saw it: CRLF is LF, and what is not UTF-8 is U+FFFD.
pub struct Haystack {
    pub text: String,
    /// After each such place: the position in `text`, and the one in the file.
    shifts: Vec<(usize, usize)>,
}

impl Haystack {
    pub fn new(body: &[u8]) -> Self {
        let mut text = String::with_capacity(body.len());
        let mut shifts = vec![(0, 0)];
        let mut read = 0;
        for chunk in body.utf8_chunks() {
            let valid = chunk.valid();
            let mut copied = 0;
            for at in memmem::find_iter(valid.as_bytes(), b"\r\n") {
                text.push_str(&valid[copied..at]);
                text.push('\n');
                copied = at + 2;
                shifts.push((text.len(), read + copied));
            }
            text.push_str(&valid[copied..]);
            read += valid.len() + chunk.invalid().len();
            if !chunk.invalid().is_empty() {
                text.push('\u{fffd}');
                shifts.push((text.len(), read));
            }
        }
        Self { text, shifts }
    }

    /// Where a part of `text` is in the file.
    pub fn original(&self, span: Range<usize>) -> Range<usize> {
        let in_file = |at: usize| {
            let (in_text, in_file) =
                self.shifts[self.shifts.partition_point(|&(after, _)| after <= at) - 1];
            in_file + (at - in_text)
        };
        in_file(span.start)..in_file(span.end)
    }

    pub fn line(&self, at: usize) -> usize {
        memchr::memchr_iter(b'\n', &self.text.as_bytes()[..at]).count() + 1
    }

    /// Quotes the text that was probably meant by `wanted`, which is not there.
    pub fn nearest(&self, wanted: &str) -> String {
        let Some(span) = similar::find(&self.text, wanted).or_else(|| self.most_alike(wanted))
        else {
            return "Read the file again and copy the text exactly.".into();
        };
        // Whole lines, unless they are long.
        let line_start = self.text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = self.text[span.end..]
            .find('\n')
            .map_or(self.text.len(), |at| span.end + at);
        let start = self
            .text
            .ceil_char_boundary(line_start.max(span.start.saturating_sub(200)));
        let end = self
            .text
            .floor_char_boundary(line_end.min(span.end + 200).min(start + HINT_BYTES));
        let quoted = marks::show(&self.text.as_bytes()[start..end]);
        let mut odd: Vec<_> = quoted
            .chars()
            .filter(|c| !c.is_ascii() && similar::fold(&c.to_string()).is_empty())
            .collect();
        odd.sort_unstable();
        odd.dedup();
        let odd: String = odd
            .iter()
            .map(|c| format!(" It has the blank {}.", c.escape_unicode()))
            .collect();
        format!(
            "Copy it exactly, whitespace too.{odd} The nearest text is at line {}:\n{quoted}",
            self.line(start)
        )
    }

    /// The lines whose beginnings share the most with those of `wanted`.
    fn most_alike(&self, wanted: &str) -> Option<Range<usize>> {
        let wanted: Vec<_> = wanted.lines().take(HINT_LINES).map(str::trim).collect();
        let mut window = std::collections::VecDeque::new();
        let mut offset = 0;
        let mut best = (
            wanted.iter().map(|line| line.len()).sum::<usize>() / 3,
            None,
        );
        for line in self
            .text
            .split_inclusive('\n')
            .chain(std::iter::repeat_n("", wanted.len()))
        {
            window.push_back((offset, line.trim()));
            offset += line.len();
            if window.len() < wanted.len() {
                continue;
            }
            let shared = |((_, line), wanted): (&(usize, &str), &&str)| {
                line.bytes()
                    .zip(wanted.bytes())
                    .take_while(|(a, b)| a == b)
                    .count()
            };
            let likeness: usize = window.iter().zip(&wanted).map(shared).sum();
            let (start, _) = window.pop_front()?;
            if likeness > best.0 {
                best = (
                    likeness,
                    Some(start..start + self.text[start..offset].trim_end().len()),
                );
            }
        }
        best.1
    }
}
