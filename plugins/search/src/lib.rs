//! The `search` tool, on the host's `scan`.

mod report;

use common::paths;
use report::{MAX_BYTES, MAX_LINE_BYTES, report};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::scan::{self, Query};
use tidecell_sdk::{Effect, Plugin, Result, anyhow, bail};

const MAX_CONTEXT_LINES: usize = 1_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    /// Regex; omit to list files
    pattern: Option<String>,
    path: Option<String>,
    /// As in `*.rs`
    glob: Option<String>,
    /// Lines around each match
    context: Option<usize>,
    ignore_case: Option<bool>,
    files_only: Option<bool>,
}

fn search(
    Args {
        pattern,
        path,
        glob,
        context,
        ignore_case,
        files_only,
    }: Args,
) -> Result<String> {
    let root = path
        .filter(|path| !path.is_empty())
        .map_or_else(|| ".".into(), |path| paths::expand(&path));
    if std::fs::metadata(&root).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound) {
        bail!("cannot search {root}: {}", paths::missing(&root));
    }
    let files_only = files_only == Some(true);
    let mut query = Query {
        globs: globs(glob.as_deref().unwrap_or_default()),
        path: root,
        pattern: pattern.filter(|pattern| !pattern.is_empty()),
        ignore_case: ignore_case == Some(true),
        context: context
            .filter(|_| !files_only)
            .unwrap_or(0)
            .min(MAX_CONTEXT_LINES) as u32,
        first_only: files_only,
        // More than is shown, so that a cut can be told from an end.
        line_bytes: if files_only {
            0
        } else {
            2 * MAX_LINE_BYTES as u32
        },
        total_bytes: 2 * MAX_BYTES as u32,
    };
    let mut scanned = scan::scan(&query);
    // Its brackets are no class, and so can only be themselves.
    if matches!(scanned, Err(scan::Error::Glob(_))) && query.globs.len() > 1 {
        query.globs.remove(0);
        scanned = scan::scan(&query);
    }
    let found = scanned.map_err(|error| match error {
        scan::Error::Path(why) => anyhow!("cannot search {}: {why}", query.path),
        scan::Error::Glob(why) => anyhow!("`glob` is not valid: {why}"),
        scan::Error::Pattern(why) => {
            anyhow!(
                "`pattern` is not a valid regex; put a backslash before a literal symbol: {why}"
            )
        }
    })?;
    Ok(report(&query, &found))
}

/// Brackets are a class of characters, and also themselves: web frameworks put them in the names of
/// folders.
fn globs(glob: &str) -> Vec<String> {
    match glob.trim_start_matches("./") {
        "" => Vec::new(),
        glob if glob.contains('[') && !glob.contains('\\') => {
            vec![glob.into(), glob.replace('[', "\\[").replace(']', "\\]")]
        }
        glob => vec![glob.into()],
    }
}

tidecell_sdk::export!(
    Plugin::new(
        "search",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )
    .needs("read:.")
    .tool(
        "search",
        Effect::Reads,
        "Find lines or files, honouring .gitignore.",
        search
    )
    .traits(r#"{"show": "quiet"}"#)
);
