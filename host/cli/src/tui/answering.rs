//! Carries out what the user says to the question on the screen.

use anyhow::Result;
use tidecell_runtime::{Answer, InputKind, Mode};

use super::app::App;
use super::question::{Decision, ShownQuestion};
use crate::live::Request;

pub fn shown_question(app: &App) -> Option<&ShownQuestion> {
    let shown = app.shown_question.as_ref();
    shown.filter(|shown| Some(&shown.topic) == app.topic().as_ref())
}

pub fn has_read_question(app: &App) -> bool {
    shown_question(app).is_some_and(ShownQuestion::has_been_read)
}

pub fn takes_words(app: &App) -> bool {
    shown_question(app).is_some_and(ShownQuestion::takes_words)
}

/// Carries out the choice of a key, or else the selected one. Says whether there is one.
pub async fn decide(app: &mut App, key: Option<char>) -> Result<bool> {
    let Some(decision) = shown_question(app).and_then(|shown| shown.decision(key)) else {
        return Ok(false);
    };
    app.shown_question = None;
    match decision {
        Decision::Answer(offer) => {
            if let Some(open) = app.conversation.questions.pop_front() {
                app.tell_agent(offer.input(&open.call)).await;
            }
        }
        Decision::Mode(Mode::Plan) => app.conversation.ends_in_reply = false,
        Decision::Mode(mode) => {
            app.ask(Request::Mode(mode)).await?;
            app.send("Go ahead with the plan.", Request::Input).await?;
        }
    }
    Ok(true)
}

/// Esc at a question.
pub async fn decline(app: &mut App) -> Result<()> {
    app.shown_question = None;
    let Some(open) = app.conversation.questions.pop_front() else {
        app.conversation.ends_in_reply = false;
        return Ok(());
    };
    // Or else the next call of the same work would ask at once.
    if open.question.grant().is_none() {
        app.halt().await?;
    }
    app.tell_agent(InputKind::answer(open.call, Answer::No))
        .await;
    Ok(())
}
