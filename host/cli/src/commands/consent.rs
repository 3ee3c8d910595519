//! Shows what a plugin is and asks for, and installs it once the user agrees.

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use tidecell_runtime::text::visible;
use tidecell_runtime::{FileChange, Grant, IndexEntry, Plugin, Plugins, Tool, UsageError};

use crate::args::{Allow, ConsentArgs};
use crate::look;
use crate::output::{self, Output};

const DECLINED: &str = "declined; nothing changed";

fn section(title: &str, body: &str) -> String {
    if body.is_empty() {
        String::new()
    } else {
        format!("\n{title}:\n{}\n", textwrap::indent(body, "  "))
    }
}

fn explain<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> String {
    let row = |grant: &Grant| {
        let danger = grant
            .danger()
            .map(|why| format!(". DANGEROUS: {why}"))
            .unwrap_or_default();
        vec![grant.to_string(), grant.explain() + &danger]
    };
    look::table(&grants.into_iter().map(row).collect::<Vec<_>>())
}

fn together(grants: &[Grant]) -> String {
    together_as("What that comes to", grants)
}

fn together_as(title: &str, grants: &[Grant]) -> String {
    section(title, &Grant::combined(grants).join("\n"))
}

/// All of it, as any word could be an instruction to the model.
fn as_model_reads(tool: &Tool) -> String {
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
        textwrap::indent(&spelled_out(&text), "    ")
    )
}

/// A model reads characters that a terminal draws as nothing.
fn spelled_out(text: &str) -> String {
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

fn lacks(grants: &[Grant], need: &Grant) -> bool {
    !grants.iter().any(|grant| grant.covers(need))
}

fn summary(plugin: &Plugin) -> String {
    let own_files: Vec<_> = plugin
        .server()
        .iter()
        .flat_map(|server| server.own_files())
        .map(|path| path.display().to_string())
        .collect();
    let title = [plugin.name(), plugin.version()].join(" ");
    let about = [
        plugin.description(),
        plugin.source().unwrap_or_default(),
        &format!("sha256:{}", plugin.sha256()),
    ]
    .join("\n");
    format!(
        "{}\n{}\n",
        title.trim(),
        textwrap::indent(&spelled_out(about.trim()), "  ")
    ) + &section(
        "Tools",
        &plugin
            .tools()
            .iter()
            .map(as_model_reads)
            .collect::<Vec<_>>()
            .join("\n"),
    ) + &section("Its own files, which it reads", &own_files.join("\n"))
        + &section(
            "Its headers",
            &plugin
                .server()
                .map(|server| server.header_names().join("\n"))
                .unwrap_or_default(),
        )
        + &section("Signed by", plugin.key().unwrap_or_default())
        + &section(
            "State",
            if plugin.keeps_state() {
                "It keeps data in its private folder."
            } else {
                ""
            },
        )
        + &section(
            "Imports that Tidecell lacks, stubbed to trap",
            &plugin.stubbed().join("\n"),
        )
        + &section("Left out", &plugin.skipped().join("\n"))
}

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
    let granted = Some(explain(plugin.grants()))
        .filter(|text| !text.is_empty())
        .unwrap_or_else(|| match plugin.server() {
            Some(server) if server.is_remote() => {
                "what you send it. It runs elsewhere, in no sandbox".into()
            }
            Some(_) => "nothing but its own files and its data folder".into(),
            None => "nothing outside its own memory and its private folder".into(),
        });
    summary(plugin)
        + &section("It may use", &granted)
        + &together(plugin.grants())
        + &section("It asks for, and has not been given", &explain(&unmet))
        + &together_as("What that would come to", &with_unmet)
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
    for tool in after.iter().filter(|tool| !before.contains(tool)) {
        let old = before.iter().find(|old| old.name == tool.name);
        lines.push(format!(
            "{} tool {}",
            if old.is_some() { "changed" } else { "new" },
            tool.name
        ));
        lines.extend(
            old.map(|old| rewording(old, tool))
                .filter(|lines| !lines.is_empty()),
        );
    }
    lines.extend(
        before
            .iter()
            .filter(|old| !after.iter().any(|tool| tool.name == old.name))
            .map(|old| format!("removed tool {}", old.name)),
    );
    lines.extend(
        old.needs()
            .iter()
            .filter(|need| lacks(new.needs(), need))
            .map(|need| format!("no longer needs {need}")),
    );
    lines.join("\n")
}

/// What the model would read of a tool, line by line where that differs.
fn rewording(old: &Tool, new: &Tool) -> String {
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
        .map(|line| format!("  {}", spelled_out(line)))
        .collect::<String>()
        .trim_end()
        .into()
}

/// Whether the user has agreed to this tool, or to one that says the same and may do more.
fn was_accepted(tool: &Tool, old: &Plugin) -> bool {
    let says_the_same = |old: &Tool| {
        (
            &old.name,
            &old.description,
            &old.input_schema,
            &old.traits.freeform,
        ) == (
            &tool.name,
            &tool.description,
            &tool.input_schema,
            &tool.traits.freeform,
        )
    };
    old.tools()
        .iter()
        .any(|old| says_the_same(old) && old.effect.covers(tool.effect))
}

pub fn install(
    plugins: &Plugins,
    mut plugin: Plugin,
    allowed: &[Allow],
    consent: &ConsentArgs,
    output: &mut Output,
) -> Result<()> {
    let old = plugins.check(&plugin)?;
    for Allow {
        plugin: named,
        grant,
    } in allowed
    {
        if named.as_ref().is_some_and(|named| named != plugin.name()) {
            bail!(UsageError::new(format!(
                "--allow names another plugin than {}. Write just: --allow {grant}",
                plugin.name()
            )));
        }
        plugin.grant(grant.clone());
    }
    old.iter()
        .flat_map(Plugin::grants)
        .for_each(|grant| plugin.grant(grant.clone()));
    // A need that the user has revoked is not new, and stays revoked.
    let is_new = |need: &&Grant| {
        lacks(plugin.grants(), need) && old.as_ref().is_none_or(|old| lacks(old.needs(), need))
    };
    let asked: Vec<_> = plugin
        .needs()
        .iter()
        .filter(is_new)
        .filter(|need| !consent.without.contains(need))
        .cloned()
        .collect();
    let mut with_all = plugin.clone();
    asked.iter().for_each(|need| with_all.grant(need.clone()));
    plugins.check(&with_all)?;

    let is_unchanged = old.as_ref().is_some_and(|old| {
        let servers = plugin.server().zip(old.server());
        old.sha256() == plugin.sha256() && servers.is_none_or(|(new, old)| new.is_set_up_as(old))
    });
    if !is_unchanged {
        let changes = old
            .as_ref()
            .map(|old| changes(old, &plugin))
            .unwrap_or_default();
        let shown = summary(&plugin)
            + &section("Changes", &changes)
            + &section("It asks to", &explain(&asked));
        show(&(shown + &together(with_all.grants())), output)?;
    }
    let has_changed = old.as_ref().is_some_and(|old| {
        old.description() != plugin.description()
            || plugin.tools().iter().any(|tool| !was_accepted(tool, old))
    });
    if consent.yes || (asked.is_empty() && !has_changed) {
        plugin = with_all;
    } else {
        choose(asked, has_changed)?
            .into_iter()
            .for_each(|need| plugin.grant(need));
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

/// Asks for those of an index entry's grants that are not `given`. Gives all that it is to have.
pub fn to_entry(
    entry: &IndexEntry,
    given: &[Grant],
    consent: &ConsentArgs,
    output: &mut Output,
) -> Result<Vec<Grant>> {
    let wanted = entry
        .allow
        .iter()
        .filter(|need| !consent.without.contains(need))
        .cloned();
    let (asked, mut accepted): (Vec<_>, Vec<_>) = wanted.partition(|need| lacks(given, need));
    if !asked.is_empty() {
        let shown = format!(
            "{}\n  {}\n{}",
            entry.name,
            entry.source,
            section("It asks to", &explain(&asked))
        );
        show(&(shown + &together(&[given, &asked].concat())), output)?;
        accepted.extend(if consent.yes {
            asked
        } else {
            choose(asked, false)?
        });
    }
    Ok(accepted)
}

/// A misspelled `--without` must not leave the plugin with the grant.
pub fn check_refusals(needs: &[Grant], consent: &ConsentArgs) -> Result<()> {
    match consent
        .without
        .iter()
        .find(|refused| !needs.contains(refused))
    {
        Some(other) => bail!(UsageError::new(format!(
            "it does not ask for {other}, but for: {}",
            look::grants(needs)
        ))),
        None => Ok(()),
    }
}

/// Gives those of the grants that the user accepts. It fails if they accept neither all nor some.
fn choose(grants: Vec<Grant>, has_changed: bool) -> Result<Vec<Grant>> {
    let mut needs: Vec<_> = grants.iter().map(Grant::to_string).collect();
    needs.extend(has_changed.then(|| "your consent to its changed tools".into()));
    if grants.is_empty() {
        return ask(&needs).map(|()| grants);
    }
    check_terminal(&needs)?;
    writeln!(
        std::io::stderr(),
        "To choose among these grants, answer `some`."
    )?;
    match &*read_answer("Allow that?")? {
        "y" | "yes" => Ok(grants),
        "s" | "some" => {
            let mut chosen = Vec::new();
            for grant in grants {
                let answer = read_answer(&format!("Allow {grant}?"))?;
                chosen.extend(matches!(&*answer, "y" | "yes").then_some(grant));
            }
            Ok(chosen)
        }
        _ => bail!(DECLINED),
    }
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
    check_terminal(needs)?;
    confirm("Allow that?")
}

fn check_terminal(needs: &[String]) -> Result<()> {
    ensure!(
        std::io::stdin().is_terminal(),
        "it needs {}, and there is no terminal to ask on. Nothing changed; --yes accepts that",
        needs.join(", ")
    );
    Ok(())
}

/// Fails unless the user says yes.
pub fn confirm(question: &str) -> Result<()> {
    ensure!(matches!(&*read_answer(question)?, "y" | "yes"), DECLINED);
    Ok(())
}

fn read_answer(question: &str) -> Result<String> {
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    ensure!(std::io::stdin().read_line(&mut answer)? > 0, DECLINED);
    Ok(answer.trim().to_lowercase())
}
