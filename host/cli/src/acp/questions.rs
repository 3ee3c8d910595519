//! The agent's questions, as an editor's permission requests.

use std::collections::HashMap;

use agent_client_protocol::v1::schema::{
    PermissionOption, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    SessionId, ToolCallUpdate,
};
use tidecell_runtime::{Agent, Ancestry, Answer, InputKind, Question};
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
        let offers = wording::offers(question);
        let request = RequestPermissionRequest::new(
            self.session.clone(),
            shown,
            offers.iter().map(option).collect(),
        );
        let sent = self.editor.send_request(request);
        let agent = self.agent.clone();
        let asking = call.to_owned();
        let root = ancestry.root().unwrap_or(call).to_owned();
        let answer = async move {
            let chosen = match sent.block_task().await.map(|response| response.outcome) {
                Ok(RequestPermissionOutcome::Selected(chosen)) => offers
                    .iter()
                    .find(|offer| option(offer).option_id == chosen.option_id),
                // The user has not refused the grant, and may be asked for it again.
                Ok(RequestPermissionOutcome::Cancelled) => {
                    return agent.send(InputKind::cancel(root));
                }
                _ => None,
            };
            agent.send(InputKind::answer(
                asking,
                chosen.map_or(Answer::No, |offer| offer.answer),
            ));
        };
        self.open
            .insert(call.into(), AbortOnDropHandle::new(tokio::spawn(answer)));
    }

    /// A late answer must not be taken for one to the call's next question.
    pub fn withdraw(&mut self, call: &str) {
        self.open.remove(call);
    }
}

fn option(offer: &OfferedAnswer) -> PermissionOption {
    let (id, kind) = match offer.answer {
        Answer::Once => ("once", PermissionOptionKind::AllowOnce),
        Answer::Session => ("session", PermissionOptionKind::AllowOnce),
        Answer::Always => ("always", PermissionOptionKind::AllowAlways),
        _ => ("no", PermissionOptionKind::RejectOnce),
    };
    PermissionOption::new(id, offer.label, kind)
}
