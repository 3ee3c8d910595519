//! Finds and parses the source files at a path.

use std::path::Path;

use ast_grep_core::tree_sitter::StrDoc;
use ast_grep_core::{AstGrep, Node};
use ast_grep_language::SupportLang;
use encoding_rs::{Encoding, UTF_8};
use tidecell_sdk::scan::{self, Finding, Query};
use tidecell_sdk::{Context, Error, Result, anyhow, ensure, files};

use crate::language::Language;

pub type Tree = AstGrep<StrDoc<SupportLang>>;
pub type Syntax<'a> = Node<'a, StrDoc<SupportLang>>;

/// A larger one is generated, and its tree would fill the memory.
const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_LIST_BYTES: u32 = 4 << 20;
const MAX_SKIPPED: usize = 5;

pub struct SourceFile {
    pub path: String,
    pub tree: Tree,
    /// What comes before the text. It is none if the text, as UTF-8, is not what the file holds.
    pub byte_order_mark: Option<&'static str>,
    pub stamp: String,
}

impl SourceFile {
    fn parse(path: &str, language: Language) -> Result<Self> {
        let file = files::read(path).map_err(Error::msg)?;
        ensure!(
            file.contents.len() <= MAX_FILE_BYTES,
            "{path} is over {} MiB",
            MAX_FILE_BYTES >> 20
        );
        let (text, encoding, is_malformed) = UTF_8.decode(&file.contents);
        let mark = Encoding::for_bom(&file.contents).map_or("", |_| "\u{feff}");
        Ok(Self {
            path: path.strip_prefix("./").unwrap_or(path).into(),
            tree: Tree::try_new(&text, language.grammar()).map_err(Error::msg)?,
            byte_order_mark: (encoding == UTF_8 && !is_malformed).then_some(mark),
            stamp: file.stamp,
        })
    }
}

/// The name of a header does not tell.
fn is_cpp(path: &str) -> bool {
    let text = std::fs::read(path).unwrap_or_default();
    let starts = ["class ", "namespace ", "template <", "template<"];
    String::from_utf8_lossy(&text)
        .lines()
        .any(|line| starts.iter().any(|start| line.starts_with(start)))
}

/// Tells the nodes whose text has the word, which are few. Without a word, that is all.
pub fn holding(tree: &Tree, word: Option<&str>) -> impl Fn(&Syntax) -> bool + use<> {
    let starts = |word| tree.source().match_indices(word).map(|(start, _)| start);
    let places = word.map(|word| Vec::from_iter(starts(word)));
    move |node| {
        places.as_ref().is_none_or(|places| {
            let first = places.partition_point(|start| *start < node.range().start);
            places
                .get(first)
                .is_some_and(|start| *start < node.range().end)
        })
    }
}

pub fn has_error(tree: &Tree) -> bool {
    tree.root().get_inner_node().has_error()
}

/// A file, or the source files in a folder that git does not ignore.
pub struct Sources {
    path: String,
    language: Option<Language>,
    pub is_folder: bool,
    skipped: Vec<String>,
    /// The files with a syntax error, or with macros that look like one.
    unsound: Vec<String>,
}

impl Sources {
    pub fn at(path: String, language: Option<Language>) -> Result<Self> {
        let metadata = Path::new(&path).metadata();
        Ok(Self {
            is_folder: metadata
                .with_context(|| format!("cannot read {path}"))?
                .is_dir(),
            path,
            language,
            skipped: Vec::new(),
            unsound: Vec::new(),
        })
    }

    fn language_of(&self, path: &str) -> Option<Language> {
        match self.language {
            None if Language::Cpp.has(path) && is_cpp(path) => Some(Language::Cpp),
            None => Language::of(path),
            Some(wanted) if !self.is_folder || wanted.has(path) => Some(wanted),
            Some(Language::TypeScript) => Some(Language::Tsx).filter(|tsx| tsx.has(path)),
            Some(_) => None,
        }
    }

    /// Each file's path and language. Of a folder's, only those that hold `word`, if there is one.
    pub fn list(&mut self, word: Option<&str>) -> Result<Vec<(String, Language)>> {
        if !self.is_folder {
            let language = self.language_of(&self.path).with_context(|| {
                format!(
                    "the language of {} is not known. Give `language`, if it is one of those",
                    self.path
                )
            })?;
            return Ok(vec![(self.path.clone(), language)]);
        }
        let extensions = Language::ALL
            .iter()
            .flat_map(|language| language.extensions());
        let found = scan::scan(&Query {
            path: self.path.clone(),
            globs: extensions
                .map(|extension| format!("*.{extension}"))
                .collect(),
            pattern: word.map(regex_syntax::escape),
            ignore_case: false,
            context: 0,
            first_only: true,
            line_bytes: 0,
            total_bytes: MAX_LIST_BYTES,
        });
        let found = found.map_err(|error| {
            let (scan::Error::Path(why) | scan::Error::Glob(why) | scan::Error::Pattern(why)) =
                error;
            anyhow!("cannot search {}: {why}", self.path)
        })?;
        ensure!(
            !found.is_cut,
            "{} holds too many files. Give a folder in it",
            self.path
        );
        let mut listed = Vec::new();
        for file in found.files {
            match (file.finding, self.language_of(&file.path)) {
                (Finding::Lines(_), Some(language)) => listed.push((file.path, language)),
                (Finding::Skipped(why), _) => self.skip(format!("{}: {why}", file.path)),
                _ => {}
            }
        }
        Ok(listed)
    }

    /// One bad file of a folder is noted, and does not spoil the others.
    pub fn parse(&mut self, path: &str, language: Language) -> Result<Option<SourceFile>> {
        match SourceFile::parse(path, language) {
            Err(error) if self.is_folder => {
                self.skip(error.to_string());
                Ok(None)
            }
            Ok(file) if has_error(&file.tree) => {
                self.unsound.push(file.path.clone());
                Ok(Some(file))
            }
            parsed => parsed.map(Some),
        }
    }

    pub fn skip(&mut self, why: String) {
        self.skipped.push(why);
    }

    /// Adds what was left out to a result.
    pub fn finish(self, mut text: String) -> String {
        for why in self.skipped.iter().take(MAX_SKIPPED) {
            text += &format!("\n[left out: {why}]");
        }
        if self.skipped.len() > MAX_SKIPPED {
            text += &format!("\n[left out: {} more]", self.skipped.len() - MAX_SKIPPED);
        }
        if let [first, others @ ..] = &self.unsound[..] {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" and {} more", others.len())
            };
            text += &format!("\n[{first}{more} did not parse fully, so something may be missing]");
        }
        text
    }
}
