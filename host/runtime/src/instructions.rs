//! Assembles the system prompt: the preamble, the project's notes, the skills, the user's
//! additions and the environment.

use serde_json::Value;
use sha2::{Digest, Sha256};
use tidecell_core::event::{Model, Prefix, PromptFacts, Tool, WAIT_TOOL};
use tidecell_core::prompts::{mentions_frame, prompt};
use tidecell_toolbox::Toolbox;

use super::family::RunOptions;
use super::{environment, project_notes};

/// What a run's prefix is made from, whichever model it uses.
#[derive(Clone)]
pub(super) struct PrefixSource {
    pub toolbox: Toolbox,
    blocking: bool,
    has_user: bool,
    added: Option<String>,
}

impl PrefixSource {
    pub fn new(toolbox: &Toolbox, options: &RunOptions, added: &Option<String>) -> Self {
        Self {
            toolbox: toolbox.clone(),
            blocking: options.blocking,
            has_user: options.takes_replies,
            added: added.clone(),
        }
    }

    pub fn prefix_for(&self, model: &Model, warnings: &mut Vec<String>) -> Prefix {
        let Self {
            toolbox,
            blocking,
            has_user,
            added,
        } = self;
        let mut tools = toolbox.tool_list().for_model(model, *has_user);
        let has_own_wait = toolbox.tool_list().has_own_wait();
        if *blocking && has_own_wait {
            tools.retain(|tool| tool.name != WAIT_TOOL);
        }
        // A vendor's async mode brings a `wait` with it.
        let has_wait = (has_own_wait && !blocking) || model.native_async;
        let wait = if has_wait {
            "`wait`"
        } else {
            "reply without calls to wait"
        };
        let calls = match (blocking, model.native_async) {
            (true, _) => prompt!("calls-blocking"),
            (false, true) => prompt!("calls-native", wait = wait),
            (false, false) => prompt!("calls-async", wait = wait),
        };
        Prefix {
            model: model.name.clone(),
            system: system_prompt(toolbox, &calls, added.as_deref(), warnings),
            tools: tools.into_iter().map(offer).collect(),
            has_wait,
            native_async: model.native_async,
            facts: Some(prompt_facts(toolbox, *blocking, added.as_deref())),
        }
    }
}

fn system_prompt(
    toolbox: &Toolbox,
    calls: &str,
    added: Option<&str>,
    warnings: &mut Vec<String>,
) -> String {
    let mut sections = vec![prompt!(
        "preamble",
        calls = calls,
        workspace = toolbox.workspace().display()
    )];
    sections.extend(project_notes::down_to(toolbox.policy(), warnings));
    let mut skills = Vec::new();
    for skill in toolbox.skills() {
        // No frame surrounds it, so it must not open one.
        let line = format!("- {}: {}", skill.name, skill.description);
        skills.push(if mentions_frame(&line) {
            line.replace('<', "&lt;")
        } else {
            line
        });
    }
    if !skills.is_empty() {
        sections.push(prompt!("skills", skills = skills.join("\n")));
    }
    sections.extend(
        toolbox
            .config()
            .instructions
            .as_deref()
            .into_iter()
            .chain(added)
            .map(|text| text.trim().to_owned()),
    );
    if let Some(worktree) = &toolbox.policy().worktree {
        sections.push(prompt!("worktree", project = worktree.project.display()));
    }
    // Last, as it is all that differs between the sessions of one workspace.
    sections.push(environment::describe(toolbox));
    toolbox.scrub(&sections.join("\n\n"))
}

fn prompt_facts(toolbox: &Toolbox, blocking: bool, added: Option<&str>) -> PromptFacts {
    let instructions = added.map(|text| format!("{:x}", Sha256::digest(text.trim())));
    PromptFacts {
        workspace: toolbox.workspace().into(),
        blocking,
        instructions,
    }
}

/// Whether a resume must replace the logged system prompt. If not it stays, and so does the
/// provider's cache.
pub(super) fn is_outdated(logged: &Prefix, wanted: &Prefix) -> bool {
    let (Some(before), Some(facts)) = (&logged.facts, &wanted.facts) else {
        return logged.system != wanted.system;
    };
    let has_new_instructions =
        facts.instructions.is_some() && facts.instructions != before.instructions;
    before.workspace != facts.workspace || before.blocking != facts.blocking || has_new_instructions
}

/// A tool without what every request would repeat for nothing: the host refuses unknown arguments
/// anyway.
fn offer(mut tool: Tool) -> Tool {
    drop_closed_marks(&mut tool.input_schema);
    tool
}

fn drop_closed_marks(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.retain(|key, value| key != "additionalProperties" || *value != false);
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties
        .into_iter()
        .flat_map(|properties| properties.values_mut())
    {
        drop_closed_marks(property);
        property
            .get_mut("items")
            .into_iter()
            .for_each(drop_closed_marks);
    }
}
