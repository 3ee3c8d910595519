//! Puts a call's question to the user, and carries out their answer.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tidecell_core::event::{Answer, EventKind, Outcome, Question, QuestionKind, Status, nested_id};
use tidecell_core::grant::Grant;
use tidecell_core::prompts::prompt;
use tidecell_core::sync::lock;
use tidecell_policy::{CallClock, Observer, Pause, User};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::operation::Operation;
use super::options::CallOptions;
use crate::registry::permissions;
use crate::registry::toolbox::Toolbox;

/// A grant that a plugin lacked.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Need {
    plugin: String,
    grant: String,
}

/// What one caller's user has been asked.
pub struct Questions {
    /// An agent and its subagents have one user.
    state: Arc<Mutex<ApprovalState>>,
    /// For a subagent, the id under which the user knows the call that started it.
    agent_call: Option<String>,
}

struct ApprovalState {
    has_user: bool,
    holds: bool,
    has_keyboard: bool,
    takes_replies: bool,
    /// By call.
    open: HashMap<String, WaitingCall>,
    refused: HashSet<Need>,
    /// The calls that may run again without consent.
    remembered: HashSet<String>,
}

struct WaitingCall {
    /// With none, the question is about that call alone.
    need: Option<Need>,
    /// The toolbox that it runs in, which may have been replaced since.
    toolbox: Toolbox,
    verdict: oneshot::Sender<Verdict>,
}

/// What the user has said to one call.
enum Verdict {
    Answer(Answer),
    /// To the model's own question.
    Words(String),
}

impl Verdict {
    fn allows(&self, kind: &QuestionKind) -> bool {
        let Self::Answer(answer) = self else {
            return matches!(kind, QuestionKind::Ask { .. });
        };
        match kind {
            QuestionKind::Grant { .. } => gives_grant(*answer),
            QuestionKind::Outside { .. } => *answer == Answer::Once,
            QuestionKind::Consent { .. } => matches!(answer, Answer::Once | Answer::Session),
            QuestionKind::Ask { .. } => false,
        }
    }
}

pub(crate) fn gives_grant(answer: Answer) -> bool {
    matches!(
        answer,
        Answer::Session | Answer::Always | Answer::Everywhere
    )
}

/// The calls that lacked one grant, taken out to be answered together.
pub struct Asked {
    need: Need,
    calls: Vec<WaitingCall>,
}

/// One call's way to the user.
pub(crate) struct CallQuestions {
    questions: Arc<Questions>,
    operation: Arc<Operation>,
    toolbox: Toolbox,
    /// Cancelled when the tool has stopped running, so that nothing is held any more.
    pub running: CancellationToken,
    /// An answer names only its call, so a call has one open question at a time.
    turn: tokio::sync::Mutex<()>,
    /// The clocks of the calls that wait for this one.
    clocks_above: Vec<Arc<CallClock>>,
}

impl Need {
    fn of(question: &Question) -> Option<Self> {
        Some(Self {
            plugin: question.plugin.clone(),
            grant: question.grant()?.into(),
        })
    }
}

impl ApprovalState {
    fn may_ask(&self, question: &Question) -> bool {
        self.has_user && Need::of(question).is_none_or(|need| !self.refused.contains(&need))
    }
}

impl Questions {
    pub fn new(options: &CallOptions) -> Self {
        let &CallOptions {
            asks: has_user,
            holds,
            has_keyboard,
            takes_replies,
            ..
        } = options;
        let state = ApprovalState {
            has_user,
            holds,
            has_keyboard,
            takes_replies,
            open: HashMap::new(),
            refused: HashSet::new(),
            remembered: HashSet::new(),
        };
        Self {
            state: Arc::new(Mutex::new(state)),
            agent_call: None,
        }
    }

    /// Those of the subagent that `call` starts.
    pub fn below(&self, call: &str) -> Self {
        Self {
            state: self.state.clone(),
            agent_call: Some(self.full_id(call)),
        }
    }

    fn full_id(&self, call: &str) -> String {
        self.agent_call
            .as_ref()
            .map_or(call.into(), |parent| nested_id(parent, call))
    }

    fn is_below_agent(&self) -> bool {
        self.agent_call.is_some()
    }

    /// Takes a call's question, and every other about the same grant. One without a grant is
    /// answered at once.
    pub fn take(&self, call: &str, answer: Answer) -> Option<Asked> {
        let mut state = lock(&self.state);
        let Some(need) = state.open.get(call)?.need.clone() else {
            let waiting = state.open.remove(call)?;
            let _ = waiting.verdict.send(Verdict::Answer(answer));
            return None;
        };
        let same = state
            .open
            .extract_if(|_, other| other.need.as_ref() == Some(&need));
        let calls = same.map(|(_, call)| call).collect();
        if answer == Answer::No {
            state.refused.insert(need.clone());
        }
        Some(Asked { need, calls })
    }

    /// Answers the model's own question. To any other, words are a no.
    pub fn reply(&self, call: &str, text: &str) {
        if let Some(waiting) = lock(&self.state).open.remove(call) {
            let _ = waiting.verdict.send(Verdict::Words(text.into()));
        }
    }

    /// The user has left, so what is held goes on as refused.
    pub fn close(&self) {
        if self.is_below_agent() {
            return;
        }
        let mut state = lock(&self.state);
        state.has_user = false;
        state.open.clear();
    }
}

impl CallQuestions {
    pub fn new(
        questions: Arc<Questions>,
        operation: Arc<Operation>,
        toolbox: Toolbox,
        clocks_above: Vec<Arc<CallClock>>,
    ) -> Self {
        Self {
            questions,
            running: operation.cancelled.child_token(),
            operation,
            toolbox,
            turn: Default::default(),
            clocks_above,
        }
    }

    /// The question that would lift a denied result, unless the user has refused it before.
    pub fn liftable(&self, outcome: &Outcome) -> Option<Question> {
        if outcome.status != Status::Denied || self.operation.is_detached() {
            return None;
        }
        let question = outcome.denials.iter().find_map(Question::to_lift)?;
        lock(&self.questions.state)
            .may_ask(&question)
            .then_some(question)
    }

    /// Holds a call that has not ended. Whether the user allows it.
    pub async fn hold(&self, question: Question) -> bool {
        let _pauses = self.pause_calls_above();
        self.ask_while_running(question).await
    }

    /// As [`hold`](Self::hold), unless the user has allowed a call with this `key` for the session.
    pub async fn hold_for_consent(&self, question: Question, key: String) -> bool {
        if lock(&self.questions.state).remembered.contains(&key) {
            return true;
        }
        let kind = question.kind.clone();
        let verdict = self.hold_for_verdict(question).await;
        if let Some(Verdict::Answer(Answer::Session)) = verdict {
            lock(&self.questions.state).remembered.insert(key);
        }
        verdict.is_some_and(|verdict| verdict.allows(&kind))
    }

    /// A subagent's questions go into its answer, and a script's would pass for the model's.
    pub fn takes_replies(&self) -> bool {
        let state = lock(&self.questions.state);
        state.has_user
            && state.takes_replies
            && !self.operation.is_nested()
            && !self.questions.is_below_agent()
    }

    /// Puts the model's own question. `None` if the user gives no answer.
    pub async fn hold_for_reply(&self, question: Question) -> Option<String> {
        match self.hold_for_verdict(question).await? {
            Verdict::Words(text) => Some(text),
            Verdict::Answer(_) => None,
        }
    }

    async fn hold_for_verdict(&self, question: Question) -> Option<Verdict> {
        let _pauses = self.pause_calls_above();
        let verdict = self.wait_for_verdict(question);
        self.running.run_until_cancelled(verdict).await?
    }

    fn pause_calls_above(&self) -> Vec<Pause> {
        self.clocks_above.iter().map(CallClock::pause).collect()
    }

    async fn ask_while_running(&self, question: Question) -> bool {
        let grant = question.grant().map(String::from);
        let answer = self
            .running
            .run_until_cancelled(self.wait_for_answer(question))
            .await
            .flatten();
        if let (Some(false), Some(grant)) = (answer, grant) {
            self.operation.note(&prompt!("refused", grant = grant));
        }
        answer == Some(true)
    }

    /// Holds a result for the answer, and tells the model of that. A cancelled call keeps its
    /// result as it is.
    pub async fn ask_afterwards(&self, question: Question, outcome: &mut Outcome) {
        let _pauses = self.pause_calls_above();
        let grant = question.grant().unwrap_or_default().to_owned();
        let cancelled = &self.operation.cancelled;
        let answer = cancelled
            .run_until_cancelled(self.wait_for_answer(question))
            .await;
        match answer.flatten() {
            Some(true) => outcome.note(&prompt!("allowed", grant = grant)),
            Some(false) => outcome.note(&prompt!("refused", grant = grant)),
            None => {}
        }
    }

    /// `None` if the user gave no answer.
    async fn wait_for_answer(&self, question: Question) -> Option<bool> {
        let kind = question.kind.clone();
        Some(self.wait_for_verdict(question).await?.allows(&kind))
    }

    async fn wait_for_verdict(&self, question: Question) -> Option<Verdict> {
        let _turn = self.turn.lock().await;
        let kind = question.kind.clone();
        let (sender, verdict) = oneshot::channel();
        {
            let mut state = lock(&self.questions.state);
            if !state.may_ask(&question) {
                return None;
            }
            let call = WaitingCall {
                need: Need::of(&question),
                toolbox: self.toolbox.clone(),
                verdict: sender,
            };
            state
                .open
                .insert(self.questions.full_id(&self.operation.id), call);
        }
        self.operation.send(EventKind::CallAsking {
            call: self.operation.id.clone(),
            question,
        });
        let mut open = OpenQuestion {
            asker: self,
            is_allowed: false,
        };
        let verdict = verdict.await.ok()?;
        open.is_allowed = verdict.allows(&kind);
        Some(verdict)
    }
}

impl User for CallQuestions {
    fn is_present(&self) -> bool {
        let state = lock(&self.questions.state);
        state.has_user && state.holds
    }

    fn has_keyboard(&self) -> bool {
        let state = lock(&self.questions.state);
        state.has_user
            && state.has_keyboard
            && !self.operation.is_nested()
            && !self.questions.is_below_agent()
    }

    fn ask(&self, question: Question) -> BoxFuture<'_, bool> {
        Box::pin(async move { self.is_present() && self.hold(question).await })
    }

    fn offer(&self, question: Question) -> BoxFuture<'_, bool> {
        Box::pin(async move { self.is_present() && self.ask_while_running(question).await })
    }
}

/// Ends a question when it is dropped, also if nothing waits for the answer any more.
struct OpenQuestion<'a> {
    asker: &'a CallQuestions,
    is_allowed: bool,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let CallQuestions {
            questions,
            operation,
            ..
        } = self.asker;
        lock(&questions.state)
            .open
            .remove(&questions.full_id(&operation.id));
        operation.send(EventKind::CallAnswered {
            call: operation.id.clone(),
            allowed: self.is_allowed,
        });
    }
}

impl Asked {
    pub fn tell(self, answer: Answer) {
        for call in self.calls {
            let _ = call.verdict.send(Verdict::Answer(answer));
        }
    }

    /// Gives the grant, and stores it if the answer asks for that. It blocks.
    pub fn allow(self, toolbox: &Toolbox, answer: Answer, report: impl Fn(anyhow::Error)) {
        let plugin = &self.need.plugin;
        let grant = match self.give_grant(toolbox) {
            Ok(grant) => grant,
            Err(error) => return report(error),
        };
        if let Err(error) = permissions::store(toolbox, plugin, &grant, answer) {
            report(error.context(format!(
                "{grant} is allowed for this session only, as it cannot be stored"
            )));
        }
        self.tell(answer);
    }

    /// Gives the grant in `toolbox`, and in each toolbox that a waiting call runs in.
    fn give_grant(&self, toolbox: &Toolbox) -> anyhow::Result<Grant> {
        let plugin = &self.need.plugin;
        let grant: Grant = self.need.grant.parse()?;
        toolbox.allow(plugin, &grant)?;
        for WaitingCall { toolbox, .. } in &self.calls {
            let lacks_grant = toolbox
                .registry
                .source_named(plugin)
                .is_some_and(|source| !source.policy().has(&grant));
            if lacks_grant {
                toolbox.allow(plugin, &grant)?;
            }
        }
        Ok(grant)
    }
}
