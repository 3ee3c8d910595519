//! Loads an Agent Skill. The host names each skill's folder in a variable.

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::{Context, Result};

const VARIABLE_PREFIX: &str = "TIDECELL_SKILL_";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Args {
    name: String,
}

pub fn run(Args { name }: Args) -> Result<String> {
    let folder = std::env::var(format!("{VARIABLE_PREFIX}{name}"))
        .ok()
        .with_context(|| {
            let names: Vec<_> = std::env::vars()
                .filter_map(|(key, _)| Some(key.strip_prefix(VARIABLE_PREFIX)?.to_owned()))
                .collect();
            format!(
                "there is no skill `{name}`. The skills are: {}.",
                names.join(", ")
            )
        })?;
    let bytes = std::fs::read(format!("{folder}/SKILL.md"))
        .with_context(|| format!("cannot read {folder}/SKILL.md"))?;
    let text = encoding_rs::UTF_8
        .decode(&bytes)
        .0
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let lines = text.trim_start().lines().skip(1);
    let body: Vec<_> = lines
        .skip_while(|line| line.trim_end() != "---")
        .skip(1)
        .collect();
    Ok(format!(
        "This skill's files are in {folder}\n\n{}",
        body.join("\n").trim()
    ))
}
