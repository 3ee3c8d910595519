//! `tidecell mcp`: the installed plugins, for other agents.

mod audit;
mod http;
mod served;
mod server;
mod stdio;

use anyhow::Result;
use served::ServedTools;
use server::Server;

use super::args::McpArgs;
use super::exit::Exit;
use super::setup::Setup;
use super::signals;

pub async fn run(setup: Setup, args: McpArgs) -> Result<Exit> {
    let audit = audit::Audit::open(
        &args
            .audit_log
            .unwrap_or_else(|| setup.home.state().join("mcp-audit.jsonl")),
    )?;
    let tools = ServedTools::new(&setup, args.builtin, audit)?;
    let server = Server {
        tools: tools.clone(),
    };
    let signalled = signals::watch(|| {})?;
    // On the thread of the tasks that it spawns, which saves each message two hand-overs.
    let serving = match args.http {
        Some(address) => tokio::spawn(http::serve(server, address, args.allow_origin)),
        None => tokio::spawn(stdio::serve(server)),
    };
    let served = signalled.run_until_cancelled(serving).await;
    tools.stop().await;
    match served {
        Some(served) => served?.map(|()| Exit::Success),
        None => Ok(Exit::Interrupted),
    }
}
