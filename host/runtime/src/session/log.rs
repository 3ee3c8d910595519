//! The append-only log: a header line, and then one JSON record a line.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecell_agent::{Entry, Record};
use tidecell_core::event::Time;
use tidecell_core::event::text::one_line;
use tidecell_core::home::{create_private_dir, write_atomically};

pub(super) const LOG_FILE: &str = "log.jsonl";
const FORMAT: u64 = 1;
/// A child shares the lock until it has started its program, so the lock can briefly outlive a run
/// that has ended.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Header {
    pub format: u64,
    /// The version of Tidecell that started the session.
    pub version: String,
    pub time: Time,
    pub workspace: PathBuf,
    /// If the workspace is in a worktree, its counterpart in the user's project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<PathBuf>,
    pub forked_from: Option<String>,
    #[serde(default)]
    pub had_base_url: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentSession>,
}

/// Where a subagent's session comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ParentSession {
    pub session: String,
    pub call: String,
    /// The subagent's own, from 1.
    pub depth: u32,
}

impl Header {
    pub fn new(workspace: &Path, had_base_url: bool) -> Self {
        Self {
            format: FORMAT,
            version: tidecell_core::VERSION.into(),
            time: Time::now(),
            workspace: workspace.into(),
            copy_of: None,
            forked_from: None,
            had_base_url,
            parent: None,
        }
    }
}

pub(super) fn output_folder(session: &Path) -> PathBuf {
    session.join("output")
}

/// Reads the records in order. A last line without its newline was torn by a crash, and is left
/// out.
pub(super) struct Reader {
    pub header: Header,
    path: PathBuf,
    file: BufReader<File>,
    line: Vec<u8>,
    line_number: u64,
    /// Where the last whole line ends.
    end: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut file = BufReader::with_capacity(64 << 10, file);
        let mut line = Vec::new();
        let end = file.read_until(b'\n', &mut line)? as u64;
        let header: Value = serde_json::from_slice(&line).with_context(|| damaged(path, 1))?;
        let format = header["format"]
            .as_u64()
            .with_context(|| damaged(path, 1))?;
        ensure!(
            format <= FORMAT,
            "{} has format {format}, from a newer Tidecell; this one reads format {FORMAT}. \
             Upgrade to open it",
            path.display()
        );
        let header = serde_json::from_value(header).with_context(|| damaged(path, 1))?;
        Ok(Self {
            header,
            path: path.into(),
            file,
            line,
            line_number: 1,
            end,
        })
    }

    /// The rest of the log as it is written, with the records that this version skips.
    pub fn copy_records(&mut self) -> Result<Vec<u8>> {
        let mut copy = Vec::new();
        while self.read_line()? {
            self.parse_line()?;
            copy.extend(&self.line);
        }
        Ok(copy)
    }

    /// Says whether there was a whole line.
    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.line_number += 1;
        self.file
            .read_until(b'\n', &mut self.line)
            .with_context(|| format!("cannot read {}", self.path.display()))?;
        let is_whole = self.line.ends_with(b"\n");
        if is_whole {
            self.end += self.line.len() as u64;
        }
        Ok(is_whole)
    }

    /// `None` for a line that may be skipped.
    fn parse_line(&self) -> Result<Option<Entry>> {
        if self.line.trim_ascii().is_empty() {
            return Ok(None);
        }
        let error = match serde_json::from_slice(&self.line) {
            Ok(entry) => return Ok(Some(entry)),
            Err(error) => error,
        };
        let line: Value = serde_json::from_slice(&self.line).unwrap_or_default();
        let kind = line["record"]
            .as_str()
            .or_else(|| Some(line["record"].as_object()?.keys().next()?));
        let Some(kind) = kind.filter(|kind| !Record::KINDS.contains(kind)) else {
            return Err(error).with_context(|| damaged(&self.path, self.line_number));
        };
        ensure!(
            line["required"] != true,
            "{} needs a newer Tidecell, for the `{}` record at line {}. Upgrade to open it",
            self.path.display(),
            one_line(kind, 60),
            self.line_number
        );
        Ok(None)
    }
}

fn damaged(path: &Path, line: u64) -> String {
    format!(
        "{} is damaged at line {line}, and was left as it is. Repair that line, or upgrade if a \
         newer Tidecell wrote it",
        path.display()
    )
}

impl Iterator for Reader {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        loop {
            let entry = match self.read_line() {
                Ok(true) => self.parse_line().transpose(),
                Ok(false) => return None,
                Err(error) => Some(Err(error)),
            };
            if entry.is_some() {
                return entry;
            }
        }
    }
}

/// A session's log, locked against other processes.
pub(crate) struct Log {
    id: String,
    folder: PathBuf,
    header: Header,
    file: Arc<File>,
}

impl Log {
    pub(super) fn create(sessions: &Path, header: Header, records: &[u8]) -> Result<Self> {
        let id = format!("{:012x}", fastrand::u64(..1 << 48));
        let folder = sessions.join(&id);
        let mut contents = line(&header)?;
        contents.extend(records);
        create_private_dir(&folder)?;
        write_atomically(&folder.join(LOG_FILE), &contents)?;
        Ok(Self {
            file: lock(&folder, &id)?,
            id,
            folder,
            header,
        })
    }

    pub(super) fn resume(
        folder: PathBuf,
        id: String,
        mut replay: impl FnMut(Entry),
    ) -> Result<Self> {
        let file = lock(&folder, &id)?;
        let mut reader = Reader::open(&folder.join(LOG_FILE))?;
        for entry in &mut reader {
            replay(entry?);
        }
        if file.metadata()?.len() > reader.end {
            file.set_len(reader.end)
                .context("cannot drop the log's torn last record")?;
        }
        Ok(Self {
            id,
            folder,
            header: reader.header,
            file,
        })
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// The folder in which the session started.
    pub fn workspace(&self) -> &Path {
        &self.header.workspace
    }

    /// Whether the session started in this folder, or in a copy of it that has gone since.
    pub fn has_worked_in(&self, workspace: &Path) -> bool {
        let is_original = self.header.copy_of.as_deref() == Some(workspace);
        self.workspace() == workspace || (is_original && !self.workspace().exists())
    }

    /// Where the long output of calls is kept.
    pub fn output_folder(&self) -> PathBuf {
        output_folder(&self.folder)
    }

    /// The record outlives this process once this returns.
    pub fn append(&mut self, entry: &Entry) -> Result<()> {
        self.file
            .write_all(&line(entry)?)
            .with_context(|| self.unwritable())
    }

    /// All records outlive a power cut once this returns.
    pub async fn sync(&self) -> Result<()> {
        let file = self.file.clone();
        tokio::task::spawn_blocking(move || file.sync_data())
            .await?
            .with_context(|| self.unwritable())
    }

    /// As [`sync`](Self::sync), on this thread.
    pub fn sync_now(&self) -> Result<()> {
        self.file.sync_data().with_context(|| self.unwritable())
    }

    fn unwritable(&self) -> String {
        let path = self.folder.join(LOG_FILE);
        format!(
            "cannot write {}, so the run stopped. Free some space, then go on with --resume {}",
            path.display(),
            self.id
        )
    }
}

fn line(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

fn lock(folder: &Path, id: &str) -> Result<Arc<File>> {
    let path = folder.join(LOG_FILE);
    let file = OpenOptions::new()
        .append(true)
        .mode(0o600)
        .open(&path)
        .with_context(|| format!("cannot open {}", path.display()))?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Arc::new(file)),
            Err(TryLockError::WouldBlock) => ensure!(
                Instant::now() < deadline,
                "session {id} is in use by another process. Wait for it, join it with \
                 `tidecell attach {id}`, or copy it with `tidecell session fork {id}`"
            ),
            Err(TryLockError::Error(error)) => {
                return Err(error).with_context(|| format!("cannot lock {}", path.display()));
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
