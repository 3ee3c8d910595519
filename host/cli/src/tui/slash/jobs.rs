//! `/jobs`.

use anyhow::{Context, Result, ensure};

use super::SlashCommand;
use crate::tui::app::App;
use crate::tui::overlay::Overlay;
use crate::tui::pager::Pager;
use crate::tui::picker::Choice;

/// The running calls first, and the latest first.
pub fn list(app: &mut App) -> Result<()> {
    let mut calls: Vec<_> = app.conversation.calls.iter().rev().collect();
    ensure!(!calls.is_empty(), "there are no calls yet");
    calls.sort_by_key(|call| !call.is_running());
    let mut choices = Vec::new();
    for call in calls {
        let state = call
            .status
            .map_or("running".into(), |status| status.to_string());
        choices.push(Choice {
            label: call.label(),
            ..Choice::new(&call.id, state)
        });
    }
    app.choose(SlashCommand::Jobs, "enter opens · ctrl+x cancels", choices);
    Ok(())
}

pub fn open(app: &mut App, id: &str) -> Result<()> {
    let call = app
        .conversation
        .call(id)
        .with_context(|| format!("there is no call {id}"))?;
    if call.is_running() {
        app.overlay = Some(Overlay::Call(id.into()));
        return Ok(());
    }
    let session = app.status.session.as_ref().filter(|_| call.is_cut);
    let whole = session.and_then(|session| app.setup.sessions().output(session, id));
    let pager = Pager::new(call.label(), whole.as_deref().unwrap_or(call.output()));
    app.overlay = Some(Overlay::Pager(pager));
    Ok(())
}
