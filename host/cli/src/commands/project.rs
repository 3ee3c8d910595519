//! `tidecell trust` and `plugin sync`, and what the terminal offers in a project that is new to it.

use std::io::{IsTerminal, stdin, stdout};

use anyhow::{Result, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};
use tidecell_runtime::text::one_line;
use tidecell_runtime::{Config, ListedServer, Project, TrustRequest};

use super::{consent, servers};
use crate::args::ConsentArgs;
use crate::exit::Exit;
use crate::output::{self, Output};
use crate::setup::Setup;

const SERVERS_FILE: &str = ".mcp.json";
/// The user must be able to read all that they would start.
const MAX_OFFER_BYTES: usize = 4_000;

fn describe(request: &TrustRequest) -> String {
    let file = one_line(&request.file.to_string_lossy(), 500);
    let columns = crossterm::terminal::size()
        .ok()
        .filter(|_| stdout().is_terminal());
    let layout = textwrap::Options::new(columns.map_or(usize::MAX, |(it, _)| it.into()))
        .initial_indent("  ")
        .subsequent_indent("      ")
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let asks: Vec<_> = request
        .asks
        .iter()
        .map(|it| textwrap::fill(it, &layout))
        .collect();
    format!("{file} asks to:\n{}", asks.join("\n"))
}

/// What was typed ahead was not meant for this question.
fn agrees(question: &str, output: &mut Output) -> Result<bool> {
    let _ = rustix::termios::tcflush(stdin(), rustix::termios::QueueSelector::IFlush);
    output.flush()?;
    consent::agrees(question)
}

pub fn trust(setup: &Setup, yes: bool, output: &mut Output) -> Result<Exit> {
    let project = setup.project()?;
    let requests: Vec<_> = project.requests().into_iter().collect::<Result<_>>()?;
    let has_any = !requests.is_empty();
    for mut request in requests {
        if output.json {
            output::note(output::DIM, "", &describe(&request));
        } else {
            output.text(&describe(&request))?;
        }
        if !request.trusted && !yes {
            ensure!(
                stdin().is_terminal(),
                "there is no terminal to ask on. Nothing changed; --yes agrees to that"
            );
            ensure!(agrees("Trust that?", output)?, "declined; nothing changed");
        }
        project.trust(&request)?;
        request.trusted = true;
        output.either(&request, "That is trusted, until it changes.")?;
    }
    if !has_any {
        let root = project.root().display();
        let none = format!("{root} has no .tidecell/config.toml that needs your consent.");
        output.either(&json!({ "asks": [] }), &none)?;
    }
    let config = Config::load(&setup.home)?;
    let trusted = Project::open(&setup.home, &config, &setup.args.workspace)?;
    if trusted.pins().next().is_some() {
        output::remarks(&["To install its plugins, run: tidecell plugin sync".into()]);
    }
    if !new_servers(setup, &project).is_empty() {
        output::remarks(&[format!(
            "It also lists MCP servers in {SERVERS_FILE}. The terminal UI offers to import them."
        )]);
    }
    Ok(Exit::Success)
}

pub fn distrust(setup: &Setup, output: &mut Output) -> Result<Exit> {
    setup.project()?.distrust()?;
    let done = "This project is no longer trusted. Sessions that are running keep what they have.";
    output.either(&json!({ "trusted": false }), done)?;
    Ok(Exit::Success)
}

pub async fn sync(setup: &Setup, output: &mut Output) -> Result<Exit> {
    let project = setup.project()?;
    for request in project.requests() {
        let request = request?;
        ensure!(
            request.trusted,
            "what {} asks for is not trusted. To review it, run `tidecell trust`",
            request.file.display()
        );
    }
    if project.pins().next().is_none() {
        output.either(&json!({}), "This project pins no plugin.")?;
    }
    install_pins(setup, &project, output).await
}

async fn install_pins(setup: &Setup, project: &Project, output: &mut Output) -> Result<Exit> {
    let mut exit = Exit::Success;
    for pin in project.pins() {
        let name = pin.name();
        match setup.plugins().sync(project, pin).await {
            Ok(changed) => {
                let state = if changed { "installed" } else { "up to date" };
                let report = json!({ "plugin": name, "changed": changed });
                output.either(&report, &format!("{name} is {state}."))?;
                output.flush()?;
            }
            Err(error) => {
                output::error(&format!("{name}: {error:#}"));
                exit = Exit::Failure;
            }
        }
    }
    Ok(exit)
}

/// Before the terminal UI opens. Whatever the answers, it then does.
pub async fn offer(setup: &mut Setup, output: &mut Output) -> Result<()> {
    let project = setup.project()?;
    let mut has_trusted = false;
    for request in project.requests().into_iter().flatten() {
        if request.trusted || project.is_dismissed(&request.digest) {
            continue;
        }
        output.text(&describe(&request))?;
        if agrees("Trust that?", output)? {
            project.trust(&request)?;
            has_trusted = true;
        } else {
            project.dismiss(&request.digest)?;
        }
    }
    if has_trusted {
        setup.config = Config::load(&setup.home)?;
        install_pins(setup, &setup.project()?, output).await?;
    }
    offer_servers(setup, &project, output).await?;
    output.flush()
}

/// Those of the project's list whose names no plugin has. `plugin import` tells what is wrong with a
/// list.
fn new_servers(setup: &Setup, project: &Project) -> Vec<(String, ListedServer)> {
    let file = project.root().join(SERVERS_FILE);
    // A link could lead to another agent's settings, with their tokens.
    if !file.symlink_metadata().is_ok_and(|kind| kind.is_file()) {
        return Vec::new();
    }
    let listed = ListedServer::read_file(&file, project.root()).unwrap_or_default();
    let is_new = |(name, _): &(String, _)| setup.plugins().get(name).is_err();
    let usable = |(name, server): (String, Result<_>)| Some((name, server.ok()?));
    listed
        .into_iter()
        .filter(is_new)
        .filter_map(usable)
        .collect()
}

async fn offer_servers(setup: &Setup, project: &Project, output: &mut Output) -> Result<()> {
    let listed = new_servers(setup, project);
    let mut offer = format!("This project's {SERVERS_FILE} lists MCP servers:");
    for (name, listed) in &listed {
        let source = listed.server.source();
        offer += &format!("\n  {name}: {}", source.escape_debug());
        for line in listed.server.set_up() {
            offer += &format!("\n    {line}");
        }
    }
    let digest = format!("{:x}", Sha256::digest(&offer));
    if listed.is_empty() || offer.len() > MAX_OFFER_BYTES || project.is_dismissed(&digest) {
        return Ok(());
    }
    output.text(&offer)?;
    if agrees("Import them, for this project alone?", output)? {
        let consent = ConsentArgs {
            projects: vec![project.root().into()],
            ..ConsentArgs::default()
        };
        // These are the session's, and would be stored with each server.
        let mut setup = setup.clone();
        setup.args.allow.clear();
        let listed = listed
            .into_iter()
            .map(|(name, it)| (name, Ok(it)))
            .collect();
        if servers::import(&setup, listed, &consent, output).await == Exit::Success {
            return Ok(());
        }
    }
    project.dismiss(&digest)
}
