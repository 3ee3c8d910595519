//! Pages through a server's tools. A fault in one tool or one page costs no other.

use std::collections::HashSet;
use std::time::Duration;

use rmcp::RoleClient;
use rmcp::model::{ClientRequest, ListToolsRequest, PaginatedRequestParams, Tool};
use rmcp::service::{Peer, ServiceError};
use serde_json::{Value, json};
use tidecell_core::event::text::one_line;
use tidecell_policy::Scrubber;

use crate::contract::mcp_tools::{self, ListedTool};
use crate::manifest::{Entry, Export, MAX_TOOLS};
use crate::server::tool_switches::ToolSwitches;

const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 100;
const MAX_BYTES: usize = 16 << 20;
/// More than a plugin can have, as some are turned off or cannot be used.
const MAX_LISTED: usize = 4 * MAX_TOOLS;

#[derive(Default)]
pub(super) struct Listing {
    pub tools: Vec<Tool>,
    /// What is left out, each with the reason.
    pub skipped: Vec<String>,
}

impl Listing {
    pub async fn of(server: &Peer<RoleClient>) -> Result<Self, ServiceError> {
        let mut listing = Self::default();
        let mut cursors = HashSet::new();
        let mut bytes = 0;
        let mut page = request_page(server, None).await?;
        loop {
            for tool in page["tools"]
                .as_array()
                .into_iter()
                .flatten()
                .take(MAX_LISTED)
            {
                listing.add(tool);
            }
            // Some servers give a cursor on their last page too, and the same page for it.
            let cursor = match &page["nextCursor"] {
                Value::Number(number) => number.to_string(),
                other => other.as_str().unwrap_or_default().to_owned(),
            };
            if cursor.is_empty() || !cursors.insert(cursor.clone()) {
                return Ok(listing);
            }
            bytes += page.to_string().len();
            let listed = listing.tools.len() + listing.skipped.len();
            let next = if cursors.len() < MAX_PAGES && listed < MAX_LISTED && bytes < MAX_BYTES {
                request_page(server, Some(cursor))
                    .await
                    .map_err(|error| error.to_string())
            } else {
                Err("there are too many".into())
            };
            match next {
                Ok(next) => page = next,
                Err(why) => {
                    let why = one_line(&why, 200);
                    listing
                        .skipped
                        .push(format!("its further pages of tools: {why}"));
                    return Ok(listing);
                }
            }
        }
    }

    /// Gives the tools as the plugin `name` has them, and for each that is left out the reason.
    pub fn exports(&self, name: &str, scrubber: &Scrubber) -> (Vec<Export>, Vec<String>) {
        let listed = self.tools.iter().map(|tool| {
            let description = tool.description.as_deref().or(tool.title.as_deref());
            let hints = tool.annotations.as_ref();
            ListedTool {
                name: tool.name.to_string(),
                description: scrubber.scrub(description.unwrap_or_default()).into(),
                input_schema: (*tool.input_schema).clone(),
                entry: Entry::Mcp {
                    name: tool.name.to_string(),
                    claims_to_read: hints.is_some_and(|hints| hints.read_only_hint == Some(true)),
                },
            }
        });
        mcp_tools::convert(name, listed)
    }

    pub fn remove_turned_off(&mut self, switches: &ToolSwitches) {
        for tool in self
            .tools
            .extract_if(.., |tool| !switches.is_on(&tool.name))
        {
            let name = one_line(&tool.name, 80);
            self.skipped
                .push(format!("{name}: the imported file turns it off"));
        }
    }

    fn add(&mut self, listed: &Value) {
        let mut fields = listed.as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        fields.entry("inputSchema").or_insert(json!({}));
        match serde_json::from_value(fields.into()) {
            Ok(tool) if self.tools.contains(&tool) => {}
            Ok(tool) => self.tools.push(tool),
            Err(error) => {
                let name = one_line(listed["name"].as_str().unwrap_or("a tool"), 80);
                let why = one_line(&error.to_string(), 200);
                let reason = format!("{name}: its listing is malformed: {why}");
                if !self.skipped.contains(&reason) {
                    self.skipped.push(reason);
                }
            }
        }
    }
}

/// As plain JSON, since the typed page is lost whole if one of its tools is malformed.
async fn request_page(
    server: &Peer<RoleClient>,
    cursor: Option<String>,
) -> Result<Value, ServiceError> {
    let request =
        ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
    let page = server.send_request(ClientRequest::ListToolsRequest(request));
    let page = tokio::time::timeout(PAGE_TIMEOUT, page).await;
    let page = page.map_err(|_| ServiceError::Timeout {
        timeout: PAGE_TIMEOUT,
    })??;
    serde_json::to_value(page).map_err(|_| ServiceError::UnexpectedResponse)
}
