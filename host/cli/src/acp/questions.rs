//! The agent's questions, as an editor's permission requests.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    SessionId, ToolCallUpdate,
};
use tidecell_runtime::{Agent, Ancestry, Answer, InputKind, Question, QuestionKind};
use tokio_util::task::AbortOnDropHandle;

use super::editor::Editor;
use crate::wording::{self, OfferedAnswer};

pub struct Questions {
    session: SessionId,
    agent: Agent,
    editor: Editor,
    /// By call.
    open: HashMap<String, AbortOnDropHandle<()>>,
}

impl Questions {
    pub fn new(session: SessionId, agent: Agent, editor: Editor) -> Self {
        Self {
            session,
            agent,
            editor,
            open: HashMap::new(),
        }
    }

    pub fn ask(
        &mut self,
        call: &str,
        ancestry: &Ancestry,
        question: &Question,
        shown: ToolCallUpdate,
    ) {
        let mut offers = wording::offers(question);
        if matches!(question.kind, QuestionKind::Ask { .. }) {
            // A permission request takes no words, so those come as the next prompt.
            if offers.is_empty() {
                return self.agent.send(InputKind::answer(call, Answer::No));
            }
            offers.push(OfferedAnswer {
                answer: Some(Answer::No),
                label: "Answer in my own words".into(),
            });
        }
        let options: Vec<_> = offers.iter().enumerate().map(option).collect();
        let ids: Vec<_> = options.iter().map(|it| it.option_id.clone()).collect();
        let request = RequestPermissionRequest::new(self.session.clone(), shown, options);
        let sent = self.editor.send_request(request);
        let agent = self.agent.clone();
        let asking = call.to_owned();
        let root = ancestry.root().unwrap_or(call).to_owned();
        let answer = async move {
            let chosen = match sent.block_task().await.map(|response| response.outcome) {
                Ok(RequestPermissionOutcome::Selected(chosen)) => {
                    ids.iter().position(|id| *id == chosen.option_id)
                }
                // The user has not refused the grant, and may be asked for it again.
                Ok(RequestPermissionOutcome::Cancelled) => {
                    return agent.send(InputKind::cancel(root));
                }
                _ => None,
            };
            agent.send(match chosen {
                Some(place) => offers[place].input(&asking),
                None => InputKind::answer(asking, Answer::No),
            });
        };
        self.open
            .insert(call.into(), AbortOnDropHandle::new(tokio::spawn(answer)));
    }

    /// A late answer must not be taken for one to the call's next question.
    pub fn withdraw(&mut self, call: &str) {
        self.open.remove(call);
    }
}

fn option((place, offer): (usize, &OfferedAnswer)) -> PermissionOption {
    let numbered = format!("option-{}", place + 1);
    let (id, kind) = match offer.answer {
        None => (&*numbered, PermissionOptionKind::AllowOnce),
        Some(Answer::Once) => ("once", PermissionOptionKind::AllowOnce),
        Some(Answer::Session) => ("session", PermissionOptionKind::AllowOnce),
        Some(Answer::Always) => ("always", PermissionOptionKind::AllowAlways),
        Some(Answer::Everywhere) => ("everywhere", PermissionOptionKind::AllowAlways),
        Some(_) => ("no", PermissionOptionKind::RejectOnce),
    };
    PermissionOption::new(id.to_owned(), &*offer.label, kind)
}
