//! Assembles the system prompt: the preamble, the project's notes, the skills and the user's additions.

use std::path::Path;

use crate::agent::prompts::{inert, prompt};
use crate::event::Tool;
use crate::event::text::{abridge, plain};
use crate::toolbox::{Toolbox, notes};

const NOTES_FILE: &str = "AGENTS.md";
/// Every request repeats them.
const SHOWN_BYTES: usize = 32 << 10;

pub(super) fn system_prompt(
    toolbox: &Toolbox,
    blocking: bool,
    added: Option<&str>,
    warnings: &mut Vec<String>,
) -> String {
    let mut sections =
        vec![prompt!("preamble", calls = about_calls(blocking), workspace = toolbox.workspace().display())];
    sections.extend(project_notes(toolbox.workspace(), warnings));
    let skills: Vec<_> =
        toolbox.skills().iter().map(|skill| format!("- {}: {}", skill.name, inert(&skill.description))).collect();
    if !skills.is_empty() {
        sections.push(prompt!("skills", skills = skills.join("\n")));
    }
    sections.extend(toolbox.instructions().into_iter().chain(added).map(|text| text.trim().to_owned()));
    toolbox.scrub(&sections.join("\n\n"))
}

/// A tool without what every request would repeat for nothing: the host refuses unknown arguments anyway.
pub(super) fn offer(tool: &Tool) -> Tool {
    let mut tool = tool.clone();
    if let Some(schema) = tool.input_schema.as_object_mut() {
        schema.retain(|key, value| key != "additionalProperties" || *value != false);
    }
    tool
}

pub(super) fn about_calls(blocking: bool) -> String {
    if blocking { prompt!("calls-blocking") } else { prompt!("calls-async") }
}

/// From the repository's root down to the workspace.
fn project_notes(workspace: &Path, warnings: &mut Vec<String>) -> Vec<String> {
    let root = workspace.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(workspace);
    let mut files: Vec<_> =
        workspace.ancestors().filter_map(|folder| Some(folder.strip_prefix(root).ok()?.join(NOTES_FILE))).collect();
    files.reverse();
    let section = |file: &Path| {
        let path = root.join(file).display().to_string();
        let notes =
            notes::read(root, file).inspect_err(|error| warnings.push(format!("{path} is left out: {error}"))).ok()?;
        if notes.len() > SHOWN_BYTES {
            warnings.push(format!("{path} is over {SHOWN_BYTES} bytes, so the model sees only its start and end"));
        }
        let text = inert(&abridge(plain(&notes).trim(), SHOWN_BYTES));
        (!text.is_empty()).then(|| prompt!("project-notes", path = path, text = text))
    };
    files.iter().map(|file| &**file).filter(|file| root.join(file).exists()).filter_map(section).collect()
}
