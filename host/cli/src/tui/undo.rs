//! `/diff`, `/undo` and `/redo`.

use anyhow::{Context, Result, bail, ensure};
use tidecell_runtime::Rewound;

use super::app::App;
use super::picker::Choice;
use crate::changes;

impl App {
    fn session(&self) -> Result<String> {
        Ok(self.agent().filter(|_| !self.is_touring).context("no message has been sent yet")?.session().into())
    }

    /// From a message on, or else of the last one that has changed something.
    pub async fn show_diff(&mut self, from: Option<usize>) -> Result<()> {
        let (sessions, id) = (self.setup.sessions(), self.session()?);
        let diff = move || {
            let count = sessions.read(&id)?.messages().len();
            let mut tries = from.map_or(1..=count, |from| from..=from).rev().map(|from| sessions.diff(&id, from));
            tries.find(|files| !files.as_ref().is_ok_and(Vec::is_empty)).unwrap_or(Ok(Vec::new()))
        };
        let files = tokio::task::spawn_blocking(diff).await??;
        if files.is_empty() {
            self.conversation.say("No file has been changed.");
        }
        self.conversation.show_whole(files);
        Ok(())
    }

    pub async fn undo(&mut self, argument: &str) -> Result<()> {
        let (sessions, id) = (self.setup.sessions(), self.session()?);
        if argument == "list" {
            let session = sessions.read(&id)?;
            let choice = |(place, text): (usize, &str)| {
                let number = (place + 1).to_string();
                Choice { label: format!("{number}. {text}"), ..Choice::new(number, "") }
            };
            let choices = session.messages().into_iter().enumerate().rev().map(choice).collect();
            self.choose("/undo", "Go back to before", choices);
            return Ok(());
        }
        let (to, force) = parse(argument)?;
        // A refusal must not cost the calls that are running.
        let own = sessions.clone();
        tokio::task::spawn_blocking(move || own.check_undo(&id, to, force)).await??;
        let rewound = self.rewind("Undid", move |id| sessions.undo(id, to, force)).await?;
        self.composer.restore(&rewound.message);
        self.conversation.say("Your message is below. To take this back instead, ctrl+c and /redo.");
        Ok(())
    }

    pub async fn redo(&mut self, argument: &str) -> Result<()> {
        let (sessions, (to, force)) = (self.setup.sessions(), parse(argument)?);
        ensure!(to.is_none(), "/redo takes back one undo at a time, and no number");
        let (own, id) = (sessions.clone(), self.session()?);
        tokio::task::spawn_blocking(move || own.check_redo(&id, force)).await??;
        self.rewind("Redid", move |id| sessions.redo(id, force)).await.map(drop)
    }

    /// Stops the run, as nothing may change files meanwhile, and starts it again.
    async fn rewind(
        &mut self,
        verb: &str,
        rewind: impl FnOnce(&str) -> Result<Rewound> + Send + 'static,
    ) -> Result<Rewound> {
        let id = self.session()?;
        self.leave().await;
        let own = id.clone();
        let rewound = tokio::task::spawn_blocking(move || rewind(&own)).await?;
        self.reopen(&id, 0).await?;
        let rewound = rewound?;
        self.conversation.say(changes::restored(verb, &rewound.message, &rewound.restored, self.toolbox.workspace()));
        rewound.restored.notes.iter().for_each(|note| self.conversation.warn(note.clone()));
        Ok(rewound)
    }
}

/// A message's number, and whether to force.
fn parse(argument: &str) -> Result<(Option<usize>, bool)> {
    let (mut number, mut force) = (None, false);
    for word in argument.split_whitespace().filter(|word| *word != "--to") {
        match word.parse() {
            Ok(given) => number = Some(given),
            Err(_) if word.trim_start_matches('-') == "force" => force = true,
            Err(_) => bail!("give a message's number, --force, or both. `/undo list` shows the numbers"),
        }
    }
    Ok((number, force))
}
