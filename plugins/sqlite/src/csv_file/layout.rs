//! Finds a CSV file's delimiter, its header and its rows, among what people put around them.

use std::collections::BTreeMap;

use csv::{Reader, ReaderBuilder, StringRecord};
use tidecell_sdk::{Context, Result, bail, ensure};

use super::CsvOptions;
use super::numbers::is_number;

/// Of two that fit as well, the first wins: a comma is the likeliest to be part of a value.
const DELIMITERS: [u8; 4] = [b'\t', b';', b'|', b','];
const TOTALS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];
const SAMPLE_ROWS: usize = 200;
const MAX_TITLE_ROWS: usize = 20;

pub struct Layout {
    pub delimiter: u8,
    pub names: Vec<String>,
    /// Where the rows start, in bytes.
    start: usize,
    pub guess: Option<String>,
}

/// One of the file's first records.
struct Sampled {
    cells: StringRecord,
    /// In bytes, without the line breaks around it.
    span: std::ops::Range<usize>,
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes())
}

fn sample(text: &str, delimiter: u8) -> Result<Vec<Sampled>> {
    let mut reader = reader(text, delimiter);
    let mut sampled = Vec::new();
    let mut cells = StringRecord::new();
    while sampled.len() < SAMPLE_ROWS && reader.read_record(&mut cells)? {
        let end = reader.position().byte() as usize;
        let span = start_of(&cells, text)..text[..end].trim_end_matches(['\r', '\n']).len();
        if filled(&cells) > 0 {
            sampled.push(Sampled {
                cells: cells.clone(),
                span,
            });
        }
    }
    Ok(sampled)
}

/// The reader counts the blank lines before a record as its own.
fn start_of(record: &StringRecord, text: &str) -> usize {
    let start = record
        .position()
        .map_or(0, |position| position.byte() as usize);
    text.len() - text[start..].trim_start_matches(['\r', '\n']).len()
}

fn line_breaks(text: &str) -> usize {
    text.matches('\n').count().max(text.matches('\r').count())
}

/// How many cells there are, without the empty ones at the end.
fn filled(cells: &StringRecord) -> usize {
    (0..cells.len())
        .rfind(|index| !cells[*index].trim_ascii().is_empty())
        .map_or(0, |index| index + 1)
}

/// The commonest of some widths, and how often it comes. The larger wins a tie.
fn commonest(widths: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = BTreeMap::new();
    for width in widths {
        *counts.entry(width).or_insert(0) += 1;
    }
    counts
        .into_iter()
        .max_by_key(|(_, count)| *count)
        .unwrap_or_default()
}

fn find_delimiter(text: &str) -> Result<u8> {
    // Excel reads such a line, and some programs write it.
    if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = text.as_bytes() {
        return Ok(*delimiter);
    }
    let mut best = (b',', 0);
    for delimiter in DELIMITERS {
        let rows = sample(text, delimiter)?;
        let widths: Vec<_> = rows.iter().map(|row| row.cells.len()).collect();
        // Titles come before the table, and notes after it.
        let first = widths
            .iter()
            .take(MAX_TITLE_ROWS)
            .position(|width| *width > 1);
        let last = widths.iter().rposition(|width| *width > 1);
        let table = first
            .zip(last)
            .map_or(&[][..], |(first, last)| &widths[first..=last]);
        let split = table.iter().copied().filter(|width| *width > 1);
        let is_usual =
            first == Some(0) || (table.len() > 1 && split.clone().count() * 10 >= table.len() * 9);
        let (_, count) = commonest(split);
        if is_usual && count > best.1 {
            best = (delimiter, count);
        }
    }
    Ok(best.0)
}

/// The first row that is as wide as the rows usually are, unless that stands apart as a title does.
fn find_header(rows: &[Sampled], text: &str) -> usize {
    let widths = rows.iter().map(|row| filled(&row.cells));
    let (usual, _) = commonest(widths.filter(|width| *width > 1));
    let stands_apart = |index: usize| match rows.get(index..index + 2) {
        Some([row, next]) => line_breaks(&text[row.span.end..next.span.start]) > 1,
        _ => false,
    };
    let is_header = |index: &usize| {
        let cells = &rows[*index].cells;
        let is_comment = cells[0].starts_with("# ") || cells[0].starts_with("sep=");
        let is_above_data = rows
            .get(index + 1)
            .is_some_and(|next| next.cells.iter().any(is_number));
        // A table's last columns may have no names.
        let is_wide =
            filled(cells) >= usual || (cells.len() >= usual && filled(cells) > 1 && is_above_data);
        let is_title = stands_apart(*index) && !stands_apart(index + 1) && !is_above_data;
        is_wide && !is_comment && !is_title
    };
    (0..rows.len().min(MAX_TITLE_ROWS))
        .find(is_header)
        .unwrap_or(0)
}

impl Layout {
    pub fn find(text: &str, options: &CsvOptions) -> Result<Self> {
        let delimiter = match options.delimiter {
            Some(given) => Some(given)
                .filter(char::is_ascii)
                .context("`delimiter` must be ASCII")? as u8,
            None => find_delimiter(text)?,
        };
        let rows = sample(text, delimiter)?;
        ensure!(!rows.is_empty(), "it is empty");
        let line_of = |row: &Sampled| line_breaks(&text[..row.span.start]) as u64 + 1;
        let index = match options.header_line {
            Some(line) => rows
                .iter()
                .position(|row| line_of(row) >= line)
                .context("`header_line` is too far down")?,
            None => find_header(&rows, text),
        };
        let first = &rows[index];
        let is_all_numbers = first.cells.iter().all(is_number);
        let has_header = options.header_line.map_or(!is_all_numbers, |line| line > 0);

        let widths = rows[index..].iter().map(|row| filled(&row.cells));
        let (usual, _) = commonest(widths.clone());
        let in_use = widths.max().unwrap_or_default().min(first.cells.len());
        let mut names: Vec<String> = Vec::new();
        if has_header {
            names.extend(first.cells.iter().map(|name| name.trim().into()));
        }
        names.resize(in_use.max(usual), String::new());

        let guess = match options.header_line {
            None if !has_header => Some("it has no header".into()),
            None if index > 0 => Some(format!("its header is on line {}", line_of(first))),
            _ => None,
        };
        Ok(Self {
            delimiter,
            names,
            start: if has_header {
                first.span.end
            } else {
                first.span.start
            },
            guess,
        })
    }

    /// Gives what a caller should know of the lines.
    pub fn for_each_row(
        &self,
        text: &str,
        mut visit: impl FnMut(&StringRecord) -> Result<()>,
    ) -> Result<Vec<String>> {
        let body = text[self.start..].trim_end_matches('\x1a');
        let line_at = |start: usize| line_breaks(&text[..self.start + start]) + 1;
        let width = self.names.len();
        let mut reader = reader(body, self.delimiter);
        let mut row = StringRecord::new();
        // Rows of one cell, which are notes if no fuller row follows them.
        let mut doubtful = Vec::new();
        let mut is_after_gap = false;
        let mut ends_in_total = false;
        let mut skipped = Vec::new();
        while reader.read_record(&mut row)? {
            let cells = filled(&row);
            if cells > width {
                bail!(
                    "line {} has {cells} fields, and the header has {width}. Quote the value that \
                     holds a delimiter, or give `csv.delimiter` or `csv.header_line`",
                    line_at(start_of(&row, body))
                );
            }
            let is_sentence = row.len() == 1 && row[0].trim().contains(' ');
            let is_note = cells == 1 && width > 1 && (is_sentence || is_after_gap);
            let is_open = reader.position().byte() as usize == body.len()
                && row
                    .iter()
                    .next_back()
                    .is_some_and(|cell| cell.contains(['\n', '\r']))
                && !body.trim_end().ends_with('"');
            ensure!(
                !is_open,
                "a quote on line {} is never closed",
                line_at(start_of(&row, body))
            );
            if cells == 0 {
                is_after_gap = true;
            } else if is_note {
                doubtful.push(row.clone());
            } else if self.is_header(&row) {
                skipped = vec![format!(
                    "the header is repeated on line {}",
                    line_at(start_of(&row, body))
                )];
            } else {
                is_after_gap = false;
                ends_in_total = TOTALS
                    .iter()
                    .any(|word| row[0].trim_ascii().eq_ignore_ascii_case(word));
                doubtful.drain(..).try_for_each(|short| visit(&short))?;
                visit(&row)?;
            }
        }
        if ends_in_total {
            skipped.push("its last row is a total, which a sum should leave out".into());
        }
        if let Some(note) = doubtful.first() {
            skipped.push(format!(
                "from line {} on it holds notes, not rows",
                line_at(start_of(note, body))
            ));
        }
        Ok(skipped)
    }

    /// As where two files have been joined.
    fn is_header(&self, row: &StringRecord) -> bool {
        let cells = row
            .iter()
            .map(|cell| cell.trim_start_matches('\u{feff}').trim_ascii());
        self.names.len() > 1 && cells.take(self.names.len()).eq(&self.names)
    }
}
