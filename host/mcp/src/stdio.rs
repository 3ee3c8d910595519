//! MCP on standard input and output.
//!
//! The SDK's own transport passes over a malformed line in silence, and the client would wait for
//! ever. This one answers with an error, and answers every request that came before the end of
//! input.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use anyhow::Result;
use encoding_rs::Encoding;
use futures_util::FutureExt;
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, ClientRequest, ErrorCode, JsonRpcMessage, RequestId,
    ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::{RoleServer, ServiceExt};
use rustix::fs::FileType;
use serde_json::{Value, json};
use tidecell_core::json_size::{MAX_VALUES, has_too_many_values};
use tidecell_core::read_ahead::{ReadAhead, Reservation};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::{Mutex, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::server::{MAX_MESSAGE_BYTES, Server};

type Received = (ClientJsonRpcMessage, Reservation);
type Input = Box<dyn AsyncRead + Send + Unpin>;

#[derive(Clone)]
struct Output {
    stream: Arc<Mutex<Box<dyn AsyncWrite + Send + Unpin>>>,
    writes: TaskTracker,
}

struct Stdio {
    /// Bounded by the reservations.
    incoming: mpsc::UnboundedReceiver<Received>,
    output: Output,
    owed: watch::Sender<HashMap<RequestId, Vec<Reservation>>>,
    abandoned: CancellationToken,
}

pub async fn serve(server: Server) -> Result<()> {
    let input: Input = match pollable(io::stdin())? {
        Some(fd) => Box::new(pipe::Receiver::from_owned_fd_unchecked(fd)?),
        None => Box::new(tokio::io::stdin()),
    };
    let stream: Box<dyn AsyncWrite + Send + Unpin> = match pollable(io::stdout())? {
        Some(fd) => Box::new(pipe::Sender::from_owned_fd_unchecked(fd)?),
        None => Box::new(tokio::io::stdout()),
    };
    let output = Output {
        stream: Arc::new(Mutex::new(stream)),
        writes: TaskTracker::new(),
    };
    let (sender, incoming) = mpsc::unbounded_channel();
    tokio::spawn(read(input, sender, output.clone()));
    let writes = output.writes.clone();
    match server
        .serve(Stdio {
            incoming,
            output,
            owed: watch::Sender::default(),
            abandoned: abandonment(),
        })
        .await
    {
        Ok(service) => drop(service.waiting().await?),
        Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    writes.close();
    writes.wait().await;
    Ok(())
}

/// A pipe or a socket, as clients give. Tokio's own streams would cost each message two more
/// hand-overs.
fn pollable(stream: impl AsFd) -> io::Result<Option<OwnedFd>> {
    if !matches!(
        FileType::from_raw_mode(rustix::fs::fstat(&stream)?.st_mode),
        FileType::Fifo | FileType::Socket
    ) {
        return Ok(None);
    }
    rustix::io::ioctl_fionbio(&stream, true)?;
    stream.as_fd().try_clone_to_owned().map(Some)
}

/// Is cancelled once nobody is left to read the answers.
fn abandonment() -> CancellationToken {
    use rustix::event::{PollFd, PollFlags, poll};

    let abandoned = CancellationToken::new();
    let token = abandoned.clone();
    std::thread::spawn(move || {
        // With no flags, only an error or a hang-up ends the wait.
        let _ = rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None)
        });
        abandoned.cancel();
    });
    token
}

impl Output {
    fn write<T: serde::Serialize>(
        &self,
        message: &T,
    ) -> impl Future<Output = io::Result<()>> + use<T> {
        let stream = self.stream.clone();
        let line = serde_json::to_string(message);
        self.writes.track_future(async move {
            let mut stream = stream.lock().await;
            stream.write_all((line? + "\n").as_bytes()).await?;
            stream.flush().await
        })
    }

    /// Does not wait, as the client may not read before all its own lines are read.
    fn refuse(&self, id: &Value, code: ErrorCode, message: &str, reservation: Reservation) {
        let write = self.write(
            &json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } }),
        );
        tokio::spawn(write.map(|_| drop(reservation)));
    }
}

async fn read(
    input: Input,
    sender: mpsc::UnboundedSender<Received>,
    output: Output,
) -> io::Result<()> {
    let mut input = BufReader::new(input);
    let mut line = Vec::new();
    let mut is_oversized = false;
    let budget = ReadAhead::default();
    while (&mut input)
        .take(MAX_MESSAGE_BYTES as u64)
        .read_until(b'\n', &mut line)
        .await?
        > 0
    {
        let reservation = budget.reserve(line.len()).await;
        let json = line[Encoding::for_bom(&line).map_or(0, |(_, length)| length)..].trim_ascii();
        let is_cut = line.len() == MAX_MESSAGE_BYTES && !line.ends_with(b"\n");
        match (std::mem::replace(&mut is_oversized, is_cut), is_cut) {
            (false, true) => {
                let message = format!("a message may hold at most {MAX_MESSAGE_BYTES} bytes");
                output.refuse(
                    &Value::Null,
                    ErrorCode::INVALID_REQUEST,
                    &message,
                    reservation,
                );
            }
            (false, false) if has_too_many_values(json) => {
                let message = format!("a message may hold at most {MAX_VALUES} values");
                output.refuse(
                    &Value::Null,
                    ErrorCode::INVALID_REQUEST,
                    &message,
                    reservation,
                );
            }
            (false, false) if !json.is_empty() => {
                match serde_json::from_slice(json)
                    .map_err(|_| serde_json::from_slice::<Value>(json))
                {
                    Ok(message) => drop(sender.send((message, reservation))),
                    Err(Ok(value)) => {
                        output.refuse(
                            &value["id"],
                            ErrorCode::INVALID_REQUEST,
                            "this is not a JSON-RPC 2.0 message of MCP",
                            reservation,
                        );
                    }
                    Err(Err(error)) => output.refuse(
                        &Value::Null,
                        ErrorCode::PARSE_ERROR,
                        &format!("this is not JSON: {error}"),
                        reservation,
                    ),
                }
            }
            _ => {}
        }
        line.clear();
    }
    Ok(())
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(response.id.clone()),
            JsonRpcMessage::Error(error) => error.id.clone(),
            _ => None,
        };
        let write = self.output.write(&message);
        let owed = self.owed.clone();
        async move {
            let written = write.await;
            owed.send_if_modified(|owed| answered.is_some_and(|id| owed.remove(&id).is_some()));
            written
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        // The reader may be waiting for room, and so not see that the client has left.
        let received = tokio::select! {
            biased;
            received = self.incoming.recv() => received,
            () = self.abandoned.cancelled() => None,
        };
        let Some((message, reservation)) = received else {
            self.abandoned
                .run_until_cancelled(self.owed.subscribe().wait_for(HashMap::is_empty))
                .await;
            return None;
        };
        match &message {
            // A subscription is never answered.
            JsonRpcMessage::Request(request)
                if !matches!(
                    request.request,
                    ClientRequest::SubscriptionsListenRequest(_)
                ) =>
            {
                self.owed.send_modify(|owed| {
                    owed.entry(request.id.clone())
                        .or_default()
                        .push(reservation)
                });
            }
            JsonRpcMessage::Notification(note)
                if let ClientNotification::CancelledNotification(cancelled) =
                    &note.notification
                    && let Some(id) = &cancelled.params.request_id =>
            {
                self.owed.send_modify(|owed| {
                    owed.remove(id);
                });
            }
            _ => {}
        }
        Some(message)
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}
