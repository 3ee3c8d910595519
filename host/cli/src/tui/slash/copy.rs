//! `/copy`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use tidecell_runtime::text::plain;
use tidecell_runtime::trusted_program;
use tokio::io::AsyncWriteExt;

use crate::tui::app::App;
use crate::tui::screen;

/// Each with the variable that shows that it can work here.
const COPIERS: [(&str, &str, &[&str]); 5] = [
    ("HOME", "pbcopy", &[]),
    ("WAYLAND_DISPLAY", "wl-copy", &[]),
    ("DISPLAY", "xclip", &["-selection", "clipboard"]),
    ("DISPLAY", "xsel", &["--clipboard", "--input"]),
    ("TMUX", "tmux", &["load-buffer", "-w", "-"]),
];
const PATIENCE: Duration = Duration::from_secs(2);

pub async fn copy(app: &mut App) -> Result<()> {
    // It may be pasted into a terminal.
    let text = plain(&app.conversation.last_reply).into_owned();
    ensure!(!text.is_empty(), "there is no reply to copy yet");
    // Over SSH, only the terminal reaches the user's own clipboard.
    screen::set_clipboard(&text)?;
    let mut report = "The last reply was sent to your terminal's clipboard, if it allows that.";
    for (variable, program, args) in COPIERS {
        let copied = tokio::time::timeout(PATIENCE, pipe(&text, program, args));
        if std::env::var_os(variable).is_some() && copied.await == Ok(Some(true)) {
            report = "The last reply is copied.";
            break;
        }
    }
    app.conversation.say(report);
    Ok(())
}

async fn pipe(text: &str, program: &str, args: &[&str]) -> Option<bool> {
    let mut child = tokio::process::Command::new(trusted_program(program)?)
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    child.stdin.take()?.write_all(text.as_bytes()).await.ok()?;
    Some(child.wait().await.ok()?.success())
}
