//! Opens a database under the locks that native SQLite uses.
//!
//! WASI has no locks, so SQLite itself runs with none here. The host's are taken before it starts,
//! and held until it has ended. <https://sqlite.org/lockingv3.html> has the protocol.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, OpenFlags};
use tidecell_sdk::locks::{self, Lock, Range};
use tidecell_sdk::{Error, Result, bail};

/// The one of SQLite's file systems that takes no locks.
pub const WITHOUT_LOCKS: &std::ffi::CStr = c"unix-none";
pub const PENDING: Range = Range {
    start: 1 << 30,
    length: 1,
};
pub const RESERVED: Range = Range {
    start: PENDING.start + 1,
    length: 1,
};
pub const SHARED: Range = Range {
    start: PENDING.start + 2,
    length: 510,
};
const ALL: Range = Range {
    start: PENDING.start,
    length: 512,
};
const PATIENCE: Duration = Duration::from_secs(5);

pub enum Header {
    Empty,
    Database { uses_wal: bool },
    Other,
}

impl Header {
    pub fn of(path: &Path) -> Result<Self> {
        let mut start = Vec::new();
        File::open(path)?.take(20).read_to_end(&mut start)?;
        Ok(match start.strip_prefix(b"SQLite format 3\0") {
            Some(rest) => Self::Database {
                uses_wal: rest.last() == Some(&2),
            },
            None if start.is_empty() => Self::Empty,
            None => Self::Other,
        })
    }

    pub fn uses_wal(&self) -> bool {
        matches!(self, Self::Database { uses_wal: true })
    }
}

/// Gives none if another program is in the way for some seconds.
pub fn wait_for_lock(path: &str, range: Range, is_exclusive: bool) -> Result<Option<Lock>> {
    let start = Instant::now();
    loop {
        let lock = locks::try_lock(path, range, is_exclusive).map_err(Error::msg)?;
        if lock.is_some() || start.elapsed() > PATIENCE {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Keeps SQL from opening another database, for which no lock would be held.
pub fn restricted(mut connection: Connection) -> Result<Connection> {
    // Or a misspelled "column" would be a string.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    connection.authorizer(Some(|context: AuthContext| match context.action {
        // `VACUUM` attaches one that has no name.
        AuthAction::Attach { filename: "" } => Authorization::Allow,
        AuthAction::Attach { .. } => Authorization::Deny,
        // So is an `ATTACH` whose name is an expression.
        AuthAction::Unknown { .. } => Authorization::Deny,
        _ => Authorization::Allow,
    }))?;
    Ok(connection)
}

pub struct Writable {
    pub connection: Connection,
    /// It must outlive the connection, so it comes after it.
    _lock: Lock,
}

pub fn open_to_write(path: &str) -> Result<Writable> {
    if !Path::new(path).exists() {
        File::options().append(true).create(true).open(path)?;
    }
    if let Header::Other = Header::of(Path::new(path))? {
        bail!("it is no SQLite database. A CSV file can only be queried");
    }
    let lock = wait_for_lock(path, ALL, true)?;
    let uses_wal = Header::of(Path::new(path))?.uses_wal();
    let Some(lock) = lock else {
        if uses_wal {
            bail!(
                "another program has it open in WAL mode, where writers must share memory. Close \
                 that program, or make the change with it. Queries work meanwhile"
            );
        }
        bail!("another program has it locked. Try again when that has finished");
    };
    let real = Path::new(path).canonicalize()?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE;
    let connection = Connection::open_with_flags_and_vfs(real, flags, WITHOUT_LOCKS)?;
    if uses_wal {
        // Only so does SQLite keep the log's index in its own memory.
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    }
    // As in native SQLite. With them, the usual way to alter a table would delete rows of others.
    connection.pragma_update(None, "foreign_keys", false)?;
    Ok(Writable {
        connection: restricted(connection)?,
        _lock: lock,
    })
}
