//! One run of a server, or one session with a remote one. Dropping it ends that.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CancelledNotificationParam, ClientRequest, PingRequest,
    ProtocolVersion, RequestId, ServerResult,
};
use rmcp::service::{ClientInitializeError, PeerRequestOptions, RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{ClientLifecycleMode, ClientServiceExt, RoleClient};
use serde_json::Value;
use tidecell_core::event::text::{abridge, one_line, plain};
use tidecell_core::event::{Effect, Outcome, Status};
use tidecell_core::limit::{Limit, Limits};
use tidecell_core::sync::drained;
use tidecell_policy::{Monitor, Policy, Scope};
use tidecell_sandbox::capability::files::make_granted_folders;
use tidecell_sandbox::capability::net::NetAccess;
use tidecell_sandbox::capability::process::{Child, Command, Hints, LazyConfiner, ProcessAccess};
use tokio_util::sync::DropGuard;

use super::listing::Listing;
use super::oauth::{self, NeedsSignIn};
use super::relay::{Client, Relay};
use super::stdio::Stdio;
use crate::contract::mcp_result;
use crate::manifest::MAX_DESCRIPTION_BYTES;
use crate::record::Plugin;
use crate::server::spec::McpServer;

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server with no call has, after one was cancelled, to show that it still listens.
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// A pipe breaks a moment before the server's end, and its last words, are known.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// A server that knows neither handshake may leave the second unanswered.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(20);

/// The server is there, and may only speak another revision.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct HandshakeRefused(String);

type Service = RunningService<RoleClient, Client>;

pub struct Connection {
    service: Service,
    server: McpServer,
    relay: Arc<Relay>,
    /// It watches the server for its whole life, and not for one call.
    monitor: Arc<Monitor>,
    hints: Option<Hints>,
    _end: DropGuard,
}

impl Connection {
    /// `call` is told what the server is refused while it starts.
    pub fn open<'a>(
        server: &'a McpServer,
        policy: &'a Arc<Policy>,
        confiner: LazyConfiner,
        call: &'a Arc<Monitor>,
    ) -> BoxFuture<'a, Result<Self>> {
        // Boxed, so that all of the client's start is compiled in this crate, for size.
        Box::pin(async move {
            let start = |mode| Self::start(server, policy, confiner.clone(), call, mode);
            // The old handshake goes first, as many an old server dies of the new one's probe.
            let refusal = match start(ClientLifecycleMode::Initialize).await {
                Err(error) if error.is::<HandshakeRefused>() => error,
                opened => return opened,
            };
            let preferred_versions = vec![ProtocolVersion::V_2026_07_28];
            let discovery = start(ClientLifecycleMode::Discover { preferred_versions });
            match tokio::time::timeout(DISCOVERY_TIMEOUT, discovery).await {
                Ok(Ok(connection)) => Ok(connection),
                Ok(Err(error)) if error.is::<NeedsSignIn>() => Err(error),
                _ => Err(refusal),
            }
        })
    }

    async fn start(
        server: &McpServer,
        policy: &Arc<Policy>,
        confiner: LazyConfiner,
        call: &Arc<Monitor>,
        mode: ClientLifecycleMode,
    ) -> Result<Self> {
        let relay = Arc::new(Relay::default());
        let _end = relay.ended.clone().drop_guard();
        let scope = Scope {
            effect: Effect::Acts,
            uses_files: true,
            is_awaited: false,
            limits: policy.limits_for(&Limits::default()),
        };
        let monitor = Monitor::new(policy.clone(), scope, relay.clone(), relay.clone());
        monitor.recording().set_journal(call.recording().journal());
        let active = relay.add_call(call);
        let mut hints = None;
        let start = async {
            let client = Client(relay.clone());
            if let Some(url) = &server.url {
                let transport = oauth::transport(server, url, &monitor).await?;
                return Ok(client.serve_with_lifecycle(transport, mode).await);
            }
            let mut child = spawn_server(server, confiner, &monitor).await?;
            hints = child.hints.take();
            let transport = Stdio::new(child, relay.clone(), monitor.clone())?;
            anyhow::Ok(client.serve_with_lifecycle(transport, mode).await)
        };
        let failure = match tokio::time::timeout(START_TIMEOUT, start).await {
            Ok(Ok(Ok(service))) => {
                drop(active);
                return Ok(Self {
                    service,
                    server: server.clone(),
                    relay,
                    monitor,
                    hints,
                    _end,
                });
            }
            Ok(Ok(Err(error)))
                if error.is_authorization_required() || error.auth_challenge().is_some() =>
            {
                return Err(NeedsSignIn::note(server, policy, error.auth_challenge())
                    .await
                    .into());
            }
            Ok(Ok(Err(ClientInitializeError::JsonRpcError(error)))) => {
                let failure = explain(error.message.into(), &relay, hints.as_ref());
                bail!(HandshakeRefused(failure.to_string()))
            }
            Ok(Ok(Err(ClientInitializeError::TransportError { error, .. })))
                if server.is_remote() =>
            {
                bail!(HandshakeRefused(cause(server, &relay, &*error.error).await))
            }
            Ok(Ok(Err(ClientInitializeError::TransportError { error, .. }))) => {
                cause(server, &relay, &*error.error).await
            }
            Ok(Ok(Err(error))) => cause(server, &relay, &error).await,
            Ok(Err(error)) => return Err(error),
            Err(_) => format!(
                "It did not answer in {} s. Is it an MCP server?",
                START_TIMEOUT.as_secs()
            ),
        };
        Err(explain(failure, &relay, hints.as_ref()))
    }

    pub fn is_alive(&self) -> bool {
        !self.relay.ended.is_cancelled() && !self.service.is_transport_closed()
    }

    /// Waits while a ping is to tell whether it is hung, so that no new call is lost with it.
    pub async fn until_not_in_doubt(&self) {
        drained(&self.relay.pings).await;
    }

    pub fn has_policy(&self, policy: &Arc<Policy>) -> bool {
        Arc::ptr_eq(&self.monitor.policy, policy)
    }

    pub fn unused_for(&self) -> Duration {
        self.relay.unused_for()
    }

    /// The version and the name that it gives.
    pub(super) fn version_and_title(&self) -> (String, String) {
        let about = serde_json::to_value(self.service.peer_info().as_deref()).unwrap_or_default();
        let text = |key: &str| about["serverInfo"][key].as_str().map(String::from);
        (
            text("version").unwrap_or_default(),
            text("title").or(text("name")).unwrap_or_default(),
        )
    }

    pub(super) fn instructions(&self) -> String {
        let about = self.service.peer_info();
        let text = about
            .as_ref()
            .and_then(|about| about.instructions.as_deref());
        let scrubber = self.monitor.policy.base.scrubber();
        let text = plain(&scrubber.scrub(text.unwrap_or_default()))
            .trim()
            .to_owned();
        abridge(&text, MAX_DESCRIPTION_BYTES).into()
    }

    pub(super) fn list_tools(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async move {
            match Listing::of(self.service.peer()).await {
                Ok(mut listing) => {
                    listing.remove_turned_off(&self.server.tool_switches);
                    Ok(listing)
                }
                Err(error) => Err(self.failure(error).await),
            }
        })
    }

    /// It looks once after each start, and whenever the server says that they have changed.
    pub async fn has_other_tools_than(&self, plugin: &Plugin) -> bool {
        if !self.relay.take_tools_changed() {
            return false;
        }
        let Ok(listed) = self.list_tools().await else {
            return false;
        };
        let (tools, _) = listed.exports(plugin.name(), &self.monitor.policy.base.scrubber());
        let known = &plugin.manifest.tools;
        tools.len() != known.len()
            || !tools
                .iter()
                .all(|new| known.iter().any(|old| old.whole_tool() == new.tool))
    }

    pub async fn call(
        &self,
        tool: &str,
        arguments: &Value,
        call: &Arc<Monitor>,
    ) -> Result<Outcome> {
        let active = self.relay.add_call(call);
        self.monitor.forget_reports();
        if let Some(journal) = call.recording().journal() {
            self.monitor.recording().set_journal(Some(journal));
            let monitor = self.monitor.clone();
            let recorded = call
                .tasks
                .spawn_blocking(move || monitor.recording().record_again())
                .await?;
            ensure!(
                recorded.is_ok(),
                "The call was not sent, as it could not be undone."
            );
        }
        let parameters = CallToolRequestParams::new(tool.to_owned())
            .with_arguments(arguments.as_object().cloned().unwrap_or_default());
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(parameters));
        let answered = async {
            let sent = self
                .service
                .send_cancellable_request(request, PeerRequestOptions::no_options())
                .await?;
            active.set_progress_token(sent.progress_token.clone());
            let mut pending = Pending {
                connection: self,
                call,
                request: Some(sent.id.clone()),
            };
            let answer = sent.await_response().await;
            pending.request = None;
            answer
        };
        let outcome = match answered.await {
            Ok(ServerResult::InputRequiredResult(_)) => {
                bail!("The server asks for a form, sampling or roots, which Tidecell declines.")
            }
            Ok(result) => mcp_result::outcome(serde_json::to_value(result)?, "The server")?,
            Err(ServiceError::McpError(error)) => {
                Outcome::saying(Status::Error, abridge(&error.message, 8_000))
            }
            Err(error) => return Err(self.failure(error).await),
        };
        if outcome.status != Status::Ok
            && let Some(hints) = &self.hints
        {
            hints.explain_text(&abridge(&outcome.text(), 8_000), 1);
        }
        Ok(outcome)
    }

    fn failure(&self, error: ServiceError) -> BoxFuture<'_, anyhow::Error> {
        Box::pin(async move {
            if error.is_authorization_required() || error.auth_challenge().is_some() {
                // The next call then reads the new tokens.
                self.relay.end("It needs a sign-in.");
                return NeedsSignIn::note(
                    &self.server,
                    &self.monitor.policy,
                    error.auth_challenge(),
                )
                .await
                .into();
            }
            let failure = match error {
                ServiceError::McpError(error) => return anyhow!(one_line(&error.message, 500)),
                ServiceError::TransportSend(error) => {
                    cause(&self.server, &self.relay, &*error.error).await
                }
                error => cause(&self.server, &self.relay, &error).await,
            };
            explain(failure, &self.relay, self.hints.as_ref())
        })
    }
}

/// A request whose call may be cancelled, or run out of time.
struct Pending<'a> {
    connection: &'a Connection,
    call: &'a Monitor,
    request: Option<RequestId>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let (Some(request), Ok(runtime)) =
            (self.request.take(), tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let peer = self.connection.service.peer().clone();
        let relay = self.connection.relay.clone();
        if let Some(words) = relay.last_words() {
            self.call.observer.note(&words);
        }
        let pings = relay.pings.clone();
        let probe = async move {
            let ping = async {
                let _ = peer
                    .notify_cancelled(CancelledNotificationParam::new(Some(request), None))
                    .await;
                peer.send_request(ClientRequest::PingRequest(PingRequest::default()))
                    .await
            };
            // Many servers take one request at a time, and so are silent while they serve a call.
            let idle = async {
                while let Some(left) = PING_TIMEOUT.checked_sub(relay.unused_for()) {
                    tokio::time::sleep(left).await;
                }
            };
            tokio::select! {
                _ = ping => {}
                () = idle => relay.end("The server had stopped answering, and was ended."),
            }
        };
        pings.spawn_on(probe, &runtime);
    }
}

/// Starts a local server's program, confined by the policy of `monitor`.
async fn spawn_server(
    server: &McpServer,
    confiner: LazyConfiner,
    monitor: &Arc<Monitor>,
) -> Result<Child> {
    let net = NetAccess {
        is_metered: false,
        ..NetAccess::new(Arc::default(), monitor.clone())
    };
    make_granted_folders(monitor)?;
    let measuring = monitor.clone();
    let has_room =
        tokio::task::spawn_blocking(move || measuring.meter.charge_data(1).is_ok()).await?;
    ensure!(has_room, monitor.meter.breach_of(Limit::DataMb));
    let command = Command {
        program: server.program.to_string_lossy().into(),
        args: server.arguments(&monitor.policy),
        env: server.filled_settings(&monitor.policy),
        folder: server.folder.clone(),
        has_input: true,
        ..Command::default()
    };
    let child = ProcessAccess::new(net, confiner).spawn(&command).await?;
    Ok(child)
}

async fn cause(
    server: &McpServer,
    relay: &Relay,
    error: &(dyn std::error::Error + Send + Sync + 'static),
) -> String {
    if !server.is_remote() {
        let _ = tokio::time::timeout(EXIT_TIMEOUT, relay.ended.cancelled()).await;
    }
    let message = match error.downcast_ref() {
        Some(StreamableHttpError::<reqwest::Error>::Client(error)) => tidecell_http::cause(error),
        _ => tidecell_http::cause(error),
    };
    let query = server
        .url
        .as_ref()
        .and_then(|url| url.query())
        .filter(|query| !query.is_empty());
    if let Some(why) = relay.why_ended() {
        return why;
    }
    match query {
        Some(query) => one_line(&message.replace(query, "…"), 500),
        None => one_line(&message, 500),
    }
}

fn explain(failure: String, relay: &Relay, hints: Option<&Hints>) -> anyhow::Error {
    let Some(words) = relay.last_words() else {
        return anyhow!(failure);
    };
    if let Some(hints) = hints {
        hints.explain_text(&words, 1);
    }
    anyhow!("{failure} {words}")
}
