//! A text file as its owner saved it: the encoding, BOM and line endings that a change must keep.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use tidecell_sdk::{Context, Result, anyhow, bail, ensure, files};

/// Bounded by what a guest may hand to the host in one piece.
const MAX_BYTES: u64 = 60 << 20;

pub struct Document {
    /// The text without its BOM. UTF-16 is held as UTF-8; anything else is untouched.
    pub body: Vec<u8>,
    bom: Vec<u8>,
    encoding: &'static Encoding,
    stamp: String,
}

impl Document {
    pub fn open(path: &str) -> Result<Self> {
        let size = match std::fs::metadata(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => bail!(missing(path)),
            Ok(metadata) if metadata.is_dir() => bail!("{path} is a folder. Name a file in it."),
            found => found.map_or(0, |metadata| metadata.len()),
        };
        ensure!(size <= MAX_BYTES, "{path} is over {} MiB. Change it with `shell`.", MAX_BYTES >> 20);
        let files::Snapshot { contents: mut body, stamp } = files::read(path).map_err(|why| anyhow!(why))?;
        let (encoding, bom_length) = Encoding::for_bom(&body).unwrap_or_else(|| (unmarked_encoding(&body), 0));
        let bom = body.drain(..bom_length).collect();
        if encoding == UTF_16LE || encoding == UTF_16BE {
            let text = encoding.decode_without_bom_handling_and_without_replacement(&body);
            body =
                text.with_context(|| format!("{path} is damaged UTF-16. Change it with `shell`."))?.into_owned().into();
        }
        Ok(Self { body, bom, encoding, stamp })
    }

    pub fn save(self, path: &str) -> Result<()> {
        let mut bytes = self.bom;
        if self.encoding == UTF_16LE || self.encoding == UTF_16BE {
            let order = if self.encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            bytes.extend(str::from_utf8(&self.body)?.encode_utf16().flat_map(order));
        } else {
            bytes.extend(self.body);
        }
        files::replace(path, &bytes, Some(&self.stamp)).map_err(|why| anyhow!(why))
    }

    /// `text` as it would stand in `body`, unless the file's encoding lacks one of its characters.
    pub fn encode<'a>(&self, text: &'a str) -> Option<Cow<'a, [u8]>> {
        let (bytes, _, unmappable) = self.encoding.encode(text);
        (!unmappable).then_some(bytes)
    }

    pub fn has_bom(&self) -> bool {
        !self.bom.is_empty()
    }
}

pub fn missing(path: &str) -> String {
    format!("{path} does not exist. Use `search` with a glob to find the file.")
}

/// Windows-1252 maps every byte, so it can show and match any file that is not UTF-8.
fn unmarked_encoding(bytes: &[u8]) -> &'static Encoding {
    if str::from_utf8(bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }
}

/// A line as the model sees it. One that was `cut` may end inside a character.
pub fn decode_line(line: &[u8], cut: bool) -> String {
    let whole = match str::from_utf8(line) {
        Err(error) if cut && error.error_len().is_none() => &line[..error.valid_up_to()],
        _ => line,
    };
    let text = unmarked_encoding(whole).decode_without_bom_handling(whole).0;
    match text.strip_suffix("\r\n") {
        Some(text) => format!("{text}\n"),
        None => text.into_owned(),
    }
}

fn split_ending(line: &[u8]) -> (&[u8], &[u8]) {
    let text = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line);
    line.split_at(text.len())
}

/// Each line's text and ending.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    text.split_inclusive(|&byte| byte == b'\n').map(split_ending)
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

    let old: Vec<_> = lines(old).filter(|(_, ending)| !ending.is_empty()).collect();
    let mut result = Vec::with_capacity(new.len());
    let mut unmatched = 0;
    let mut in_place = 0;
    let mut ending = default;
    for (text, own_ending) in lines(new) {
        result.extend(text);
        if own_ending.is_empty() {
            break;
        }
        if let Some(ahead) = old[unmatched..].iter().take(LOOKAHEAD).position(|(line, _)| *line == text) {
            in_place = unmatched + ahead;
            unmatched = in_place + 1;
        }
        ending = old.get(in_place).map_or(ending, |(_, ending)| ending);
        in_place += 1;
        result.extend(ending);
    }
    result
}
