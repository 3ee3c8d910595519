//! MCP on standard input and output.
//!
//! The SDK's own transport passes over a malformed line in silence, and the client would wait for
//! ever. This one answers with an error, and answers every request that came before the end of input.

use std::collections::HashSet;
use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use anyhow::Result;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ErrorCode, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::{MAX_MESSAGE_BYTES, Server};

/// After the end of input, how long to wait for the next of the answers that are still owed.
const LAST_ANSWERS: Duration = Duration::from_secs(5);

struct Stdio {
    /// Unbounded, so that a client which writes all its requests before it reads cannot deadlock.
    incoming: mpsc::UnboundedReceiver<ClientJsonRpcMessage>,
    owed: watch::Sender<HashSet<RequestId>>,
}

pub async fn serve(server: Server) -> Result<()> {
    let (sender, incoming) = mpsc::unbounded_channel();
    std::thread::spawn(move || read(&sender));
    match server.serve(Stdio { incoming, owed: watch::Sender::default() }).await {
        Ok(service) => drop(service.waiting().await?),
        Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

fn write(message: &impl serde::Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

fn read(sender: &mpsc::UnboundedSender<ClientJsonRpcMessage>) -> io::Result<()> {
    // Writing here could block the only reader, so a thread of its own does it.
    let (refusals, pending) = std::sync::mpsc::channel::<Value>();
    let writer = std::thread::spawn(move || pending.iter().try_for_each(|refusal| write(&refusal)));
    let refuse = |id: &Value, code: ErrorCode, message: String| {
        drop(refusals.send(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })));
    };
    let mut stdin = io::stdin().lock();
    let mut line = Vec::new();
    while (&mut stdin).take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', &mut line)? > 0 {
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        if line.len() == MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
            stdin.skip_until(b'\n')?;
            refuse(
                &Value::Null,
                ErrorCode::INVALID_REQUEST,
                format!("a message may hold at most {MAX_MESSAGE_BYTES} bytes"),
            );
        } else if !json.is_empty() {
            match serde_json::from_slice(json).map_err(|_| serde_json::from_slice::<Value>(json)) {
                Ok(message) => drop(sender.send(message)),
                Err(Ok(value)) => {
                    refuse(&value["id"], ErrorCode::INVALID_REQUEST, "this is not a JSON-RPC 2.0 message of MCP".into())
                }
                Err(Err(error)) => refuse(&Value::Null, ErrorCode::PARSE_ERROR, format!("this is not JSON: {error}")),
            }
        }
        line.clear();
    }
    drop(refusals);
    writer.join().unwrap_or(Ok(()))
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    /// There is one client, so while it does not read there is nothing better to do than block.
    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        let written = write(&message);
        self.owed.send_if_modified(|owed| answered.is_some_and(|id| owed.remove(id)));
        std::future::ready(written)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        let message = self.incoming.recv().await;
        match &message {
            Some(JsonRpcMessage::Request(request)) => self.owed.send_modify(|owed| _ = owed.insert(request.id.clone())),
            Some(JsonRpcMessage::Notification(note))
                if let ClientNotification::CancelledNotification(cancelled) = &note.notification =>
            {
                self.owed.send_modify(|owed| owed.retain(|id| Some(id) != cancelled.params.request_id.as_ref()));
            }
            Some(_) => {}
            // The SDK drops this future to send each answer, which starts the wait afresh.
            None => {
                _ = tokio::time::timeout(LAST_ANSWERS, self.owed.subscribe().wait_for(HashSet::is_empty)).await.is_ok()
            }
        }
        message
    }

    async fn close(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
