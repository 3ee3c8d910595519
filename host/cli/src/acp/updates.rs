//! The agent's events, as an editor's session updates.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use agent_client_protocol::v1::schema::{
    ContentBlock, ContentChunk, Cost, Diff, ImageContent, SessionUpdate, ToolCall, ToolCallContent,
    ToolCallLocation, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, ToolKind, UsageUpdate,
};
use serde_json::Value;
use tidecell_runtime::text::{plain, visible};
use tidecell_runtime::{
    Ancestry, ChangeKind, Content, Effect, Event, EventKind, FileChange, Outcome, Plugin, Question,
    QuestionKind, Show, Status, Time, Tool, Toolbox,
};

use crate::formatting::fenced;
use crate::nesting::Nesting;
use crate::{changes, wording};

/// Each update repeats a call's output, so only its end is sent, and not too often.
const SHOWN_BYTES: usize = 8 << 10;
const OUTPUT_INTERVAL: Duration = Duration::from_millis(200);

pub struct Updates {
    tools: HashMap<String, Tool>,
    workspace: PathBuf,
    running: HashMap<String, Running>,
    nesting: Nesting,
    /// The reply so far.
    streamed: String,
    spent: f64,
}

struct Running {
    title: String,
    subject: String,
    show: Show,
    arguments: Value,
    output: String,
    last_sent: Time,
    edits: Vec<FileChange>,
}

impl Updates {
    pub fn new(toolbox: &Toolbox) -> Self {
        let tools = toolbox
            .plugins()
            .flat_map(Plugin::tools)
            .chain(toolbox.tools().cloned());
        let tools = tools.map(|tool| (tool.name.clone(), tool)).collect();
        Self {
            tools,
            workspace: toolbox.workspace().into(),
            running: HashMap::new(),
            nesting: Nesting::default(),
            streamed: String::new(),
            spent: 0.0,
        }
    }

    /// For an event of a stored session, of which the editor needs the user's messages too.
    pub fn replay(&mut self, event: &Event) -> Vec<SessionUpdate> {
        match &event.kind {
            EventKind::InputAccepted {
                text: Some(text), ..
            } => vec![SessionUpdate::UserMessageChunk(chunk(text))],
            _ => self.live(event, None),
        }
    }

    pub fn live(&mut self, event: &Event, window: Option<u64>) -> Vec<SessionUpdate> {
        let Event {
            time,
            kind,
            ancestry,
            ..
        } = event;
        self.nesting.follow(event);
        let say = |text: &str| SessionUpdate::AgentMessageChunk(chunk(text));
        let mut updates = Vec::new();
        match kind {
            EventKind::TextDelta { text, .. } => {
                self.streamed += text;
                updates.push(say(text));
            }
            EventKind::ReasoningDelta { text, .. } => {
                updates.push(SessionUpdate::AgentThoughtChunk(chunk(text)))
            }
            // What has been sent cannot be taken back.
            EventKind::TurnAborted { reason, .. }
                if !std::mem::take(&mut self.streamed).is_empty() =>
            {
                updates.push(say(&format!("\n\n({reason})\n\n")));
            }
            EventKind::TurnFinished {
                text, usage, cost, ..
            } => {
                if std::mem::take(&mut self.streamed).is_empty() && !text.is_empty() {
                    updates.push(say(text));
                }
                self.spent += cost.unwrap_or_default();
                if let Some(size) = window {
                    let used = usage.input.saturating_add(usage.output);
                    let cost = cost.map(|_| Cost::new(self.spent, "USD"));
                    let usage = UsageUpdate::new(used, size).cost(cost);
                    updates.push(SessionUpdate::UsageUpdate(usage));
                }
            }
            EventKind::CallStarted {
                call,
                tool,
                arguments,
                subject,
                ..
            } => {
                updates.push(SessionUpdate::ToolCall(
                    self.start(call, ancestry, tool, arguments, subject),
                ));
            }
            EventKind::SubagentStarted { call, name, .. }
                if let Some(running) = self.running.get_mut(call) =>
            {
                running.title =
                    format!("{} {}", self.nesting.title(ancestry, name), running.subject);
                updates.push(update(
                    call,
                    ToolCallUpdateFields::new().title(&*running.title),
                ));
            }
            EventKind::SubagentSpent { cost, .. } => self.spent += cost.unwrap_or_default(),
            EventKind::CallOutput { call, text, .. } => {
                updates.extend(self.add_output(call, text, *time))
            }
            EventKind::CallEdited { call, change, .. }
                if let Some(running) = self.running.get_mut(call) =>
            {
                running.edits.push(change.clone());
            }
            EventKind::CallAnswered { call, .. } if let Some(running) = self.running.get(call) => {
                updates.push(update(
                    call,
                    ToolCallUpdateFields::new()
                        .title(&*running.title)
                        .status(ToolCallStatus::InProgress),
                ));
            }
            EventKind::CallFinished { call, outcome, .. }
            | EventKind::CallExited { call, outcome, .. } => {
                updates.push(update(call, self.end(call, outcome)));
            }
            EventKind::FilesChanged {
                files,
                more,
                repository,
                ..
            } => {
                let summary =
                    changes::summary("Changed", files, *more, *repository, &self.workspace);
                updates.push(say(&format!("\n\n{}\n", fenced(&summary))));
            }
            // The prompt's response says that the work has stopped, and has no room for why.
            EventKind::Error {
                message,
                reason: Some(_),
            } => updates.push(say(&format!("\n\n{}\n", fenced(message)))),
            EventKind::Warning { message, .. } => updates.push(say(&format!(
                "\n\n{}\n\n",
                fenced(&format!("warning: {message}"))
            ))),
            _ => {}
        }
        updates
    }

    fn start(
        &mut self,
        id: &str,
        ancestry: &Ancestry,
        name: &str,
        arguments: &Value,
        subject: &str,
    ) -> ToolCall {
        let tool = self.tools.get(name);
        let has = |argument: &str| {
            tool.is_some_and(|tool| tool.input_schema["properties"].get(argument).is_some())
        };
        let kind = match tool.map(|tool| tool.effect) {
            Some(Effect::Reads) if has("url") => ToolKind::Fetch,
            Some(Effect::Reads) if has("pattern") => ToolKind::Search,
            Some(Effect::Reads) => ToolKind::Read,
            Some(Effect::Edits) => ToolKind::Edit,
            _ if has("command") => ToolKind::Execute,
            _ => ToolKind::Other,
        };
        let line = arguments["offset"]
            .as_u64()
            .and_then(|line| u32::try_from(line).ok());
        let location = arguments["path"]
            .as_str()
            .map(|path| ToolCallLocation::new(self.workspace.join(path)).line(line));
        let show = tool.map_or(Show::Output, |tool| tool.traits.show.clone());
        let name = self.nesting.title(ancestry, name);
        let subject = changes::patched_files(&show, arguments).unwrap_or(subject.into());
        let title = format!("{name} {subject}");
        let running = Running {
            title: title.clone(),
            subject,
            show,
            arguments: arguments.clone(),
            output: String::new(),
            last_sent: Time::default(),
            edits: Vec::new(),
        };
        self.running.insert(id.into(), running);
        ToolCall::new(id.to_owned(), title)
            .kind(kind)
            .status(ToolCallStatus::InProgress)
            .locations(location.into_iter().collect())
            .raw_input(arguments.clone())
            .meta(ancestry.parent().map(|parent| {
                [("parent".to_owned(), parent.into())]
                    .into_iter()
                    .collect::<serde_json::Map<_, _>>()
            }))
    }

    fn add_output(&mut self, id: &str, text: &str, now: Time) -> Option<SessionUpdate> {
        let Running {
            output, last_sent, ..
        } = self.running.get_mut(id)?;
        *output += text;
        output.drain(..output.ceil_char_boundary(output.len().saturating_sub(SHOWN_BYTES)));
        if now.since(*last_sent) < OUTPUT_INTERVAL {
            return None;
        }
        *last_sent = now;
        Some(update(
            id,
            ToolCallUpdateFields::new().content(vec![fenced(&plain(output)).into()]),
        ))
    }

    fn end(&mut self, id: &str, outcome: &Outcome) -> ToolCallUpdateFields {
        let status = if outcome.status == Status::Ok {
            ToolCallStatus::Completed
        } else {
            ToolCallStatus::Failed
        };
        let mut fields = ToolCallUpdateFields::new().status(status);
        let running = self.running.remove(id);
        let edits = running.as_ref().map_or(&[][..], |running| &running.edits);
        let mut content: Vec<_> = edits.iter().flat_map(diffs).collect();
        if edits.is_empty() && status == ToolCallStatus::Completed {
            content.extend(
                running
                    .iter()
                    .flat_map(|running| self.diffs_of_arguments(running)),
            );
        } else if !edits.is_empty() {
            let place = |edit: &FileChange| {
                let line = edit
                    .hunks
                    .first()
                    .and_then(|hunk| u32::try_from(hunk.new_start).ok());
                ToolCallLocation::new(&edit.path).line(line)
            };
            fields = fields.locations(edits.iter().map(place).collect::<Vec<_>>());
        }
        for piece in outcome
            .content
            .iter()
            .filter(|piece| **piece != Content::text(""))
        {
            content.push(match piece {
                Content::Image {
                    data, media_type, ..
                } => ContentBlock::Image(ImageContent::new(data, media_type)).into(),
                text => fenced(&Content::join(std::slice::from_ref(text))).into(),
            });
        }
        fields.content(content)
    }

    /// A stored session has only the arguments.
    fn diffs_of_arguments(&self, running: &Running) -> Vec<ToolCallContent> {
        let Some(path) = running.arguments["path"].as_str() else {
            return Vec::new();
        };
        let mut diffs = Vec::new();
        for change in running.show.replacements(&running.arguments) {
            let diff = Diff::new(self.workspace.join(path), change.new);
            diffs.push(diff.old_text(change.old.map(String::from)).into());
        }
        diffs
    }

    /// The call as a permission request shows it: with all that the user would allow.
    pub fn about_question(&self, id: &str, question: &Question) -> ToolCallUpdate {
        let mut fields = ToolCallUpdateFields::new().status(ToolCallStatus::Pending);
        if let Some(request) = wording::request(question) {
            let agent = question
                .agent
                .as_ref()
                .map(|agent| format!("{agent}: "))
                .unwrap_or_default();
            fields = fields.title(format!(
                "{agent}{}{}{}{}",
                question.plugin, request.verb, request.object, request.rest
            ));
            let texts = request.command.iter().chain(&request.detail);
            let content: Vec<_> = texts.map(|text| fenced(text).into()).collect();
            if !content.is_empty() {
                fields = fields.content(content);
            }
        } else if matches!(question.kind, QuestionKind::Ask { .. }) {
            let title = tidecell_runtime::text::one_line(&question.reason, 200);
            fields = fields
                .title(title)
                .content(vec![fenced(&question.reason).into()]);
        } else if let Some(Running {
            title, arguments, ..
        }) = self.running.get(id)
        {
            let content = match &question.kind {
                QuestionKind::Consent {
                    change: Some(change),
                } => diffs(change),
                _ => vec![fenced(&visible(&format!("{arguments:#}"))).into()],
            };
            fields = fields.title(&**title).content(content);
        }
        ToolCallUpdate::new(id.to_owned(), fields)
    }
}

fn chunk(text: &str) -> ContentChunk {
    ContentChunk::new(text.into())
}

fn update(id: &str, fields: ToolCallUpdateFields) -> SessionUpdate {
    SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id.to_owned(), fields))
}

/// One for each hunk, as the event does not hold the whole file.
fn diffs(change: &FileChange) -> Vec<ToolCallContent> {
    let diff = |hunk: &tidecell_runtime::Hunk| {
        Diff::new(&change.path, hunk.new_text())
            .old_text((change.kind != ChangeKind::Added).then(|| hunk.old_text()))
            .into()
    };
    change.hunks.iter().map(diff).collect()
}
