//! The words and variables of an entry, as each agent spells them.

use std::path::Path;

use anyhow::{Result, anyhow};
use serde_json::Value;
use tidecell_core::event::text::one_line;

use crate::server::placeholders::substitute;

fn word(value: &Value) -> String {
    value.as_str().map_or(value.to_string(), Into::into)
}

pub(super) fn words(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().map(word).collect(),
        one => vec![word(one)],
    }
}

pub(super) fn pairs(value: &Value) -> Vec<(String, String)> {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name.clone(), word(value)))
        .collect()
}

/// With each agent's spelling of a variable as `${NAME}`.
pub(super) fn plain_placeholders(text: &str) -> String {
    let is_name = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_uppercase())
            && name
                .chars()
                .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    match text.strip_prefix('$').filter(is_name) {
        Some(name) => format!("${{{name}}}"),
        None => text
            .replace("${env:", "${")
            .replace("{env:", "${")
            .replace("{file:", "${file:"),
    }
}

pub(super) fn unknown(placeholder: &str) -> String {
    format!(
        "Tidecell cannot fill in ${{{}}}. Write its value into a copy of the file",
        one_line(placeholder, 80)
    )
}

/// A value as far as it is known without the user's variables, which are theirs to grant.
pub(super) struct Filled {
    /// With folders and fallbacks in place.
    pub text: String,
    /// The variables whose fallbacks those are.
    pub variables: Vec<String>,
    /// With only the folders in place.
    pub template: String,
}

pub(super) fn fill(text: &str, folder: &Path) -> Result<Filled> {
    let folder = folder.to_string_lossy();
    let home = std::env::home_dir().unwrap_or_default();
    let home = home.to_string_lossy();
    let folder_named = |name: &str| match name {
        "workspaceFolder" | "CLAUDE_PROJECT_DIR" => Some(folder.trim_end_matches('/')),
        "HOME" | "userHome" => Some(&*home),
        _ => None,
    };
    let mut template = plain_placeholders(text);
    let mut variables = Vec::new();
    let mut folders = Vec::new();
    let text = substitute(&template, &mut |name| match folder_named(name) {
        Some(path) => {
            folders.push((format!("${{{name}}}"), path));
            Ok(path.into())
        }
        None => {
            variables.push(name.to_owned());
            Err(anyhow!(unknown(name)))
        }
    })?;
    for (placeholder, path) in folders {
        template = template.replace(&placeholder, path);
    }
    Ok(Filled {
        text,
        variables,
        template,
    })
}

/// Whether `value` is only the user's own variable `name`, or what an editor would ask them for.
pub(super) fn is_passed_on(name: &str, value: &str) -> bool {
    let spellings = [format!("${{{name}}}"), format!("${{{name}:-}}")];
    spellings.contains(&plain_placeholders(value))
        || (value.starts_with("${input:") && value.ends_with('}'))
}
