//! MCP's methods, on either transport.

use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig, SubscriptionFilter, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;
use tidecell_runtime::{Content, Effect, EventKind, Outcome, Status, Tool, text};

use super::served::ServedTools;

/// The most that one message may hold, on either transport.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Server {
    pub tools: Arc<ServedTools>,
}

fn internal(error: impl std::fmt::Display) -> ErrorData {
    ErrorData::internal_error(format!("{error:#}"), None)
}

/// Those of the MCP servers behind the tools.
fn instructions(toolbox: &tidecell_runtime::Toolbox) -> Option<String> {
    let mut sections = Vec::new();
    for plugin in toolbox
        .plugins()
        .filter(|plugin| !plugin.instructions().is_empty())
    {
        sections.push(format!(
            "{} tools:\n{}",
            plugin.name(),
            plugin.instructions()
        ));
    }
    (!sections.is_empty()).then(|| sections.join("\n\n"))
}

fn offer(tool: &Tool) -> rmcp::model::Tool {
    let schema = tool.input_schema.as_object().cloned().unwrap_or_default();
    // Unlike most servers' hints, this one is enforced.
    let hints = ToolAnnotations::new().read_only(tool.effect == Effect::Reads);
    rmcp::model::Tool::new(tool.name.clone(), tool.description.clone(), schema).annotate(hints)
}

fn result(outcome: Outcome) -> CallToolResult {
    let block = |piece: Content| match piece {
        Content::Text { text, .. } => ContentBlock::text(text),
        // A block that MCP does not know is still shown, as its JSON.
        other => serde_json::to_value(&other)
            .and_then(serde_json::from_value)
            .unwrap_or_else(|_| ContentBlock::text(Content::join(&[other]))),
    };
    let content = outcome.content.into_iter().map(block).collect();
    let mut result = if outcome.status == Status::Ok {
        CallToolResult::success(content)
    } else {
        CallToolResult::error(content)
    };
    // Clients of all but the newest protocol version refuse anything but an object.
    result.structured_content = outcome.structured.map(|value| {
        if value.is_object() {
            value
        } else {
            serde_json::json!({ "result": value })
        }
    });
    result
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .build();
        let mut config = ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("tidecell", tidecell_runtime::VERSION));
        config.instructions = self
            .tools
            .toolbox()
            .ok()
            .and_then(|toolbox| instructions(&toolbox));
        config
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let toolbox = self.tools.toolbox().map_err(internal)?;
        // The host's own tools are about a session's calls, and these share none.
        let served = toolbox
            .tools()
            .filter(|tool| toolbox.plugin_of(&tool.name).is_some());
        Ok(ListToolsResult::with_all_items(served.map(offer).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let toolbox = self.tools.toolbox().map_err(internal)?;
        let Some(plugin) = toolbox.plugin_of(&request.name) else {
            return Err(ErrorData::invalid_params(
                format!(
                    "there is no tool `{}`; tools/list names them",
                    text::one_line(&request.name, 80)
                ),
                None,
            ));
        };
        let arguments = Value::from(request.arguments.unwrap_or_default()).to_string();
        let (call, mut events) = self
            .tools
            .start(&request.name, plugin, arguments)
            .map_err(internal)?;
        let token = context.meta.get_progress_token();
        let mut reports = 0.0;
        let mut is_cancelled = false;
        loop {
            let event = tokio::select! {
                event = events.recv() => event.ok_or_else(|| internal("the call was lost"))?,
                () = context.ct.cancelled(), if !is_cancelled => {
                    is_cancelled = true;
                    self.tools.cancel(&call);
                    continue;
                }
            };
            match (event.kind, &token) {
                (EventKind::CallFinished { outcome, .. }, _) => return Ok(result(outcome).into()),
                (
                    EventKind::CallProgress { message, .. }
                    | EventKind::CallOutput { text: message, .. },
                    Some(token),
                ) if !is_cancelled => {
                    // It must rise with every report, which a plugin's own fraction need not.
                    reports += 1.0;
                    let report = ProgressNotificationParam::new(token.clone(), reports)
                        .with_message(text::last_line(&message).unwrap_or_default());
                    let _ = context
                        .ct
                        .run_until_cancelled(context.peer.notify_progress(report))
                        .await;
                }
                _ => {}
            }
        }
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let tools = self.tools.clone();
        // Over stateless HTTP there is no connection to tell.
        if context.extensions.get::<http::request::Parts>().is_none() {
            tokio::spawn(async move {
                tools.changed().await;
                while context.peer.notify_tool_list_changed().await.is_ok() {
                    tools.changed().await;
                }
            });
        }
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(requested.supported_by(&self.get_info().capabilities))
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        loop {
            tokio::select! {
                () = context.cancelled() => return Ok(()),
                () = self.tools.changed() => drop(context.sink().notify_tool_list_changed().await),
            }
        }
    }
}
