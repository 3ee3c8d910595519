//! The tools `search` and `rewrite`.

use ast_grep_core::tree_sitter::LanguageExt;
use ast_grep_core::{Language as _, Pattern};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Error, Page, Result, anyhow, ensure, files};

use crate::language::Language;
use crate::sources::{SourceFile, Sources, Syntax, Tree, has_error, holding};

const MAX_MATCH_LINES: usize = 5;
const MAX_LINE_CHARS: usize = 200;
const MAX_LISTED_FILES: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Search {
    /// As in `log($LEVEL, $$$REST)`
    pattern: String,
    /// A file or folder
    path: String,
    language: Option<Language>,
    /// Matches to skip
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rewrite {
    pattern: String,
    /// It can use the pattern's variables
    replacement: String,
    path: String,
    language: Option<Language>,
}

pub fn search(args: Search) -> Result<String> {
    let mut sources = Sources::at(args.path, args.language)?;
    let mut page = Page::new("matches", args.offset);
    for_each_file(&mut sources, &args.pattern, |file, pattern| {
        let text = file.tree.source();
        let candidates = nodes_holding(&file.tree, longest_word(&args.pattern));
        let mut matches = candidates.filter(|node| node.matches(pattern));
        Ok(matches.all(|found| {
            let line = found.start_pos().line() + 1;
            page.add(|| format!("{}:{line}: {}", file.path, excerpt(text, found.range())))
        }))
    })?;
    Ok(sources.finish(page.finish()))
}

/// In the order of the text. Without a word, it gives all.
fn nodes_holding<'a>(tree: &'a Tree, word: Option<&str>) -> impl Iterator<Item = Syntax<'a>> {
    let holds = holding(tree, word);
    let mut waiting = vec![tree.root()];
    std::iter::from_fn(move || {
        let node = waiting.pop()?;
        let first_child = waiting.len();
        waiting.extend(node.children().filter(&holds));
        waiting[first_child..].reverse();
        Some(node)
    })
}

/// The lines of a match, unless they are long.
fn excerpt(text: &str, range: std::ops::Range<usize>) -> String {
    let line_start = text[..range.start].rfind('\n').map_or(0, |index| index + 1);
    let start = if range.start - line_start > MAX_LINE_CHARS / 2 {
        range.start
    } else {
        line_start
    };
    let end = text[range.end..]
        .find('\n')
        .map_or(text.len(), |index| range.end + index);
    let mut lines = text[start..end].trim().lines();
    let mut shown: Vec<String> = Vec::new();
    for line in lines.by_ref().take(MAX_MATCH_LINES) {
        shown.push(match line.char_indices().nth(MAX_LINE_CHARS) {
            Some((end, _)) => format!("{}…", &line[..end]),
            None => line.into(),
        });
    }
    match lines.count() {
        0 => {}
        more => shown.push(format!("[{more} more lines]")),
    }
    shown.join("\n")
}

/// Nothing is written until every file's new text is known to be sound.
pub fn rewrite(args: Rewrite) -> Result<String> {
    let known = variables(&args.pattern);
    if let Some(unknown) = variables(&args.replacement)
        .iter()
        .find(|name| !known.contains(name))
    {
        return Err(anyhow!(
            "the replacement has ${unknown}, and the pattern does not"
        ));
    }
    let mut sources = Sources::at(args.path, args.language)?;
    let mut changes = Vec::new();
    for_each_file(&mut sources, &args.pattern, |file, pattern| {
        let change = Change::of(&file, pattern, &args.replacement);
        changes.extend(
            change.with_context(|| format!("nothing was changed, because of {}", file.path))?,
        );
        Ok(true)
    })?;
    ensure!(
        !changes.is_empty(),
        sources.finish("nothing matches the pattern".into())
    );

    let mut report = Vec::new();
    for (done, change) in changes.iter().enumerate() {
        files::replace(&change.path, change.text.as_bytes(), Some(&change.stamp))
            .map_err(Error::msg)
            .with_context(|| {
                format!(
                    "only the first {done} of {} files were changed",
                    changes.len()
                )
            })?;
        let remark = if change.has_nested {
            ", and matches inside those were left"
        } else {
            ""
        };
        report.push(format!(
            "{}: {} replaced{remark}",
            change.path, change.count
        ));
    }
    if report.len() > MAX_LISTED_FILES {
        report.truncate(MAX_LISTED_FILES);
        report.push(format!(
            "[and {} more files]",
            changes.len() - MAX_LISTED_FILES
        ));
    }
    Ok(sources.finish(report.join("\n")))
}

struct Change {
    path: String,
    stamp: String,
    text: String,
    count: usize,
    has_nested: bool,
}

impl Change {
    fn of(file: &SourceFile, pattern: &Pattern, replacement: &str) -> Result<Option<Self>> {
        let root = file.tree.root();
        let edits = root.replace_all(pattern, replacement);
        if edits.is_empty() {
            return Ok(None);
        }
        let mark = file.byte_order_mark.context("it is not UTF-8")?;
        let old = file.tree.source();
        let uses_crlf = old
            .split_once('\n')
            .is_some_and(|(first, _)| first.ends_with('\r'));
        let mut text = String::new();
        let mut end = 0;
        for edit in &edits {
            let inserted = str::from_utf8(&edit.inserted_text)?;
            text += &old[end..edit.position];
            if uses_crlf {
                text += &inserted.replace("\r\n", "\n").replace('\n', "\r\n");
            } else {
                text += inserted;
            }
            end = edit.position + edit.deleted_length;
        }
        text += &old[end..];
        let new = Tree::try_new(&text, *root.lang()).map_err(Error::msg)?;
        ensure!(
            !has_error(&new) || has_error(&file.tree),
            "the replacement would give it a syntax error"
        );
        Ok(Some(Self {
            path: file.path.clone(),
            stamp: file.stamp.clone(),
            text: format!("{mark}{text}"),
            count: edits.len(),
            has_nested: root.find_all(pattern).count() > edits.len(),
        }))
    }
}

/// The names after `$` and `$$$`.
fn variables(text: &str) -> Vec<&str> {
    let is_part = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let names = text
        .split('$')
        .skip(1)
        .map(|rest| rest.split(|c| !is_part(c)).next().unwrap_or_default());
    names
        .filter(|name| name.starts_with(|c: char| c.is_ascii_uppercase()))
        .collect()
}

/// Goes on while `visit` says so. A pattern need not be code in each language of a folder.
fn for_each_file(
    sources: &mut Sources,
    pattern: &str,
    mut visit: impl FnMut(SourceFile, &Pattern) -> Result<bool>,
) -> Result<()> {
    let mut compiled: Vec<(Language, Result<Pattern>)> = Vec::new();
    for (path, language) in sources.list(longest_word(pattern))? {
        if !compiled.iter().any(|(known, _)| *known == language) {
            compiled.push((language, compile(pattern, language)));
        }
        let Some((_, Ok(pattern))) = compiled.iter().find(|(known, _)| *known == language) else {
            continue;
        };
        if let Some(file) = sources.parse(&path, language)?
            && !visit(file, pattern)?
        {
            break;
        }
    }
    let has_fitted = compiled.iter().any(|(_, pattern)| pattern.is_ok());
    for error in compiled
        .into_iter()
        .filter_map(|(_, pattern)| pattern.err())
    {
        ensure!(has_fitted, error);
        sources.skip(error.to_string());
    }
    Ok(())
}

/// A file without it cannot match, and need not be parsed.
fn longest_word(pattern: &str) -> Option<&str> {
    let words = pattern.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '$');
    let is_commented = ["//", "/*", "#"].iter().any(|mark| pattern.contains(mark));
    words
        .filter(|word| !word.is_empty() && !word.contains('$') && !is_commented)
        .max_by_key(|word| word.len())
}

fn compile(pattern: &str, language: Language) -> Result<Pattern> {
    let pattern = pattern.trim();
    let grammar = language.grammar();
    let invalid = |why: String| anyhow!("the pattern is no {grammar} code: {why}");
    if let Some(call) = as_call(pattern, language) {
        return Ok(call);
    }
    let compiled =
        Pattern::try_new(pattern, grammar).map_err(|error| invalid(error.to_string()))?;
    ensure!(
        !compiled.has_error(),
        invalid("it must be one whole expression, statement or definition".into())
    );
    Ok(compiled)
}

/// Outside a function, C takes a call for a declaration, and Go for a conversion.
fn as_call(pattern: &str, language: Language) -> Option<Pattern> {
    const CALL: &str = "call_expression";

    let context = match language {
        Language::C | Language::Cpp => format!("void f() {{ {pattern}; }}"),
        Language::Go => format!("func f() {{ {pattern} }}"),
        _ => return None,
    };
    let grammar = language.grammar();
    let tree = grammar.ast_grep(grammar.pre_process_pattern(&context));
    let call = tree.root().dfs().find(|node| node.kind() == CALL)?;
    let is_whole = call.text() == grammar.pre_process_pattern(pattern);
    is_whole.then(|| Pattern::contextual(&context, CALL, grammar).ok())?
}
