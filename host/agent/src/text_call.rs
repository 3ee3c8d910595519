//! Recognises a tool call that a model wrote as text, as happens when its server does not parse its
//! format, or when it was trained for another harness.

use serde_json::Value;
use tidecell_core::event::Tool;

/// How the formats that mark a call end it.
const CLOSERS: [&str; 17] = [
    "</tool_call>",
    "</tool_calls>",
    "</tool_use>",
    "</tool_code>",
    "</function>",
    "</function_call>",
    "</function_calls>",
    "</invoke>",
    "</execute_command>",
    "</execute_bash>",
    "</read_file>",
    "</write_to_file>",
    "</replace_in_file>",
    "<|tool_calls_section_end|>",
    "<｜tool▁calls▁end｜>",
    "*** End Patch",
    ">>>>>>> REPLACE",
];
/// How they start it.
const OPENERS: [&str; 7] = [
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "to=functions.",
];
const NAME_KEYS: [&str; 4] = ["name", "tool", "tool_name", "function"];
const ARGUMENT_KEYS: [&str; 4] = ["arguments", "parameters", "input", "args"];
/// At how many lines a call's start is looked for, from the end back.
const MAX_STARTS: usize = 200;

/// JSON that names one of the model's own tools counts wherever it stands. The other forms may be
/// the subject of an answer, which puts them in backticks and goes on to explain them.
pub(super) fn holds_call(reply: &str, tools: &[Tool]) -> bool {
    let is_tool = |name: &str| {
        tools
            .iter()
            .any(|tool| tool.name.eq_ignore_ascii_case(name))
    };
    let is_marked = |prose: &str| OPENERS.iter().any(|opener| starts_line(prose, opener));
    let mut outside_fences = reply.split("```").step_by(2);
    !tools.is_empty()
        && (outside_fences.any(is_marked)
            || tails(reply).any(|tail| starts_with_json_call(tail, &is_tool))
            || ends_with_call(reply, &is_tool))
}

fn ends_with_call(reply: &str, is_tool: &impl Fn(&str) -> bool) -> bool {
    let is_fenced = reply.trim_end().ends_with("```");
    let text = reply.trim_end().trim_end_matches("```").trim_end();
    if CLOSERS.iter().any(|closer| text.ends_with(closer)) {
        return true;
    }
    let tag = text
        .strip_suffix('>')
        .and_then(|text| text.rsplit_once("</"));
    if tag.is_some_and(|(before, name)| is_tool(name) && starts_line(before, &format!("<{name}>")))
    {
        return true;
    }
    // In a fence, the form of a function's call is more likely the user's own code.
    !is_fenced
        && text.ends_with(['}', ']', ')'])
        && tails(text).any(|tail| is_named_call(tail, is_tool))
}

/// The text from the start of each line on.
fn tails(text: &str) -> impl Iterator<Item = &str> {
    let starts = text.rmatch_indices('\n').map(|(at, _)| at + 1).chain([0]);
    starts.take(MAX_STARTS).map(|at| text[at..].trim_start())
}

fn starts_line(text: &str, start: &str) -> bool {
    text.lines()
        .any(|line| line.trim_start().starts_with(start))
}

/// `{"name": "read", "arguments": {…}}`, also in a list or under a key.
fn starts_with_json_call(text: &str, is_tool: &impl Fn(&str) -> bool) -> bool {
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values
        .take(1)
        .flatten()
        .any(|value| is_call_value(&value, is_tool))
}

fn is_call_value(value: &Value, is_tool: &impl Fn(&str) -> bool) -> bool {
    if let Some(items) = value.as_array() {
        return items.iter().any(|item| is_call_value(item, is_tool));
    }
    let names_tool = |key: &&str| value[key].as_str().is_some_and(is_tool);
    let is_call =
        NAME_KEYS.iter().any(names_tool) && ARGUMENT_KEYS.iter().any(|key| !value[key].is_null());
    let mut inner = ["function", "tool_calls", "calls"]
        .into_iter()
        .filter_map(|key| value.get(key));
    is_call || inner.any(|inner| is_call_value(inner, is_tool))
}

/// `read {"path": "a"}`, `read({"path": "a"})` or `read(path="a")`.
fn is_named_call(text: &str, is_tool: &impl Fn(&str) -> bool) -> bool {
    let text = text.trim_start_matches('[');
    let Some(at) = text
        .find(['(', '{'])
        .filter(|at| is_tool(text[..*at].trim_end()))
    else {
        return false;
    };
    let arguments = text[at..]
        .trim_start_matches('(')
        .trim_end_matches([')', ']']);
    let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphabetic() || c == '_');
    let is_keyword = |(key, value): (&str, &str)| is_key(key) && value.starts_with(['"', '\'']);
    serde_json::from_str::<serde_json::Map<_, _>>(arguments).is_ok()
        || (!text.contains('\n') && arguments.split_once('=').is_some_and(is_keyword))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tidecell_core::event::Effect;

    use super::*;

    fn is_call(reply: &str) -> bool {
        let tools = ["read", "shell", "search"];
        let tools = tools.map(|name| Tool::new(name, "", json!({}), Effect::Acts));
        holds_call(reply, &tools)
    }

    #[test]
    fn each_common_format_is_recognised() {
        for reply in [
            "I'll look.\n<tool_call>\n{\"name\": \"grep\", \"arguments\": {}}\n</tool_call>\n",
            "<tool_call>{\"name\": \"read\", \"arguments\": {\"path\": \"a\"}}",
            "<function=shell>\n<parameter=command>ls</parameter>\n</function>",
            "[TOOL_CALLS]read[ARGS]{\"path\": \"a\"}",
            "First:\r\n```json\r\n{\r\n  \"name\": \"Read\",\r\n  \"parameters\": {}\r\n}\r\n```",
            "[{\"type\": \"function\", \"function\": {\"name\": \"shell\", \"arguments\": \"{}\"}}]",
            "{\"calls\": [{\"tool\": \"read\", \"arguments\": {}}]}",
            "My actions:\n```json\n{\"name\": \"shell\", \"arguments\": {}}\n```\nI'll now wait.",
            "{\"tool\": \"read\", \"args\": {}} Then I will edit it.",
            "Now\nshell({\"command\": \"ls\"})",
            "shell {\"command\": \"ls\"}",
            "<tool_call>{}</tool_call>\nI will wait for the result.",
            "[read(path=\"a\")]",
            "<shell>\n<command>ls</command>\n</shell>",
            "```\n*** Begin Patch\n*** Delete File: a\n*** End Patch\n```",
        ] {
            assert!(is_call(reply), "{reply}");
        }
    }

    #[test]
    fn an_answer_is_not() {
        for reply in [
            "",
            "Qwen writes <tool_call>{}</tool_call>, which the server parses.",
            "{\"name\": \"tidecell\", \"arguments\": []}",
            "{\"name\": \"read\", \"lines\": 3}",
            "Call it so:\n```python\nread(path)\n```",
            "It parses `<tool_call>` now.\n- tests pass (12 of 12)",
            "So:\n```\n<tool_call>{}</tool_call>\n```\nThat is an example.",
            "Call it so:\n```python\nsearch(query=\"x\")\n```",
            "Use the element <search>…</search>",
            "Run this:\n```sh\ncargo test\n```",
            "search (the function) is fixed (see above)",
        ] {
            assert!(!is_call(reply), "{reply}");
        }
    }
}
