//! Ends a command cleanly on Ctrl-C, a hang-up or a plain `kill`.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::exit::Exit;

/// How long winding down may take. Commands die with the host in any case.
const GRACE: Duration = Duration::from_secs(3);

static IGNORES_INTERRUPTS: AtomicBool = AtomicBool::new(false);

/// While it lasts, a Ctrl-C is meant for a program that has been lent the terminal.
pub struct IgnoredInterrupts;

pub fn ignore_interrupts() -> IgnoredInterrupts {
    IGNORES_INTERRUPTS.store(true, SeqCst);
    IgnoredInterrupts
}

impl Drop for IgnoredInterrupts {
    fn drop(&mut self) {
        IGNORES_INTERRUPTS.store(false, SeqCst);
    }
}

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// `None` under `nohup`.
    hangup: Option<Signal>,
}

impl Signals {
    pub fn new() -> Result<Self> {
        let interrupt = signal(SignalKind::interrupt())?;
        let terminate = signal(SignalKind::terminate())?;
        let hangup = (!is_hangup_ignored()).then(|| signal(SignalKind::hangup()));
        Ok(Self {
            interrupt,
            terminate,
            hangup: hangup.transpose()?,
        })
    }

    pub async fn next(&mut self) -> SignalKind {
        let hangup = OptionFuture::from(self.hangup.as_mut().map(Signal::recv));
        let interrupt = async {
            while self.interrupt.recv().await.is_some() && IGNORES_INTERRUPTS.load(SeqCst) {}
        };
        tokio::select! {
            () = interrupt => SignalKind::interrupt(),
            _ = self.terminate.recv() => SignalKind::terminate(),
            Some(_) = hangup => SignalKind::hangup(),
        }
    }
}

fn is_hangup_ignored() -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action it only fills in the old one, and zeros are a valid one too.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// A token that the first signal cancels. `last_resort` runs if the process is then still here
/// after a while.
pub fn watch(last_resort: fn()) -> Result<CancellationToken> {
    let signalled = CancellationToken::new();
    let token = signalled.clone();
    on_first(move |_| signalled.cancel(), last_resort)?;
    Ok(token)
}

/// As [`watch`], for a command to which it matters which signal has come.
pub fn on_first(tell: impl FnOnce(SignalKind) + Send + 'static, last_resort: fn()) -> Result<()> {
    let mut signals = Signals::new()?;
    tokio::spawn(async move {
        tell(signals.next().await);
        let _ = tokio::time::timeout(GRACE, signals.interrupt.recv()).await;
        last_resort();
        std::process::exit(Exit::Interrupted as i32);
    });
    Ok(())
}
