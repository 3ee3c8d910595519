//! The tools `outline` and `symbol`.

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Page, Result, ensure};

use crate::definitions::{self, split_name};
use crate::language::Language;
use crate::sources::Sources;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outline {
    path: String,
    language: Option<Language>,
    /// Lines to skip
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Symbol {
    /// As in `parse` or `Parser.parse`
    name: String,
    /// A file or folder
    path: String,
    language: Option<Language>,
    /// Lines to skip
    offset: Option<usize>,
}

pub fn outline(args: Outline) -> Result<String> {
    let mut sources = Sources::at(args.path, args.language)?;
    let mut page = Page::new("lines", args.offset);
    'files: for (path, language) in sources.list(None)? {
        let Some(file) = sources.parse(&path, language)? else {
            continue;
        };
        let found = definitions::find(&file.tree, None);
        if sources.is_folder && !found.is_empty() {
            page.add(|| file.path.clone());
        }
        for definition in found {
            let line = || {
                let first = definition.node.start_pos().line() + 1;
                let lines = span(first, definition.last_line());
                format!(
                    "{}{lines} {}",
                    "  ".repeat(definition.depth),
                    definition.signature
                )
            };
            if !page.add(line) {
                break 'files;
            }
        }
    }
    let text = match page.count() {
        0 => "[no definitions]".into(),
        _ => page.finish(),
    };
    Ok(sources.finish(text))
}

pub fn symbol(args: Symbol) -> Result<String> {
    let wanted: Vec<String> = split_name(&args.name).map(String::from).collect();
    let own_name = wanted.last().context("`name` is empty")?;
    let mut sources = Sources::at(args.path.clone(), args.language)?;
    let mut page = Page::new("lines", args.offset);
    for (path, language) in sources.list(Some(own_name))? {
        let Some(file) = sources.parse(&path, language)? else {
            continue;
        };
        let lines: Vec<_> = file.tree.source().lines().collect();
        let mut found = definitions::find(&file.tree, Some(own_name));
        found.retain(|definition| definition.names.ends_with(&wanted));
        // A type's methods can be asked for by their own names.
        if found
            .iter()
            .any(|definition| definition.node.kind() != "impl_item")
        {
            found.retain(|definition| definition.node.kind() != "impl_item");
        }
        let mut shown_up_to = 0;
        for definition in found {
            let first = definition.first_line_with_comments();
            let last = definition.last_line();
            if last <= shown_up_to {
                continue;
            }
            shown_up_to = last;
            page.add(|| format!("[{}:{}]", file.path, span(first, last)));
            for line in lines.iter().take(last).skip(first - 1) {
                page.add(|| (*line).into());
            }
        }
    }
    ensure!(
        page.count() > 0,
        sources.finish(format!(
            "{} defines no `{}`. `outline` lists what it does",
            args.path, args.name
        ))
    );
    Ok(sources.finish(page.finish()))
}

fn span(first: usize, last: usize) -> String {
    if last > first {
        format!("{first}-{last}")
    } else {
        first.to_string()
    }
}
