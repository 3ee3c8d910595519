//! One `install` request.

use anyhow::{Context, Result};
use serde_json::json;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::protocol::{InstallRequest, Reply};
use crate::args::{Allow, ConsentArgs};
use crate::commands::install::Install;
use crate::output::Output;
use crate::setup::Setup;

pub async fn install(
    mut setup: Setup,
    request: InstallRequest,
    cancel: CancellationToken,
) -> Result<Reply> {
    // The server's own `--allow` is for its built-in tools, and must not be stored with a plugin.
    let grants = request.allow.into_iter();
    setup.args.allow = grants
        .map(|grant| Allow {
            plugin: None,
            grant,
        })
        .collect();
    let install = Install {
        source: request.source,
        name: request.name,
        args: request.args,
        consent: ConsentArgs {
            sha256: request.sha256,
            key: request.key,
            without: request.without,
            yes: request.accept,
            is_unattended: true,
            ..ConsentArgs::default()
        },
        ..Install::default()
    };
    // It waits for the store's lock and for the disk.
    let work = move || {
        let mut output = Output::discarding();
        Handle::current().block_on(cancel.run_until_cancelled(install.run(&setup, &mut output)))
    };
    let installed = tokio::task::spawn_blocking(work).await?;
    let plugin = installed.context("the install was cancelled")??;
    let tools: Vec<_> = plugin.tools().into_iter().map(|tool| tool.name).collect();
    Ok(Reply::Other(json!({
        "name": plugin.name(),
        "sha256": plugin.sha256(),
        "grants": plugin.grants(),
        "tools": tools,
    })))
}
