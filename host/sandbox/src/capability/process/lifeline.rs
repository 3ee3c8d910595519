//! The socket between the host and a supervisor, which is that supervisor's standard input.
//!
//! The host sends a byte that carries the command's own input, a byte that may carry a socket on
//! which to announce the command's changes, and then the request as one line of JSON. After that, a
//! byte with a listening socket asks for its connections to be relayed, a bare byte leaves the
//! command running, and the end of the stream kills it. The supervisor sends each [`Report`] as a
//! line of JSON.

use std::io::Write;
use std::os::fd::AsFd;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use tidecell_core::limit::Limit;
use tidecell_core::sync::lock;
use tidecell_policy::autorun::Guarded;

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The command has begun to listen on this port.
    Listening(u16),
    /// The command's change to a file that runs unasked has not lasted. A grant for `whole` would
    /// allow it.
    Refused { path: String, whole: String },
    /// For the call's result.
    Note(String),
    /// For the call's result, and for the user.
    Warning(String),
    /// The command broke this limit, and is being killed.
    Breach(Limit),
}

impl Report {
    pub fn refused(guarded: &Guarded) -> Self {
        Self::Refused {
            path: guarded.path.to_string_lossy().into(),
            whole: guarded.whole.to_string_lossy().into(),
        }
    }

    /// A host that has gone needs no report.
    pub fn send(&self) {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

        let _turn = lock(&ONE_AT_A_TIME);
        if let (Ok(line), Ok(socket)) = (
            serde_json::to_string(self),
            std::io::stdin().as_fd().try_clone_to_owned(),
        ) {
            let _ = std::fs::File::from(socket).write_all((line + "\n").as_bytes());
        }
    }
}
