//! Pages through text without holding it in memory.

use std::io::{self, BufRead, Read};
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Result, ensure};

use crate::marks;

/// Small enough that the host passes a page to the model whole.
const PAGE_BYTES: usize = 30_000;
const PAGE_LINES: usize = 2_000;
const NOT_UTF8: &str =
    "[this file is not UTF-8: each \u{fffd} stands for bytes that cannot be shown]";

// A doc comment here would be sent to the model. These are the arguments of `read`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadArgs {
    pub path: String,
    /// First line, from 1
    offset: Option<usize>,
    /// Lines
    limit: Option<NonZeroUsize>,
}

/// The lines that `args` asks for, and a note on how to get the rest.
pub fn page(mut file: impl BufRead, args: &ReadArgs) -> Result<String> {
    let first = args.offset.unwrap_or(1).max(1);
    let limit = args.limit.map_or(PAGE_LINES, NonZeroUsize::get);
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
