//! The text that tells the user what a plugin is, what it asks for, and what an update changes.

use tidecell_runtime::text::visible;
use tidecell_runtime::{FileChange, Grant, IndexEntry, Plugin, Tool};

use super::lacks;
use crate::formatting;

/// A plugin, with the grants that it has and those that it lacks.
pub fn describe(plugin: &Plugin) -> String {
    let unmet: Vec<_> = plugin
        .needs()
        .iter()
        .filter(|need| lacks(plugin.grants(), need))
        .cloned()
        .collect();
    let with_unmet = if unmet.is_empty() {
        Vec::new()
    } else {
        [plugin.grants(), &unmet].concat()
    };
    let mut granted = grant_table(plugin.grants());
    if granted.is_empty() {
        granted = access_without_grants(plugin).into();
    }
    summary(plugin)
        + &section("It may use", &granted)
        + &combined_section(plugin.grants())
        + &section("It asks for, and has not been given", &grant_table(&unmet))
        + &section("What that would come to", &combined(&with_unmet))
}

/// A plugin that is about to replace `old`. It has `all_grants` if the user accepts `asked`.
pub fn of_install(
    plugin: &Plugin,
    old: Option<&Plugin>,
    asked: &[Grant],
    all_grants: &[Grant],
) -> String {
    let changes = old.map(|old| changes(old, plugin)).unwrap_or_default();
    summary(plugin)
        + &section("Changes", &changes)
        + &section("It asks to", &grant_table(asked))
        + &combined_section(all_grants)
}

pub fn of_entry(entry: &IndexEntry, given: &[Grant], asked: &[Grant]) -> String {
    let mut text = format!("{}\n  {}\n", entry.name, entry.source);
    text += &section("It asks to", &grant_table(asked));
    text += &combined_section(&[given, asked].concat());
    text
}

fn access_without_grants(plugin: &Plugin) -> &'static str {
    match plugin.server() {
        Some(server) if server.is_remote() => "what you send it. It runs elsewhere, in no sandbox",
        Some(_) => "nothing but its own files and its data folder",
        None => "nothing outside its own memory and its private folder",
    }
}

fn section(title: &str, body: &str) -> String {
    if body.is_empty() {
        String::new()
    } else {
        format!("\n{title}:\n{}\n", textwrap::indent(body, "  "))
    }
}

fn grant_table(grants: &[Grant]) -> String {
    let row = |grant: &Grant| {
        let danger = grant
            .danger()
            .map(|why| format!(". DANGEROUS: {why}"))
            .unwrap_or_default();
        vec![grant.to_string(), grant.explain() + &danger]
    };
    formatting::table(&grants.iter().map(row).collect::<Vec<_>>())
}

fn combined_section(grants: &[Grant]) -> String {
    section("What that comes to", &combined(grants))
}

fn combined(grants: &[Grant]) -> String {
    Grant::combined(grants).join("\n")
}

/// Shows all that the model reads of a tool, as any word could be an instruction to it.
fn describe_tool(tool: &Tool) -> String {
    let mut text = format!(
        "{}\narguments: {}",
        tool.description.trim(),
        tool.input_schema
    );
    if let Some(freeform) = &tool.traits.freeform {
        text += &format!("\nas free text: {}", freeform);
    }
    format!(
        "{}  {}\n{}",
        tool.name,
        tool.effect,
        textwrap::indent(&reveal_invisible(&text), "    ")
    )
}

/// A model reads characters that a terminal draws as nothing.
fn reveal_invisible(text: &str) -> String {
    let spell = |c: char| match u32::from(c) {
        code @ (0xad
        | 0x200b..=0x200f
        | 0x2060..=0x2064
        | 0xfe00..=0xfe0e
        | 0xfeff
        | 0xe0000..=0xe0fff) => {
            format!("<U+{code:04X}>")
        }
        _ => c.into(),
    };
    visible(text).chars().map(spell).collect()
}

fn summary(plugin: &Plugin) -> String {
    let title = [plugin.name(), plugin.version()].join(" ");
    let source = plugin.source().unwrap_or_default();
    let digest = format!("sha256:{}", plugin.sha256());
    let about = [plugin.description(), source, &digest].join("\n");
    let about = textwrap::indent(&reveal_invisible(about.trim()), "  ");
    let mut text = format!("{}\n{about}\n", title.trim());

    let tools: Vec<_> = plugin.tools().iter().map(describe_tool).collect();
    text += &section("Tools", &tools.join("\n"));
    let instructions = reveal_invisible(plugin.instructions());
    text += &section("Its instructions for the model", &instructions);
    if let Some(server) = plugin.server() {
        let files: Vec<_> = server
            .own_files()
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        text += &section("Its own files, which it reads", &files.join("\n"));
        text += &section("Its headers", &server.header_names().join("\n"));
    }
    let projects: Vec<_> = plugin
        .projects()
        .iter()
        .map(|it| it.to_string_lossy())
        .collect();
    text += &section("Offered only in", &projects.join("\n"));
    text += &section("Signed by", plugin.key().unwrap_or_default());
    if plugin.keeps_state() {
        text += &section("State", "It keeps data in its private folder.");
    }
    let stubbed = plugin.stubbed().join("\n");
    text += &section("Imports that Tidecell lacks, stubbed to trap", &stubbed);
    text += &section("Left out", &plugin.skipped().join("\n"));
    text
}

fn changes(old: &Plugin, new: &Plugin) -> String {
    let before = old.tools();
    let after = new.tools();
    let mut lines = Vec::new();
    for (what, was, is) in [
        ("version", old.version(), new.version()),
        ("sha256", old.sha256(), new.sha256()),
    ] {
        if was != is {
            lines.push(format!("{what} {was} → {is}"));
        }
    }
    if old.instructions() != new.instructions() {
        let instructions = textwrap::indent(&reveal_invisible(new.instructions()), "  ");
        lines.push(format!("changed instructions\n{instructions}"));
    }
    for tool in after.iter().filter(|tool| !before.contains(tool)) {
        let Some(old_tool) = before.iter().find(|old| old.name == tool.name) else {
            lines.push(format!("new tool {}", tool.name));
            continue;
        };
        lines.push(format!("changed tool {}", tool.name));
        let diff = tool_diff(old_tool, tool);
        if !diff.is_empty() {
            lines.push(diff);
        }
    }
    for old_tool in &before {
        if !after.iter().any(|tool| tool.name == old_tool.name) {
            lines.push(format!("removed tool {}", old_tool.name));
        }
    }
    for need in old.needs() {
        if lacks(new.needs(), need) {
            lines.push(format!("no longer needs {need}"));
        }
    }
    lines.join("\n")
}

/// What the model would read of a tool, line by line where that differs.
fn tool_diff(old: &Tool, new: &Tool) -> String {
    let spell = |tool: &Tool| {
        format!(
            "effect: {}\n{}\n{:#}\n",
            tool.effect, tool.description, tool.input_schema
        )
    };
    let change = FileChange::new("", Some(spell(old).as_bytes()), Some(spell(new).as_bytes()));
    let lines = change
        .hunks
        .iter()
        .flat_map(|hunk| &hunk.lines)
        .filter(|line| !line.starts_with(' '));
    lines
        .map(|line| format!("  {}", reveal_invisible(line)))
        .collect::<String>()
        .trim_end()
        .into()
}
