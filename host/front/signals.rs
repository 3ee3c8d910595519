//! Ends a command cleanly on Ctrl-C, a hang-up or a plain `kill`.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// How long winding down may take. Commands die with the host in any case.
const GRACE: Duration = Duration::from_secs(3);

/// A token that the first signal cancels. `last_resort` runs if the process is then still here after a while.
pub fn watch(last_resort: fn()) -> Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let signalled = CancellationToken::new();
    let token = signalled.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        signalled.cancel();
        let _ = tokio::time::timeout(GRACE, interrupt.recv()).await;
        last_resort();
        std::process::exit(super::Exit::Interrupted as i32);
    });
    Ok(token)
}
