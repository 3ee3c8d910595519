//! Ends a command cleanly on Ctrl-C, a hang-up or a plain `kill`.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::exit::Exit;

/// How long winding down may take. Commands die with the host in any case.
const GRACE: Duration = Duration::from_secs(3);

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Signal,
}

impl Signals {
    pub fn new() -> Result<Self> {
        let interrupt = signal(SignalKind::interrupt())?;
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self {
            interrupt,
            terminate,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            _ = self.hangup.recv() => {}
        }
    }
}

/// A token that the first signal cancels. `last_resort` runs if the process is then still here
/// after a while.
pub fn watch(last_resort: fn()) -> Result<CancellationToken> {
    let mut signals = Signals::new()?;
    let signalled = CancellationToken::new();
    let token = signalled.clone();
    tokio::spawn(async move {
        signals.next().await;
        signalled.cancel();
        let _ = tokio::time::timeout(GRACE, signals.interrupt.recv()).await;
        last_resort();
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(token)
}
