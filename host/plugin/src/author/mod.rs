//! Writing plugins: a project to start from, and its build.

mod build;
mod project;
mod scaffold;

use std::path::Path;

use serde::{Deserialize, Serialize};

/// A language that has a plugin template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names say all")]
pub enum Language {
    Rust,
    Python,
    Js,
    Go,
    C,
}

impl Language {
    /// Every language.
    pub const ALL: &[Self] = &[Self::Rust, Self::Python, Self::Js, Self::Go, Self::C];

    /// The language of the project in `folder`.
    pub fn of(folder: &Path) -> Option<Self> {
        let markers = |language: &Self| match language {
            Self::Rust => &["Cargo.toml"][..],
            Self::Python => &["plugin.py"],
            Self::Js => &["plugin.js", "plugin.ts"],
            Self::Go => &["go.mod"],
            Self::C => &["plugin.c"],
        };
        Self::ALL.iter().copied().find(|language| {
            markers(language)
                .iter()
                .any(|file| folder.join(file).exists())
        })
    }
}

impl std::fmt::Display for Language {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Language {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        serde_json::from_value(text.into())
            .map_err(|_| anyhow::anyhow!("use rust, python, js, go or c"))
    }
}
