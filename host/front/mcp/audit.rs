//! A line of JSON for each call and denial. It holds no argument and no result, which may be private.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use tidecell::{Denial, Event, EventKind, Plugin, Status, Time};

pub struct Audit(File);

#[derive(Serialize)]
struct Line<'a> {
    time: Time,
    #[serde(rename = "type")]
    kind: &'a str,
    pid: u32,
    call: &'a str,
    tool: &'a str,
    plugin: Option<&'a str>,
    sha256: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    denial: Option<&'a Denial>,
}

impl Audit {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
            File::options().append(true).create(true).mode(0o600).open(path)
        };
        open().map(Self).with_context(|| format!("cannot open {}; choose another --audit-log", path.display()))
    }

    pub fn record(&self, event: &Event, tool: &str, plugin: Option<&Plugin>) -> std::io::Result<()> {
        let (kind, call, status, denial) = match &event.kind {
            EventKind::CallStarted { call, .. } => ("call.started", call, None, None),
            EventKind::CallDenied { call, denial, .. } => ("call.denied", call, None, Some(denial)),
            EventKind::CallFinished { call, outcome, .. } => ("call.finished", call, Some(outcome.status), None),
            _ => return Ok(()),
        };
        let (sha256, plugin) = (plugin.map(Plugin::sha256), plugin.map(Plugin::name));
        let mut line = serde_json::to_vec(&Line {
            time: event.time,
            kind,
            pid: std::process::id(),
            call,
            tool,
            plugin,
            sha256,
            status,
            denial,
        })?;
        line.push(b'\n');
        // One write, so that replicas can share a file.
        (&self.0).write_all(&line)
    }
}
