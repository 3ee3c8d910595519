//! What a user runs as `/NAME`: Tidecell's own prompts, the files in `.agents/commands`, and skills.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::event::text::one_line;
use tidecell_core::prompts::prompt;
use tidecell_policy::BasePolicy;

use super::{notes, skills};

const FOLDERS: [&str; 2] = [".agents/commands", ".claude/commands"];
const MAX_DESCRIPTION_BYTES: usize = 200;

/// A saved message, which a user sends as `/NAME words`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedPrompt {
    name: String,
    description: String,
    argument_hint: Option<String>,
    kind: Kind,
    /// Or why its file cannot be used.
    #[serde(skip, default = "no_text")]
    text: Result<String, String>,
}

fn no_text() -> Result<String, String> {
    Ok(String::new())
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Kind {
    Own,
    Review,
    File,
    Skill,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    description: Option<String>,
    /// People write `[file]`, which YAML takes for a list.
    argument_hint: Option<serde_json::Value>,
}

impl NamedPrompt {
    fn new(name: &str, description: &str, kind: Kind, text: Result<String, String>) -> Self {
        Self {
            name: name.into(),
            description: one_line(description, MAX_DESCRIPTION_BYTES),
            argument_hint: None,
            kind,
            text,
        }
    }

    /// Without the slash.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One line about it.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// What may follow its name.
    pub fn argument_hint(&self) -> Option<&str> {
        self.argument_hint.as_deref()
    }

    /// Its name after `prompt:` or `skill:`, which reaches it even if another command has the name.
    pub fn full_name(&self) -> String {
        match self.kind {
            Kind::File => format!("prompt:{}", self.name),
            Kind::Skill => format!("skill:{}", self.name),
            Kind::Own | Kind::Review => self.name.clone(),
        }
    }

    /// Whether `/word` names it, in any letter case.
    pub fn is_named(&self, word: &str) -> bool {
        let word = word.to_lowercase();
        word == self.name.to_lowercase() || word == self.full_name().to_lowercase()
    }

    #[doc(hidden)]
    pub fn is_delegated(&self) -> bool {
        self.kind == Kind::Review
    }

    /// The message for the model. Arguments for which it has no place follow it.
    #[doc(hidden)]
    pub fn fill(&self, arguments: &str) -> Result<String> {
        let name = &self.name;
        let template = self.text.as_ref();
        let template = template.map_err(|why| anyhow!("/{name} cannot be used: {why}"))?;
        // A skill's `$1` is more likely part of a script.
        let mut words = Vec::new();
        if self.kind == Kind::File {
            words = split_words(arguments);
        }
        let mut unused = arguments;
        let mut pieces = template.trim().split('$');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let Some((word, rest)) = placeholder(piece, arguments, &words) else {
                text += &format!("${piece}");
                continue;
            };
            unused = std::cmp::min_by_key(unused, word.after, |it| it.len());
            text += word.text;
            text += rest;
        }
        if !unused.is_empty() {
            text += &format!("\n\n{unused}");
        }
        if template.contains("!`") {
            text += &format!("\n\n{}", prompt!("inline-commands"));
        }
        Ok(text)
    }
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    /// The arguments that follow it.
    after: &'a str,
}

/// By blanks and quotes alone: people write `#12`, `src\a.rs` and `don't`.
fn split_words(mut rest: &str) -> Vec<Word<'_>> {
    let mut words = Vec::new();
    while !rest.is_empty() {
        let in_quotes = |quote| rest.strip_prefix(quote)?.split_once(quote);
        let quoted = ['"', '\''].into_iter().find_map(in_quotes);
        let word = quoted.or_else(|| rest.split_once(char::is_whitespace));
        let (text, after) = word.unwrap_or((rest, ""));
        rest = after.trim_start();
        words.push(Word { text, after: rest });
    }
    words
}

/// The value of the placeholder that `piece` starts with, after its `$`, and the rest.
fn placeholder<'a>(
    piece: &'a str,
    arguments: &'a str,
    words: &[Word<'a>],
) -> Option<(Word<'a>, &'a str)> {
    if let Some(rest) = piece.strip_prefix("ARGUMENTS") {
        return Some((
            Word {
                text: arguments,
                after: "",
            },
            rest,
        ));
    }
    let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
    let number: usize = piece[..piece.len() - rest.len()].parse().ok()?;
    Some((*words.get(number.checked_sub(1)?)?, rest))
}

/// Of two with one name, the earlier wins. It reads the files as they are now.
pub fn find(policy: &BasePolicy) -> Vec<NamedPrompt> {
    let review = "review the uncommitted work, or a branch";
    let init = "draft an AGENTS.md";
    let mut prompts = vec![
        NamedPrompt::new("review", review, Kind::Review, Ok(prompt!("review"))),
        NamedPrompt::new("init", init, Kind::Own, Ok(prompt!("init"))),
    ];
    for folder in notes::places(policy).flat_map(|base| FOLDERS.map(|it| base.join(it))) {
        for file in notes::markdown_files(&folder, policy) {
            let prompt = read(&file, &folder, policy);
            let full_name = prompt.full_name();
            if prompts.iter().all(|other| other.full_name() != full_name) {
                prompts.push(prompt);
            }
        }
    }
    // The toolbox has warned of the broken ones.
    for skill in skills::find(policy, &mut Vec::new()) {
        if skill.is_for_user {
            let folder = skill.folder.display();
            let text = prompt!("run-skill", folder = folder, text = skill.text.trim());
            let name = skill.name.replace(' ', "-");
            prompts.push(NamedPrompt::new(
                &name,
                &skill.description,
                Kind::Skill,
                Ok(text),
            ));
        }
    }
    prompts
}

/// One in a subfolder is named `FOLDER:NAME`. A broken one stays listed, and says why when it is run.
fn read(file: &Path, folder: &Path, policy: &BasePolicy) -> NamedPrompt {
    let relative = file.strip_prefix(folder).unwrap_or(file).with_extension("");
    let name = one_line(&relative.to_string_lossy(), 100);
    let name = name.replace('/', ":").replace(' ', "-");
    match parse(file, policy) {
        Ok((written, text)) => {
            let first_line = text.trim().lines().next().unwrap_or_default();
            let heading = first_line.trim_start_matches(['#', ' ']).to_owned();
            let description = written.description.unwrap_or(heading);
            let hint = written.argument_hint.map(|hint| match hint.as_str() {
                Some(text) => one_line(text, 100),
                None => one_line(&hint.to_string().replace('"', ""), 100),
            });
            NamedPrompt {
                argument_hint: hint,
                ..NamedPrompt::new(&name, &description, Kind::File, Ok(text))
            }
        }
        Err(error) => {
            let why = one_line(&format!("in {}, {error:#}", file.display()), 500);
            NamedPrompt::new(&name, "(broken)", Kind::File, Err(why))
        }
    }
}

fn parse(file: &Path, policy: &BasePolicy) -> Result<(Written, String)> {
    let contents = notes::read(policy, file)?;
    let (written, text) = if contents.trim_start().starts_with("---") {
        notes::front_matter::<Option<Written>>(&contents, "fields such as `description`")?
    } else {
        (None, contents)
    };
    ensure!(!text.trim().is_empty(), "there is no text");
    Ok((written.unwrap_or_default(), text))
}
