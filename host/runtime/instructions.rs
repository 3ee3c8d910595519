//! Assembles the system prompt: the preamble, the project's notes, the skills and the user's additions.

use std::path::Path;

use crate::agent::prompts::{inert, prompt};
use crate::event::text::{abridge, plain};
use crate::toolbox::{Toolbox, skills};

const NOTES_FILE: &str = "AGENTS.md";
/// Every request repeats them.
const MAX_NOTES_BYTES: usize = 32 << 10;

pub(super) fn system_prompt(
    toolbox: &Toolbox,
    blocking: bool,
    added: Option<&str>,
    warnings: &mut Vec<String>,
) -> String {
    let calls = if blocking { prompt!("calls-blocking") } else { prompt!("calls-async") };
    let mut sections = vec![prompt!("preamble", calls = calls, workspace = toolbox.workspace().display())];
    sections.extend(project_notes(toolbox.workspace(), warnings));
    let skills: Vec<_> =
        toolbox.skills().iter().map(|skill| format!("- {}: {}", skill.name, inert(&skill.description))).collect();
    if !skills.is_empty() {
        sections.push(prompt!("skills", skills = skills.join("\n")));
    }
    sections.extend(toolbox.instructions().into_iter().chain(added).map(|text| text.trim().to_owned()));
    toolbox.scrub(&sections.join("\n\n"))
}

/// From the repository's root down to the workspace.
fn project_notes(workspace: &Path, warnings: &mut Vec<String>) -> Vec<String> {
    let root = workspace.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(workspace);
    let mut files: Vec<_> =
        workspace.ancestors().filter_map(|folder| Some(folder.strip_prefix(root).ok()?.join(NOTES_FILE))).collect();
    files.reverse();
    let section = |file: &Path| {
        let path = root.join(file).display().to_string();
        let notes = skills::read_notes(root, file)
            .inspect_err(|error| warnings.push(format!("{path} is left out: {error}")))
            .ok()?;
        if notes.len() > MAX_NOTES_BYTES {
            warnings.push(format!("{path} is over {MAX_NOTES_BYTES} bytes, so the model sees only its start and end"));
        }
        let text = inert(&abridge(plain(&notes).trim(), MAX_NOTES_BYTES));
        (!text.is_empty()).then(|| prompt!("project-notes", path = path, text = text))
    };
    files.iter().map(|file| &**file).filter(|file| root.join(file).exists()).filter_map(section).collect()
}
