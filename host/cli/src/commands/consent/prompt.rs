//! The questions that the user answers on the terminal.

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use tidecell_runtime::Grant;

const DECLINED: &str = "declined; nothing changed";

/// What the user would have been asked for, had there been a terminal.
#[derive(Debug, thiserror::Error)]
#[error(
    "it needs {}, and there is no terminal to ask on. Nothing changed; --yes accepts that",
    .0.join(", ")
)]
pub struct NeedsConsent(pub Vec<String>);

/// Gives those of the grants that the user accepts. It fails if they accept neither all nor some.
pub fn choose_grants(grants: Vec<Grant>, has_changed: bool) -> Result<Vec<Grant>> {
    let mut needs: Vec<_> = grants.iter().map(Grant::to_string).collect();
    if has_changed {
        needs.push("your consent to its changed tools".into());
    }
    if grants.is_empty() {
        ask(&needs)?;
        return Ok(grants);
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
                if matches!(&*answer, "y" | "yes") {
                    chosen.push(grant);
                }
            }
            Ok(chosen)
        }
        _ => bail!(DECLINED),
    }
}

pub fn ask(needs: &[String]) -> Result<()> {
    check_terminal(needs)?;
    confirm("Allow that?")
}

fn check_terminal(needs: &[String]) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), NeedsConsent(needs.into()));
    Ok(())
}

/// Fails unless the user says yes.
pub fn confirm(question: &str) -> Result<()> {
    ensure!(agrees(question)?, DECLINED);
    Ok(())
}

pub fn agrees(question: &str) -> Result<bool> {
    Ok(matches!(&*read_answer(question)?, "y" | "yes"))
}

fn read_answer(question: &str) -> Result<String> {
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    ensure!(std::io::stdin().read_line(&mut answer)? > 0, DECLINED);
    Ok(answer.trim().to_lowercase())
}
