//! `/merge`.

use anyhow::{Result, bail};

use super::SlashCommand;
use crate::live::{Reply, Request};
use crate::tui::app::App;
use crate::tui::picker::Choice;

pub async fn merge(app: &mut App, argument: &str) -> Result<()> {
    let request = match argument.trim_start_matches('-') {
        "" => Request::Merge,
        "resolve" => Request::Resolve,
        "later" => return Ok(()),
        _ => bail!("give nothing, or `resolve` to hand a conflict to the model"),
    };
    match app.ask(request).await? {
        Reply::Merged(report) => {
            let place = match app.settings.worktree {
                Some(_) => "",
                None => "The session now works in the project itself. ",
            };
            app.conversation
                .say(format!("{report}\n{place}/undo takes the merge back."));
        }
        Reply::Conflict(conflict) => {
            app.conversation.complain(conflict);
            let choices = vec![
                Choice::new("resolve", "the model resolves them in the worktree"),
                Choice::new("later", "leave both sides as they are"),
            ];
            app.choose(SlashCommand::Merge, "Conflicts", choices);
        }
        _ => app
            .conversation
            .say("Once the model has resolved them, /merge again."),
    }
    Ok(())
}
