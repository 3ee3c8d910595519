//! Lines, and their endings.

use std::io::{self, Read};

/// Whether CR alone ends the lines, as on classic Mac OS. Beside any LF, it is a control character
/// like others.
pub fn has_cr_endings(text: &[u8]) -> bool {
    !text.contains(&b'\n') && text.contains(&b'\r')
}

pub fn replace_byte(text: &mut [u8], old: u8, new: u8) {
    text.iter_mut()
        .filter(|byte| **byte == old)
        .for_each(|byte| *byte = new);
}

/// Reads each CR as an LF.
pub struct CrAsLf<R>(pub R);

impl<R: Read> Read for CrAsLf<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        replace_byte(&mut buffer[..length], b'\r', b'\n');
        Ok(length)
    }
}

fn split_ending(line: &[u8]) -> (&[u8], &[u8]) {
    let text = line
        .strip_suffix(b"\r\n")
        .or_else(|| line.strip_suffix(b"\n"))
        .unwrap_or(line);
    line.split_at(text.len())
}

/// Each line's text and ending.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split_inclusive(|&byte| byte == b'\n')
        .map(split_ending)
}

/// The ending of the line that holds `position`, or else of the last line that has one.
pub fn ending_near(body: &[u8], position: usize) -> Option<&[u8]> {
    let after = memchr::memchr(b'\n', &body[position..]).map(|at| position + at);
    let newline = after.or_else(|| memchr::memrchr(b'\n', body))?;
    Some(split_ending(&body[..=newline]).1)
}

/// Gives `new` the line endings of `old`, which it replaces. A line that `old` also has keeps its
/// ending, and any other takes that of the line in its place, or of the line before it.
pub fn with_endings_of(old: &[u8], new: &[u8], default: &[u8]) -> Vec<u8> {
    /// How far ahead a moved line is looked for; it keeps a rewrite of a large file linear.
    const LOOKAHEAD: usize = 200;

    let old: Vec<_> = lines(old)
        .filter(|(_, ending)| !ending.is_empty())
        .collect();
    let mut result = Vec::with_capacity(new.len());
    let mut unmatched = 0;
    let mut in_place = 0;
    let mut ending = default;
    for (text, own_ending) in lines(new) {
        result.extend(text);
        if own_ending.is_empty() {
            break;
        }
        if let Some(ahead) = old[unmatched..]
            .iter()
            .take(LOOKAHEAD)
            .position(|(line, _)| *line == text)
        {
            in_place = unmatched + ahead;
            unmatched = in_place + 1;
        }
        ending = old.get(in_place).map_or(ending, |(_, ending)| ending);
        in_place += 1;
        result.extend(ending);
    }
    result
}
