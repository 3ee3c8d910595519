//! One `run` request: an agent's work on a prompt, and on the messages that follow it in time.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tidecell_runtime::{
    Agent, AgentBuilder, Answer, CallContext, Event, EventKind, Input, InputKind, Outcome,
    OutputSchema, Question, QuestionKind, ResolvedCall, Status, Tool, ToolSource, Toolbox,
    UsageError, async_trait,
};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::client::Client;
use super::protocol::{Message, Reply, RunRequest, usage};
use crate::args::AgentArgs;
use crate::setup::Setup;

/// Stands where a plugin's name would, as in `[plugins.functions]` of the config file.
const FUNCTIONS: &str = "functions";

/// A `send` request: a message's text, and who waits to hear that it has come in time.
type Steering = (String, Client);

/// A run's session, once it has one. It closes when the run has ended.
type SessionWatch = watch::Receiver<Option<String>>;

/// The server's end of a run's [`Controls`].
pub struct RunHandle {
    pub steering: mpsc::UnboundedSender<Steering>,
    pub session: SessionWatch,
}

pub struct Controls {
    pub cancel: CancellationToken,
    steering: mpsc::UnboundedReceiver<Steering>,
    session: watch::Sender<Option<String>>,
    /// That of the run which this one replaces.
    earlier: Option<SessionWatch>,
}

impl Controls {
    pub fn new(earlier: Option<SessionWatch>) -> (Self, RunHandle) {
        let (steering, messages) = mpsc::unbounded_channel();
        let (sender, session) = watch::channel(None);
        let controls = Self {
            cancel: CancellationToken::new(),
            steering: messages,
            session: sender,
            earlier,
        };
        (controls, RunHandle { steering, session })
    }
}

pub async fn serve(
    setup: Setup,
    toolbox: Toolbox,
    request: RunRequest,
    client: Client,
    mut controls: Controls,
) {
    let ended = run(setup, toolbox, request, client.clone(), &mut controls).await;
    controls.steering.close();
    while let Some((_, sender)) = controls.steering.recv().await {
        sender.tell(Message::ending(Err(too_late().into()))).await;
    }
    client.tell(Message::ending(ended)).await;
}

async fn run(
    setup: Setup,
    toolbox: Toolbox,
    mut request: RunRequest,
    client: Client,
    controls: &mut Controls,
) -> Result<Reply> {
    if let Some(earlier) = &mut controls.earlier {
        // It holds the session's log until it ends.
        while earlier.changed().await.is_ok() {}
        request.session = request.session.or(earlier.borrow().clone());
    }
    controls.session.send_replace(request.session.clone());
    let for_functions = client.clone();
    let prepare = move || builder(&setup, &toolbox, request, for_functions).map_err(usage);
    let builder = tokio::task::spawn_blocking(prepare).await??;
    let (agent, mut events) = builder.start_async().await?;
    controls.session.send_replace(Some(agent.session().into()));
    let mut run = Run {
        agent,
        client,
        unaccepted: HashSet::new(),
        questions: HashMap::new(),
        is_closed: false,
        error: None,
    };
    loop {
        tokio::select! {
            () = controls.cancel.cancelled(), if !run.is_closed => {
                run.is_closed = true;
                run.agent.send(InputKind::Stop);
            }
            Some((text, sender)) = controls.steering.recv() => {
                sender.tell(Message::ending(run.steer(text).await)).await;
            }
            event = events.next() => {
                let event = event.context("the run ended without a word. Report it")?;
                let summary = run.follow(&event)?;
                let event = Box::new(event);
                run.client.tell(Message::Event { event }).await;
                if let Some(summary) = summary {
                    return Ok(Reply::Other(summary));
                }
            }
        }
    }
}

/// It blocks.
fn builder(
    setup: &Setup,
    toolbox: &Toolbox,
    request: RunRequest,
    client: Client,
) -> Result<AgentBuilder> {
    ensure!(
        !request.prompt.trim().is_empty(),
        "the prompt is empty. Give the task"
    );
    ensure!(
        request.max_turns.is_none_or(|turns| turns > 0)
            && request.max_cost.is_none_or(|dollars| dollars > 0.0),
        "give `max_turns` and `max_cost` a number above 0"
    );
    let mut args = AgentArgs {
        model: request.model,
        base_url: request.base_url,
        effort: request.effort,
        resume: request.session,
        max_turns: request
            .max_turns
            .map(|turns| turns.try_into().unwrap_or(u32::MAX)),
        max_cost: request.max_cost,
        append_system_prompt: request.instructions,
        ..AgentArgs::default()
    };
    setup.resolve_session(&mut args)?;
    let model = setup.model(&args, args.resume.as_deref())?;
    let model = model.ok_or_else(|| setup.no_model())?;
    let provider = setup.config.provider(&model, args.base_url.as_deref())?;
    let schema = request.output_schema.map(OutputSchema::new).transpose()?;
    let tools = request.functions;
    // Being a toolbox of its own, it also keeps what the run's questions are granted to that run.
    let toolbox = toolbox.with_source(FUNCTIONS, Arc::new(Functions { tools, client }))?;
    Ok(setup
        .agent(&args, &toolbox, provider, args.resume.clone())
        .output_schema(schema.map(Arc::new))
        .interactive(request.questions)
        .hold_calls(request.questions)
        .take_replies(request.questions)
        .prompt(request.prompt))
}

struct Run {
    agent: Agent,
    client: Client,
    /// The ids of messages that are on their way. An idle moment before those is not the end.
    unaccepted: HashSet<String>,
    /// By call.
    questions: HashMap<String, AbortOnDropHandle<()>>,
    is_closed: bool,
    error: Option<String>,
}

impl Run {
    async fn steer(&mut self, text: String) -> Result<Reply> {
        ensure!(
            !text.trim().is_empty(),
            UsageError::new("the message is empty")
        );
        let input = Input::from(InputKind::message(text));
        let id = input.id.clone();
        ensure!(
            !self.is_closed && self.agent.deliver(input).await,
            too_late()
        );
        self.unaccepted.insert(id);
        Ok(Reply::Nothing)
    }

    /// Gives the run's result, once there is one.
    fn follow(&mut self, event: &Event) -> Result<Option<Value>> {
        match &event.kind {
            EventKind::InputAccepted { id, .. } => drop(self.unaccepted.remove(id)),
            EventKind::SessionIdle { .. } if self.unaccepted.is_empty() => {
                self.is_closed = true;
                self.agent.close();
            }
            EventKind::CallAsking { call, question } => {
                let agent = self.agent.clone();
                let asked = ask(self.client.clone(), call.clone(), question.clone());
                let task = tokio::spawn(async move { agent.send(asked.await) });
                self.questions
                    .insert(call.clone(), AbortOnDropHandle::new(task));
            }
            EventKind::CallAnswered { call, .. } => drop(self.questions.remove(call)),
            EventKind::Error { message, .. } => self.error = Some(message.clone()),
            finished @ EventKind::SessionFinished { status, .. } => {
                let mut summary = serde_json::to_value(finished)?;
                summary["session"] = self.agent.session().into();
                summary["error"] = json!(self.error.take().filter(|_| *status == Status::Error));
                if let Some(fields) = summary.as_object_mut() {
                    fields.shift_remove("type");
                }
                return Ok(Some(summary));
            }
            _ => {}
        }
        Ok(None)
    }
}

pub fn too_late() -> UsageError {
    UsageError::new("that run has ended. Start another in its session")
}

/// Only `true` allows anything, so that a "no" in words cannot pass for a yes.
async fn ask(client: Client, call: String, question: Question) -> InputKind {
    let (kind, yes) = match question.kind {
        QuestionKind::Grant { .. } => ("grant", Some(Answer::Session)),
        QuestionKind::Outside { .. } => ("outside", Some(Answer::Once)),
        QuestionKind::Consent { .. } => ("consent", Some(Answer::Once)),
        QuestionKind::Ask { .. } => ("ask", None),
    };
    let message = |callback| Message::Question {
        callback,
        kind,
        question,
    };
    match (client.call_back(message).await, yes) {
        (Ok(Value::Bool(true)), Some(yes)) => InputKind::answer(call, yes),
        (Ok(Value::String(text)), None) => InputKind::reply(call, text),
        _ => InputKind::answer(call, Answer::No),
    }
}

/// The client's own functions, as tools.
struct Functions {
    tools: Vec<Tool>,
    client: Client,
}

#[async_trait]
impl ToolSource for Functions {
    fn tools(&self) -> Vec<Tool> {
        self.tools.clone()
    }

    async fn run(&self, call: &ResolvedCall, _: &CallContext) -> Result<Outcome> {
        let message = |callback| Message::Function {
            callback,
            name: call.tool.clone(),
            arguments: call.arguments.clone(),
        };
        Ok(match self.client.call_back(message).await? {
            Value::Null => Outcome::new(Status::Ok, Vec::new()),
            Value::String(text) => Outcome::saying(Status::Ok, text),
            value => Outcome::json(value),
        })
    }
}
