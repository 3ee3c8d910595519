//! How one file has changed.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};

use super::text;

const CONTEXT_LINES: usize = 3;
/// After this the diff is still right, but may be longer than it need be.
const DIFF_TIMEOUT: Duration = Duration::from_millis(200);
/// Git looks as far for a zero byte.
const SNIFFED_BYTES: usize = 8_000;

/// How one file has changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileChange {
    /// Its real path. In JSON, bytes that are not UTF-8 are replaced.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// What happened to it.
    pub kind: ChangeKind,
    /// How many lines it has gained.
    pub added: usize,
    /// How many lines it has lost.
    pub removed: usize,
    /// What its lines do not show, such as a new mode.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The changed lines, with three around them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hunks: Vec<Hunk>,
    /// Whether the hunks are not the file's own bytes, and so make no patch. The note says why.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inexact: bool,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

/// What happened to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say it")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

/// A run of lines in a [`FileChange`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hunk {
    /// The number of its first line before the change, from 1.
    pub old_start: usize,
    /// The same after the change.
    pub new_start: usize,
    /// Each starts with `+`, `-` or a space, and ends as it does in the file.
    pub lines: Vec<String>,
}

impl FileChange {
    /// Compares a file's contents. `None` means that it does not exist.
    pub fn new(path: impl AsRef<Path>, old: Option<&[u8]>, new: Option<&[u8]>) -> Self {
        let kind = match (old, new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let path = path.as_ref().into();
        let mut change = Self {
            path,
            kind,
            added: 0,
            removed: 0,
            note: None,
            hunks: Vec::new(),
            inexact: false,
        };
        let sides = [old, new].map(Option::unwrap_or_default);
        let texts: [Cow<'_, str>; 2] = match sides.map(str::from_utf8) {
            [Ok(old), Ok(new)] => [old.into(), new.into()],
            _ => {
                change.inexact = true;
                change.note = Some("not UTF-8".into());
                sides.map(text::decode)
            }
        };
        if texts.iter().any(|text| is_binary(text)) {
            return Self {
                note: Some("binary".into()),
                inexact: false,
                ..change
            };
        }
        let [before, after] = &texts;
        change.add_hunks(before, after);
        if change.hunks.is_empty() && kind == ChangeKind::Modified && old != new {
            change.note = Some("only its encoding, or bytes that are no text".into());
        }
        change
    }

    fn add_hunks(&mut self, before: &str, after: &str) {
        let before: Vec<_> = before.split_inclusive('\n').collect();
        let after: Vec<_> = after.split_inclusive('\n').collect();
        let diff = TextDiff::configure()
            .timeout(DIFF_TIMEOUT)
            .diff_slices(&before, &after);
        for group in diff.grouped_ops(CONTEXT_LINES) {
            let Some(first) = group.first() else { continue };
            let old_start = first.old_range().start + 1;
            let new_start = first.new_range().start + 1;
            let mut lines = Vec::new();
            for line in group.iter().flat_map(|step| diff.iter_changes(step)) {
                self.added += usize::from(line.tag() == ChangeTag::Insert);
                self.removed += usize::from(line.tag() == ChangeTag::Delete);
                lines.push(format!("{}{}", line.tag(), line.value()));
            }
            self.hunks.push(Hunk {
                old_start,
                new_start,
                lines,
            });
        }
    }
}

fn is_binary(text: &str) -> bool {
    text.bytes().take(SNIFFED_BYTES).any(|byte| byte == 0)
}

impl Hunk {
    /// Its lines as they were.
    pub fn old_text(&self) -> String {
        self.without('+')
    }

    /// Its lines as they are.
    pub fn new_text(&self) -> String {
        self.without('-')
    }

    fn without(&self, sign: char) -> String {
        self.lines
            .iter()
            .filter(|line| !line.starts_with(sign))
            .filter_map(|line| line.get(1..))
            .collect()
    }
}
