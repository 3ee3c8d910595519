//! Runs the user's `notify` command, which tells them of a session that has no terminal.

use std::process::Stdio;

use tidecell_runtime::text::one_line;
use tidecell_runtime::{Event, EventKind, trusted_path};

use super::protocol::Activity;
use crate::output;
use crate::setup::Setup;

#[derive(Clone, PartialEq)]
pub enum News {
    Asking(String),
    Done(String),
    Failed(String),
}

impl News {
    pub fn of_question(event: &Event) -> Option<Self> {
        let EventKind::CallAsking { question, .. } = &event.kind else {
            return None;
        };
        Some(Self::Asking(crate::wording::summary(question)))
    }
}

/// The words come as variables, so that they stay text whatever the command does with them.
pub fn send(setup: &Setup, session: &str, news: &News) {
    let Some(script) = setup.config.notify() else {
        return;
    };
    let (state, message) = match news {
        News::Asking(message) => (Activity::Asking.to_string(), message),
        News::Done(message) => ("done".into(), message),
        News::Failed(message) => ("failed".into(), message),
    };
    let mut command = tokio::process::Command::new("/bin/sh");
    command
        .args(["-c", script])
        // No tool can have put a program or a script in these places.
        .current_dir(
            std::env::home_dir()
                .filter(|home| home.is_dir())
                .unwrap_or("/".into()),
        )
        .env("PATH", trusted_path())
        .env("TIDECELL_SESSION", session)
        .env(
            "TIDECELL_NAME",
            setup.sessions().name(session).unwrap_or_default(),
        )
        .env("TIDECELL_STATE", state)
        .env("TIDECELL_MESSAGE", one_line(message, 300))
        .stdin(Stdio::null());
    if let Err(error) = command.spawn() {
        output::warning(&format!("cannot run `notify`: {error}"));
    }
}
