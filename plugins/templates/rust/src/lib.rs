use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Effect, Plugin, Result, events};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Words {
    /// A text file, relative to the workspace
    path: String,
    /// How many words to list (default 5)
    top: Option<usize>,
}

fn words(Words { path, top }: Words) -> Result<String> {
    events::progress(&format!("Reading {path}"), Some(0.0));
    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
    let text = String::from_utf8_lossy(&bytes).to_lowercase();

    events::progress("Counting", Some(0.5));
    let mut counts = BTreeMap::<&str, usize>::new();
    for word in text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
        *counts.entry(word).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let lines = counts.iter().take(top.unwrap_or(5)).map(|(word, count)| format!("{count} {word}"));
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

tidecell_sdk::export!(
    Plugin::new("plugin-name", env!("CARGO_PKG_VERSION"), "Counts the words in a file.").needs("read:.").tool(
        "words",
        Effect::Reads,
        "Lists the most frequent words in a file, with their counts.",
        words
    )
);
