//! The process of a session that has a terminal, or may get one. It works on when its terminals
//! have gone, and ends once it is idle.

use std::ops::ControlFlow;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use tidecell_runtime::{Agent, Event, EventKind, InputKind};
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use super::controls;
use super::hub::{ClientEvent, ClientId, Hub};
use super::launch::Launch;
use super::notify::{self, News};
use super::protocol::{self, Activity, Reply, Request};
use super::runner::Runner;
use crate::args::GlobalArgs;
use crate::exit::Exit;
use crate::setup::Setup;
use crate::{formatting, signals, verbose};

/// Serves the client whose socket is standard input, and all that come later.
pub async fn serve_starter() -> Result<Exit> {
    let stream = std::io::stdin().as_fd().try_clone_to_owned()?;
    let stream = std::os::unix::net::UnixStream::from(stream);
    stream
        .peer_addr()
        .context("Tidecell runs this command itself. See `tidecell run --detach`")?;
    stream.set_nonblocking(true)?;
    // No signal of the terminal's reaches it now.
    rustix::process::setsid()?;
    let signalled = signals::watch(|| {})?;
    let set_up = |args: &GlobalArgs| {
        let setup = Setup::new(args)?;
        if args.verbose {
            verbose::to_file(&setup.home)?;
        }
        Ok(setup)
    };
    serve(UnixStream::from_std(stream)?, set_up, signalled).await?;
    Ok(Exit::Success)
}

pub async fn serve(
    starter: UnixStream,
    set_up: impl FnOnce(&GlobalArgs) -> Result<Setup>,
    signalled: CancellationToken,
) -> Result<()> {
    let (mut reader, writer) = protocol::split(starter);
    let launch: Launch = reader.next().await.context("no options came")??;
    let (hub, mut clients) = Hub::new();
    let starter = hub.add(reader, writer);
    let runner = async { Runner::new(set_up(&launch.global)?, launch, hub.clone()).await };
    let mut server = match runner.await {
        Ok(runner) => Server::new(runner, starter),
        Err(error) => {
            hub.reply(starter, Err(error));
            hub.close().await;
            return Ok(());
        }
    };
    hub.reply(starter, Ok(Reply::Done));

    let how = loop {
        let allowance = server.runner.allowance.clone();
        let step = tokio::select! {
            biased;
            () = signalled.cancelled() => ControlFlow::Break(Ending::Stopped),
            Some(event) = clients.recv() => server.take_client_event(event).await,
            () = allowance.paused(), if hub.status().pause.is_none() => ControlFlow::Continue(()),
            event = server.runner.next_event() => server.take_run_event(event).await,
        };
        if let ControlFlow::Break(how) = step {
            break how;
        }
        server.attend_to_absence();
        if server.is_done(None) {
            break Ending::Done;
        }
    };
    server.end(how).await;
    Ok(())
}

#[derive(PartialEq)]
enum Ending {
    Done,
    Stopped,
}

struct Server {
    runner: Runner,
    hub: Hub,
    /// The client that has started the process, which may be yet to give it work.
    starter: ClientId,
    /// How the latest work has ended.
    result: News,
    /// What `notify` was last told.
    notified: Option<News>,
    has_worked_alone: bool,
    /// Whether the user has stopped the latest work, and may yet take back what is queued.
    is_halted: bool,
}

impl Server {
    fn new(runner: Runner, starter: ClientId) -> Self {
        Self {
            hub: runner.hub.clone(),
            runner,
            starter,
            result: News::Done(String::new()),
            notified: None,
            has_worked_alone: false,
            is_halted: false,
        }
    }

    /// Whether nothing is left to do, once the client `but` has gone.
    fn is_done(&self, but: Option<ClientId>) -> bool {
        let has_starter = Some(self.starter) != but && self.hub.is_connected(self.starter);
        let status = self.hub.status();
        // Without a session there is no socket, and so no way back to its questions.
        let is_busy = status.activity.is_busy() && status.session.is_some();
        !is_busy && !has_starter && !self.hub.has_terminal(but)
    }

    async fn take_run_event(&mut self, event: Option<Event>) -> ControlFlow<Ending> {
        let Some(event) = event else {
            return ControlFlow::Break(Ending::Done);
        };
        match event.kind {
            EventKind::InputAccepted { text: Some(_), .. } if self.is_halted => {
                self.is_halted = false;
                self.runner.drop_queued();
            }
            EventKind::TurnFinished { text, .. } => self.result = News::Done(text),
            EventKind::Error { message, .. } => self.result = News::Failed(message),
            EventKind::SessionIdle { .. } if self.runner.is_touring => {
                let _ = self.runner.end_tour().await;
            }
            EventKind::SessionIdle { .. } if self.is_halted => {}
            EventKind::SessionIdle { .. } if matches!(self.result, News::Failed(_)) => {
                self.runner.drop_queued()
            }
            EventKind::SessionIdle { .. } => {
                if let Err(error) = self.runner.send_queued().await {
                    self.hub.notice(format!("{error:#}"));
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    async fn take_client_event(&mut self, event: ClientEvent) -> ControlFlow<Ending> {
        let allowance = self.runner.allowance.clone();
        let unattended = Some(self.runner.setup.config.max_unattended_cost());
        let is_alone = !self.hub.has_terminal(None);
        let (client, request) = match event {
            ClientEvent::Request(client, request) => (client, request),
            ClientEvent::TerminalLost if is_alone && !allowance.is_limited() => {
                allowance.set(unattended);
                return ControlFlow::Continue(());
            }
            _ => return ControlFlow::Continue(()),
        };
        // Only the user's word lifts the limit, or with no terminal gives as much again.
        let is_word = match &request {
            Request::Input(input) => matches!(
                input.kind,
                InputKind::Message { .. } | InputKind::Halt | InputKind::Interrupt
            ),
            request => matches!(request, Request::GoOn),
        };
        if let Request::Input(input) = &request {
            self.is_halted |= matches!(input.kind, InputKind::Halt | InputKind::Interrupt);
        }
        match request {
            Request::Stop => return ControlFlow::Break(Ending::Stopped),
            Request::Quit if self.hub.status().activity.is_busy() => {
                return ControlFlow::Break(Ending::Stopped);
            }
            // The client waits for the end of its connection, and can then resume the session.
            Request::Quit | Request::Detach if self.is_done(Some(client)) => {
                return ControlFlow::Break(Ending::Done);
            }
            Request::Quit | Request::Detach => self.hub.dismiss(client),
            Request::GoOn => self.hub.reply(client, Ok(Reply::Done)),
            request => {
                let reply = controls::carry_out(&mut self.runner, request).await;
                self.hub.reply(client, reply);
            }
        }
        if is_word && allowance.is_limited() {
            allowance.set(unattended.filter(|_| is_alone));
        }
        ControlFlow::Continue(())
    }

    /// Shows a pause in the status, and tells a user who is away that they are needed.
    fn attend_to_absence(&mut self) {
        let setup = &self.runner.setup;
        let pause = self.runner.allowance.is_paused().then(|| {
            let spent = formatting::cost(Some(setup.config.max_unattended_cost()));
            format!("It has spent {spent} since it lost its terminal, and is paused.")
        });
        self.hub
            .change_status(|status| status.pause.clone_from(&pause));

        let status = self.hub.status();
        let is_alone = !self.hub.has_terminal(None);
        self.has_worked_alone = is_alone && (self.has_worked_alone || status.activity.is_busy());
        let mut news = None;
        if is_alone && status.activity == Activity::Asking {
            let question = self.hub.first_question();
            news = pause
                .map(News::Asking)
                .or_else(|| News::of_question(&question?));
        }
        if news != self.notified
            && let Some((session, news)) = status.session.zip(news.as_ref())
        {
            notify::send(setup, &session, news);
        }
        self.notified = news;
    }

    async fn end(mut self, how: Ending) {
        let stop = if how == Ending::Done {
            Agent::close
        } else {
            Agent::abort
        };
        self.runner.stop(stop).await;
        let session = self.hub.status().session;
        if let Some(worktree) = self.runner.worktree.take() {
            let name = session.clone();
            let left = move || crate::worktrees::leave(&worktree, name.as_deref());
            if let Ok(Some(note)) = tokio::task::spawn_blocking(left).await {
                self.hub.notice(note);
            }
        }
        self.hub.close().await;
        if let Some(session) = session.filter(|_| self.has_worked_alone && how == Ending::Done) {
            notify::send(&self.runner.setup, &session, &self.result);
        }
    }
}
