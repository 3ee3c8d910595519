//! Changes to files in words, the same in every front end.

use std::path::Path;

use serde_json::Value;
use tidecell_runtime::text::{one_line, visible};
use tidecell_runtime::{ChangeKind, FileChange, Hunk, Merged, Rewound, Session, Show};

use super::formatting;

const MAX_LISTED: usize = 20;

/// From the workspace, if it is in there.
pub fn name(path: &Path, workspace: &Path) -> String {
    visible(
        &path
            .strip_prefix(workspace)
            .unwrap_or(path)
            .to_string_lossy(),
    )
    .replace('\n', "␊")
}

pub fn letter(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Added => "A",
        ChangeKind::Deleted => "D",
        _ => "M",
    }
}

/// As in `+3 -1, mode 644 to 755`.
pub fn size(
    FileChange {
        added,
        removed,
        note,
        ..
    }: &FileChange,
) -> String {
    let mut parts = Vec::new();
    if added + removed > 0 {
        parts.push(format!("+{added} -{removed}"));
    }
    parts.extend(note.clone());
    parts.join(", ")
}

/// A heading, and a line for each of the first files.
pub fn summary(
    verb: &str,
    files: &[FileChange],
    more: usize,
    repository: bool,
    workspace: &Path,
) -> String {
    let count = match files.len() + more {
        0 => "no file".into(),
        1 => "1 file".into(),
        count => format!("{count} files"),
    };
    let mut text = format!(
        "{verb} {count}{}",
        if repository {
            ", and the repository"
        } else {
            ""
        }
    );
    let row = |file: &FileChange| {
        vec![
            format!("  {} {}", letter(file.kind), name(&file.path, workspace)),
            size(file),
        ]
    };
    if !files.is_empty() {
        text += &format!(
            "\n{}",
            formatting::table(&files.iter().take(MAX_LISTED).map(row).collect::<Vec<_>>())
        );
    }
    if let rest @ 1.. = files.len().saturating_sub(MAX_LISTED) + more {
        text += &format!("\n  … and {rest} more");
    }
    text
}

pub fn merged(merged: &Merged, project: &Path) -> String {
    let verb = match merged.commits {
        0 => "Merged".into(),
        1 => "Merged 1 commit and".into(),
        count => format!("Merged {count} commits and"),
    };
    let mut lines = vec![summary(&verb, &merged.files, 0, false, project)];
    lines.extend(merged.notes.iter().cloned());
    lines.join("\n")
}

pub fn restored(verb: &str, rewound: &Rewound, session: &Session) -> String {
    let Rewound {
        message, restored, ..
    } = rewound;
    let is_in_copy = |file: &FileChange| file.path.starts_with(session.workspace());
    let original = session
        .copy_of()
        .filter(|_| !restored.files.iter().any(is_in_copy));
    let workspace = original.unwrap_or(session.workspace());
    let mut files = summary(
        "Restored",
        &restored.files,
        0,
        restored.repository,
        workspace,
    );
    if !restored.refs.is_empty() {
        files += &format!("\n  {}", one_line(&restored.refs.join(", "), 500));
    }
    if message.is_empty() {
        files
    } else {
        format!("{verb} “{}”\n{files}", one_line(message, 60))
    }
}

/// In the form that `git apply` and `patch` read.
pub fn patch(files: &[FileChange], workspace: &Path) -> String {
    // Git would take the heading of a later file for a part of an empty one's, so those come last.
    let mut patch = String::new();
    let mut empty = String::new();
    for file in files {
        let name = name(&file.path, workspace);
        if let Some(note) = &file.note {
            patch += &format!("{} {name}: {note}\n", letter(file.kind));
        } else if file.hunks.is_empty() {
            let [old, new] = ["a", "b"].map(|prefix| patch_name(prefix, file, workspace));
            let verb = if file.kind == ChangeKind::Added {
                "new"
            } else {
                "deleted"
            };
            empty += &format!("diff --git {old} {new}\n{verb} file mode 100644\n");
        }
        if file.hunks.is_empty() || file.inexact {
            continue;
        }
        let side = |prefix, absent| {
            if file.kind == absent {
                "/dev/null".into()
            } else {
                patch_name(prefix, file, workspace)
            }
        };
        patch += &format!(
            "--- {}\n+++ {}\n",
            side("a", ChangeKind::Added),
            side("b", ChangeKind::Deleted)
        );
        for hunk @ Hunk {
            old_start,
            new_start,
            lines,
            ..
        } in &file.hunks
        {
            let range = |start: usize, text: String| match text.lines().count() {
                0 => format!("{},0", start - 1),
                count => format!("{start},{count}"),
            };
            patch += &format!(
                "@@ -{} +{} @@\n",
                range(*old_start, hunk.old_text()),
                range(*new_start, hunk.new_text())
            );
            for line in lines {
                patch += line;
                if !line.ends_with('\n') {
                    patch += "\n\\ No newline at end of file\n";
                }
            }
        }
    }
    patch + &empty
}

/// Quoted as git does, unless the name is plain.
fn patch_name(prefix: &str, file: &FileChange, workspace: &Path) -> String {
    let path = Path::new(prefix).join(file.path.strip_prefix(workspace).unwrap_or(&file.path));
    let bytes = path.as_os_str().as_encoded_bytes();
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    if bytes.iter().all(is_plain) {
        return path.display().to_string();
    }
    let spell = |byte: &u8| {
        if is_plain(byte) || *byte == b' ' {
            char::from(*byte).into()
        } else {
            format!("\\{byte:03o}")
        }
    };
    format!("\"{}\"", bytes.iter().map(spell).collect::<String>())
}

/// The files that a patch names, which say more than its first words.
pub fn patched_files(show: &Show, arguments: &Value) -> Option<String> {
    let Show::Patch(argument) = show else {
        return None;
    };
    let headings = arguments[argument]
        .as_str()?
        .lines()
        .filter_map(|line| line.strip_prefix("*** ")?.split_once(": "));
    Some(one_line(
        &headings
            .map(|(_, path)| path)
            .collect::<Vec<_>>()
            .join(", "),
        200,
    ))
    .filter(|names| !names.is_empty())
}
