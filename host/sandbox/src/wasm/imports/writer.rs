//! Writes to an open file, and counts what that adds to the disk.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use rustix::fs::{OFlags, fcntl_setfl};
use tidecell_core::limit::Limit;
use tidecell_policy::Monitor;
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamError};

use super::stdio::CHUNK_BYTES;

pub(super) struct Writer {
    pub monitor: Arc<Monitor>,
    pub file: Arc<File>,
    /// `None` appends.
    pub offset: Option<u64>,
    /// Whether the file is in the plugin's private folder.
    pub is_data: bool,
}

impl Writer {
    /// Counts the hole that a far seek or a resize would leave.
    pub fn charge_up_to(&self, end: u64) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        if !metadata.is_file() {
            return Ok(());
        }
        let hole = end.saturating_sub(metadata.len());
        self.monitor
            .meter
            .charge(Limit::WriteMb, hole)
            .map_err(io::Error::other)?;
        self.monitor
            .meter
            .charge_data(if self.is_data { hole } else { 0 })
            .map_err(io::Error::other)
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.monitor
            .meter
            .charge(Limit::WriteMb, bytes.len() as u64)
            .map_err(io::Error::other)?;
        if self.is_data {
            let length = self.file.metadata()?.len();
            let end = self
                .offset
                .unwrap_or(length)
                .saturating_add(bytes.len() as u64);
            self.monitor
                .meter
                .charge_data(end.saturating_sub(length))
                .map_err(io::Error::other)?;
        }
        let Some(offset) = self.offset else {
            // WASI chooses for each stream what Unix chooses for the whole descriptor.
            fcntl_setfl(&self.file, OFlags::APPEND)?;
            let written = (&*self.file).write_all(bytes);
            fcntl_setfl(&self.file, OFlags::empty())?;
            return written;
        };
        self.charge_up_to(offset)?;
        self.file.write_all_at(bytes, offset)?;
        self.offset = Some(offset + bytes.len() as u64);
        Ok(())
    }
}

#[async_trait::async_trait]
impl Pollable for Writer {
    async fn ready(&mut self) {}
}

impl OutputStream for Writer {
    fn write(&mut self, bytes: Bytes) -> Result<(), StreamError> {
        self.put(&bytes)
            .map_err(|error| StreamError::LastOperationFailed(error.into()))
    }

    fn flush(&mut self) -> Result<(), StreamError> {
        Ok(())
    }

    fn check_write(&mut self) -> Result<usize, StreamError> {
        Ok(CHUNK_BYTES)
    }
}
