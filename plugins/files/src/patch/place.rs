//! Finds where in a file each hunk belongs.

use memchr::memmem;

use super::parse::Hunk;

/// A hunk, with the lines that it expects to find.
pub struct Wanted<'a> {
    pub hunk: &'a Hunk<'a>,
    pub old: String,
}

/// How far the hunks so far have come.
#[derive(Clone, Copy, Default)]
pub struct Cursor<'a> {
    pub position: usize,
    /// The last anchors: several hunks in one function may each name it.
    passed: &'a [&'a str],
}

impl<'a> Cursor<'a> {
    pub fn after(self, start: usize, wanted: &Wanted<'a>) -> Self {
        let anchors = &wanted.hunk.anchors;
        Self {
            position: start + wanted.old.len(),
            passed: if anchors.is_empty() {
                self.passed
            } else {
                anchors
            },
        }
    }
}

pub struct Places<'a> {
    text: &'a str,
    /// With a newline before each line, whole lines are found in one search.
    padded: String,
}

impl<'a> Places<'a> {
    pub fn new(text: &'a str) -> Self {
        let padded = format!("\n{text}");
        Self { text, padded }
    }

    /// Where a hunk starts, from `cursor` on. Otherwise, the text that is not there.
    pub fn first(&self, cursor: Cursor, Wanted { hunk, old }: &Wanted) -> Result<usize, String> {
        let text = self.text;
        let mut position = cursor.position;
        let mut after_anchor = None;
        let is_same = |(own, other): &(&&str, &&str)| own == other;
        let repeated = hunk
            .anchors
            .iter()
            .zip(cursor.passed)
            .take_while(is_same)
            .count();
        for anchor in &hunk.anchors[repeated..] {
            // The hunk may repeat that line.
            position =
                find_anchor(text, after_anchor.unwrap_or(position), anchor).ok_or(*anchor)?;
            let line_end = text[position..].find('\n');
            after_anchor = Some(line_end.map_or(text.len(), |end| position + end + 1));
        }
        if old.is_empty() {
            let numbered = hunk.line_number.map(|number| self.after_lines(number));
            let place = numbered.filter(|at| *at >= position).or(after_anchor);
            return Ok(place.filter(|_| !hunk.is_at_end).unwrap_or(text.len()));
        }
        if let Some(at) = self
            .numbered(hunk)
            .filter(|at| *at >= position && text[*at..].starts_with(old))
        {
            return Ok(at);
        }
        let rest = &self.padded.as_bytes()[position..];
        let needle = format!("\n{old}");
        let found = if hunk.is_at_end {
            memmem::rfind(rest, needle.as_bytes())
        } else {
            memmem::find(rest, needle.as_bytes())
        };
        found.map(|at| position + at).ok_or_else(|| old.clone())
    }

    /// The next place after `start` for the first of `hunks`, if the others would fit after that too.
    pub fn rival<'h>(
        &self,
        cursor: Cursor<'h>,
        start: usize,
        hunks: &[Wanted<'h>],
    ) -> Option<usize> {
        let (wanted, later) = hunks.split_first()?;
        if wanted.old.is_empty()
            || wanted.hunk.is_at_end
            || self.numbered(wanted.hunk) == Some(start)
        {
            return None;
        }
        let needle = format!("\n{}", wanted.old);
        let rival =
            start + 1 + memmem::find(&self.padded.as_bytes()[start + 1..], needle.as_bytes())?;
        let mut cursor = cursor.after(rival, wanted);
        for wanted in later {
            cursor = cursor.after(self.first(cursor, wanted).ok()?, wanted);
        }
        Some(rival)
    }

    fn numbered(&self, hunk: &Hunk) -> Option<usize> {
        Some(self.after_lines(hunk.line_number?.saturating_sub(1)))
    }

    fn after_lines(&self, count: usize) -> usize {
        self.text
            .split_inclusive('\n')
            .take(count)
            .map(str::len)
            .sum()
    }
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
