//! Shows what a plugin is and asks for, and installs it once the user agrees.

mod description;
mod prompt;

use anyhow::{Result, bail, ensure};
use tidecell_runtime::{Grant, IndexEntry, Plugin, Plugins, Tool, UsageError};

pub use self::description::describe;
pub use self::prompt::{NeedsConsent, agrees, ask, confirm};
use crate::args::{Allow, ConsentArgs};
use crate::formatting;
use crate::output::{self, Output};

fn lacks(grants: &[Grant], need: &Grant) -> bool {
    !grants.iter().any(|grant| grant.covers(need))
}

/// Whether the user has agreed to this tool, or to one that says the same and may do more.
fn was_accepted(tool: &Tool, old: &Plugin) -> bool {
    let says_the_same = |old: &Tool| {
        old.name == tool.name
            && old.description == tool.description
            && old.input_schema == tool.input_schema
            && old.traits.freeform == tool.traits.freeform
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
) -> Result<Plugin> {
    let old = plugins.check(&plugin)?;
    plugin.set_projects(consent.projects.clone());
    grant_allowed(&mut plugin, allowed)?;
    if let Some(old) = &old {
        for grant in old.grants() {
            plugin.grant(grant.clone());
        }
    }
    let asked = needs_to_ask_for(&plugin, old.as_ref(), consent);
    let mut with_all = plugin.clone();
    for need in &asked {
        with_all.grant(need.clone());
    }
    plugins.check(&with_all)?;

    let is_unchanged = old.as_ref().is_some_and(|old| is_same_plugin(&plugin, old));
    if !is_unchanged {
        let text = description::of_install(&plugin, old.as_ref(), &asked, with_all.grants());
        show(&text, output)?;
    }
    let has_changed = old.as_ref().is_some_and(|old| {
        old.description() != plugin.description()
            || old.instructions() != plugin.instructions()
            || plugin.tools().iter().any(|tool| !was_accepted(tool, old))
    });
    if consent.yes || (asked.is_empty() && !has_changed) {
        plugin = with_all;
    } else {
        for need in prompt::choose_grants(asked, has_changed)? {
            plugin.grant(need);
        }
        let installed_now = plugins.check(&plugin)?;
        ensure!(
            installed_now.as_ref().map(Plugin::grants) == old.as_ref().map(Plugin::grants),
            "its grants changed while you were asked. Run this again"
        );
    }
    plugins.install(&plugin)?;
    let done = match old {
        None => "is installed",
        Some(_) if is_unchanged => "is up to date",
        Some(_) => "is updated",
    };
    output.either(&plugin, &format!("{} {done}.", plugin.name()))?;
    Ok(plugin)
}

/// Gives the plugin the grants of `--allow`.
fn grant_allowed(plugin: &mut Plugin, allowed: &[Allow]) -> Result<()> {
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
    Ok(())
}

fn needs_to_ask_for(plugin: &Plugin, old: Option<&Plugin>, consent: &ConsentArgs) -> Vec<Grant> {
    // A need that the user has revoked is not new, and stays revoked.
    let is_new = |need: &Grant| {
        lacks(plugin.grants(), need) && old.is_none_or(|old| lacks(old.needs(), need))
    };
    plugin
        .needs()
        .iter()
        .filter(|need| is_new(need) && !consent.without.contains(need))
        .cloned()
        .collect()
}

/// Whether both have the same digest and, if they are servers, the same setup.
fn is_same_plugin(new: &Plugin, old: &Plugin) -> bool {
    let servers = new.server().zip(old.server());
    old.sha256() == new.sha256() && servers.is_none_or(|(new, old)| new.is_set_up_as(old))
}

/// Asks for those of an index entry's grants that are not `given`. Gives all that it is to have.
pub fn ask_for_entry(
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
        show(&description::of_entry(entry, given, &asked), output)?;
        if consent.yes {
            accepted.extend(asked);
        } else {
            accepted.extend(prompt::choose_grants(asked, false)?);
        }
    }
    Ok(accepted)
}

/// A misspelled `--without` must not leave the plugin with the grant.
pub fn check_refusals(needs: &[Grant], consent: &ConsentArgs) -> Result<()> {
    for refused in &consent.without {
        if !needs.contains(refused) {
            bail!(UsageError::new(format!(
                "it does not ask for {refused}, but for: {}",
                formatting::grants(needs)
            )));
        }
    }
    Ok(())
}

fn show(text: &str, output: &mut Output) -> Result<()> {
    if output.json {
        output::note(output::DIM, "", text)
    } else {
        output.text(&format!("{text}\n"))?
    }
    output.flush()
}
