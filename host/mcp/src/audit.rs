//! A line of JSON for each call and denial. It holds no argument and no result, which may be
//! private.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use tidecell_core::line_file::LineFile;
use tidecell_runtime::{Denial, Plugin, Status, Time};

pub struct Audit(LineFile);

/// What every line about one call says.
#[derive(Serialize)]
pub struct AuditedCall {
    pub call: String,
    /// The client's own call, which is another one if this is nested.
    #[serde(skip)]
    pub root_call: String,
    tool: String,
    plugin: String,
    sha256: String,
}

#[derive(Serialize)]
#[serde(tag = "type")]
pub enum AuditEvent<'a> {
    #[serde(rename = "call.started")]
    Started,
    #[serde(rename = "call.denied")]
    Denied { denial: &'a Denial },
    #[serde(rename = "call.finished")]
    Finished { status: Status },
}

#[derive(Serialize)]
struct Line<'a> {
    time: Time,
    #[serde(flatten)]
    event: AuditEvent<'a>,
    pid: u32,
    #[serde(flatten)]
    call: &'a AuditedCall,
}

impl AuditedCall {
    pub fn new(call: String, tool: &str, plugin: &Plugin) -> Self {
        Self {
            root_call: call.clone(),
            call,
            tool: tool.into(),
            plugin: plugin.name().into(),
            sha256: plugin.sha256().into(),
        }
    }
}

impl Audit {
    pub fn open(path: &Path) -> Result<Self> {
        let file = LineFile::open(path);
        file.map(Self)
            .with_context(|| format!("cannot open {}; choose another --audit-log", path.display()))
    }

    pub fn record(&self, call: &AuditedCall, event: AuditEvent) -> Result<()> {
        let line = serde_json::to_string(&Line {
            time: Time::now(),
            event,
            pid: std::process::id(),
            call,
        })?;
        self.0
            .append(&line)
            .context("the audit log cannot be written")
    }
}
