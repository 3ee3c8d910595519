//! Pages through a file without holding it in memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::num::NonZeroUsize;

use common::lines::{CrAsLf, has_cr_endings};
use common::{marks, paths};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Content, Context, Result, bail, ensure};

use crate::picture;

/// Small enough that the host passes a page to the model whole.
const PAGE_BYTES: usize = 30_000;
const PAGE_LINES: usize = 2_000;
const BUFFER_BYTES: usize = 64 << 10;
const NOT_UTF8: &str =
    "[this file is not UTF-8: each \u{fffd} stands for bytes that cannot be shown]";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    path: String,
    /// First line, from 1
    offset: Option<usize>,
    /// Lines
    limit: Option<NonZeroUsize>,
}

pub fn run(
    Args {
        path,
        offset,
        limit,
    }: Args,
) -> Result<Vec<Content>> {
    let path = paths::expand(&path);
    let first = offset.unwrap_or(1).max(1);
    let limit = limit.map_or(PAGE_LINES, NonZeroUsize::get);
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!(paths::missing(&path)),
        opened => opened.with_context(|| format!("cannot read {path}"))?,
    };
    let metadata = file.metadata()?;
    ensure!(
        !metadata.is_dir(),
        "{path} is a folder. List it with `search`, giving only `path`."
    );

    let mut file = BufReader::with_capacity(BUFFER_BYTES, file);
    let start = file.fill_buf()?;
    if let Some(format) = picture::format(start) {
        return picture::read(file, format)
            .with_context(|| format!("cannot read the image {path}"));
    }
    let text = if Encoding::for_bom(start).is_none() && is_binary(start) {
        format!("{path} is a binary file of {} bytes.", metadata.len())
    } else {
        let mut decoded = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        let mut head = Vec::new();
        (&mut decoded)
            .take(BUFFER_BYTES as u64)
            .read_to_end(&mut head)?;
        let whole = head.as_slice().chain(decoded);
        let lines: Box<dyn Read> = if has_cr_endings(&head) {
            Box::new(CrAsLf(whole))
        } else {
            Box::new(whole)
        };
        page(BufReader::with_capacity(BUFFER_BYTES, lines), first, limit)?
    };
    Ok(vec![Content::Text(text)])
}

/// As `search` judges it: source code may hold a few zero bytes, but not in its first ones.
fn is_binary(start: &[u8]) -> bool {
    let zeros: Vec<_> = memchr::memchr_iter(0, start).take(9).collect();
    let is_utf8 = || {
        str::from_utf8(start)
            .err()
            .is_none_or(|error| error.error_len().is_none())
    };
    zeros
        .first()
        .is_some_and(|first| *first < 16 || zeros.len() > 8 || !is_utf8())
}

fn page(mut file: impl BufRead, first: usize, limit: usize) -> Result<String> {
    let skipped = skip_lines(&mut file, first - 1)?;
    if file.fill_buf()?.is_empty() {
        ensure!(
            first == 1,
            "offset {first} is past the end: the file has {skipped} lines."
        );
        return Ok("[empty file]".into());
    }
    let mut text = String::new();
    let mut used = 0;
    let mut shown = 0;
    let mut unshown = 0;
    let mut is_utf8 = true;
    while shown < limit {
        let mut line = Vec::new();
        // Reading past the page leaves room for a character that straddles its end.
        if (&mut file)
            .take(PAGE_BYTES as u64 + 4)
            .read_until(b'\n', &mut line)?
            == 0
        {
            break;
        }
        let rest = if line.ends_with(b"\n") {
            0
        } else {
            file.skip_until(b'\n')?
        };
        // A line that was cut may end inside a character.
        is_utf8 &= str::from_utf8(&line)
            .err()
            .is_none_or(|error| rest > 0 && error.error_len().is_none());
        let line = marks::show(&line);
        used += marks::shown_bytes(&line);
        if used <= PAGE_BYTES {
            text += &line;
            shown += 1;
            continue;
        }
        if shown == 0 {
            let kept = line.floor_char_boundary(PAGE_BYTES);
            text = format!(
                "{}\n[line {first} is cut after {kept} of {} bytes]\n",
                &line[..kept],
                line.len() + rest
            );
            shown = 1;
        } else {
            unshown = 1;
        }
        break;
    }
    if !is_utf8 {
        text += &format!(
            "{}{NOT_UTF8}\n",
            if text.ends_with('\n') { "" } else { "\n" }
        );
    }
    unshown += skip_lines(&mut file, usize::MAX)?;
    if unshown > 0 {
        let next = first + shown;
        text += &format!(
            "[lines {first}-{} of {}; continue with offset {next}]",
            next - 1,
            next - 1 + unshown
        );
    }
    Ok(text)
}

fn skip_lines(file: &mut impl BufRead, most: usize) -> io::Result<usize> {
    let mut lines = 0;
    while lines < most && file.skip_until(b'\n')? > 0 {
        lines += 1;
    }
    Ok(lines)
}
