//! A connection to a session's process, and starting such a process.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures_util::future::join_all;
use tidecell_core::home::create_private_dir;
use tidecell_runtime::{Home, UsageError};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;

use super::launch::Launch;
use super::protocol::{self, Activity, Reader, Reply, Request, Status, Update};
use super::socket;
use crate::args::SessionArgs;
use crate::setup::Setup;
use crate::worktrees;

/// How long a listing waits for a process that has been suspended.
const STATUS_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("the session's process has ended")]
pub struct Ended;

pub struct Connection {
    reader: Reader,
    writer: OwnedWriteHalf,
    /// What came while a reply was awaited.
    early: VecDeque<Update>,
    /// The replies that nobody waits for.
    unawaited: usize,
}

impl Connection {
    fn new(stream: UnixStream) -> Self {
        let (reader, writer) = protocol::split(stream);
        Self {
            reader,
            writer,
            early: VecDeque::new(),
            unawaited: 0,
        }
    }

    /// `None` unless the session of this whole id is running.
    pub async fn find(home: &Home, session: &str) -> Option<Self> {
        for (_, folder) in socket::all(home).iter().filter(|(id, _)| id == session) {
            if let Some(stream) = socket::connect(folder).await {
                return Some(Self::new(stream));
            }
        }
        None
    }

    /// Makes any worktree that the session needs, and starts its process. Gives remarks for the user
    /// too.
    pub async fn start(
        setup: &Setup,
        mut launch: Launch,
        args: &SessionArgs,
    ) -> Result<(Self, Vec<String>)> {
        let mut setup = Setup {
            args: launch.global,
            ..setup.clone()
        };
        let entered = worktrees::enter(&mut setup, &launch.agent, args)?;
        launch.global = setup.args;
        launch.start.name.clone_from(&args.name);
        launch.start.notes = entered.notes;
        let spawned = Self::spawn(&setup.home, &launch).await;
        if let Some(worktree) = entered.worktree.filter(|_| spawned.is_err()) {
            worktrees::leave(&worktree, None);
        }
        Ok((spawned?, entered.remarks))
    }

    /// Starts a process for a session. With no terminal and no work, that lasts as long as this
    /// connection.
    async fn spawn(home: &Home, launch: &Launch) -> Result<Self> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        create_private_dir(home.state())?;
        let log = home.state().join("sessions.log");
        let log = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(log)?;
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command
            .args(["session", "serve"])
            .stdin(OwnedFd::from(far))
            .stdout(log.try_clone()?)
            .stderr(log);
        // This process could know its home by a relative path.
        if std::env::var_os("TIDECELL_HOME").is_some_and(|root| !root.is_empty()) {
            command.env("TIDECELL_HOME", home.state());
        }
        if launch.folder.is_dir() {
            command.current_dir(&launch.folder);
        }
        command
            .spawn()
            .context("cannot start the session's process. Start Tidecell again")?;
        drop(command);
        near.set_nonblocking(true)?;
        Self::launch(UnixStream::from_std(near)?, launch).await
    }

    /// Gives a new session's process its options, and waits until it is ready.
    pub async fn launch(stream: UnixStream, launch: &Launch) -> Result<Self> {
        let mut connection = Self::new(stream);
        connection
            .writer
            .write_all(&protocol::line(launch)?)
            .await?;
        connection.reply().await?;
        Ok(connection)
    }

    /// It fails with [`Ended`] if the process has.
    pub async fn ask(&mut self, request: Request) -> Result<Reply> {
        self.write(&request).await?;
        self.reply().await
    }

    /// Does not wait for the reply, which comes as an update.
    pub async fn tell(&mut self, request: Request) -> Result<()> {
        self.unawaited += 1;
        self.write(&request).await
    }

    async fn write(&mut self, request: &Request) -> Result<()> {
        let written = self.writer.write_all(&protocol::line(request)?).await;
        written.map_err(|_| Ended.into())
    }

    async fn reply(&mut self) -> Result<Reply> {
        loop {
            let is_awaited = self.unawaited == 0;
            match self.read().await?.ok_or(Ended)? {
                Update::Reply(reply) if is_awaited => return reply.into_result(),
                update => self.early.push_back(update),
            }
        }
    }

    async fn read(&mut self) -> Result<Option<Update>> {
        let Ok(update) = self.reader.next().await.transpose() else {
            bail!("the session runs another version of Tidecell. Stop it, and resume it");
        };
        if matches!(update, Some(Update::Reply(_))) {
            self.unawaited = self.unawaited.saturating_sub(1);
        }
        Ok(update)
    }

    /// An update that has come already.
    pub fn take_early(&mut self) -> Option<Update> {
        self.early.pop_front()
    }

    /// `None` once the connection has ended. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Update>> {
        match self.take_early() {
            Some(update) => Ok(Some(update)),
            None => self.read().await,
        }
    }

    /// Makes a last request, and gives all that comes until the process has let go.
    pub async fn leave(mut self, request: Request) -> Vec<Update> {
        let _ = self.tell(request).await;
        let mut updates = Vec::new();
        while let Ok(Some(update)) = self.next().await {
            updates.push(update);
        }
        updates
    }

    pub async fn status(&mut self) -> Result<Status> {
        match self.ask(Request::Status).await? {
            Reply::Status(status) => Ok(status),
            _ => Err(Ended.into()),
        }
    }
}

impl Reply {
    pub fn into_result(self) -> Result<Self> {
        match self {
            Self::Failed {
                message,
                is_usage: true,
            } => Err(UsageError::new(message).into()),
            Self::Failed { message, .. } => Err(anyhow!(message)),
            reply => Ok(reply),
        }
    }
}

/// Those of the sessions that are running, by id.
pub async fn statuses(home: &Home) -> HashMap<String, Status> {
    let ask = async |(session, folder): (String, std::path::PathBuf)| {
        let mut connection = Connection::new(socket::connect(&folder).await?);
        let status = match tokio::time::timeout(STATUS_PATIENCE, connection.status()).await {
            Ok(status) => status.ok()?,
            Err(_) => Status {
                activity: Activity::Working,
                ..Status::default()
            },
        };
        Some((session, status))
    };
    let all = join_all(socket::all(home).into_iter().map(ask)).await;
    all.into_iter().flatten().collect()
}
