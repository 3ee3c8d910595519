//! A private file that only grows, by whole lines, and that several processes may share.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;

pub struct LineFile {
    writer: File,
    /// `None` for a pipe or a device, which has no end to look at.
    reader: Option<File>,
}

impl LineFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path.parent().unwrap_or(path))?;
        let writer = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        let reader = if writer.metadata()?.is_file() {
            File::open(path).ok()
        } else {
            None
        };
        Ok(Self { writer, reader })
    }

    /// Adds a line, in one write.
    pub fn append(&self, line: &str) -> io::Result<()> {
        let start = if self.ends_in_torn_line()? { "\n" } else { "" };
        (&self.writer).write_all(format!("{start}{line}\n").as_bytes())
    }

    /// A crash or a full disk leaves one.
    fn ends_in_torn_line(&self) -> io::Result<bool> {
        let Some(reader) = &self.reader else {
            return Ok(false);
        };
        let mut last = [b'\n'];
        reader.read_at(&mut last, reader.metadata()?.len().saturating_sub(1))?;
        Ok(last != [b'\n'])
    }
}
