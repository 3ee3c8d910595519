//! Reads a patch.

use common::paths;
use tidecell_sdk::{Context, Result, bail, ensure};

pub struct Section<'a> {
    pub path: String,
    pub change: Change<'a>,
}

pub enum Change<'a> {
    Add(String),
    Delete,
    Update {
        move_to: Option<String>,
        hunks: Vec<Hunk<'a>>,
    },
}

#[derive(Default)]
pub struct Hunk<'a> {
    /// Lines that come before it, from its `@@` lines.
    pub anchors: Vec<&'a str>,
    /// Each with its sign: a blank, `-` or `+`.
    pub lines: Vec<(char, &'a str)>,
    /// Where it starts, if it has the header of a unified diff.
    pub line_number: Option<usize>,
    pub is_at_end: bool,
}

pub fn parse(patch: &str) -> Result<Vec<Section<'_>>> {
    let lines: Vec<_> = patch.lines().collect();
    let begin = lines
        .iter()
        .position(|line| line.trim() == "*** Begin Patch");
    let end = lines
        .iter()
        .rposition(|line| line.trim() == "*** End Patch");
    let body = begin
        .zip(end)
        .and_then(|(begin, end)| lines.get(begin + 1..end));
    let body =
        body.context("a patch lies between the lines `*** Begin Patch` and `*** End Patch`.")?;
    let mut sections: Vec<Section> = Vec::new();
    // Empty lines are part of a new file only if more of it follows.
    let mut gap = 0;
    for line in body {
        let gap_before = std::mem::take(&mut gap);
        let path_after = |header: &str| {
            line.strip_prefix(header)
                .map(|path| paths::expand(path.trim()))
        };
        if let Some(path) = path_after("*** Add File:") {
            sections.push(Section {
                path,
                change: Change::Add(String::new()),
            });
        } else if let Some(path) = path_after("*** Delete File:") {
            sections.push(Section {
                path,
                change: Change::Delete,
            });
        } else if let Some(path) = path_after("*** Update File:") {
            sections.push(Section {
                path,
                change: Change::Update {
                    move_to: None,
                    hunks: Vec::new(),
                },
            });
        } else {
            match sections.last_mut().map(|section| &mut section.change) {
                Some(Change::Add(text)) if let Some(added) = line.strip_prefix('+') => {
                    *text += &format!("{}{added}\n", "\n".repeat(gap_before))
                }
                Some(Change::Update { move_to, .. })
                    if let Some(path) = path_after("*** Move to:") =>
                {
                    *move_to = Some(path)
                }
                Some(Change::Update { hunks, .. }) => extend(hunks, line)?,
                _ if line.trim().is_empty() => gap = gap_before + 1,
                _ => bail!(unexpected(
                    line,
                    "a header such as `*** Update File: PATH`, or a new file's line with `+`"
                )),
            }
        }
    }
    ensure!(
        !sections.is_empty(),
        "the patch names no file. Start a section with `*** Update File: PATH`."
    );
    for section in &mut sections {
        if let Change::Update { hunks, .. } = &mut section.change {
            // Empty lines after a header are no hunk.
            hunks.retain(|hunk| {
                !hunk.anchors.is_empty() || hunk.lines.iter().any(|(sign, _)| *sign != '\n')
            });
        }
    }
    Ok(sections)
}

fn extend<'a>(hunks: &mut Vec<Hunk<'a>>, line: &'a str) -> Result<()> {
    if hunks
        .last()
        .is_none_or(|last| line.starts_with("@@") && !last.lines.is_empty())
    {
        hunks.push(Hunk::default());
    }
    let Some(hunk) = hunks.last_mut() else {
        return Ok(());
    };
    match line.chars().next() {
        _ if line.trim_end() == "*** End of File" => hunk.is_at_end = true,
        Some('@') if let Some(anchor) = line.strip_prefix("@@") => {
            let numbered = anchor
                .strip_prefix(" -")
                .and_then(|rest| rest.split_once("@@"));
            hunk.line_number =
                numbered.and_then(|(numbers, _)| numbers.split([',', ' ']).next()?.parse().ok());
            let anchor = numbered.map_or(anchor, |(_, rest)| rest);
            if !anchor.trim().is_empty() {
                hunk.anchors.push(anchor.trim());
            }
        }
        Some(sign @ (' ' | '-' | '+')) => hunk.lines.push((sign, &line[1..])),
        // Only a later line shows whether it is context, or a gap before the next header.
        None => hunk.lines.push(('\n', "")),
        Some(_) => bail!(unexpected(
            line,
            "a line that starts with a blank, `-`, `+` or `@@`"
        )),
    }
    Ok(())
}

fn unexpected(line: &str, wanted: &str) -> String {
    format!(
        "the patch has `{}` where it needs {wanted}.",
        &line[..line.floor_char_boundary(100)]
    )
}
