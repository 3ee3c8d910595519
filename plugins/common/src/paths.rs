//! Paths as models write them.

use std::path::{Component, Path, PathBuf};

use crate::similar::fold;

/// `path`, with the user's home folder for a leading `~`. The grants still decide what can be
/// reached.
pub fn expand(path: &str) -> String {
    let rest = path
        .strip_prefix('~')
        .filter(|rest| rest.is_empty() || rest.starts_with('/'));
    match (rest, std::env::var("TIDECELL_USER_HOME")) {
        (Some(rest), Ok(home)) => home + rest,
        _ => path.into(),
    }
}

/// Says that `path` does not exist, and names one that does and looks the same.
pub fn missing(path: &str) -> String {
    match lookalike(Path::new(path)) {
        Some(real) => {
            let real = real.display().to_string();
            format!(
                "{path} does not exist, but {real} does, whose spelling is {}.",
                real.escape_default()
            )
        }
        None => format!("{path} does not exist. Use `search` with a glob to find the file."),
    }
}

fn lookalike(path: &Path) -> Option<PathBuf> {
    let key = |name: &std::ffi::OsStr| fold(&name.to_string_lossy()).to_lowercase();
    let mut real = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) if !real.join(name).exists() => {
                let entries = Path::new(".").join(&real).read_dir().ok()?;
                real.push(
                    entries
                        .flatten()
                        .map(|entry| entry.file_name())
                        .find(|other| key(other) == key(name))?,
                );
            }
            _ => real.push(part),
        }
    }
    Some(real).filter(|real| real != path)
}
