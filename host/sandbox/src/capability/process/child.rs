//! The host's end of a supervised command.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use anyhow::{Context, Result};
use serde::Serialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf, pipe};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::command::{Command, Launch, Update};
use super::fd_passing;
use super::hints::Hints;
use super::lifeline::Report;
use crate::capability::helper;

/// The size of a pipe's buffer.
const READ_BYTES: usize = 64 << 10;

/// A running command. It is `pub` only because the generated bindings must name it.
pub struct Child {
    /// Tasks that serve the command, and end with it.
    pub(crate) services: JoinSet<()>,
    /// Its standard input, if it has any. Dropping this ends that.
    pub stdin: Option<pipe::Sender>,
    pub hints: Option<Hints>,
    stdout: Option<pipe::Receiver>,
    stderr: Option<pipe::Receiver>,
    /// What its terminal shows of the typing.
    echo: Option<pipe::Receiver>,
    exit: oneshot::Receiver<i32>,
    status: Option<i32>,
    leaves_running: bool,
    _abandon: DropGuard,
}

/// The process between the host and a command. When its lifeline closes, for whatever reason, it
/// kills everything.
pub(super) struct Supervisor {
    process: tokio::process::Child,
    request: String,
    reports: Lines<BufReader<OwnedReadHalf>>,
    pub lifeline: OwnedWriteHalf,
    /// Cancelled when the [`Child`] is dropped.
    pub abandoned: CancellationToken,
    /// Takes the status, once all is over.
    pub exit: oneshot::Sender<i32>,
}

impl Child {
    /// Starts the supervisor, which then waits for [`Supervisor::instruct`] and
    /// [`Supervisor::begin`].
    pub(super) fn spawn(
        command: &Command,
        leaves_running: bool,
        terminal: Option<&(File, OwnedFd)>,
    ) -> Result<(Self, Supervisor)> {
        let (lifeline, far_end) = std::os::unix::net::UnixStream::pair()?;
        let stdin = if command.has_input {
            let (reader, writer) = std::io::pipe()?;
            fd_passing::send(&lifeline, &[reader.as_fd()])?;
            Some(pipe::Sender::from_owned_fd(writer.into())?)
        } else {
            fd_passing::send(&lifeline, terminal.map(|(_, far)| far.as_fd()).as_slice())?;
            None
        };
        let (stdout, out) = std::io::pipe()?;
        let (stderr, err) = if command.merge_stderr {
            (None, out.try_clone()?)
        } else {
            let (reader, writer) = std::io::pipe()?;
            (Some(reader), writer)
        };
        let process = helper::command(helper::Job::Supervise)?
            .stdin(OwnedFd::from(far_end))
            .stdout(out)
            .stderr(err)
            .spawn()
            .context("cannot start a process")?;

        lifeline.set_nonblocking(true)?;
        let (reports, lifeline) = UnixStream::from_std(lifeline)?.into_split();
        let (report_exit, exit) = oneshot::channel();
        let abandoned = CancellationToken::new();
        let receiver = |reader: std::io::PipeReader| pipe::Receiver::from_owned_fd(reader.into());
        let child = Self {
            services: JoinSet::new(),
            stdin,
            hints: None,
            stdout: Some(receiver(stdout)?),
            stderr: stderr.map(receiver).transpose()?,
            echo: terminal
                .map(|(host_end, _)| pipe::Receiver::from_file_unchecked(host_end.try_clone()?))
                .transpose()?,
            exit,
            status: None,
            leaves_running,
            _abandon: abandoned.clone().drop_guard(),
        };
        let reports = BufReader::new(reports).lines();
        Ok((
            child,
            Supervisor {
                process,
                request: String::new(),
                reports,
                lifeline,
                abandoned,
                exit: report_exit,
            },
        ))
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Update {
        let update = self.read().await;
        match &update {
            Update::Stdout(bytes) | Update::Stderr(bytes) => {
                if let Some(hints) = &mut self.hints {
                    hints.read(bytes);
                }
            }
            Update::Exit(status) => {
                if let Some(hints) = self.hints.take() {
                    hints.explain(*status);
                }
            }
        }
        update
    }

    async fn read(&mut self) -> Update {
        loop {
            if let Some(status) = self.status {
                // A process elsewhere may still hold the pipe, so only what is in it already
                // counts.
                let rest = drain(&mut self.echo)
                    .or_else(|| drain(&mut self.stdout))
                    .map(Update::Stdout)
                    .or_else(|| drain(&mut self.stderr).map(Update::Stderr));
                return rest.unwrap_or(Update::Exit(status));
            }
            // The echo of a typed answer comes before the output that it causes.
            if let Some(typed) = drain(&mut self.echo) {
                return Update::Stdout(typed);
            }
            tokio::select! {
                Some(bytes) = read(&mut self.echo) => return Update::Stdout(bytes),
                Some(bytes) = read(&mut self.stdout) => return Update::Stdout(bytes),
                Some(bytes) = read(&mut self.stderr) => return Update::Stderr(bytes),
                status = &mut self.exit => self.status = Some(status.unwrap_or(1)),
            }
        }
    }
}

impl Drop for Child {
    /// What is left running would die at its next line of output, if nothing read that.
    fn drop(&mut self) {
        if !self.leaves_running || tokio::runtime::Handle::try_current().is_err() {
            return;
        }
        let pipes = [self.stdout.take(), self.stderr.take()];
        for pipe in pipes.into_iter().flatten() {
            discard_output(pipe);
        }
    }
}

/// Starts a process that reads the pipe to its end, and that can outlive the host.
fn discard_output(pipe: pipe::Receiver) {
    let Ok(pipe) = pipe.into_blocking_fd() else {
        return;
    };
    let _ = tokio::process::Command::new("/bin/sh")
        .args(["-c", "exec cat"])
        .env("PATH", tidecell_core::programs::trusted_path())
        .current_dir("/")
        .process_group(0)
        .stdin(pipe)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}

impl Supervisor {
    pub fn instruct(
        &mut self,
        launch: &Launch,
        profile: Option<impl Serialize>,
        announcements: Option<OwnedFd>,
    ) -> Result<()> {
        self.request = serde_json::to_string(&(launch, profile))? + "\n";
        let socket = announcements.as_ref().map(AsFd::as_fd);
        fd_passing::send(self.lifeline.as_ref(), socket.as_slice())?;
        Ok(())
    }

    /// If this fails, the supervisor has stopped, and its output says why.
    pub async fn begin(&mut self) {
        let _ = self
            .lifeline
            .write_all(std::mem::take(&mut self.request).as_bytes())
            .await;
    }

    /// `None` once the supervisor has ended. It is safe to cancel.
    pub async fn next_report(&mut self) -> Option<Report> {
        let line = self.reports.next_line().await.ok()??;
        serde_json::from_str(&line).ok()
    }

    pub async fn skip_reports(&mut self) {
        let _ = tokio::io::copy(self.reports.get_mut(), &mut tokio::io::sink()).await;
    }

    /// Has the command killed if it still runs, and gives its status.
    pub async fn wait(&mut self) -> i32 {
        let _ = self.lifeline.shutdown().await;
        let status = self.process.wait().await.ok();
        status
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)))
            .unwrap_or(1)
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
    let read = rustix::io::read(pipe.as_ref()?, rustix::buffer::spare_capacity(&mut bytes));
    if !matches!(read, Ok(1..) | Err(rustix::io::Errno::AGAIN)) {
        *pipe = None;
    }
    Some(bytes).filter(|bytes| !bytes.is_empty())
}
