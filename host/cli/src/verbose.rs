//! `-v`: shows the library's `tracing` spans and events.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use tidecell_core::line_file::LineFile;
use tidecell_runtime::Home;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

pub fn to_stderr() {
    install(io::stderr);
}

/// For the terminal UI, whose screen it would spoil. Gives the file's path.
pub fn to_file(home: &Home) -> Result<PathBuf> {
    let path = home.state().join("verbose.log");
    let file = LineFile::open(&path)
        .with_context(|| format!("cannot open {}. Leave out -v", path.display()))?;
    install(std::sync::Arc::new(TraceFile(file)));
    Ok(path)
}

fn install(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // Other crates trace whole requests, with their keys.
    let only_tidecell = Targets::new().with_target("tidecell", LevelFilter::DEBUG);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .with_level(false);
    tracing_subscriber::registry()
        .with(only_tidecell)
        .with(lines.log_internal_errors(false))
        .init();
}

struct TraceFile(LineFile);

/// Each event comes as one write.
impl Write for &TraceFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0
            .append(String::from_utf8_lossy(line).trim_end())
            .map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
