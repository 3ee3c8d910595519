//! The MCP servers that an editor passes on. Each runs confined, and reads only its own files and
//! the workspace.

use agent_client_protocol::v1::schema::McpServer;
use anyhow::{Result, bail};
use serde_json::{Map, Value, json};
use tidecell_runtime::{ListedServer, Plugin};

use crate::output;
use crate::setup::Setup;

/// One that does not work is left out, with a warning in the editor's log.
pub async fn fetch(setup: &Setup, servers: Vec<McpServer>) -> Vec<Plugin> {
    let mut plugins: Vec<Plugin> = Vec::new();
    for server in servers {
        match fetch_one(setup, server).await {
            Ok(plugin) => plugins
                .extend(plugin.filter(|new| plugins.iter().all(|old| old.name() != new.name()))),
            Err(error) => output::warning(&format!(
                "one of the editor's MCP servers is left out: {error:#}"
            )),
        }
    }
    plugins
}

/// `None` if the user has installed it, with grants of their own.
async fn fetch_one(setup: &Setup, server: McpServer) -> Result<Option<Plugin>> {
    let (name, entry) = match server {
        McpServer::Stdio(server) => {
            let env: Map<_, _> = server
                .env
                .into_iter()
                .map(|variable| (variable.name, Value::from(variable.value)))
                .collect();
            (
                server.name,
                json!({ "command": server.command, "args": server.args, "env": env }),
            )
        }
        McpServer::Http(server) => {
            let headers: Map<_, _> = server
                .headers
                .into_iter()
                .map(|header| (header.name, Value::from(header.value)))
                .collect();
            (
                server.name,
                json!({ "url": server.url, "headers": headers }),
            )
        }
        _ => bail!("it uses neither stdio nor streamable HTTP"),
    };
    let plugins = setup.plugins();
    let name = ListedServer::plugin_name(&name);
    let workspace = &setup.args.workspace;
    if plugins.get(&name).is_ok() {
        return Ok(None);
    }
    let ListedServer { server, tokens, .. } = ListedServer::read(&entry, workspace)?;
    for (variable, _) in tokens {
        output::warning(&format!(
            "{name} does not get {variable}. To give it as a secret, use `tidecell plugin import`"
        ));
    }
    let plugin = plugins
        .fetch_server(&name, &server, &["read:.".parse()?], workspace)
        .await?;
    plugins.check(&plugin).map(|_| Some(plugin))
}
