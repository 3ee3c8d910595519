//! The command line, the terminal UI and the agent for editors.
//!
//! They reach the library only through its public API, like any embedder.

mod acp;
mod args;
mod attachments;
mod changes;
mod commands;
mod exit;
mod formatting;
mod live;
mod modes;
mod nesting;
mod output;
mod prompts;
mod rpc;
mod setup;
mod signals;
mod tui;
mod verbose;
mod wording;
mod worktrees;

use std::io::{IsTerminal, stdin, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use args::{Cli, Command, RunArgs, SessionCommand};
use exit::Exit;
use output::Output;
use setup::Setup;
use tidecell_runtime::{EventKind, UsageError};
use tui::Opening;

pub fn main() -> ExitCode {
    let cli = Cli::from_env();
    let makes_calls = matches!(cli.command, Some(Command::Run(_) | Command::Call(_)));
    let streams_events = cli.global.json && makes_calls;
    let mut output = Output::new(cli.global.json);
    // The main thread may block on a slow reader, so the agent has a thread of its own.
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build();
    let ended = runtime.map_err(Into::into).and_then(|runtime| {
        let ended = runtime.block_on(dispatch(cli, &mut output));
        runtime.shutdown_background();
        ended
    });
    let exit = ended
        .and_then(|exit| output.flush().map(|()| exit))
        .unwrap_or_else(|error| {
            let message = format!("{error:#}");
            // A reader such as `head` may leave early. That matters only where it has stopped some
            // work.
            if makes_calls || !output::is_reader_gone(&error) {
                output::error(&message);
            }
            if streams_events {
                // Standard output may be what failed.
                let _ = output
                    .emit(EventKind::error(message))
                    .and_then(|()| output.flush());
            }
            if error.is::<UsageError>() {
                Exit::Usage
            } else {
                Exit::Failure
            }
        });
    ExitCode::from(exit as u8)
}

async fn dispatch(cli: Cli, output: &mut Output) -> Result<Exit> {
    let setup = || Setup::new(&cli.global);
    let opens_screen = match &cli.command {
        Some(Command::Attach(args)) => args.inputs.is_none(),
        command => command.is_none(),
    };
    let has_screen =
        opens_screen && !output.json && stdin().is_terminal() && stdout().is_terminal();
    if cli.global.verbose && !has_screen {
        verbose::to_stderr();
    }
    match cli.command {
        None if has_screen => {
            let mut setup = setup()?;
            commands::project::offer(&mut setup, output).await?;
            let opening = Opening::New(Box::new(cli.agent), cli.session);
            tui::run(setup, opening, cli.prompt).await
        }
        None => {
            let args = RunArgs {
                prompt: cli.prompt,
                agent: cli.agent,
                session: cli.session,
                ..RunArgs::default()
            };
            commands::run::run(setup()?, args, output).await
        }
        Some(_) if cli.agent != Default::default() || cli.session != Default::default() => {
            Err(UsageError::new(
                "put the agent's options after `run`, as in: tidecell run --model NAME",
            )
            .into())
        }
        Some(Command::Attach(args)) if has_screen => {
            tui::run(setup()?, Opening::Attach(args.id), None).await
        }
        Some(Command::Attach(args)) => commands::attach::follow(&setup()?, args, output).await,
        // It reports a broken config file to its client.
        Some(Command::Session(SessionCommand::Serve)) => live::serve_starter().await,
        Some(Command::Run(args)) => commands::run::run(setup()?, args, output).await,
        Some(Command::Call(args)) => commands::call::run(&setup()?, args, output).await,
        Some(Command::Trust { revoke: true, .. }) => commands::project::distrust(&setup()?, output),
        Some(Command::Trust { yes, .. }) => commands::project::trust(&setup()?, yes, output),
        Some(Command::Tools) => commands::tools::run(&setup()?, output),
        Some(Command::Plugin(command)) => commands::plugin::run(&setup()?, command, output).await,
        Some(Command::Session(command)) => commands::session::run(&setup()?, command, output).await,
        Some(Command::Home(command)) => commands::home::run(&setup()?, command, output),
        Some(Command::Acp {
            agent,
            login: false,
        }) => acp::run(setup()?, agent).await,
        Some(Command::Acp { login: true, .. }) => {
            commands::login::login(&setup()?, None, false, &Default::default(), output).await
        }
        Some(Command::Rpc) => rpc::serve(setup()?, output).await,
        Some(Command::Mcp(args)) => commands::mcp::run(&setup()?, args).await,
        Some(Command::Worker(args)) => commands::worker::run(&setup()?, args, output).await,
        Some(Command::Login {
            provider,
            new_account,
            sign_in,
        }) => commands::login::login(&setup()?, provider, new_account, &sign_in, output).await,
        Some(Command::Logout { provider }) => {
            commands::login::logout(&setup()?, &provider, output).await
        }
        Some(Command::Doctor) => commands::doctor::run(&cli.global, output).await,
        Some(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::grammar(), "tidecell", &mut script);
            output
                .text(&String::from_utf8(script)?)
                .map(|()| Exit::Success)
        }
        Some(Command::Man { folder }) => {
            let written = std::fs::create_dir_all(&folder)
                .and_then(|()| clap_mangen::generate_to(Cli::grammar(), &folder));
            written
                .with_context(|| format!("cannot write into {}", folder.display()))
                .map(|()| Exit::Success)
        }
    }
}
