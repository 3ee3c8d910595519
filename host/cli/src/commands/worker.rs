//! `tidecell worker`.

use anyhow::Result;
use serde_json::json;
use tidecell_runtime::{Limit, Worker};

use crate::args::{Allow, WorkerArgs};
use crate::exit::Exit;
use crate::output::{self, DIM, Output};
use crate::setup::Setup;
use crate::signals::Signals;

pub async fn run(setup: &Setup, args: WorkerArgs, output: &mut Output) -> Result<Exit> {
    let mut builder = Worker::builder(&setup.home, &setup.config);
    for Allow { plugin, grant } in setup.args.allow.iter().cloned() {
        builder = match plugin {
            Some(plugin) => builder.allow_plugin(plugin, grant),
            None => builder.allow(grant),
        };
    }
    if let Some(seconds) = setup.args.timeout {
        builder = builder.limit(Limit::TimeoutSeconds, seconds);
    }
    if let Some(calls) = args.concurrency {
        builder = builder.concurrency(calls);
    }
    for grant in builder.useless_grants() {
        output::warning(&format!(
            "no call gets {grant}: a plugin that needs that runs on its client's machine"
        ));
    }

    let mut signals = Signals::new()?;
    let worker = builder.connect(&args.nats).await?;
    if output.json {
        output.value(&json!({ "type": "worker.ready", "servers": worker.servers() }))?;
        output.flush()?;
    } else {
        output::note(
            DIM,
            &format!("ready for calls from {}", worker.servers()),
            "",
        );
    }
    let drain = tokio_util::sync::CancellationToken::new();
    // On the thread of the connection, which saves each message two hand-overs.
    let mut serving = tokio::spawn(worker.serve(drain.clone().cancelled_owned(), output::warning));
    tokio::select! {
        _ = signals.next() => drain.cancel(),
        ended = &mut serving => return Ok(ended.map(|()| Exit::Failure)?),
    }
    output::note(
        DIM,
        "finishing the calls that have begun; another signal ends them",
        "",
    );
    tokio::select! {
        _ = signals.next() => Ok(Exit::Interrupted),
        drained = serving => Ok(drained.map(|()| Exit::Success)?),
    }
}
