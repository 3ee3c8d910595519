//! A project's instructions: the `AGENTS.md` of each folder, or its `CLAUDE.md` where it has none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tidecell_core::event::text::{abridge, visible};
use tidecell_core::prompts::{frame_mark, prompt};
use tidecell_plugin::agent_files::notes;
use tidecell_policy::BasePolicy;

const FILES: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];
/// Every request repeats them.
const SHOWN_BYTES: usize = 32 << 10;
/// How many words of a command or patch are looked at as paths.
const MAX_WORDS: usize = 200;

/// From the repository's root down to the workspace.
pub(super) fn down_to(policy: &BasePolicy, warnings: &mut Vec<String>) -> Vec<String> {
    let mut folders: Vec<_> = policy
        .workspace
        .ancestors()
        .filter(|folder| folder.starts_with(policy.project()))
        .collect();
    folders.reverse();
    folders
        .into_iter()
        .filter_map(|folder| framed(policy, folder, warnings))
        .collect()
}

/// The instructions of a folder, which is counted from the workspace.
pub(super) fn framed(
    policy: &BasePolicy,
    folder: &Path,
    warnings: &mut Vec<String>,
) -> Option<String> {
    let mut files = FILES
        .iter()
        .map(|name| policy.workspace.join(folder).join(name));
    let file = files.find(|file| file.exists() && !policy.hidden.covers(file))?;
    let path = file.display().to_string();
    let notes = notes::read(policy, &file)
        .inspect_err(|error| warnings.push(format!("{path} is left out: {error}")))
        .ok()?;
    if notes.len() > SHOWN_BYTES {
        warnings.push(format!(
            "{path} is over {SHOWN_BYTES} bytes, so the model sees only its start and end"
        ));
    }
    let text = abridge(visible(&notes).trim(), SHOWN_BYTES).into_owned();
    (!text.is_empty()).then(|| {
        prompt!(
            "project-notes",
            path = visible(&path),
            mark = frame_mark(&text),
            text = text
        )
    })
}

/// What a call's arguments may name as a path: its `path`, the words of its `command`, and the
/// files of its patch.
pub(super) fn mentioned_paths(arguments: &Value) -> Vec<String> {
    let text = |key: &str| arguments[key].as_str().unwrap_or_default();
    let words = text("command").split(|c: char| c.is_whitespace() || "\"';&|()<>=".contains(c));
    let patched = text("input")
        .lines()
        .filter_map(|line| Some(line.strip_prefix("*** ")?.split_once(": ")?.1));
    let all = [text("path")].into_iter().chain(patched).chain(words);
    all.filter(|word| (1..4096).contains(&word.len()))
        .take(MAX_WORDS)
        .map(String::from)
        .collect()
}

/// The folders below the workspace in which those paths lie, counted from it, the outer ones first.
pub(super) fn subfolders(workspace: &Path, paths: &[String]) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    for path in paths.iter().map(|path| workspace.join(path)) {
        // A file that is being created does not exist yet.
        let Some(real) = path.ancestors().find_map(|part| part.canonicalize().ok()) else {
            continue;
        };
        let inside = real
            .ancestors()
            .filter_map(|folder| folder.strip_prefix(workspace).ok());
        let is_subfolder =
            |folder: &&Path| *folder != Path::new("") && workspace.join(folder).is_dir();
        folders.extend(inside.filter(is_subfolder).map(PathBuf::from));
    }
    // A dependency's instructions are for those who work on it.
    folders.retain(|folder| {
        !folder
            .iter()
            .any(|part| part == "node_modules" || part == "site-packages")
    });
    folders
}
