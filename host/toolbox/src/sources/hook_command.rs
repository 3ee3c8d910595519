//! A hook's command as a source of one tool, which has no name in the toolbox.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use serde_json::json;
use tidecell_core::event::text::Utf8Stream;
use tidecell_core::event::{Effect, Outcome, Status, Tool};
use tidecell_sandbox::capability::net::NetAccess;
use tidecell_sandbox::capability::process::{Command, LazyConfiner, ProcessAccess, Update};
use tokio::io::AsyncWriteExt;

use super::source::{ResolvedCall, Source, ToolSource};
use crate::pipeline::context::CallContext;

pub(crate) struct HookCommand {
    pub confiner: LazyConfiner,
    /// What the command reads.
    pub input: String,
}

#[async_trait]
impl ToolSource for HookCommand {
    fn tools(&self) -> Vec<Tool> {
        vec![Tool::new(
            "hook",
            "",
            json!({ "type": "object" }),
            Effect::Acts,
        )]
    }

    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
        let script = call.arguments["command"]
            .as_str()
            .context("it has no command")?;
        let args = vec!["-c".into(), script.into()];
        let command = Command {
            program: "bash".into(),
            args,
            has_input: true,
            merge_stderr: true,
            ..Command::default()
        };
        let net = NetAccess::new(Arc::default(), context.monitor.clone());
        let mut child = ProcessAccess::new(net, self.confiner.clone())
            .spawn(&command)
            .await?;
        if let Some(mut stdin) = child.stdin.take() {
            let input = self.input.clone();
            // It need not read that.
            tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
        }
        let mut decoder = Utf8Stream::default();
        loop {
            match child.next().await {
                Update::Stdout(bytes) | Update::Stderr(bytes) => {
                    context.output(&decoder.push(&bytes))?
                }
                Update::Exit(status) => {
                    context.output(&decoder.finish())?;
                    ensure!(status == 0, "exit status {status}");
                    return Ok(Outcome::new(Status::Ok, Vec::new()));
                }
            }
        }
    }
}

impl Source for HookCommand {}
