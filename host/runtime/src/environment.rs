//! Tells a model what it would otherwise spend a request on: the date, the system and the state of
//! git.

use std::env::consts::{ARCH, OS};
use std::path::Path;

use tidecell_core::event::Time;
use tidecell_core::event::text::one_line;
use tidecell_core::prompts::prompt;
use tidecell_policy::git::named_by;
use tidecell_policy::read_real;
use tidecell_toolbox::Toolbox;

/// Each with the file that git keeps meanwhile.
const UNFINISHED: [(&str, &str); 5] = [
    ("merge", "MERGE_HEAD"),
    ("rebase", "rebase-merge"),
    ("rebase", "rebase-apply"),
    ("cherry-pick", "CHERRY_PICK_HEAD"),
    ("revert", "REVERT_HEAD"),
];

/// It blocks.
pub(super) fn describe(toolbox: &Toolbox) -> String {
    prompt!(
        "environment",
        date = Time::of_system().date(),
        system = format!("{OS} {ARCH}"),
        git = git_state(toolbox).unwrap_or_else(|| "no repository".into()),
    )
}

/// It names no file, as a name in the system prompt could pass for an instruction.
fn git_state(toolbox: &Toolbox) -> Option<String> {
    let tree = toolbox.policy().project();
    let entry = tree.join(".git");
    let git = named_by(&entry, "gitdir: ", tree).or_else(|| entry.canonicalize().ok())?;
    let mut facts = vec![head(&git)?];
    let unfinished = UNFINISHED.iter().find(|(_, file)| git.join(file).exists());
    facts.extend(unfinished.map(|(work, _)| format!("in the middle of a {work}")));
    let changes = toolbox.git_status().map(|status| status.lines().count());
    facts.extend(changes.map(|count| match count {
        0 => "clean".into(),
        1 => "1 uncommitted change".into(),
        count => format!("{count} uncommitted changes"),
    }));
    Some(facts.join(", "))
}

fn head(git: &Path) -> Option<String> {
    let bytes = read_real(&git.join("HEAD")).ok()?;
    let head = String::from_utf8_lossy(&bytes);
    let is_plain = |c: char| !c.is_whitespace() && !matches!(c, '<' | '>');
    Some(match head.trim().strip_prefix("ref: refs/heads/") {
        // A reftable repository keeps its head elsewhere.
        Some(branch) if branch == ".invalid" || !branch.chars().all(is_plain) => {
            "a repository".into()
        }
        Some(branch) => format!("branch {}", one_line(branch, 60)),
        None => "detached HEAD".into(),
    })
}
