//! Reads a database that other programs may be using, and writes nothing beside it.
//!
//! A reader in WAL mode would have to share memory with them. Instead, this holds off their
//! checkpoints, so that the database's own file stands still, and copies their log to the scratch
//! folder. They can go on committing. <https://sqlite.org/walformat.html> has the locks.

use std::ffi::{CStr, CString, c_char, c_int};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rusqlite::{Connection, OpenFlags, ffi};
use tidecell_sdk::locks::{self, Lock, Range};
use tidecell_sdk::{Context, Error, Result, scratch_dir};

use crate::database::{self, Header, PENDING, RESERVED, SHARED, WITHOUT_LOCKS, wait_for_lock};

/// In the `-shm` file. A checkpoint needs it for itself.
const FIRST_READER: Range = Range {
    start: 123,
    length: 1,
};
const LOG_HEADER_BYTES: u64 = 32;
const REDIRECTING: &CStr = c"redirecting";
const BUSY: &str = "another program has it locked. Try again when that has finished";

pub struct Snapshot {
    real: String,
    /// SQLite is given this name, and so looks for the log beside it.
    stand_in: PathBuf,
    /// Whether the stand-in is a copy of the whole database.
    is_copied: bool,
    uses_wal: bool,
    holds_checkpoints: bool,
    _locks: Vec<Lock>,
}

impl Snapshot {
    pub fn take(path: &str) -> Result<Self> {
        let real = Path::new(path)
            .canonicalize()?
            .to_string_lossy()
            .into_owned();
        // A writer that waits holds this one, so that no new reader starves it.
        let pending = wait_for_lock(&real, PENDING, false)?.context(BUSY)?;
        let mut held = vec![wait_for_lock(&real, SHARED, false)?.context(BUSY)?];
        drop(pending);

        let stand_in = scratch_dir()?.join("database");
        let uses_wal = Header::of(Path::new(&real))?.uses_wal();
        let index = format!("{real}-shm");
        let holds_checkpoints = uses_wal && Path::new(&index).exists();
        if holds_checkpoints {
            held.push(wait_for_lock(&index, FIRST_READER, false)?.context(BUSY)?);
        }
        if uses_wal {
            copy_log(
                &format!("{real}-wal"),
                &stand_in.with_file_name("database-wal"),
            )?;
        }
        let is_copied = has_hot_journal(&real)?;
        if is_copied {
            fs::copy(&real, &stand_in)?;
            fs::copy(
                format!("{real}-journal"),
                stand_in.with_file_name("database-journal"),
            )?;
        }
        Ok(Self {
            real,
            stand_in,
            is_copied,
            uses_wal,
            holds_checkpoints,
            _locks: held,
        })
    }

    pub fn connect(&self) -> Result<Connection> {
        let (flags, file_system) = if self.is_copied {
            (OpenFlags::SQLITE_OPEN_READ_WRITE, WITHOUT_LOCKS)
        } else {
            // SQLite gives a log the permissions of this.
            File::create(&self.stand_in)?;
            redirect_to(&self.real)?;
            (OpenFlags::SQLITE_OPEN_READ_ONLY, REDIRECTING)
        };
        let connection = Connection::open_with_flags_and_vfs(&self.stand_in, flags, file_system)?;
        // Only so does SQLite keep the log's index in its own memory.
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        database::restricted(connection)
    }

    /// It has not if a program has opened the database since, whose checkpoints were not held off.
    pub fn has_held(&self) -> bool {
        !self.uses_wal
            || self.holds_checkpoints
            || !Path::new(&format!("{}-shm", self.real)).exists()
    }
}

/// A writer that starts the log afresh first changes its header, which shows that a copy is torn.
fn copy_log(log: &str, copy: &Path) -> io::Result<()> {
    if !Path::new(log).exists() {
        return Ok(());
    }
    loop {
        let header = start_of(log)?;
        let source = File::open(log)?;
        // It can grow as fast as it is read.
        let length = source.metadata()?.len();
        let mut source = io::BufReader::with_capacity(1 << 20, source.take(length));
        io::copy(&mut source, &mut File::create(copy)?)?;
        if start_of(log)? == header {
            return Ok(());
        }
    }
}

fn start_of(path: &str) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    File::open(path)?
        .take(LOG_HEADER_BYTES)
        .read_to_end(&mut start)?;
    Ok(start)
}

/// Whether a writer has died in a transaction, which must be rolled back before anything is read.
fn has_hot_journal(real: &str) -> Result<bool> {
    let journal = format!("{real}-journal");
    let is_in_use =
        || start_of(&journal).is_ok_and(|start| start.first().is_some_and(|byte| *byte != 0));
    Ok(is_in_use() && !locks::is_locked(real, RESERVED).map_err(Error::msg)? && is_in_use())
}

type Open = unsafe extern "C" fn(
    *mut ffi::sqlite3_vfs,
    *const c_char,
    *mut ffi::sqlite3_file,
    c_int,
    *mut c_int,
) -> c_int;

/// The database's real name, and SQLite's own way to open a file.
static TARGET: OnceLock<(CString, Open)> = OnceLock::new();

/// Gives SQLite a file system that opens `real` in place of any main database.
fn redirect_to(real: &str) -> Result<()> {
    // SAFETY: the name is a C string, and what SQLite gives is null or lives for ever.
    let plain = unsafe { ffi::sqlite3_vfs_find(WITHOUT_LOCKS.as_ptr()).as_ref() };
    let plain = plain.context("SQLite lacks a file system")?;
    let open = plain.xOpen.context("SQLite cannot open files")?;
    if TARGET.set((CString::new(real)?, open)).is_ok() {
        let redirecting = Box::new(ffi::sqlite3_vfs {
            zName: REDIRECTING.as_ptr(),
            xOpen: Some(open_redirected),
            ..*plain
        });
        // SAFETY: it is a valid file system but for two fields, and is never freed.
        unsafe { ffi::sqlite3_vfs_register(Box::into_raw(redirecting), 0) };
    }
    Ok(())
}

unsafe extern "C" fn open_redirected(
    file_system: *mut ffi::sqlite3_vfs,
    name: *const c_char,
    file: *mut ffi::sqlite3_file,
    flags: c_int,
    out_flags: *mut c_int,
) -> c_int {
    let Some((real, open)) = TARGET.get() else {
        return ffi::SQLITE_CANTOPEN;
    };
    let is_main = flags & ffi::SQLITE_OPEN_MAIN_DB != 0 && !name.is_null();
    let name = if is_main { real.as_ptr() } else { name };
    // SAFETY: the arguments are SQLite's own. The name outlives the file, and needs no parameters
    // after it, as it is opened without `SQLITE_OPEN_URI`.
    unsafe { open(file_system, name, file, flags, out_flags) }
}
