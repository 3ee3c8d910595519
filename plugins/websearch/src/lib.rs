//! Searches the web, through the user's SearXNG or else Brave's API.

mod engine;

use engine::{Engine, Hit};
use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Effect, Plugin, Result, ensure};

const MAX_TITLE_CHARS: usize = 150;
const MAX_SNIPPET_CHARS: usize = 300;
const MAX_HITS: usize = 30;
/// Brave has no more.
const LAST_PAGE: u8 = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Search {
    query: String,
    /// Only what is at most this old
    within: Option<Age>,
    /// From 1
    #[schemars(range(min = 1, max = LAST_PAGE))]
    page: Option<u8>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Age {
    Day,
    Week,
    Month,
    Year,
}

fn search(search: Search) -> Result<String> {
    ensure!(!search.query.trim().is_empty(), "`query` is empty");
    let hits = Engine::configured()?.search(&search)?;
    if hits.is_empty() {
        return Ok("[no results]".into());
    }
    let shown: Vec<_> = hits.iter().take(MAX_HITS).map(show).collect();
    let mut text = shown.join("\n\n");
    let page = search.page.unwrap_or(1);
    if page < LAST_PAGE {
        text += &format!("\n\n[page {} may have more]", page + 1);
    }
    Ok(text)
}

fn show(hit: &Hit) -> String {
    let date = hit.date.as_deref().and_then(|date| date.get(..10));
    let date = date.map(|date| format!(" ({})", one_line(date, 10)));
    let lines = [
        one_line(&hit.title, MAX_TITLE_CHARS) + &date.unwrap_or_default(),
        hit.url.split_whitespace().collect(),
        one_line(
            hit.snippet.as_deref().unwrap_or_default(),
            MAX_SNIPPET_CHARS,
        ),
    ];
    lines.join("\n").trim_end().into()
}

/// On one line, so that a page's words cannot pass for another result.
fn one_line(html: &str, most_chars: usize) -> String {
    let unmarked = html.replace("<strong>", "").replace("</strong>", "");
    let text = html_escape::decode_html_entities(&unmarked);
    let line = Vec::from_iter(text.split_whitespace()).join(" ");
    match line.char_indices().nth(most_chars) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

tidecell_sdk::export!(
    Plugin::new(
        "websearch",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )
    .tool(
        "search",
        Effect::Reads,
        "Search the web. Gives titles, URLs and snippets.",
        search
    )
    .traits(r#"{"files": false, "limits": {"timeout_seconds": 60}}"#)
);
