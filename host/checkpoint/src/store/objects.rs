//! The SQLite file, its transactions, and the objects in it, which are stored under their digests.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tidecell_core::event::Time;
use tidecell_core::home::create_private_dir;
use tidecell_core::sync::lock;
use tokio_util::sync::CancellationToken;

use super::kept::LargeFiles;
use crate::disk::CHUNK_BYTES;
use crate::tree::{Id, Kind, Node};

const FORMAT: u32 = 2;
/// Format 1 had the first two tables, with the same meaning.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS objects (id BLOB PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS roots (id BLOB PRIMARY KEY, time INTEGER NOT NULL, is_tree INTEGER \
                      NOT NULL);
    CREATE TABLE IF NOT EXISTS journal (
        id INTEGER PRIMARY KEY AUTOINCREMENT, work BLOB NOT NULL, run INTEGER NOT NULL, process \
                      INTEGER NOT NULL,
        unit INTEGER, kind INTEGER NOT NULL, path BLOB NOT NULL, before BLOB NOT NULL, after BLOB, \
                      closed INTEGER,
        is_shared INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX IF NOT EXISTS journal_by_work ON journal (work);
    CREATE INDEX IF NOT EXISTS journal_by_end ON journal (closed);
    CREATE TABLE IF NOT EXISTS latest (path BLOB PRIMARY KEY, node BLOB NOT NULL, time INTEGER NOT \
                      NULL);
    CREATE TABLE IF NOT EXISTS covered (path BLOB PRIMARY KEY);
    PRAGMA user_version = 2;";
/// With a write-ahead log no reader waits, and a commit outlasts a kill without a sync.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA \
                        wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 16777216;";

#[derive(Debug, thiserror::Error)]
#[error("the checkpoints of that work are no longer kept")]
pub struct Pruned;

#[derive(Debug, thiserror::Error)]
#[error("a part of the checkpoints is damaged or missing")]
struct Damaged;

/// How long to wait for another process that writes to the store.
#[derive(Clone)]
pub(crate) struct LockWait {
    pub cancelled: CancellationToken,
    limit: Duration,
}

impl LockWait {
    /// The limit is long, as the other process may be copying gigabytes.
    pub fn until(cancelled: &CancellationToken) -> Self {
        Self {
            cancelled: cancelled.clone(),
            limit: Duration::from_secs(600),
        }
    }

    pub fn long() -> Self {
        Self::until(&CancellationToken::new())
    }

    pub fn at_most(limit: Duration) -> Self {
        Self {
            limit,
            ..Self::long()
        }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!self.cancelled.is_cancelled(), "the call has ended");
        Ok(())
    }

    fn run(&self, connection: &Connection, statements: &str) -> Result<()> {
        let started = Instant::now();
        loop {
            match connection.execute_batch(statements) {
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                    self.check()?;
                    ensure!(
                        started.elapsed() < self.limit,
                        "another process holds the checkpoints. Try again"
                    );
                    std::thread::sleep(Duration::from_micros(fastrand::u64(100..2_000)));
                }
                done => return Ok(done?),
            }
        }
    }
}

pub(crate) struct Store {
    pub(super) connection: Mutex<Connection>,
    file: PathBuf,
    is_unsynced: AtomicBool,
    pub kept: LargeFiles,
}

impl Store {
    pub fn open(file: &Path, lock_wait: &LockWait) -> Result<Self> {
        let kept = LargeFiles {
            folder: file.with_extension("kept"),
        };
        create_private_dir(&kept.folder)?;
        let connection = Connection::open(file)?;
        connection.busy_timeout(Duration::from_millis(20))?;
        // It has an effect only on a new file, and must come first.
        if file.metadata()?.len() == 0 {
            lock_wait.run(&connection, "PRAGMA auto_vacuum = FULL")?;
        }
        lock_wait.run(&connection, SETTINGS)?;
        let format: u32 = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        ensure!(format <= FORMAT, "it is from a newer Tidecell");
        let store = Self {
            connection: Mutex::new(connection),
            file: file.into(),
            is_unsynced: false.into(),
            kept,
        };
        if format < FORMAT {
            store.write(lock_wait, || {
                Ok(lock(&store.connection).execute_batch(SCHEMA)?)
            })?;
        }
        Ok(store)
    }

    /// One transaction, which keeps other writers out. All that changes the store runs in one.
    pub fn write<T>(&self, lock_wait: &LockWait, work: impl FnOnce() -> Result<T>) -> Result<T> {
        lock_wait.run(&lock(&self.connection), "BEGIN IMMEDIATE")?;
        self.is_unsynced.store(true, Relaxed);
        let done = work().and_then(|value| {
            lock(&self.connection).execute_batch("COMMIT")?;
            Ok(value)
        });
        if done.is_err() {
            let _ = lock(&self.connection).execute_batch("ROLLBACK");
        }
        done
    }

    /// A way to make all that is committed outlast a power cut, which needs no lock. `None` if
    /// there is no need.
    pub fn syncer(&self) -> Option<impl FnOnce() -> std::io::Result<()> + use<>> {
        let paths = [
            self.kept.folder.clone(),
            self.file.with_extension("sqlite-wal"),
        ];
        let sync = move || {
            paths
                .iter()
                .try_for_each(|path| std::fs::File::open(path)?.sync_all())
        };
        self.is_unsynced.swap(false, Relaxed).then_some(sync)
    }

    pub fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.kept.folder)
            .map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Also says whether the object is new.
    pub fn put(&self, data: &[u8]) -> Result<(Id, bool)> {
        let id: Id = Sha256::digest(data).into();
        let connection = lock(&self.connection);
        let added = connection
            .prepare_cached("INSERT OR IGNORE INTO objects VALUES (?, ?)")?
            .execute((id, data))?;
        Ok((id, added > 0))
    }

    /// A file that is not on disk yet.
    pub fn put_file(&self, contents: &[u8], git_depth: Option<u8>) -> Result<Node> {
        let chunks = contents
            .chunks(CHUNK_BYTES as usize)
            .map(|chunk| Ok(self.put(chunk)?.0));
        let kind = Kind::File {
            size: contents.len() as u64,
            chunks: chunks.collect::<Result<_>>()?,
        };
        Ok(Node {
            git_depth,
            ..Node::new(kind, 0o644)
        })
    }

    pub fn get(&self, id: Id) -> Result<Vec<u8>> {
        let data: Option<Vec<u8>> = {
            let connection = lock(&self.connection);
            let mut query = connection.prepare_cached("SELECT data FROM objects WHERE id = ?")?;
            query.query_row([id], |row| row.get(0)).optional()?
        };
        Ok(data
            .filter(|data| Sha256::digest(data)[..] == id)
            .ok_or(Damaged)?)
    }

    pub fn save(&self, value: &impl Serialize) -> Result<Id> {
        Ok(self.put(&postcard::to_allocvec(value)?)?.0)
    }

    pub fn load<T: DeserializeOwned>(&self, id: Id) -> Result<T> {
        Ok(postcard::from_bytes(&self.get(id)?)?)
    }

    /// A file's bytes, or a link's target.
    pub fn contents(&self, node: &Node) -> Result<Vec<u8>> {
        if let Kind::Link(target) = &node.kind {
            return Ok(target.as_encoded_bytes().into());
        }
        if let Some(number) = node.kept() {
            return Ok(std::fs::read(self.kept.path(number))?);
        }
        let chunks = node
            .chunks()
            .unwrap_or_default()
            .iter()
            .map(|id| self.get(*id));
        Ok(chunks.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Empty if it is no file.
    pub fn bytes(&self, node: Option<&Node>) -> Vec<u8> {
        node.and_then(|node| self.contents(node).ok())
            .unwrap_or_default()
    }

    /// Empty if it is no file, or no text.
    pub fn text(&self, node: Option<&Node>) -> String {
        String::from_utf8(self.bytes(node)).unwrap_or_default()
    }

    /// Protects a message's journal, a plan or a tree from pruning.
    pub fn keep(&self, id: Id, is_tree: bool) -> Result<()> {
        lock(&self.connection).execute(
            "INSERT OR REPLACE INTO roots VALUES (?, ?, ?)",
            (id, now(), is_tree),
        )?;
        Ok(())
    }

    pub fn has(&self, id: Id) -> Result<bool> {
        Ok(lock(&self.connection)
            .prepare("SELECT 1 FROM roots WHERE id = ?")?
            .exists([id])?)
    }

    /// What a session's log calls by this name.
    pub fn find(&self, name: &str) -> Result<Id> {
        let mut id = Id::default();
        hex::decode_to_slice(name, &mut id)?;
        ensure!(self.has(id)?, Pruned);
        Ok(id)
    }
}

pub(super) fn now() -> i64 {
    Time::of_system().as_millis().cast_signed()
}
