//! The one loop of a run. It feeds the coordinator, carries out its actions, and decides nothing.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::mpsc;

use crate::agent::{Action, Coordinator, Entry, Stimulus};
use crate::event::{
    Effort, EventKind, EventSender, Events, Input, Prefix, ProviderError, Request, Response, Status, Time, text,
};
use crate::provider::{Provider, TextStream};
use crate::session::Log;
use crate::toolbox::{Calls, Toolbox};

pub(super) enum Command {
    Step(Stimulus),
    Configure(Arc<dyn Provider>, Option<Effort>),
}

pub(super) struct Driver {
    pub coordinator: Coordinator,
    pub provider: Arc<dyn Provider>,
    pub needs_prices: bool,
    pub toolbox: Toolbox,
    pub prefix: Arc<Prefix>,
    pub log: Log,
    pub calls: Calls,
    pub events: EventSender,
    /// The request in flight. Dropping it cancels that.
    pub reply: Option<BoxFuture<'static, Result<Response, ProviderError>>>,
}

impl Driver {
    pub async fn run(
        mut self,
        inputs: Vec<Input>,
        mut inbox: mpsc::UnboundedReceiver<Command>,
        mut call_events: Events,
    ) {
        // The other tools are left cold, as a run may never need them and compiling takes memory.
        drop(self.toolbox.warm(&["shell"]));
        let mut inbox_is_open = true;
        let mut next = Some(Stimulus::Begin(inputs));
        let status = loop {
            match next.map(|stimulus| self.step(stimulus)) {
                Some(Ok(ControlFlow::Break(status))) => break status,
                Some(Err(error)) => {
                    self.events.send(EventKind::error(format!("{error:#}")));
                    break Status::Error;
                }
                _ => {}
            }
            let timer = self.coordinator.deadline().map(|deadline| tokio::time::sleep(deadline.since(Time::now())));
            next = tokio::select! {
                command = inbox.recv(), if inbox_is_open => match command {
                    Some(Command::Step(stimulus)) => Some(stimulus),
                    Some(Command::Configure(provider, effort)) => self.configure(provider, effort),
                    None => {
                        inbox_is_open = false;
                        Some(Stimulus::InputsClosed)
                    }
                },
                Some(event) = call_events.next() => relay(event.kind, &self.events),
                Some(reply) = OptionFuture::from(self.reply.as_mut()) => {
                    self.reply = None;
                    Some(Stimulus::Reply(reply))
                }
                Some(()) = OptionFuture::from(timer) => Some(Stimulus::Tick),
            };
        };

        drop(self.reply);
        self.calls.stop().await;
        while !call_events.is_empty() {
            call_events.next().await.into_iter().for_each(|event| self.events.send(event.kind));
        }
        // Whoever sees the last event may resume the session at once.
        drop(self.log);
        let history = self.coordinator.history();
        self.events.send(EventKind::SessionFinished {
            status,
            answer: history.answer.clone(),
            usage: history.usage,
            cost: history.cost(),
        });
    }

    fn configure(&mut self, provider: Arc<dyn Provider>, effort: Option<Effort>) -> Option<Stimulus> {
        let model = provider.model();
        if self.needs_prices && model.prices.is_none() {
            self.events.send(EventKind::error(super::unpriced(&model)));
            return None;
        }
        self.provider = provider;
        self.prefix =
            Arc::new(Prefix { model: model.name.clone(), native_async: model.native_async, ..(*self.prefix).clone() });
        Some(Stimulus::Configure { prefix: self.prefix.clone(), model, effort })
    }

    fn step(&mut self, stimulus: Stimulus) -> Result<ControlFlow<Status>> {
        let time = Time::now();
        for action in self.coordinator.step(time, stimulus) {
            match action {
                Action::Log(record) => self.log.append(&Entry { time, record })?,
                Action::Emit(event) => self.events.send(event),
                Action::Ask { request, turn } => self.ask(request, turn),
                Action::Abandon => self.reply = None,
                Action::Start(calls) => {
                    if !calls.iter().all(|call| self.prefix.only_reads(&call.tool)) {
                        self.log.sync()?;
                    }
                    self.calls.next_response();
                    calls.into_iter().for_each(|call| self.calls.start(call));
                }
                Action::Cancel(call) => self.calls.cancel(&call),
                Action::Finish(status) => return self.log.sync().map(|()| ControlFlow::Break(status)),
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn ask(&mut self, request: Request, turn: Option<u32>) {
        let (provider, events) = (self.provider.clone(), self.events.clone());
        let stream = TextStream::new(move |text| {
            turn.into_iter().for_each(|turn| events.send(EventKind::TextDelta { turn, text: text.into() }));
        });
        self.reply = Some(Box::pin(async move { provider.respond(&request, &stream).await }));
    }
}

/// Passes a call's event on. A result goes by way of the coordinator, which logs it first.
fn relay(event: EventKind, events: &EventSender) -> Option<Stimulus> {
    let stimulus = match event {
        EventKind::CallFinished { call, outcome } => return Some(Stimulus::CallFinished { call, outcome }),
        EventKind::CallExited { call, outcome } => return Some(Stimulus::CallExited { call, outcome }),
        EventKind::CallStarted { ref call, .. } => Some(Stimulus::CallStarted(call.clone())),
        EventKind::CallOutput { ref call, ref text } | EventKind::CallProgress { ref call, message: ref text, .. } => {
            text::last_line(text).map(|line| Stimulus::CallShowed { call: call.clone(), line })
        }
        _ => None,
    };
    events.send(event);
    stimulus
}
