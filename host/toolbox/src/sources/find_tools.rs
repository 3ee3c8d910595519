//! The `find_tools` tool. It stands in for plugins' tools when declaring them all would cost too
//! much.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use serde_json::json;
use tidecell_core::event::text::{abridge, one_line};
use tidecell_core::event::{Effect, OfferedWith, Outcome, Show, Status, Tool};
use tidecell_core::prompts::prompt;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;

pub(crate) const FIND_TOOLS: &str = "find_tools";

const MAX_DESCRIBED: usize = 5;
const MAX_NAMED: usize = 60;
const MAX_SCHEMA_BYTES: usize = 5_000;
/// The most for the list of plugins' names, which every request holds.
const MAX_LIST_BYTES: usize = 1_000;

/// By plugin, its source and the names of its tools that are not declared.
#[derive(Default)]
pub(crate) struct ToolFinder(BTreeMap<String, (Arc<dyn Source>, HashSet<String>)>);

impl ToolFinder {
    pub fn add(&mut self, plugin: &str, source: &Arc<dyn Source>, tool: &str) {
        let (_, names) = self
            .0
            .entry(plugin.into())
            .or_insert_with(|| (source.clone(), HashSet::new()));
        names.insert(tool.into());
    }
}

#[async_trait]
impl ToolSource for ToolFinder {
    fn tools(&self) -> Vec<Tool> {
        let plugins: Vec<_> = self
            .0
            .iter()
            .map(|(plugin, (_, names))| format!("{plugin} ({})", names.len()))
            .collect();
        let description = prompt!(
            "find-tools",
            plugins = one_line(&plugins.join(", "), MAX_LIST_BYTES)
        );
        let schema = json!({
            "type": "object",
            "properties": { "query": { "type": "string" } },
            "required": ["query"],
            "additionalProperties": false,
        });
        let mut tool = Tool::new(FIND_TOOLS, description, schema, Effect::Reads);
        tool.traits.files = false;
        tool.traits.show = Show::Quiet;
        tool.traits.offered_with = Some(OfferedWith::ManyTools);
        vec![tool]
    }

    async fn run(&self, call: &ResolvedCall, _: &CallContext) -> Result<Outcome> {
        let query = call.arguments["query"].as_str().unwrap_or_default();
        let mut tools = Vec::new();
        for (source, names) in self.0.values() {
            tools.extend(
                source
                    .tools()
                    .into_iter()
                    .filter(|tool| names.contains(&tool.name)),
            );
        }
        let found = rank(&tools, query);
        let mut lines = Vec::new();
        for tool in found.iter().take(MAX_DESCRIBED) {
            let schema = tool.input_schema.to_string();
            let schema = abridge(&schema, MAX_SCHEMA_BYTES);
            lines.push(format!(
                "{}: {}\nArguments: {schema}\n",
                tool.name, tool.description
            ));
        }
        for (source, names) in self.0.values() {
            let mut described = found.iter().take(MAX_DESCRIBED);
            if described.any(|tool| names.contains(&tool.name)) {
                lines.extend(source.instructions());
            }
        }
        let others: Vec<_> = found
            .iter()
            .skip(MAX_DESCRIBED)
            .take(MAX_NAMED)
            .map(|tool| &*tool.name)
            .collect();
        if !others.is_empty() {
            lines.push(format!("Also: {}", others.join(", ")));
        }
        if lines.is_empty() {
            lines.push("No tool matches. Try other words, or a plugin's name.".into());
        }
        Ok(Outcome::saying(Status::Ok, lines.join("\n")))
    }
}

impl Source for ToolFinder {
    fn enforces_effects(&self) -> bool {
        true
    }
}

/// A word counts more in a name than in a description, and more the fewer tools have it.
fn rank<'a>(tools: &'a [Tool], query: &str) -> Vec<&'a Tool> {
    let texts: Vec<_> = tools
        .iter()
        .map(|tool| (words(&tool.name), words(&tool.description)))
        .collect();
    let is_named = |tool: &Tool| query.split([' ', ',']).any(|word| word == tool.name);
    let mut scores: Vec<_> = tools
        .iter()
        .map(|tool| if is_named(tool) { 1e6 } else { 0.0 })
        .collect();
    let wanted = words(query);
    for word in &wanted {
        let has = |text: &[String]| {
            text.iter()
                .any(|found| found == word || (word.len() > 3 && found.starts_with(word)))
        };
        let weights: Vec<_> = texts
            .iter()
            .map(|(name, about)| 3 * u8::from(has(name)) + u8::from(has(about)))
            .collect();
        let matching = weights.iter().filter(|weight| **weight > 0).count();
        let rarity = (1.0 + tools.len() as f64 / (1 + matching) as f64).ln();
        for (score, weight) in scores.iter_mut().zip(weights) {
            *score += rarity * f64::from(weight);
        }
    }
    let mut found: Vec<_> = scores
        .into_iter()
        .zip(tools)
        .filter(|(score, _)| *score > 0.0 || wanted.is_empty())
        .collect();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().map(|(_, tool)| tool).collect()
}

/// The words of `text`, in lower case and without a plural's `s`. A capital after a small letter
/// starts a new word.
fn words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut was_lower = false;
    for letter in text.chars() {
        if was_lower && letter.is_uppercase() {
            spaced.push(' ');
        }
        was_lower = letter.is_lowercase();
        spaced.extend(letter.to_lowercase());
    }
    let words = spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| word.len() > 1);
    words
        .map(|word| word.strip_suffix('s').unwrap_or(word).into())
        .collect()
}
