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
use tidecell_core::limit::Limit;
use tidecell_policy::Monitor;
use tidecell_sandbox::capability::process::{Child, Update};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, mpsc};

use super::relay::Relay;

const QUEUED_MESSAGES: usize = 16;
/// Of the braces in a line at which a message is looked for.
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
    let chatter = |bytes: usize| {
        ensure!(
            relay.count_chatter(bytes) <= limits.amount(Limit::OutputMb),
            monitor.meter.breach_of(Limit::OutputMb)
        );
        Ok(())
    };
    let mut line = Vec::new();
    loop {
        let bytes = match child.next().await {
            Update::Stdout(bytes) => bytes,
            Update::Stderr(bytes) => {
                relay.hear(&bytes);
                chatter(bytes.len())?;
                continue;
            }
            Update::Exit(status) => {
                relay.hear(&line);
                bail!("The server ended with status {status}.");
            }
        };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &bytes)
            .map(|end| end + 1)
            .chain([bytes.len()])
        {
            line.extend_from_slice(&bytes[std::mem::replace(&mut start, end)..end]);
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
                chatter(line.len())?;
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
    // Noise without a newline may stand before a message.
    // Trying each kind of message in turn, as rmcp does, would be most of a quick call's time.
    if let Ok(CallAnswer { id, result }) = serde_json::from_slice(line)
        && !result.content.is_empty()
    {
        return Ok(Some(JsonRpcMessage::response(
            ServerResult::CallToolResult(result),
            id,
        )));
    }
    let mut starts = memchr::memchr_iter(b'{', line).take(MAX_STARTS);
    if let Some(message) = starts.find_map(|start| serde_json::from_slice(&line[start..]).ok()) {
        return Ok(Some(message));
    }
    relay.hear(line);
    // It may have been meant as an answer, for which a call would wait in vain.
    let has = |word: &[u8]| memchr::memmem::find(line, word).is_some();
    let is_answer = has(b"\"jsonrpc\"") || (has(b"\"id\"") && has(b"\"result\""));
    ensure!(
        !(line.starts_with(b"{") && is_answer && !has(b"\"method\"")),
        "The server sent a malformed message."
    );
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
