//! The matching lines of one file, by ripgrep's crates.

use std::fs::File;
use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8};
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use regex_syntax::hir::{Hir, HirKind};
use tidecell_policy::Monitor;

/// A file of this size is read at once. Of a larger one, this much says how its lines end.
const HEAD_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 64 << 20;
const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_PATTERN_STEPS: usize = 8_192;
const MAX_REGEX_BYTES: usize = 32 << 20;
/// No deadline can stop a match, and at worst that takes the line's bytes times the pattern's
/// steps. This is some seconds' worth, so a large pattern takes only shorter lines.
const MAX_WORK: usize = 1 << 30;
/// About what a line takes beside its text and its path.
const LINE_OVERHEAD: usize = 4;

pub(crate) struct LineQuery {
    pub pattern: String,
    pub ignore_case: bool,
    pub context: usize,
    pub first_only: bool,
    pub line_bytes: usize,
}

pub(crate) struct Line {
    pub number: u64,
    pub is_match: bool,
    pub text: Vec<u8>,
}

impl Line {
    pub(super) fn size(&self, path: &str) -> usize {
        path.len() + self.text.len() + LINE_OVERHEAD
    }
}

/// Each thread has a clone.
#[derive(Clone)]
pub(super) struct LineFinder<'a> {
    query: &'a LineQuery,
    matcher: RegexMatcher,
    searcher: Searcher,
    head: Vec<u8>,
}

impl<'a> LineFinder<'a> {
    /// Fails with what is wrong with the pattern.
    pub fn new(query: &'a LineQuery) -> Result<Self, String> {
        let too_large =
            || format!("it has over {MAX_PATTERN_STEPS} steps, with its repeats spelled out");
        if query.pattern.len() > MAX_PATTERN_BYTES {
            return Err(too_large());
        }
        let parsed = regex_syntax::ParserBuilder::new()
            .utf8(false)
            .build()
            .parse(&query.pattern);
        let steps = steps(&parsed.map_err(|error| error.to_string())?).max(1);
        if steps > MAX_PATTERN_STEPS {
            return Err(too_large());
        }
        let mut regex = RegexMatcherBuilder::new();
        regex
            .multi_line(true)
            .crlf(true)
            .case_insensitive(query.ignore_case);
        regex
            .size_limit(MAX_REGEX_BYTES)
            .dfa_size_limit(MAX_REGEX_BYTES);
        let searcher = SearcherBuilder::new()
            .line_terminator(grep_matcher::LineTerminator::crlf())
            .heap_limit(Some(MAX_LINE_BYTES.min(MAX_WORK / steps)))
            .before_context(query.context)
            .after_context(query.context)
            .build();
        let matcher = regex
            .build(&query.pattern)
            .map_err(|error| error.to_string())?;
        Ok(Self {
            query,
            matcher,
            searcher,
            head: Vec::new(),
        })
    }

    /// It stops once the lines, each with `path`, take more than `room`. `None` for a binary file.
    pub fn find(
        &mut self,
        file: File,
        monitor: &Monitor,
        path: &str,
        room: usize,
    ) -> io::Result<Option<Vec<Line>>> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is no longer a file"));
        }
        let Self {
            query,
            matcher,
            searcher,
            head,
        } = self;
        // The kernel's own files claim to be empty.
        let is_short = (1..HEAD_BYTES as u64).contains(&metadata.len());
        head.clear();
        head.reserve(HEAD_BYTES);
        let head_bytes = if is_short {
            metadata.len()
        } else {
            HEAD_BYTES as u64
        };
        (&file).take(head_bytes).read_to_end(head)?;

        let mut sink = LineSink {
            query,
            lines: Vec::new(),
            path,
            room,
        };
        let is_utf16 = Encoding::for_bom(head).is_some_and(|(encoding, _)| encoding != UTF_8);
        if !is_utf16 && is_binary(head) {
            return Ok(None);
        }
        // As `read` judges it, so that both number the lines alike.
        let ends_with_cr = memchr::memchr(b'\n', head).is_none() && head.contains(&b'\r');
        if is_short && !ends_with_cr {
            searcher.search_slice(&*matcher, head, &mut sink)?;
        } else if is_utf16 {
            let bytes = encoding_rs_io::DecodeReaderBytes::new(head.chain(file));
            let text = LfReader::new(bytes, ends_with_cr, monitor);
            searcher.search_reader(&*matcher, text, &mut sink)?;
        } else {
            let text = LfReader::new(head.chain(file), ends_with_cr, monitor);
            searcher.search_reader(&*matcher, text, &mut sink)?;
        }
        Ok(Some(sink.lines))
    }
}

/// Source code may hold a few zero bytes, in a string. A binary format has many, or one in its
/// signature.
fn is_binary(head: &[u8]) -> bool {
    const SIGNATURE_BYTES: usize = 16;
    const MAX_STRAY_ZEROS: usize = 8;

    let Some(first) = memchr::memchr(0, head) else {
        return false;
    };
    first < SIGNATURE_BYTES
        || memchr::memchr_iter(0, head).nth(MAX_STRAY_ZEROS).is_some()
        || str::from_utf8(head).is_err_and(|error| error.error_len().is_some())
}

fn steps(regex: &Hir) -> usize {
    match regex.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => steps(&group.sub),
        HirKind::Repetition(repeat) => {
            steps(&repeat.sub).saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(steps).fold(0, usize::saturating_add)
        }
    }
}

/// A file's bytes with LF at the end of each line, for as long as the call runs.
struct LfReader<'a, R> {
    bytes: R,
    ends_with_cr: bool,
    monitor: &'a Monitor,
}

impl<'a, R> LfReader<'a, R> {
    fn new(bytes: R, ends_with_cr: bool, monitor: &'a Monitor) -> Self {
        Self {
            bytes,
            ends_with_cr,
            monitor,
        }
    }
}

impl<R: Read> Read for LfReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.monitor.check_running().map_err(io::Error::other)?;
        let length = self.bytes.read(buffer)?;
        if self.ends_with_cr {
            for byte in &mut buffer[..length] {
                if *byte == b'\r' {
                    *byte = b'\n';
                }
            }
        }
        Ok(length)
    }
}

struct LineSink<'a> {
    query: &'a LineQuery,
    lines: Vec<Line>,
    path: &'a str,
    room: usize,
}

impl LineSink<'_> {
    /// Whether there is room for more.
    fn add(&mut self, number: Option<u64>, is_match: bool, bytes: &[u8]) -> bool {
        let text = bytes
            .strip_suffix(b"\r\n")
            .or(bytes.strip_suffix(b"\n"))
            .unwrap_or(bytes);
        let text = text[..text.len().min(self.query.line_bytes)].to_vec();
        let line = Line {
            number: number.unwrap_or_default(),
            is_match,
            text,
        };
        let left = self.room.checked_sub(line.size(self.path));
        self.room = left.unwrap_or_default();
        self.lines.push(line);
        left.is_some()
    }
}

impl Sink for LineSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        Ok(self.add(line.line_number(), true, line.bytes()) && !self.query.first_only)
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.add(line.line_number(), false, line.bytes()))
    }
}
