//! Reads the files in which a project instructs the model: `AGENTS.md`, `SKILL.md` and named
//! agents.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use tidecell_core::event::text;
use tidecell_policy::BasePolicy;

/// Reads a text file for the model, if the policy allows that.
pub fn read(policy: &BasePolicy, path: &Path) -> Result<String> {
    Ok(text::unix_newlines(&text::decode(
        &policy.read_for_model(path)?,
    )))
}

/// The folders that may have an `.agents`, the nearest first: the workspace, those above it in its
/// repository, and the home folder.
pub(super) fn places(policy: &BasePolicy) -> impl Iterator<Item = &Path> {
    let project = policy
        .workspace
        .ancestors()
        .take_while(|folder| folder.starts_with(policy.project()));
    project.chain(policy.user_home.as_deref())
}

/// Published collections sort their files into subfolders.
const MAX_DEPTH: usize = 3;

/// The Markdown files in a folder that are not hidden, sorted.
pub(super) fn markdown_files(folder: &Path, policy: &BasePolicy) -> Vec<PathBuf> {
    let walk = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .max_depth(Some(MAX_DEPTH))
        .build();
    let mut files: Vec<_> = walk
        .flatten()
        .map(ignore::DirEntry::into_path)
        .filter(|file| {
            file.extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("md"))
        })
        .filter(|file| !file.ends_with("README.md"))
        .collect();
    files.retain(|file| !policy.hidden.covers(file));
    files.sort();
    files
}

/// Gives a file's YAML front matter, and the text after it. `needed` names its fields in errors.
pub(super) fn front_matter<T: DeserializeOwned>(
    contents: &str,
    needed: &str,
) -> Result<(T, String)> {
    let mut lines = contents.trim_start().lines();
    let is_fence = |line: &&str| line.trim_end() == "---";
    let is_fenced =
        lines.next().as_ref().is_some_and(is_fence) && lines.clone().any(|line| is_fence(&line));
    ensure!(
        is_fenced,
        "it must start with {needed} between two lines of ---"
    );
    let front: Vec<_> = lines.by_ref().take_while(|line| !is_fence(line)).collect();
    let parsed = serde_saphyr::from_str(&format!("\n{}", front.join("\n"))).or_else(|_| {
        let quoted: Vec<_> = without_examples(&front)
            .into_iter()
            .map(with_quotes)
            .collect();
        serde_saphyr::from_str(&format!("\n{}", quoted.join("\n")))
            .map_err(|error| error.to_string())
    });
    let fields = parsed.map_err(|problem| {
        let problem = problem.lines().next().unwrap_or_default();
        anyhow!("its front matter is not valid ({problem}). It needs {needed}")
    })?;
    Ok((fields, lines.collect::<Vec<_>>().join("\n")))
}

/// Many published descriptions go on in `<example>` blocks that are not indented, and so are not
/// YAML.
fn without_examples<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let mut kept = Vec::new();
    let mut rest = lines;
    while let [line, later @ ..] = rest {
        if !line.starts_with("<example>") {
            kept.push(*line);
            rest = later;
        } else if let Some(end) = rest.iter().position(|line| line.contains("</example>")) {
            rest = &rest[end + 1..];
        } else {
            // It may have swallowed a rule, so the file must fail.
            return lines.to_vec();
        }
    }
    kept
}

/// Other agents take `key: any text` for a string, even where YAML does not.
fn with_quotes(line: &str) -> String {
    let is_yaml = serde_saphyr::from_str::<serde_json::Value>(line).is_ok();
    if is_yaml || line.starts_with([' ', '\t']) {
        return line.into();
    }
    match line.split_once(": ") {
        Some((key, value)) => format!("{key}: {}", serde_json::Value::from(value.trim())),
        None => line.into(),
    }
}
