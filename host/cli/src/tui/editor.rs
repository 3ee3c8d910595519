//! Writes the message in the user's own editor.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tidecell_core::home::create_private_dir;
use tidecell_runtime::{text, trusted_path};

use crate::signals;

/// The terminal must be in its usual modes. `folder` is one that no tool can reach.
pub async fn edit(draft: &str, folder: &Path) -> Result<String> {
    create_private_dir(folder)?;
    let mut builder = tempfile::Builder::new();
    let mut file = builder
        .prefix("message-")
        .suffix(".md")
        .tempfile_in(folder)?;
    file.write_all(draft.as_bytes())?;

    let named = |variable| {
        std::env::var(variable)
            .ok()
            .filter(|it| !it.trim().is_empty())
    };
    let editor = named("VISUAL").or_else(|| named("EDITOR"));
    let editor = editor.unwrap_or("vi".into());
    let _interrupts = signals::ignore_interrupts();
    // As git does, for `code --wait` and the like.
    let status = tokio::process::Command::new("/bin/sh")
        .args(["-c", &format!("{editor} \"$1\""), "editor"])
        .arg(file.path())
        .env("PATH", trusted_path())
        .status()
        .await?;
    ensure!(
        status.success(),
        "`{editor}` failed, so the message is as it was. VISUAL or EDITOR names the editor"
    );
    let bytes = std::fs::read(file.path()).context("the editor left no file")?;
    Ok(text::decode(&bytes).trim_end().into())
}
