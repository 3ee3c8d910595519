//! `tidecell:tool/process`.

use std::time::Duration;

use tokio::io::AsyncWriteExt;
use wasmtime::component::Resource;

use crate::capability::process::{Child, Command, Update};
use crate::wasm::bindings::process as wit;
use crate::wasm::state::GuestState;

type Spawned = wasmtime::Result<Result<Resource<Child>, String>>;

impl GuestState {
    /// `outside` is the reason to run it unconfined.
    async fn start_command(&mut self, command: wit::Command, outside: Option<String>) -> Spawned {
        let wit::Command {
            program,
            args,
            env,
            stdin,
            merge_stderr,
        } = command;
        let command = Command {
            program,
            args,
            env,
            folder: None,
            has_input: !stdin.is_empty(),
            merge_stderr,
        };
        let spawned = match outside {
            Some(reason) => self.processes.spawn_outside(&command, &reason).await,
            None => self.processes.spawn(&command).await,
        };
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => return Ok(Err(format!("{error:#}"))),
        };
        if let Some(mut pipe) = child.stdin.take() {
            // A command need not read its input.
            child
                .services
                .spawn(async move { drop(pipe.write_all(&stdin).await) });
        }
        Ok(Ok(self.table.push(child)?))
    }
}

impl wit::Host for GuestState {
    async fn spawn(&mut self, command: wit::Command) -> Spawned {
        self.start_command(command, None).await
    }

    async fn spawn_outside(&mut self, command: wit::Command, reason: String) -> Spawned {
        self.start_command(command, Some(reason)).await
    }
}

impl wit::HostChild for GuestState {
    async fn next(
        &mut self,
        child: Resource<Child>,
        wait_ms: Option<u32>,
    ) -> wasmtime::Result<Option<wit::Update>> {
        // A build or a server may be waited for all day.
        let _pause = self.ticking.pause();
        let next = self.table.get_mut(&child)?.next();
        let update = match wait_ms {
            Some(ms) => tokio::time::timeout(Duration::from_millis(ms.into()), next)
                .await
                .ok(),
            None => Some(next.await),
        };
        Ok(update.map(|update| match update {
            Update::Stdout(bytes) => wit::Update::Stdout(bytes),
            Update::Stderr(bytes) => wit::Update::Stderr(bytes),
            Update::Exit(status) => wit::Update::Exit(status),
        }))
    }

    fn drop(&mut self, child: Resource<Child>) -> wasmtime::Result<()> {
        self.table.delete(child)?;
        Ok(())
    }
}
