//! `tidecell rpc`: tools and agents for another program, with lines of JSON on standard input and
//! output. The libraries in `packages/` are its clients.

mod client;
mod install;
mod protocol;
mod run;
mod tools;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tidecell_runtime::{Events, UsageError, VERSION};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use self::client::{Callbacks, Client};
use self::protocol::{Line, Message, Reply, Request, usage};
use self::run::{Controls, RunHandle};
use self::tools::Tools;
use crate::commands::call::BUSY_CALLS;
use crate::commands::lines;
use crate::exit::Exit;
use crate::output::Output;
use crate::setup::Setup;
use crate::signals;

/// Serves until standard input ends, and then stops whatever still runs.
pub async fn serve(setup: Setup, output: &mut Output) -> Result<Exit> {
    let (tools, events) = Tools::new(setup.toolbox()?.build()?);
    let signalled = signals::watch(|| {})?;
    let (outbox, mut unwritten) = mpsc::channel(256);
    let mut server = Server {
        setup,
        tools,
        tasks: HashMap::new(),
        callbacks: Arc::default(),
        outbox,
    };
    let serving = server.serve(events, &mut unwritten, output);
    let served = signalled.run_until_cancelled(serving).await;
    drop(unwritten);
    server.stop().await;
    served.map_or(Ok(Exit::Interrupted), |it| it.map(|()| Exit::Success))
}

struct Server {
    setup: Setup,
    tools: Tools,
    /// The runs and installs, by the id of their request.
    tasks: HashMap<String, Task>,
    callbacks: Arc<Callbacks>,
    outbox: mpsc::Sender<Line>,
}

struct Task {
    handle: tokio::task::JoinHandle<()>,
    cancel: CancellationToken,
    run: Option<RunHandle>,
}

impl Server {
    async fn serve(
        &mut self,
        mut events: Events,
        unwritten: &mut mpsc::Receiver<Line>,
        output: &mut Output,
    ) -> Result<()> {
        let mut requests = lines::json_lines("-".into())?;
        loop {
            let line = tokio::select! {
                request = requests.recv() => match request {
                    Some(request) => self.handle(request),
                    None => return Ok(()),
                },
                Some(event) = events.next() => self.tools.report(event),
                Some(line) = unwritten.recv() => {
                    if let (Some(id), Message::Result { .. } | Message::Error { .. }) =
                        (&line.id, &line.message)
                    {
                        self.tasks.remove(id);
                    }
                    Some(line)
                }
            };
            for message in self.tools.warnings.drain(..) {
                let message = Message::Warning { message };
                output.value(&Line { id: None, message })?;
            }
            if let Some(line) = line {
                output.value(&line)?;
            }
            if requests.is_empty() && events.is_empty() && unwritten.is_empty() {
                output.flush()?;
                // Being woken for each event takes longer than a quick call does.
                if self.tools.open_count() > BUSY_CALLS {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            }
        }
    }

    /// Gives the reply, unless that comes later.
    fn handle(&mut self, line: lines::Line) -> Option<Line> {
        let mut id = line.leading_id;
        let request = line.object.and_then(|mut object| {
            id = object
                .remove("id")
                .and_then(|id| id.as_str().map(String::from));
            Ok(serde_json::from_value(object.into())?)
        });
        let reply = match (&id, request.context("the line cannot be read")) {
            (Some(id), Ok(request)) => self.dispatch(id, request).transpose()?,
            (Some(id), Err(error)) if self.callbacks.is_open(id) => {
                self.callbacks.end(id, Err(error));
                return None;
            }
            (None, Ok(_)) => Err(UsageError::new("give each line an `id`").into()),
            (_, Err(error)) => Err(usage(error)),
        };
        let message = Message::ending(reply);
        Some(Line { id, message })
    }

    fn dispatch(&mut self, id: &str, request: Request) -> Result<Option<Reply>> {
        ensure!(
            matches!(request, Request::Cancel {} | Request::Return { .. })
                || !(self.tools.is_open(id) || self.tasks.contains_key(id)),
            UsageError::new("an open request has this id. Give each its own")
        );
        match request {
            Request::Version {} => return Ok(Some(Reply::Other(VERSION.into()))),
            Request::Tools {} => return Ok(Some(Reply::Tools(self.tools.list()?))),
            Request::Allow { grant } => {
                return self.tools.allow(&grant).map(|()| Some(Reply::Nothing));
            }
            Request::Call {
                tool,
                arguments,
                events,
            } => self.tools.start(id, tool, arguments, events)?,
            Request::Install(request) => self.start_install(id, request),
            Request::Run(request) => self.start_run(id, *request)?,
            Request::Send { run, text } => {
                let run = self.tasks.get(&run).and_then(|task| task.run.as_ref());
                let sent = run.and_then(|run| run.steering.send((text, self.client(id))).ok());
                sent.with_context(run::too_late)?;
            }
            Request::Cancel {} => match self.tasks.get(id) {
                Some(task) => task.cancel.cancel(),
                None => self.tools.calls.cancel(id),
            },
            Request::Return { value, error } => {
                let returned = error.map_or(Ok(value), |error| Err(anyhow!(error)));
                self.callbacks.end(id, returned);
            }
        }
        Ok(None)
    }

    fn start_install(&mut self, id: &str, request: protocol::InstallRequest) {
        let client = self.client(id);
        let cancel = CancellationToken::new();
        let installed = install::install(self.setup.clone(), request, cancel.clone());
        let task = Task {
            handle: tokio::spawn(
                async move { client.tell(Message::ending(installed.await)).await },
            ),
            cancel,
            run: None,
        };
        self.tasks.insert(id.into(), task);
    }

    fn start_run(&mut self, id: &str, request: protocol::RunRequest) -> Result<()> {
        let toolbox = self.tools.current()?.clone();
        let replaced = request.replaces.as_ref().and_then(|id| self.tasks.get(id));
        let earlier = replaced.and_then(|task| {
            let session = task.run.as_ref()?.session.clone();
            task.cancel.cancel();
            Some(session)
        });
        let (controls, handle) = Controls::new(earlier);
        let cancel = controls.cancel.clone();
        let client = self.client(id);
        let run = run::serve(self.setup.clone(), toolbox, request, client, controls);
        let task = Task {
            handle: tokio::spawn(run),
            cancel,
            run: Some(handle),
        };
        self.tasks.insert(id.into(), task);
        Ok(())
    }

    fn client(&self, request: &str) -> Client {
        Client {
            request: request.into(),
            outbox: self.outbox.clone(),
            callbacks: self.callbacks.clone(),
        }
    }

    async fn stop(self) {
        for task in self.tasks.values() {
            task.cancel.cancel();
        }
        self.tools.calls.stop().await;
        for task in self.tasks.into_values() {
            let _ = task.handle.await;
        }
    }
}
