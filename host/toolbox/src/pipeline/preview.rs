//! What an edit would do, for the user who is asked to allow it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use tidecell_core::event::{FileChange, Replacement, Show};
use tidecell_policy::files::locate_for_guest;
use tidecell_policy::{Monitor, Nobody, open_real_file};

use crate::registry::registered::RegisteredTool;

const MAX_BYTES: u64 = 4 << 20;

/// `None` if the arguments do not tell, or if the call could not write the file.
pub(crate) async fn preview(tool: &RegisteredTool, arguments: &Value) -> Option<FileChange> {
    // Only a built-in tool is taken at its word: another could show one change, and make a
    // different one.
    if tool.is_third_party() {
        return None;
    }
    let policy = tool.source.policy();
    let scope = tool.scope(&policy);
    let call = Monitor::new(policy, scope, Arc::new(Nobody), Arc::new(Nobody));
    let show = tool.tool.traits.show.clone();
    let arguments = arguments.clone();
    tokio::task::spawn_blocking(move || change_of(&call, &show, &arguments))
        .await
        .ok()?
}

fn change_of(call: &Monitor, show: &Show, arguments: &Value) -> Option<FileChange> {
    let policy = &call.policy;
    let replacements = show.replacements(arguments);
    if replacements.is_empty() {
        return None;
    }
    let spelled = locate_for_guest(
        call,
        policy
            .base
            .spell_out(Path::new(arguments["path"].as_str()?)),
        true,
    )
    .ok()?;
    let real = policy.base.resolve(&spelled, true).ok()?;
    let is_granted = call
        .granted_paths()
        .iter()
        .any(|granted| real.starts_with(&granted.path));
    if !is_granted || policy.base.hidden.covers_any_name(&spelled).ok()? {
        return None;
    }
    let mut bytes = Vec::new();
    if real.is_file() {
        policy.base.secrets.learn(&real);
        open_real_file(&real)
            .ok()?
            .take(MAX_BYTES + 1)
            .read_to_end(&mut bytes)
            .ok()?;
    }
    if bytes.len() as u64 > MAX_BYTES {
        return None;
    }
    // The tools keep a file's line endings, whichever the model writes.
    let before = policy
        .base
        .scrubber()
        .scrub(&String::from_utf8_lossy(&bytes))
        .replace("\r\n", "\n");
    let mut after = before.clone();
    for replacement in replacements {
        after = replace(&after, &replacement)?;
    }
    let change = FileChange::new(
        &real,
        real.is_file().then_some(before.as_bytes()),
        Some(after.as_bytes()),
    );
    // The lines of a binary file are not shown, and the user must see what they allow.
    change.note.is_none().then_some(change)
}

fn replace(text: &str, replacement: &Replacement) -> Option<String> {
    let new = replacement.new.replace("\r\n", "\n");
    let Some(old) = replacement.old else {
        return Some(new);
    };
    let count = text.matches(old).count();
    let is_clear = count == 1 || (count > 1 && replacement.is_everywhere);
    (is_clear && !old.is_empty()).then(|| text.replace(old, &new))
}
