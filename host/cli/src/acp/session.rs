//! One session of an editor: its requests become an agent's inputs, and the agent's events its
//! updates.

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    ContentBlock, PromptResponse, SessionConfigOptionValue, SessionId, SessionNotification,
    SetSessionConfigOptionRequest, SetSessionConfigOptionResponse, SetSessionModeResponse,
    StopReason,
};
use agent_client_protocol::{Error, ErrorCode};
use anyhow::{Result, anyhow};
use tidecell_runtime::{Agent, Event, EventKind, Events, Input, InputKind};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::editor::{Editor, failure};
use super::prompt;
use super::questions::Questions;
use super::settings::Settings;
use super::updates::Updates;
use crate::args::AgentArgs;
use crate::setup::Setup;

pub enum SessionRequest {
    Prompt(Vec<ContentBlock>, Responder<PromptResponse>),
    Cancel,
    SetMode(String, Responder<SetSessionModeResponse>),
    SetOption(
        SetSessionConfigOptionRequest,
        Responder<SetSessionConfigOptionResponse>,
    ),
}

pub struct Handle(mpsc::UnboundedSender<SessionRequest>, JoinHandle<()>);

pub struct EditorSession {
    pub id: SessionId,
    pub settings: Settings,
    agent: Agent,
    events: Events,
    editor: Editor,
    updates: Updates,
    questions: Questions,
    /// The prompts that end when the agent is next idle.
    prompts: Vec<Responder<PromptResponse>>,
    /// Those that came while cancelled ones were ending.
    queued: Vec<(Input, Responder<PromptResponse>)>,
    /// The id of the last input, until the agent has taken it. An idle agent ends no prompt before
    /// that.
    unaccepted: Option<String>,
    is_cancelled: bool,
    /// Why the model's last turn has failed.
    error: Option<(Option<tidecell_runtime::StopReason>, String)>,
}

impl SessionRequest {
    pub fn refuse(self, error: Error) -> Result<(), Error> {
        match self {
            Self::Prompt(_, reply) => reply.respond_with_error(error),
            Self::SetMode(_, reply) => reply.respond_with_error(error),
            Self::SetOption(_, reply) => reply.respond_with_error(error),
            Self::Cancel => Ok(()),
        }
    }
}

impl Handle {
    /// Gives the request back if the session has ended.
    pub fn send(&self, request: SessionRequest) -> Result<(), Box<SessionRequest>> {
        self.0.send(request).map_err(|refused| Box::new(refused.0))
    }

    /// Stops its calls, and waits until its log is free.
    pub async fn close(self) {
        drop(self.0);
        let _ = self.1.await;
    }
}

impl EditorSession {
    /// A stored session's conversation goes to the editor before this returns.
    pub async fn open(
        setup: Setup,
        args: AgentArgs,
        model: String,
        stored: Option<String>,
        editor: Editor,
    ) -> Result<Self> {
        let id = stored.clone();
        let load = move || {
            let past = id.map(|id| setup.sessions().read(&id)).transpose()?;
            let mode = past.as_ref().map(|past| past.mode()).unwrap_or_default();
            let past_events = past.map(|past| past.events()).unwrap_or_default();
            anyhow::Ok((Settings::new(setup, args, &model, mode)?, past_events))
        };
        let (settings, past_events) = tokio::task::spawn_blocking(load).await??;
        let Settings {
            setup,
            args,
            toolbox,
            provider,
        } = &settings;
        let builder = setup.agent(args, toolbox, provider.clone(), stored.clone());
        let (agent, events) = builder
            .interactive(true)
            .hold_calls(true)
            .take_replies(true)
            .start_async()
            .await?;
        let id = SessionId::new(stored.unwrap_or(agent.session().into()));
        let mut updates = Updates::new(toolbox);
        for event in past_events {
            for update in updates.replay(&event) {
                editor.send_notification(SessionNotification::new(id.clone(), update))?;
            }
        }
        let questions = Questions::new(id.clone(), agent.clone(), editor.clone());

        Ok(Self {
            id,
            settings,
            agent,
            events,
            editor,
            updates,
            questions,
            prompts: Vec::new(),
            queued: Vec::new(),
            unaccepted: None,
            is_cancelled: false,
            error: None,
        })
    }

    pub fn spawn(self) -> Handle {
        let (sender, requests) = mpsc::unbounded_channel();
        Handle(sender, tokio::spawn(self.run(requests)))
    }

    async fn run(mut self, mut requests: mpsc::UnboundedReceiver<SessionRequest>) {
        // An editor knows a new session only once it has the response, so nothing is sent before
        // its first request.
        let mut request = requests.recv().await;
        let mut is_open = true;
        loop {
            match request.take() {
                // If the editor has gone, its requests end too.
                Some(request) => drop(self.take_request(request).await),
                None if std::mem::take(&mut is_open) => {
                    self.is_cancelled = true;
                    self.agent.abort();
                }
                None => {}
            }
            request = loop {
                tokio::select! {
                    request = requests.recv(), if is_open => break request,
                    event = self.events.next() => match event {
                        Some(event) => self.take_event(&event),
                        None => return self.end_prompts(),
                    },
                }
            };
        }
    }

    async fn take_request(&mut self, request: SessionRequest) -> Result<(), Error> {
        let invalid = |error| failure(ErrorCode::INVALID_PARAMS, &error);
        match request {
            SessionRequest::Prompt(blocks, reply) => {
                let read = prompt::read(&self.settings.setup, blocks).await;
                match read.and_then(|message| self.settings.toolbox.expand(message.into())) {
                    Ok(message) => {
                        self.queued.push((message, reply));
                        self.start_queued();
                        Ok(())
                    }
                    Err(error) => reply.respond_with_error(invalid(error)),
                }
            }
            SessionRequest::Cancel => {
                self.is_cancelled = true;
                self.prompts
                    .extend(self.queued.drain(..).map(|(_, reply)| reply));
                self.send(InputKind::Halt.into());
                Ok(())
            }
            SessionRequest::SetMode(mode, reply) => {
                let set = self.settings.set("mode", &mode, &self.agent).await;
                reply.respond_with_result(
                    set.map(|()| SetSessionModeResponse::new()).map_err(invalid),
                )
            }
            SessionRequest::SetOption(request, reply) => {
                let set = match &request.value {
                    SessionConfigOptionValue::ValueId { value } => {
                        self.settings
                            .set(&request.config_id.0, &value.0, &self.agent)
                            .await
                    }
                    _ => Err(anyhow!("every option takes one of its listed values")),
                };
                let options =
                    set.map(|()| SetSessionConfigOptionResponse::new(self.settings.options()));
                reply.respond_with_result(options.map_err(invalid))
            }
        }
    }

    fn start_queued(&mut self) {
        if self.is_cancelled && !self.prompts.is_empty() {
            return;
        }
        for (message, reply) in std::mem::take(&mut self.queued) {
            self.is_cancelled = false;
            self.error = None;
            self.prompts.push(reply);
            self.send(message);
        }
    }

    fn send(&mut self, input: Input) {
        self.unaccepted = Some(input.id.clone());
        self.agent.send(input);
    }

    fn take_event(&mut self, event: &Event) {
        for update in self
            .updates
            .live(event, self.settings.provider.model().context_window)
        {
            let _ = self
                .editor
                .send_notification(SessionNotification::new(self.id.clone(), update));
        }
        match &event.kind {
            EventKind::InputAccepted { id, .. } => {
                self.unaccepted.take_if(|unaccepted| unaccepted == id);
            }
            EventKind::CallAsking { call, question } => {
                let shown = self.updates.about_question(call, question);
                self.questions.ask(call, &event.ancestry, question, shown);
            }
            EventKind::CallAnswered { call, .. } => self.questions.withdraw(call),
            EventKind::TurnStarted { .. } => self.error = None,
            EventKind::Error { message, reason } => self.error = Some((*reason, message.clone())),
            EventKind::SessionIdle { .. } if self.unaccepted.is_none() => {
                self.end_prompts();
                self.start_queued();
            }
            _ => {}
        }
    }

    fn end_prompts(&mut self) {
        for reply in self.prompts.drain(..) {
            let _ = reply.respond_with_result(match &self.error {
                _ if self.is_cancelled => Ok(PromptResponse::new(StopReason::Cancelled)),
                Some((reason, _)) if let Some(reason) = reason.and_then(stop_reason) => {
                    Ok(PromptResponse::new(reason))
                }
                Some((_, message)) => Err(Error::new(ErrorCode::INTERNAL_ERROR, message)),
                None => Ok(PromptResponse::new(StopReason::EndTurn)),
            });
        }
    }
}

/// `None` if the protocol has no word for it.
fn stop_reason(reason: tidecell_runtime::StopReason) -> Option<StopReason> {
    use tidecell_runtime::StopReason::{MaxCost, MaxTokens, MaxTurns, Refusal};
    match reason {
        MaxTokens => Some(StopReason::MaxTokens),
        Refusal => Some(StopReason::Refusal),
        MaxTurns | MaxCost => Some(StopReason::MaxTurnRequests),
        _ => None,
    }
}
