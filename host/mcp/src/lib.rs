//! Serves a toolbox's plugins to other agents, by the Model Context Protocol on stdio or HTTP.

mod audit;
mod http;
mod notice;
mod served;
mod server;
mod stdio;

use std::path::PathBuf;

use anyhow::Result;
use audit::Audit;
use futures_util::future::BoxFuture;
pub use notice::{Notice, Report};
use served::ServedTools;
use server::Server;
use tidecell_runtime::Toolbox;
use tokio_util::sync::CancellationToken;

pub struct Options {
    /// Gets a line for each call and denial.
    pub audit_log: PathBuf,
    /// A `PORT` or a `HOST:PORT`. Without one, it serves on stdio.
    pub http_address: Option<String>,
    /// The web pages that may send requests.
    pub allowed_origins: Vec<String>,
    pub report: Report,
}

/// Serves until the client leaves or `stop` is cancelled, and then stops the calls that are left.
///
/// The future is boxed so that it is compiled in this crate, which is optimised for speed.
pub fn serve(
    toolbox: Toolbox,
    options: Options,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<()>> {
    Box::pin(async move {
        let audit = Audit::open(&options.audit_log)?;
        let tools = ServedTools::new(toolbox, audit, options.report);
        let server = Server {
            tools: tools.clone(),
        };
        // On the thread of the tasks that it spawns, which saves each message two hand-overs.
        let serving = match options.http_address {
            Some(address) => tokio::spawn(http::serve(
                server,
                address,
                options.allowed_origins,
                options.report,
            )),
            None => tokio::spawn(stdio::serve(server)),
        };
        let served = stop.run_until_cancelled(serving).await;
        tools.stop().await;
        match served {
            Some(served) => served?,
            None => Ok(()),
        }
    })
}
