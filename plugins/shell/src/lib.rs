//! The `shell` tool. What it streams is its result.

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::process::{self, Command, Update};
use tidecell_sdk::{Effect, Plugin, Result, anyhow, ensure, events, lifetime};

/// Long enough for most servers to say that they listen, or to fail.
const BACKGROUND_WAIT: Duration = Duration::from_millis(1500);
/// Linux takes no argument of over 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 100_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Args {
    command: String,
    /// Seconds; a day by default
    timeout: Option<f64>,
    /// Only for servers and watchers, which never exit
    background: Option<bool>,
    /// Why the user should let it run unsandboxed
    outside: Option<String>,
}

fn shell(
    Args {
        command,
        timeout,
        background,
        outside,
    }: Args,
) -> Result<()> {
    ensure!(
        !pipes_to_apply_patch(&command),
        "`apply_patch` is a tool here, and no command. Call it with the patch as its `input`."
    );
    if let Some(seconds) = timeout {
        ensure!(
            seconds > 0.0,
            "`timeout` must be above 0 seconds. Leave it out for the default."
        );
        // Other harnesses count in milliseconds, and no call runs for more than a day.
        lifetime::set_timeout(if seconds > 86_400.0 {
            seconds / 1000.0
        } else {
            seconds
        });
    }
    let (script, stdin) = if command.len() > MAX_ARGUMENT_BYTES {
        (r#"eval "$(cat)""#.into(), command.into())
    } else {
        (command, Vec::new())
    };
    let command = Command {
        program: "bash".into(),
        args: vec!["-c".into(), script],
        env: Vec::new(),
        stdin,
        merge_stderr: true,
    };
    // Some models fill in every argument, with an empty text for those that they do not mean.
    let child = match outside.filter(|reason| !reason.trim().is_empty()) {
        Some(reason) => process::spawn_outside(&command, &reason),
        None => process::spawn(&command),
    };
    let child = child.map_err(|why| anyhow!(why))?;
    let mut detach_at = (background == Some(true)).then(|| Instant::now() + BACKGROUND_WAIT);
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let mut emit = |bytes: &[u8], last| {
        let mut text = String::with_capacity(bytes.len() * 3 + 8);
        let _ = decoder.decode_to_string(bytes, &mut text, last);
        events::output(&text);
    };
    loop {
        if detach_at.take_if(|at| *at <= Instant::now()).is_some() {
            lifetime::detach("[still running in the background]");
        }
        let wait =
            detach_at.map(|at| at.saturating_duration_since(Instant::now()).as_millis() as u32 + 1);
        match child.next(wait) {
            Some(Update::Stdout(bytes) | Update::Stderr(bytes)) => emit(&bytes, false),
            Some(Update::Exit(code)) => {
                emit(&[], true);
                ensure!(code == 0, "exit status {code}");
                return Ok(());
            }
            None => {}
        }
    }
}

/// Codex takes a patch this way, so its models try it.
fn pipes_to_apply_patch(command: &str) -> bool {
    let first_line = command.trim_start().lines().next().unwrap_or_default();
    let last_step = first_line.rsplit("&&").next().unwrap_or_default();
    last_step.trim_start().starts_with("apply_patch") && command.contains("*** Begin Patch")
}

tidecell_sdk::export!(
    Plugin::new(
        "shell",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_DESCRIPTION")
    )
    .needs("write:.")
    .needs("process")
    .tool(
        "shell",
        Effect::Acts,
        "Run a bash command in the workspace.",
        shell
    )
    // Builds and servers run for hours, and the heartbeat lets the model end one that is stuck.
    .traits(r#"{"limits": {"timeout_seconds": 86400, "output_mb": 1024}}"#)
);
