//! The usual places of tokens in a project. A grant for a folder gives a third party none of them.

use std::path::Path;

const SAMPLE_SUFFIXES: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];
const VARIABLES: [&str; 3] = [".envrc", ".dev.vars", ".flaskenv"];
const LOGINS: [&str; 4] = [".netrc", "_netrc", ".git-credentials", ".pypirc"];
const SETTINGS: [&str; 6] = [
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "pip.conf",
    ".gitmodules",
    ".lfsconfig",
];

#[derive(Clone, Copy, PartialEq)]
pub enum PrivateFile {
    /// Such as `.env`. All of it is private.
    Variables,
    /// Such as `.netrc`. All of it is private.
    Logins,
    /// Such as `.npmrc` or `.git/config`. Tools need it, so it is private only while it holds a
    /// token.
    Settings,
}

/// By its name alone, in any letter case.
pub fn private_file(path: &Path) -> Option<PrivateFile> {
    let name = path.file_name()?.to_str()?;
    let is_among = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    // This runs for every file of a project, so nearly all names are ruled out cheaply here.
    if !name.starts_with(['.', '_']) && !ends_with_env(name) && !is_among(&["config", "pip.conf"]) {
        return None;
    }
    let lower = name.to_ascii_lowercase();
    if is_among(&VARIABLES)
        || lower.starts_with(".env.")
        || lower.starts_with(".envrc.")
        || ends_with_env(name)
    {
        let is_sample = lower.split('.').any(|part| SAMPLE_SUFFIXES.contains(&part));
        // As in `.env.5af6.tmp`, which a program writes and then moves into place.
        let is_draft = lower.ends_with(".tmp") && lower.split('.').count() > 3;
        (!is_sample && !is_draft).then_some(PrivateFile::Variables)
    } else if is_among(&LOGINS) {
        Some(PrivateFile::Logins)
    } else if is_among(&SETTINGS) || (lower == "config" && is_of_git(path)) {
        Some(PrivateFile::Settings)
    } else {
        None
    }
}

fn ends_with_env(name: &str) -> bool {
    name.rsplit_once('.')
        .is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("env"))
}

fn is_of_git(config: &Path) -> bool {
    config.iter().any(|folder| {
        folder
            .as_encoded_bytes()
            .to_ascii_lowercase()
            .ends_with(b".git")
    })
}
