//! The tools on offer, kept in step with the plugin store, and each call's way back to its request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use tidecell_core::sync::lock;
use tidecell_runtime::{Call, CallOptions, Calls, Event, EventKind, Events, Plugin, Toolbox};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::audit::{Audit, AuditEvent, AuditedCall};
use crate::notice::{Notice, Report};

const POLL: Duration = Duration::from_millis(500);
/// Progress that a slow client has not taken yet. More is dropped.
const MAX_PENDING_PROGRESS: usize = 64;

pub struct ServedTools {
    toolbox: Mutex<Toolbox>,
    calls: Calls,
    audit: Audit,
    report: Report,
    routes: Mutex<Routes>,
    /// The calls whose end is not in the audit log yet. It is closed when the server stops.
    unended: TaskTracker,
}

#[derive(Default)]
struct Routes {
    by_call: HashMap<String, Route>,
    started: u64,
}

struct Route {
    audited: AuditedCall,
    request: mpsc::Sender<Event>,
    _unended: TaskTrackerToken,
}

impl ServedTools {
    pub fn new(toolbox: Toolbox, audit: Audit, report: Report) -> Arc<Self> {
        for warning in toolbox.warnings() {
            report(Notice::Warning, warning);
        }
        let (calls, events) = toolbox.calls(CallOptions::for_programs().start_inline(true));
        let toolbox = Mutex::new(toolbox);
        let routes = Mutex::default();
        let unended = TaskTracker::new();
        let tools = Arc::new(Self {
            toolbox,
            calls,
            audit,
            report,
            routes,
            unended,
        });
        tokio::spawn(tools.clone().route(events));
        tools
    }

    /// The tools as they are now, which later calls use too.
    pub fn toolbox(&self) -> Result<Toolbox> {
        let mut toolbox = lock(&self.toolbox);
        // If this fails, the old tools are not used either: they may hold a grant that has been
        // revoked.
        if toolbox.is_stale() {
            *toolbox = tokio::task::block_in_place(|| toolbox.reload())?;
            for warning in toolbox.warnings() {
                (self.report)(Notice::Warning, warning);
            }
            self.calls.use_tools(&toolbox);
        }
        Ok(toolbox.clone())
    }

    /// Waits until the store has changed.
    pub async fn changed(&self) {
        let mut seen = self.toolbox();
        while !seen.as_ref().is_ok_and(Toolbox::is_stale) {
            tokio::time::sleep(POLL).await;
            seen = seen.or_else(|_| self.toolbox());
        }
        // An install takes a few steps.
        tokio::time::sleep(POLL / 5).await;
    }

    /// Starts a call once that is in the audit log. Gives its id, and then its progress and its
    /// result.
    pub fn start(
        &self,
        tool: &str,
        plugin: &Plugin,
        arguments: String,
    ) -> Result<(String, mpsc::Receiver<Event>)> {
        let mut routes = lock(&self.routes);
        ensure!(!self.unended.is_closed(), "the server is stopping");
        routes.started += 1;
        let id = routes.started.to_string();
        let audited = AuditedCall::new(id.clone(), tool, plugin);
        self.audit.record(&audited, AuditEvent::Started)?;
        // With room for the result.
        let (request, events) = mpsc::channel(MAX_PENDING_PROGRESS + 1);
        routes.by_call.insert(
            id.clone(),
            Route {
                audited,
                request,
                _unended: self.unended.token(),
            },
        );
        self.calls.next_response();
        self.calls.start(Call::new(&id, tool, arguments));
        Ok((id, events))
    }

    pub fn cancel(&self, call: &str) {
        self.calls.cancel(call);
    }

    /// Cancels the open calls, and waits until their ends are logged.
    pub async fn stop(&self) {
        {
            let routes = lock(&self.routes);
            self.unended.close();
            for call in routes.by_call.keys() {
                self.cancel(call);
            }
        }
        self.unended.wait().await;
    }

    /// Passes each event to its request. Calls are audited here, as a request may be gone before
    /// its call ends. Such a request wants no more events, so a failed send is ignored.
    async fn route(self: Arc<Self>, mut events: Events) {
        let mut nested = HashMap::new();
        while let Some(event) = events.next().await {
            if event.parent.is_some() {
                self.audit_nested(&event, &mut nested);
                continue;
            }
            let by_call = &mut lock(&self.routes).by_call;
            match &event.kind {
                EventKind::CallProgress { call, .. } | EventKind::CallOutput { call, .. } => {
                    if let Some(route) = by_call
                        .get(call)
                        .filter(|route| route.request.capacity() > 1)
                    {
                        let _ = route.request.try_send(event);
                    }
                }
                EventKind::CallDenied { call, denial, .. }
                    if let Some(route) = by_call.get(call) =>
                {
                    self.record(&route.audited, AuditEvent::Denied { denial });
                }
                EventKind::CallFinished { call, outcome, .. } => {
                    if let Some(route) = by_call.remove(call) {
                        self.record(
                            &route.audited,
                            AuditEvent::Finished {
                                status: outcome.status,
                            },
                        );
                        let _ = route.request.try_send(event);
                    }
                }
                EventKind::Warning { message, .. } => (self.report)(Notice::Warning, message),
                _ => {}
            }
        }
    }

    /// `running` has the nested calls of plugins, by id.
    fn audit_nested(&self, event: &Event, running: &mut HashMap<String, AuditedCall>) {
        match &event.kind {
            EventKind::CallStarted { call, tool, .. } => {
                let audited = lock(&self.toolbox)
                    .plugin_of(tool)
                    .map(|plugin| AuditedCall::new(call.clone(), tool, plugin));
                if let Some(mut audited) = audited {
                    audited.root_call = event.ancestry.root().unwrap_or(call).into();
                    self.record(&audited, AuditEvent::Started);
                    running.insert(call.clone(), audited);
                }
            }
            EventKind::CallDenied { call, denial, .. } if let Some(audited) = running.get(call) => {
                self.record(audited, AuditEvent::Denied { denial });
            }
            EventKind::CallFinished { call, outcome, .. }
                if let Some(audited) = running.remove(call) =>
            {
                self.record(
                    &audited,
                    AuditEvent::Finished {
                        status: outcome.status,
                    },
                );
            }
            _ => {}
        }
    }

    fn record(&self, audited: &AuditedCall, event: AuditEvent) {
        if let Err(error) = self.audit.record(audited, event) {
            (self.report)(Notice::Error, &format!("{error:#}"));
            self.cancel(&audited.root_call);
        }
    }
}
