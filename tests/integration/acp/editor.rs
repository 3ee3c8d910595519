//! An editor's end of the Agent Client Protocol. No wait is longer than [`PATIENCE`].

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use crate::support::*;

/// A running `tidecell acp`, and all that has been read from it. It is killed on drop.
pub struct Editor {
    child: Child,
    lines: Receiver<String>,
    seen: Vec<Value>,
    last_id: u64,
    answered: usize,
}

impl Editor {
    /// It starts outside the workspace, as only a session's folder may count.
    pub fn start(world: &World, flags: &[&str]) -> Self {
        let mut child = world
            .command(&["acp"])
            .args(flags)
            .current_dir(&world.home)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            for line in stdout.lines().map_while(Result::ok) {
                if sender.send(line).is_err() {
                    break;
                }
            }
        });
        Self {
            child,
            lines,
            seen: Vec::new(),
            last_id: 0,
            answered: 0,
        }
    }

    /// One that is initialized, with `model` behind it.
    pub fn connect(world: &World, model: &Server) -> Self {
        let url = model.base_url();
        let mut editor = Self::start(world, &["--model", MOCK, "--base-url", &url]);
        editor.initialize();
        editor
    }

    pub fn initialize(&mut self) -> Value {
        let params = json!({ "protocolVersion": 1, "clientCapabilities": {} });
        self.request("initialize", params)
    }

    /// Gives the result of a request that must succeed.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.send_request(method, params);
        self.result(id)
    }

    /// Asserts that a request fails with `code`, and with `words` in its message.
    #[track_caller]
    pub fn assert_refuses(&mut self, method: &str, params: Value, code: i64, words: &str) {
        let id = self.send_request(method, params);
        let response = self.response(id);
        assert_eq!(response["error"]["code"], code, "{response}");
        assert_holds(response["error"]["message"].as_str().unwrap(), &[words]);
    }

    /// Gives the id of a new session in `folder`.
    #[track_caller]
    pub fn open(&mut self, folder: &Path) -> String {
        let opened = self.request("session/new", new_params(folder));
        opened["sessionId"].as_str().unwrap().to_owned()
    }

    /// Gives the request's id, without waiting for its end.
    pub fn start_prompt(&mut self, session: &str, text: &str) -> u64 {
        self.send_request("session/prompt", prompt_params(session, text))
    }

    /// Sends a prompt, and waits until it has ended by itself.
    #[track_caller]
    pub fn prompt(&mut self, session: &str, text: &str) {
        let id = self.start_prompt(session, text);
        self.assert_stops(id, "end_turn");
    }

    /// Waits for the end of a prompt, which must come for this reason.
    #[track_caller]
    pub fn assert_stops(&mut self, prompt: u64, reason: &str) {
        let result = self.result(prompt);
        assert_eq!(result["stopReason"], reason);
    }

    /// Waits until the agent has said `words`.
    #[track_caller]
    pub fn hear(&mut self, session: &str, words: &str) {
        self.read_until(words, |editor| {
            editor.said(session).contains(words).then_some(Value::Null)
        });
    }

    pub fn cancel(&mut self, session: &str) {
        self.send(json!({ "method": "session/cancel", "params": { "sessionId": session } }));
    }

    /// Answers the next permission request with this option, and gives the request's parameters.
    #[track_caller]
    pub fn choose(&mut self, option: &str) -> Value {
        self.answer(json!({ "outcome": "selected", "optionId": option }))
    }

    /// Cancels the next permission request, and gives its parameters.
    #[track_caller]
    pub fn dismiss(&mut self) -> Value {
        self.answer(json!({ "outcome": "cancelled" }))
    }

    /// The permission requests so far.
    pub fn questions(&self) -> Vec<&Value> {
        self.with_method("session/request_permission")
    }

    /// The session's updates so far.
    pub fn updates(&self, session: &str) -> Vec<&Value> {
        self.with_method("session/update")
            .into_iter()
            .filter(|message| message["params"]["sessionId"] == session)
            .map(|message| &message["params"]["update"])
            .collect()
    }

    /// The agent's message chunks so far, joined.
    pub fn said(&self, session: &str) -> String {
        self.updates(session)
            .into_iter()
            .filter(|update| update["sessionUpdate"] == "agent_message_chunk")
            .filter_map(|update| update["content"]["text"].as_str())
            .collect()
    }

    /// The call as it stands after all of its updates so far.
    #[track_caller]
    pub fn call(&self, session: &str, id: &str) -> Value {
        let mut fields = serde_json::Map::new();
        for update in self.updates(session) {
            if update["toolCallId"] == id {
                fields.extend(update.as_object().unwrap().clone());
            }
        }
        assert!(!fields.is_empty(), "no {id} in:\n{}", self.transcript());
        Value::Object(fields)
    }

    /// Closes its input, and asserts that it then ends well.
    #[track_caller]
    pub fn quit(mut self) {
        self.child.stdin = None;
        eventually("the agent ends", || {
            self.child.try_wait().unwrap().is_some()
        });
        let status = self.child.wait().unwrap();
        assert_eq!(status.code(), Some(0));
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = json!("2.0");
        let stdin = self.child.stdin.as_mut().unwrap();
        writeln!(stdin, "{message}").unwrap();
    }

    fn send_request(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        let id = self.last_id;
        self.send(json!({ "id": id, "method": method, "params": params }));
        id
    }

    #[track_caller]
    fn answer(&mut self, outcome: Value) -> Value {
        let question = self.read_until("a permission request", |editor| {
            editor.questions().into_iter().nth(editor.answered).cloned()
        });
        self.answered += 1;
        self.send(json!({ "id": question["id"], "result": { "outcome": outcome } }));
        question["params"].clone()
    }

    #[track_caller]
    fn result(&mut self, id: u64) -> Value {
        let response = self.response(id);
        assert!(response.get("result").is_some(), "{response}");
        response["result"].clone()
    }

    #[track_caller]
    fn response(&mut self, id: u64) -> Value {
        self.read_until("a response", |editor| {
            editor
                .seen
                .iter()
                .find(|message| message["id"] == id && message["method"].is_null())
                .cloned()
        })
    }

    /// Reads no further than it must, so what has been seen came before what is found.
    #[track_caller]
    fn read_until(&mut self, what: &str, find: impl Fn(&Self) -> Option<Value>) -> Value {
        let started = Instant::now();
        loop {
            if let Some(found) = find(self) {
                return found;
            }
            let left = PATIENCE.saturating_sub(started.elapsed());
            let line = match self.lines.recv_timeout(left) {
                Ok(line) if !left.is_zero() => line,
                _ => panic!("{what} did not come after:\n{}", self.transcript()),
            };
            let message: Value = serde_json::from_str(&line).unwrap();
            assert_eq!(message["jsonrpc"], "2.0", "{line}");
            self.seen.push(message);
        }
    }

    fn with_method(&self, method: &str) -> Vec<&Value> {
        self.seen
            .iter()
            .filter(|message| message["method"] == method)
            .collect()
    }

    fn transcript(&self) -> String {
        let lines: Vec<_> = self.seen.iter().map(Value::to_string).collect();
        lines.join("\n")
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn new_params(folder: &Path) -> Value {
    json!({ "cwd": folder, "mcpServers": [] })
}

pub fn load_params(folder: &Path, session: &str) -> Value {
    json!({ "cwd": folder, "mcpServers": [], "sessionId": session })
}

pub fn prompt_params(session: &str, text: &str) -> Value {
    json!({ "sessionId": session, "prompt": [{ "type": "text", "text": text }] })
}
