//! Messages to and from a confined server, one a line. Nothing that it sends can grow without
//! bound.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rmcp::RoleClient;
use rmcp::model::{
    CallToolResult, ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
    ServerResult,
};
use rmcp::transport::Transport;
use serde::Deserialize;
use tidecell_core::json_size::has_too_many_values;
use tidecell_core::limit::Limit;
use tidecell_policy::Monitor;
use tidecell_sandbox::capability::process::{Child, Update};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, mpsc};

use super::large_answer::refuse_answer;
use super::relay::Relay;

const QUEUED_MESSAGES: usize = 16;
/// How many of a line's braces are tried as the start of a message.
const MAX_STARTS: usize = 8;
/// Servers often give a result twice: as text, and as a value.
const SLACK: u64 = 3;

pub(super) struct Stdio {
    input: Arc<Mutex<pipe::Sender>>,
    messages: mpsc::Receiver<ServerJsonRpcMessage>,
}

impl Stdio {
    /// The server runs until `relay` ends it.
    pub fn new(mut child: Child, relay: Arc<Relay>, monitor: Arc<Monitor>) -> Result<Self> {
        let input = Arc::new(Mutex::new(child.stdin.take().context("it has no input")?));
        let (sender, messages) = mpsc::channel(QUEUED_MESSAGES);
        tokio::spawn(async move {
            let read = relay
                .ended
                .run_until_cancelled(read(&mut child, &sender, &relay, &monitor))
                .await;
            if let Some(Err(why)) = read {
                relay.end(monitor.meter.breach().unwrap_or(why.to_string()));
            }
        });
        Ok(Self { input, messages })
    }
}

async fn read(
    child: &mut Child,
    sender: &mpsc::Sender<ServerJsonRpcMessage>,
    relay: &Relay,
    monitor: &Monitor,
) -> Result<()> {
    let limits = &monitor.scope.limits;
    let charge_noise = |bytes: usize| {
        ensure!(
            relay.count_noise(bytes) <= limits.amount(Limit::OutputMb),
            monitor.meter.breach_of(Limit::OutputMb)
        );
        Ok(())
    };
    let mut line = Vec::new();
    loop {
        let bytes = match child.next().await {
            Update::Stdout(bytes) => bytes,
            Update::Stderr(bytes) => {
                relay.record_output(&bytes);
                charge_noise(bytes.len())?;
                continue;
            }
            Update::Exit(status) => {
                relay.record_output(&line);
                bail!("The server ended with status {status}.");
            }
        };
        let mut start = 0;
        let line_ends = memchr::memchr_iter(b'\n', &bytes).map(|newline| newline + 1);
        for end in line_ends.chain([bytes.len()]) {
            line.extend_from_slice(&bytes[start..end]);
            start = end;
            let most = limits.amount(Limit::ResultMb).saturating_mul(SLACK);
            ensure!(
                line.len() as u64 <= most,
                monitor.meter.breach_of(Limit::ResultMb)
            );
            if !line.ends_with(b"\n") {
                continue;
            }
            let message = parse(&line, relay)?;
            if !matches!(
                message,
                Some(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_))
            ) {
                charge_noise(line.len())?;
            }
            line = Vec::new();
            if let Some(message) = message {
                sender
                    .send(message)
                    .await
                    .ok()
                    .context("The connection was closed.")?;
            }
        }
    }
}

#[derive(Deserialize)]
struct CallAnswer {
    id: RequestId,
    result: CallToolResult,
}

/// `None` for noise, such as a banner or a log line.
fn parse(line: &[u8], relay: &Relay) -> Result<Option<ServerJsonRpcMessage>> {
    if has_too_many_values(line) {
        let mut starts = memchr::memchr_iter(b'{', line).take(MAX_STARTS);
        let refusal = starts.find_map(|start| refuse_answer(&line[start..]));
        return refusal
            .context("The server sent a message of too many values.")
            .map(Some);
    }
    // Trying each kind of message in turn, as rmcp does, would be most of a quick call's time.
    if let Ok(CallAnswer { id, result }) = serde_json::from_slice(line)
        && !result.content.is_empty()
    {
        return Ok(Some(JsonRpcMessage::response(
            ServerResult::CallToolResult(result),
            id,
        )));
    }
    // Noise without a newline may stand before a message.
    let mut starts = memchr::memchr_iter(b'{', line).take(MAX_STARTS);
    if let Some(message) = starts.find_map(|start| serde_json::from_slice(&line[start..]).ok()) {
        return Ok(Some(message));
    }
    relay.record_output(line);
    // It may have been meant as an answer, for which a call would wait in vain.
    let has = |word: &[u8]| memchr::memmem::find(line, word).is_some();
    let is_answer = has(b"\"jsonrpc\"") || (has(b"\"id\"") && has(b"\"result\""));
    let is_malformed = line.starts_with(b"{") && is_answer && !has(b"\"method\"");
    ensure!(!is_malformed, "The server sent a malformed message.");
    Ok(None)
}

impl Transport<RoleClient> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let input = self.input.clone();
        async move {
            let line = serde_json::to_string(&message)? + "\n";
            input.lock().await.write_all(line.as_bytes()).await
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.messages.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
