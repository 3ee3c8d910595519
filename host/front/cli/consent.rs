//! Shows what a plugin is and asks for, and installs it once the user agrees.

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use tidecell::{FileChange, Grant, IndexEntry, Plugin, Plugins, Tool, UsageError};

use crate::front::args::Allow;
use crate::front::look;
use crate::front::output::{self, Output};

fn section(title: &str, body: &str) -> String {
    if body.is_empty() { String::new() } else { format!("\n{title}:\n{}\n", textwrap::indent(body, "  ")) }
}

fn explain<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> String {
    look::table(&grants.into_iter().map(|grant| vec![grant.to_string(), grant.explain()]).collect::<Vec<_>>())
}

fn lacks(grants: &[Grant], need: &Grant) -> bool {
    !grants.iter().any(|grant| grant.covers(need))
}

fn summary(plugin: &Plugin) -> String {
    let own_files: Vec<_> =
        plugin.server().iter().flat_map(|server| server.own_files()).map(|path| path.display().to_string()).collect();
    let title = [plugin.name(), plugin.version()].join(" ");
    let about =
        [plugin.description(), plugin.source().unwrap_or_default(), &format!("sha256:{}", plugin.sha256())].join("\n");
    format!("{}\n{}\n", title.trim(), textwrap::indent(about.trim(), "  "))
        + &section("Tools", &super::tools::table(&plugin.tools()))
        + &section("Its own files, which it reads", &own_files.join("\n"))
        + &section("Its headers", &plugin.server().map(|server| server.header_names().join("\n")).unwrap_or_default())
        + &section("Signed by", plugin.key().unwrap_or_default())
        + &section("State", if plugin.keeps_state() { "It keeps data in its private folder." } else { "" })
        + &section("Imports that Tidecell lacks, stubbed to trap", &plugin.stubbed().join("\n"))
        + &section("Left out", &plugin.skipped().join("\n"))
}

pub fn describe(plugin: &Plugin) -> String {
    let unmet = plugin.needs().iter().filter(|need| lacks(plugin.grants(), need));
    let granted =
        Some(explain(plugin.grants())).filter(|text| !text.is_empty()).unwrap_or_else(|| match plugin.server() {
            Some(server) if server.is_remote() => "what you send it. It runs elsewhere, in no sandbox".into(),
            Some(_) => "nothing but its own files and its data folder".into(),
            None => "nothing outside its own memory and its private folder".into(),
        });
    summary(plugin)
        + &section("It may use", &granted)
        + &section("It asks for, and has not been given", &explain(unmet))
}

fn changes(old: &Plugin, new: &Plugin) -> String {
    let (before, after) = (old.tools(), new.tools());
    let mut lines = Vec::new();
    for (what, was, is) in [("version", old.version(), new.version()), ("sha256", old.sha256(), new.sha256())] {
        if was != is {
            lines.push(format!("{what} {was} → {is}"));
        }
    }
    for tool in after.iter().filter(|tool| !before.contains(tool)) {
        lines.push(format!(
            "{} tool {}",
            if before.iter().any(|old| old.name == tool.name) { "changed" } else { "new" },
            tool.name
        ));
        if new.server().is_some() {
            lines.push(rewording(before.iter().find(|old| old.name == tool.name), tool));
        }
    }
    lines.extend(
        before
            .iter()
            .filter(|old| !after.iter().any(|tool| tool.name == old.name))
            .map(|old| format!("removed tool {}", old.name)),
    );
    lines.extend(
        old.needs().iter().filter(|need| lacks(new.needs(), need)).map(|need| format!("no longer needs {need}")),
    );
    lines.join("\n")
}

/// What the model would read of a tool, line by line where that differs.
fn rewording(old: Option<&Tool>, new: &Tool) -> String {
    let spell = |tool: &Tool| format!("{}\n{:#}\n", tool.description, tool.input_schema).into_bytes();
    let change = FileChange::new("", old.map(spell).as_deref(), Some(&spell(new)));
    let lines = change.hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| !line.starts_with(' '));
    lines.map(|line| format!("  {}", tidecell::text::visible(line))).collect::<String>().trim_end().into()
}

pub fn install(plugins: &Plugins, mut plugin: Plugin, allowed: &[Allow], yes: bool, output: &mut Output) -> Result<()> {
    let old = plugins.check(&plugin)?;
    for Allow { plugin: named, grant } in allowed {
        if named.as_ref().is_some_and(|named| named != plugin.name()) {
            bail!(UsageError::new(format!(
                "--allow names another plugin than {}. Write just: --allow {grant}",
                plugin.name()
            )));
        }
        plugin.grant(grant.clone());
    }
    old.iter().flat_map(Plugin::grants).for_each(|grant| plugin.grant(grant.clone()));
    // A need that the user has revoked is not new, and stays revoked.
    let is_new =
        |need: &&Grant| lacks(plugin.grants(), need) && old.as_ref().is_none_or(|old| lacks(old.needs(), need));
    let asked: Vec<_> = plugin.needs().iter().filter(is_new).cloned().collect();
    asked.iter().for_each(|need| plugin.grant(need.clone()));
    plugins.check(&plugin)?;

    let is_unchanged = old.as_ref().is_some_and(|old| {
        let servers = plugin.server().zip(old.server());
        old.sha256() == plugin.sha256() && servers.is_none_or(|(new, old)| new.is_set_up_as(old))
    });
    if !is_unchanged {
        let changes = old.as_ref().map(|old| changes(old, &plugin)).unwrap_or_default();
        let shown = summary(&plugin) + &section("Changes", &changes) + &section("It asks to", &explain(&asked));
        show(&shown, output)?;
    }
    let mut needs: Vec<_> = asked.iter().map(Grant::to_string).collect();
    // A server's words reach the model, and no digest of a file vouches for them.
    if old
        .as_ref()
        .is_some_and(|old| old.server().is_some() && plugin.tools().iter().any(|tool| !old.tools().contains(tool)))
    {
        needs.push("your consent to its changed tools".into());
    }
    if !needs.is_empty() && !yes {
        ask(&needs)?;
        let grants = |old: &Option<Plugin>| old.as_ref().map(|old| old.grants().to_vec());
        ensure!(
            grants(&plugins.check(&plugin)?) == grants(&old),
            "its grants changed while you were asked. Run this again"
        );
    }
    plugins.install(&plugin)?;
    let done = match old {
        None => "is installed",
        Some(_) if is_unchanged => "is up to date",
        Some(_) => "is updated",
    };
    output.either(&plugin, &format!("{} {done}.", plugin.name()))
}

/// Asks for those of an index entry's grants that are not `given`.
pub fn to_entry(entry: &IndexEntry, given: &[Grant], yes: bool, output: &mut Output) -> Result<()> {
    let asked: Vec<_> = entry.allow.iter().filter(|need| lacks(given, need)).collect();
    if asked.is_empty() {
        return Ok(());
    }
    let shown =
        format!("{}\n  {}\n{}", entry.name, entry.source, section("It asks to", &explain(asked.iter().copied())));
    show(&shown, output)?;
    if yes { Ok(()) } else { ask(&asked.iter().map(|need| need.to_string()).collect::<Vec<_>>()) }
}

fn show(text: &str, output: &mut Output) -> Result<()> {
    if output.json {
        output::note(output::DIM, "", text)
    } else {
        output.text(&format!("{text}\n"))?
    }
    output.flush()
}

pub fn ask(needs: &[String]) -> Result<()> {
    ensure!(
        std::io::stdin().is_terminal(),
        "it needs {}, and there is no terminal to ask on. Nothing changed; --yes accepts that",
        needs.join(", ")
    );
    confirm("Allow that?")
}

/// Fails unless the user says yes.
pub fn confirm(question: &str) -> Result<()> {
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "declined; nothing changed");
    Ok(())
}
