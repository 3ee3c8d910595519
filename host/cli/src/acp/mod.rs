//! `tidecell acp`: an agent for editors, by the Agent Client Protocol on stdio.

mod editor;
mod prompt;
mod questions;
mod servers;
mod session;
mod settings;
mod stdio;
mod updates;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, AuthMethod, AuthMethodAgent, AuthMethodTerminal, AuthenticateRequest,
    AuthenticateResponse, CancelNotification, CloseSessionRequest, CloseSessionResponse,
    Implementation, InitializeRequest, InitializeResponse, ListSessionsRequest,
    ListSessionsResponse, LoadSessionRequest, LoadSessionResponse, McpCapabilities, McpServer,
    NewSessionRequest, NewSessionResponse, PromptCapabilities, PromptRequest, SessionCapabilities,
    SessionCloseCapabilities, SessionId, SessionInfo, SessionListCapabilities, SessionNotification,
    SetSessionConfigOptionRequest, SetSessionModeRequest,
};
use agent_client_protocol::{
    Agent, Error, ErrorCode, JsonRpcResponse, on_receive_notification, on_receive_request,
};
use anyhow::{Result, bail};
use editor::{Editor, failure};
use session::{EditorSession, Handle, SessionRequest};
use tidecell_core::sync::lock;
use tidecell_runtime::{Config, SessionSummary, UsageError};

use super::args::AgentArgs;
use super::exit::Exit;
use super::setup::Setup;
use super::signals;

struct Server {
    setup: Setup,
    args: AgentArgs,
    sessions: Mutex<HashMap<SessionId, Handle>>,
}

pub async fn run(setup: Setup, args: AgentArgs) -> Result<Exit> {
    if args.resume.is_some() || args.continue_latest {
        bail!(UsageError::new(
            "the editor chooses the session. Leave out --resume and --continue"
        ));
    }
    let server = Arc::new(Server {
        setup,
        args,
        sessions: Mutex::default(),
    });
    let served = signals::watch(|| {})?
        .run_until_cancelled(serve(&server))
        .await;
    let sessions = std::mem::take(&mut *lock(&server.sessions));
    futures_util::future::join_all(sessions.into_values().map(Handle::close)).await;
    served.map_or(Ok(Exit::Interrupted), |served| {
        Ok(served.map(|()| Exit::Success)?)
    })
}

async fn serve(server: &Arc<Server>) -> Result<(), Error> {
    Agent
        .v1()
        .name("tidecell")
        .on_receive_request(
            async |request: InitializeRequest, reply, _| reply.respond(introduce(&request)),
            on_receive_request!(),
        )
        .on_receive_request(
            async |_: AuthenticateRequest, reply, _| {
                let server = server.clone();
                let prepared =
                    blocking(move || server.prepare(&server.setup.args.workspace, None)).await;
                reply.respond_with_result(prepared.map(|_| AuthenticateResponse::new()))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: NewSessionRequest, reply, editor| {
                server.answer_when_open(
                    request.cwd,
                    request.mcp_servers,
                    None,
                    editor,
                    reply,
                    |session| {
                        let modes = session.settings.modes();
                        let options = session.settings.options();
                        NewSessionResponse::new(session.id.clone())
                            .modes(modes)
                            .config_options(options)
                    },
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: LoadSessionRequest, reply, editor| {
                let stored = Some(request.session_id);
                server.answer_when_open(
                    request.cwd,
                    request.mcp_servers,
                    stored,
                    editor,
                    reply,
                    |session| {
                        let modes = session.settings.modes();
                        let options = session.settings.options();
                        LoadSessionResponse::new()
                            .modes(modes)
                            .config_options(options)
                    },
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: ListSessionsRequest, reply, editor| {
                let server = server.clone();
                let listed = blocking(move || Ok(server.list(request.cwd.as_deref())));
                editor.spawn(async move { reply.respond_with_result(listed.await) })
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: CloseSessionRequest, reply, _| {
                server.close(&request.session_id).await;
                reply.respond(CloseSessionResponse::new())
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, reply, _| {
                server.pass(
                    &request.session_id,
                    SessionRequest::Prompt(request.prompt, reply),
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: SetSessionModeRequest, reply, _| {
                server.pass(
                    &request.session_id,
                    SessionRequest::SetMode(request.mode_id.to_string(), reply),
                )
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: SetSessionConfigOptionRequest, reply, _| {
                server.pass(
                    &request.session_id.clone(),
                    SessionRequest::SetOption(request, reply),
                )
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |cancel: CancelNotification, _| {
                server.pass(&cancel.session_id, SessionRequest::Cancel)
            },
            on_receive_notification!(),
        )
        .connect_to(stdio::lines())
        .await
}

/// All sessions share the connection's thread, so work on the disk gets another.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| failure(ErrorCode::INTERNAL_ERROR, &error.into()))?
}

fn introduce(request: &InitializeRequest) -> InitializeResponse {
    let sessions = SessionCapabilities::new()
        .list(SessionListCapabilities::new())
        .close(SessionCloseCapabilities::new());
    let capabilities = AgentCapabilities::new()
        .load_session(true)
        .mcp_capabilities(McpCapabilities::new().http(true))
        .prompt_capabilities(PromptCapabilities::new().image(true).embedded_context(true))
        .session_capabilities(sessions);
    let login = AuthMethodAgent::new("login", "Use a stored key")
        .description("First run `tidecell login` in a terminal.");
    let mut logins = vec![AuthMethod::Agent(login)];
    if request.client_capabilities.auth.terminal {
        // The editor runs its own command for this agent again, with these words added.
        let login = AuthMethodTerminal::new("terminal", "Log in").args(vec!["--login".into()]);
        logins.insert(0, AuthMethod::Terminal(login));
    }
    InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .auth_methods(logins)
        .agent_info(Implementation::new("tidecell", tidecell_runtime::VERSION).title("Tidecell"))
}

impl Server {
    /// The setup and the model of a session, by the config as it is now: the user may have logged
    /// in since. It blocks.
    fn prepare(&self, workspace: &Path, session: Option<&str>) -> Result<(Setup, String), Error> {
        let mut setup = self.setup.clone();
        setup.config = Config::load(&setup.home)
            .map_err(|error| failure(ErrorCode::INTERNAL_ERROR, &error))?;
        setup.args.workspace = workspace.into();
        let model = setup
            .model(&self.args, session)
            .map_err(|error| failure(ErrorCode::INVALID_PARAMS, &error))?;
        let model = model.ok_or_else(|| failure(ErrorCode::AUTH_REQUIRED, &setup.no_model()))?;
        if !workspace.is_dir() {
            return Err(Error::new(
                ErrorCode::INVALID_PARAMS,
                format!("{} is not a folder", workspace.display()),
            ));
        }
        Ok((setup, model))
    }

    /// Its MCP servers may take long to start, and other sessions must not wait for that.
    fn answer_when_open<T: JsonRpcResponse>(
        self: &Arc<Self>,
        workspace: PathBuf,
        servers: Vec<McpServer>,
        stored: Option<SessionId>,
        editor: Editor,
        reply: Responder<T>,
        respond: fn(&EditorSession) -> T,
    ) -> Result<(), Error> {
        let server = self.clone();
        editor.clone().spawn(async move {
            let opened = server.open(workspace, servers, stored, editor.clone(), respond);
            match opened.await {
                // An editor knows the session only once it has the response.
                Ok((commands, response)) => reply
                    .respond(response)
                    .and_then(|()| editor.send_notification(commands)),
                Err(error) => reply.respond_with_error(error),
            }
        })
    }

    async fn open<T>(
        self: &Arc<Self>,
        workspace: PathBuf,
        servers: Vec<McpServer>,
        stored: Option<SessionId>,
        editor: Editor,
        respond: impl FnOnce(&EditorSession) -> T,
    ) -> Result<(SessionNotification, T), Error> {
        let stored = stored.map(|id| id.to_string());
        let server = self.clone();
        let id = stored.clone();
        let (mut setup, model) =
            blocking(move || server.prepare(&workspace, id.as_deref())).await?;
        if let Some(id) = &stored {
            self.close(&SessionId::new(&**id)).await;
        }
        setup.extra_plugins = servers::fetch(&setup, servers).await;
        let opened = EditorSession::open(setup, self.args.clone(), model, stored, editor).await;
        let session = opened.map_err(|error| failure(ErrorCode::INVALID_PARAMS, &error))?;
        let response = respond(&session);
        let id = session.id.clone();
        let commands = prompt::commands(id.clone(), &session.settings.toolbox.named_prompts());
        lock(&self.sessions).insert(id, session.spawn());
        Ok((commands, response))
    }

    async fn close(&self, id: &SessionId) {
        let session = lock(&self.sessions).remove(id);
        if let Some(session) = session {
            session.close().await;
        }
    }

    fn pass(&self, id: &SessionId, request: SessionRequest) -> Result<(), Error> {
        let refused = match lock(&self.sessions).get(id) {
            Some(session) => session.send(request).err(),
            None => Some(Box::new(request)),
        };
        refused.map_or(Ok(()), |request| {
            request.refuse(Error::new(
                ErrorCode::RESOURCE_NOT_FOUND,
                "that session is not open. Load it first",
            ))
        })
    }

    /// It blocks.
    fn list(&self, workspace: Option<&Path>) -> ListSessionsResponse {
        let workspace = workspace.map(|path| path.canonicalize().unwrap_or(path.into()));
        let mut sessions = self.setup.sessions().list();
        sessions.retain(|session| {
            !session.title.is_empty()
                && workspace.as_ref().is_none_or(|wanted| {
                    wanted == session.worktree.as_ref().unwrap_or(&session.workspace)
                })
        });
        let describe = |SessionSummary {
                            id,
                            workspace,
                            worktree,
                            updated,
                            title,
                            ..
                        }| {
            SessionInfo::new(id, worktree.unwrap_or(workspace))
                .title(title)
                .updated_at(updated.to_string())
        };
        ListSessionsResponse::new(sessions.into_iter().map(describe).collect())
    }
}
