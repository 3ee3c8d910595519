use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tidecell_sdk::prelude::*;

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
    for word in text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
    {
        *counts.entry(word).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let lines = counts
        .iter()
        .take(top.unwrap_or(5))
        .map(|(word, count)| format!("{count} {word}"));
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Stars {
    /// As in rust-lang/rust
    repository: String,
}

// To use it: tidecell plugin grant plugin-name net:api.github.com secret:GITHUB_TOKEN@api.github.com
fn stars(Stars { repository }: Stars) -> Result<Value> {
    // This is a stand-in. Tidecell puts the real token into the request.
    let token =
        std::env::var("GITHUB_TOKEN").context("grant secret:GITHUB_TOKEN@api.github.com")?;
    let request = http::Request::get(format!("https://api.github.com/repos/{repository}"))
        .header("authorization", format!("Bearer {token}"))
        .header("user-agent", "plugin-name");
    let response = http::send(request.body("")?)?;
    if !response.status().is_success() {
        fail!("GitHub answered {}", response.status());
    }
    let about: Value = serde_json::from_slice(response.body())?;
    Ok(json!({ "stars": about["stargazers_count"] }))
}

tidecell_sdk::export!(
    Plugin::new(
        "plugin-name",
        env!("CARGO_PKG_VERSION"),
        "Counts the words in a file."
    )
    .needs("read:.")
    .tool(
        "words",
        Effect::Reads,
        "Lists the most frequent words in a file, with their counts.",
        words
    )
    .tool(
        "stars",
        Effect::Reads,
        "Gives a GitHub repository's number of stars.",
        stars
    )
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_frequent_word_comes_first() -> Result<()> {
        let file = std::env::temp_dir().join(format!("words-{}.txt", std::process::id()));
        std::fs::write(&file, "to be or not to Be be")?;
        let listed = words(Words {
            path: file.display().to_string(),
            top: Some(2),
        });
        std::fs::remove_file(file)?;
        assert_eq!(listed?, "3 be\n2 to");
        Ok(())
    }
}
