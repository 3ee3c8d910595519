//! Finds Agent Skills: folders with a `SKILL.md`, in `.agents/skills` or `.claude/skills` of the
//! workspace, of the folders above it in its repository, and of the home folder.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tidecell_core::event::text;
use tidecell_core::grant::Grant;
use tidecell_policy::BasePolicy;

use super::notes;

const FOLDERS: [&str; 2] = [".agents/skills", ".claude/skills"];
/// As in the Agent Skills specification.
const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Skill {
    pub name: String,
    pub description: String,
    is_for_model: bool,
    pub(super) is_for_user: bool,
    pub(super) folder: PathBuf,
    pub(super) text: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    /// By default its folder's.
    name: Option<String>,
    description: String,
    #[serde(default)]
    disable_model_invocation: bool,
    user_invocable: Option<bool>,
}

impl Skill {
    /// Whether the model may load it unbidden.
    pub fn is_for_model(&self) -> bool {
        self.is_for_model
    }

    /// What lets the built-in tools read a skill from outside the workspace.
    pub fn grant(&self, workspace: &Path) -> Option<Grant> {
        (!self.folder.starts_with(workspace)).then(|| Grant::files(&self.folder, false))
    }

    /// How the `skill` tool finds it.
    pub fn variable(&self) -> (String, String) {
        (
            format!("TIDECELL_SKILL_{}", self.name),
            self.folder.to_string_lossy().into(),
        )
    }
}

/// Of two skills with one name, the one nearer to the workspace wins.
pub fn find(policy: &BasePolicy, warnings: &mut Vec<String>) -> Vec<Skill> {
    let mut skills: Vec<Skill> = Vec::new();
    for folder in notes::places(policy).flat_map(|base| FOLDERS.map(|it| base.join(it))) {
        let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .map(|entry| entry.path().join("SKILL.md"))
            .filter(|file| file.exists())
            .collect();
        files.retain(|file| !policy.hidden.covers(file));
        files.sort();
        for file in files {
            match read(&file, policy) {
                Ok(skill) if skills.iter().any(|other| other.name == skill.name) => {}
                Ok(skill) => skills.push(skill),
                Err(error) => warnings.push(format!(
                    "the skill {} is left out: {}",
                    file.display(),
                    text::one_line(&format!("{error:#}"), 300)
                )),
            }
        }
    }
    skills
}

fn read(file: &Path, policy: &BasePolicy) -> Result<Skill> {
    let contents = notes::read(policy, file)?;
    let folder = file.parent().context("it has no folder")?.canonicalize()?;
    // The folder becomes a grant.
    let is_allowed = policy.is_personal(file) || folder.starts_with(policy.project());
    ensure!(is_allowed, "a link leads it out of the workspace");
    let (written, body): (Written, _) =
        notes::front_matter(&contents, "a `name` and a `description`")?;
    let own_name = file.parent().and_then(Path::file_name).unwrap_or_default();
    let name = written.name.unwrap_or(own_name.to_string_lossy().into());
    let is_name = (1..=MAX_NAME_BYTES).contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_alphanumeric() || "-_. ".contains(c));
    ensure!(
        is_name,
        "its name must be 1 to {MAX_NAME_BYTES} letters, digits and hyphens"
    );
    Ok(Skill {
        name,
        description: text::one_line(&written.description, MAX_DESCRIPTION_BYTES),
        is_for_model: !written.disable_model_invocation,
        is_for_user: written.user_invocable != Some(false),
        folder,
        text: body,
    })
}
