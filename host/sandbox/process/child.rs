//! The host's end of a supervised command.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use super::Launch;
use crate::sandbox::contract::process::{Command, Update};
use crate::sandbox::helper;

/// The size of a pipe's buffer.
const READ_BYTES: usize = 64 << 10;

/// A running command. It is `pub` only because the generated bindings must name it.
pub struct Child {
    /// When this closes, for whatever reason, the supervisor kills everything.
    pub(super) lifeline: UnixStream,
    /// Tasks that serve the command, and end with it.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub(super) services: JoinSet<()>,
    stdout: Option<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
    exit: oneshot::Receiver<i32>,
    status: Option<i32>,
}

impl Child {
    pub(super) async fn spawn(
        launch: &Launch,
        command: &Command,
        running: &TaskTracker,
        room: Option<OwnedSemaphorePermit>,
    ) -> Result<Self> {
        let (lifeline, far_end) = UnixStream::pair()?;
        let far_end = far_end.into_std()?;
        far_end.set_nonblocking(false)?;
        let (stdout, out) = std::io::pipe()?;
        let (stderr, err) = match command.merge_stderr {
            true => (None, out.try_clone()?),
            false => std::io::pipe().map(|(reader, writer)| (Some(reader), writer))?,
        };
        let mut supervisor = helper::command("supervise")?
            .stdin(OwnedFd::from(far_end))
            .stdout(out)
            .stderr(err)
            .spawn()
            .context("cannot start a process")?;
        let (report, exit) = oneshot::channel();
        running.spawn(async move {
            let status = supervisor.wait().await.ok();
            drop(room);
            let _ = report.send(
                status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))).unwrap_or(1),
            );
        });

        let receiver = |reader: std::io::PipeReader| pipe::Receiver::from_owned_fd(reader.into());
        let (stdout, stderr) = (Some(receiver(stdout)?), stderr.map(receiver).transpose()?);
        let mut child = Self { lifeline, services: JoinSet::new(), stdout, stderr, exit, status: None };
        let request = [&serde_json::to_vec(launch)?[..], b"\n", &command.stdin].concat();
        child.lifeline.write_all(&request).await.context("the command's supervisor stopped early")?;
        Ok(child)
    }

    /// It is safe to cancel.
    pub(super) async fn next(&mut self) -> Update {
        loop {
            if let Some(status) = self.status {
                // A process elsewhere may still hold the pipe, so only what is in it already counts.
                let rest =
                    drain(&mut self.stdout).map(Update::Stdout).or_else(|| drain(&mut self.stderr).map(Update::Stderr));
                return rest.unwrap_or(Update::Exit(status));
            }
            tokio::select! {
                Some(bytes) = read(&mut self.stdout) => return Update::Stdout(bytes),
                Some(bytes) = read(&mut self.stderr) => return Update::Stderr(bytes),
                status = &mut self.exit => self.status = Some(status.unwrap_or(1)),
            }
        }
    }
}

async fn read(pipe: &mut Option<pipe::Receiver>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(READ_BYTES);
    if !matches!(pipe.as_mut()?.read_buf(&mut bytes).await, Ok(1..)) {
        *pipe = None;
    }
    Some(bytes).filter(|bytes| !bytes.is_empty())
}

fn drain(pipe: &mut Option<pipe::Receiver>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(READ_BYTES);
    if !matches!(rustix::io::read(pipe.as_ref()?, rustix::buffer::spare_capacity(&mut bytes)), Ok(1..)) {
        *pipe = None;
    }
    Some(bytes).filter(|bytes| !bytes.is_empty())
}
