//! `tidecell login` and `logout`.

use std::io::{IsTerminal, stdin};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::json;
use tidecell_runtime::{Credentials, McpServer, UsageError, Vendor};

use super::lines;
use crate::args::SignInArgs;
use crate::exit::Exit;
use crate::output::{self, DIM, Output};
use crate::setup::Setup;

pub async fn login(
    setup: &Setup,
    provider: Option<String>,
    new_account: bool,
    args: &SignInArgs,
    output: &mut Output,
) -> Result<Exit> {
    let known = setup.config.providers();
    let provider = match provider {
        None if stdin().is_terminal() => {
            output::note(
                DIM,
                &format!("Which provider? One of: {}", known.join(", ")),
                "",
            );
            stdin()
                .lines()
                .next()
                .transpose()?
                .unwrap_or_default()
                .trim()
                .into()
        }
        named => named.unwrap_or_default(),
    };
    if let Some(server) = remote_server(setup, &provider) {
        sign_in_to_server(setup, &server, args).await?;
        return output
            .either(
                &json!({ "plugin": provider }),
                &format!("Signed in to {provider}."),
            )
            .map(|()| Exit::Success);
    }
    if !known.contains(&&*provider) {
        bail!(UsageError::new(format!(
            "name a provider, as in `tidecell login openai`. They are: {}",
            known.join(", ")
        )));
    }
    let done = if Vendor::named(&provider).is_some_and(Vendor::signs_in) {
        format!(
            "Signed in as {}. Use --model {provider}/NAME.",
            sign_in(setup, new_account, args.no_browser).await?
        )
    } else {
        let key = if stdin().is_terminal() {
            rpassword::prompt_password(format!("Your {provider} key: "))?
        } else {
            lines::text_or_stdin("-".into())?
        };
        Credentials::new(&setup.home).save_key(&provider, &key)?;
        format!(
            "The key of {provider} is stored in {}.",
            setup.home.credentials_file().display()
        )
    };
    if let Some(variable) = Vendor::named(&provider).map(|vendor| setup.config.key_variable(vendor))
        && std::env::var(variable).is_ok_and(|key| !key.trim().is_empty())
    {
        output::warning(&format!("{variable} is set, and wins over what is stored"));
    }
    output
        .either(&json!({ "provider": provider }), &done)
        .map(|()| Exit::Success)
}

/// A provider of the same name wins.
fn remote_server(setup: &Setup, name: &str) -> Option<McpServer> {
    let plugin = setup
        .plugins()
        .get(name)
        .ok()
        .filter(|_| !setup.config.providers().contains(&name))?;
    plugin.server().filter(|server| server.is_remote()).cloned()
}

pub async fn sign_in_to_server(setup: &Setup, server: &McpServer, args: &SignInArgs) -> Result<()> {
    let open = |url: &str| {
        output::note(DIM, "Sign in at: ", url);
        output::note(
            DIM,
            "If your browser is on another machine, paste the address that it ends at.",
            "",
        );
        if !args.no_browser {
            open_browser(url);
        }
    };
    setup
        .plugins()
        .sign_in(server, &args.options(), open, read_line())
        .await
}

async fn sign_in(setup: &Setup, new_account: bool, no_browser: bool) -> Result<String> {
    let sign_in = setup
        .config
        .chatgpt(&setup.home)?
        .sign_in(new_account)
        .await?;
    output::note(DIM, "Continue with ChatGPT: ", sign_in.url());
    output::note(
        DIM,
        "If your browser is on another machine, paste the address that it ends at.",
        "",
    );
    if !no_browser {
        open_browser(sign_in.url());
    }
    sign_in.finish(read_line()).await
}

/// Without a browser, the user follows the link.
pub fn open_browser(url: &str) {
    let Some(opener) = tidecell_runtime::trusted_program(if cfg!(target_os = "macos") {
        "open"
    } else {
        "xdg-open"
    }) else {
        return;
    };
    let mut command = Command::new(opener);
    // It is a script, which looks for its own programs.
    command
        .arg(url)
        .env("PATH", tidecell_runtime::trusted_path())
        .current_dir("/");
    let _ = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}

/// The first line that is not blank. With none, it waits for ever.
async fn read_line() -> String {
    loop {
        // A read that began sooner could not be cancelled, and would take the answer to a later
        // question.
        while poll(
            &mut [PollFd::new(&stdin(), PollFlags::IN)],
            Some(&Timespec::default()),
        ) == Ok(0)
        {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        match tokio::task::spawn_blocking(|| stdin().lines().next()).await {
            Ok(Some(Ok(line))) if line.trim().is_empty() => {}
            Ok(Some(Ok(line))) => return line.trim().into(),
            _ => std::future::pending().await,
        }
    }
}

pub async fn logout(setup: &Setup, provider: &str, output: &mut Output) -> Result<Exit> {
    let was_stored = if let Some(server) = remote_server(setup, provider) {
        setup.plugins().sign_out(&server)?
    } else if Vendor::named(provider).is_some_and(Vendor::signs_in) {
        setup.config.chatgpt(&setup.home)?.sign_out().await?
    } else {
        Credentials::new(&setup.home).remove_key(provider)?
    };
    ensure!(
        was_stored,
        "nothing is stored for `{provider}`. If its key is in a variable, unset that"
    );
    output
        .either(
            &json!({ "provider": provider }),
            &format!("Logged out of {provider}."),
        )
        .map(|()| Exit::Success)
}
