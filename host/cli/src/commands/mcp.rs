//! `tidecell mcp`: the installed plugins, for other agents.

use anyhow::Result;
use tidecell_mcp::{Notice, Options};

use crate::args::McpArgs;
use crate::exit::Exit;
use crate::output::{self, DIM};
use crate::setup::Setup;
use crate::signals;

pub async fn run(setup: &Setup, args: McpArgs) -> Result<Exit> {
    let usual_log = setup.home.state().join("mcp-audit.jsonl");
    let options = Options {
        audit_log: args.audit_log.unwrap_or(usual_log),
        http_address: args.http,
        allowed_origins: args.allow_origin,
        report,
    };
    let toolbox = setup.toolbox()?.builtins(args.builtin).build()?;
    let signalled = signals::watch(|| {})?;
    tidecell_mcp::serve(toolbox, options, signalled.clone()).await?;
    if signalled.is_cancelled() {
        return Ok(Exit::Interrupted);
    }
    Ok(Exit::Success)
}

fn report(notice: Notice, text: &str) {
    match notice {
        Notice::Info => output::note(DIM, "", text),
        Notice::Warning => output::warning(text),
        Notice::Error => output::error(text),
    }
}
