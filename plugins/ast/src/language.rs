//! The languages whose grammars are built in.

use std::path::Path;

use ast_grep_language::SupportLang;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    C,
    Cpp,
    Go,
    Java,
    JavaScript,
    Python,
    Rust,
    TypeScript,
    Tsx,
}

impl Language {
    pub const ALL: [Self; 9] = [
        Self::C,
        Self::Cpp,
        Self::Go,
        Self::Java,
        Self::JavaScript,
        Self::Python,
        Self::Rust,
        Self::TypeScript,
        Self::Tsx,
    ];

    pub fn of(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|language| language.has(path))
    }

    /// Whether a file's name allows that it is in this language.
    pub fn has(self, path: &str) -> bool {
        let extension = Path::new(path).extension().unwrap_or_default();
        self.extensions()
            .iter()
            .any(|own| extension.eq_ignore_ascii_case(own))
    }

    pub fn extensions(self) -> &'static [&'static str] {
        match self {
            Self::C => &["c", "h"],
            Self::Cpp => &["cc", "cpp", "cxx", "h", "hh", "hpp", "hxx"],
            Self::Go => &["go"],
            Self::Java => &["java"],
            Self::JavaScript => &["cjs", "js", "jsx", "mjs"],
            Self::Python => &["py", "pyi"],
            Self::Rust => &["rs"],
            Self::TypeScript => &["cts", "mts", "ts"],
            Self::Tsx => &["tsx"],
        }
    }

    pub fn grammar(self) -> SupportLang {
        match self {
            Self::C => SupportLang::C,
            Self::Cpp => SupportLang::Cpp,
            Self::Go => SupportLang::Go,
            Self::Java => SupportLang::Java,
            Self::JavaScript => SupportLang::JavaScript,
            Self::Python => SupportLang::Python,
            Self::Rust => SupportLang::Rust,
            Self::TypeScript => SupportLang::TypeScript,
            Self::Tsx => SupportLang::Tsx,
        }
    }
}
