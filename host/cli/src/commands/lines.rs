//! Reads what the user pipes in or names, however their editor saved it.

use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};
use tidecell_core::read_ahead::{ReadAhead, Reservation};
use tidecell_runtime::{Input, InputKind};
use tokio::sync::mpsc;

/// The most that one line, prompt or set of arguments may hold.
const MAX_BYTES: u64 = 128 << 20;

pub struct Line {
    pub number: u64,
    pub object: Result<Map<String, Value>>,
    /// The `id` with which the line starts, if it cannot be read as a whole.
    pub leading_id: Option<String>,
    /// While it is held, the line counts as read ahead.
    pub reservation: Reservation,
}

fn open(path: &Path) -> io::Result<impl BufRead + use<>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    Ok(BufReader::with_capacity(
        64 << 10,
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source),
    ))
}

/// `text`, or standard input if it is `-`.
pub fn text_or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    text_of(Path::new("-"))
}

/// All of a file, or of standard input if `path` is `-`.
pub fn text_of(path: &Path) -> Result<String> {
    let name = match path.to_str() {
        Some("-") => "standard input".into(),
        _ => path.to_string_lossy(),
    };
    let mut bytes = Vec::new();
    open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{name} is over {} MiB. Put it in a file for the tools to read",
        MAX_BYTES >> 20
    );
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The lines that are not blank, as they arrive. A thread reads them, as a pipe may block for ever.
pub fn json_lines(path: PathBuf) -> Result<mpsc::Receiver<Line>> {
    let is_readable =
        path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_dir());
    ensure!(
        is_readable,
        "{} is not a file. Check the path, or give - for standard input",
        path.display()
    );
    let (sender, receiver) = mpsc::channel(256);
    let runtime = tokio::runtime::Handle::current();
    let budget = ReadAhead::default();
    std::thread::spawn(move || {
        let send = |number, object: Result<_>, line: &[u8]| {
            let reservation = runtime.block_on(budget.reserve(line.len()));
            sender
                .blocking_send(Line {
                    number,
                    leading_id: object.is_err().then(|| leading_id(line)).flatten(),
                    object,
                    reservation,
                })
                .is_ok()
        };
        let mut number = 0;
        let mut read = || {
            let mut file = open(&path)?;
            loop {
                number += 1;
                let mut line = Vec::new();
                let object = match (&mut file).take(MAX_BYTES).read_until(b'\n', &mut line)? as u64
                {
                    0 => return Ok(()),
                    MAX_BYTES if !line.ends_with(b"\n") => file
                        .skip_until(b'\n')
                        .map(|_| Err(anyhow!("it is over {} MiB", MAX_BYTES >> 20)))?,
                    _ if line.trim_ascii().is_empty() => continue,
                    _ => parse(&line),
                };
                if !send(number, object, &line) {
                    return io::Result::Ok(());
                }
            }
        };
        if let Err(error) = read() {
            send(
                number,
                Err(anyhow!("cannot read {}: {error}", path.display())),
                &[],
            );
        }
    });
    Ok(receiver)
}

fn leading_id(line: &[u8]) -> Option<String> {
    let mut rest = line;
    for token in ["{", "\"id\"", ":"] {
        rest = rest.trim_ascii_start().strip_prefix(token.as_bytes())?;
    }
    serde_json::Deserializer::from_slice(rest)
        .into_iter()
        .next()?
        .ok()
}

fn parse(line: &[u8]) -> Result<Map<String, Value>> {
    let mut object: Map<String, Value> =
        serde_json::from_slice(line.trim_ascii()).context("it is not a JSON object in UTF-8")?;
    if let Some(id @ Value::Number(_)) = object.get_mut("id") {
        *id = id.to_string().into();
    }
    Ok(object)
}

/// What a line of `--inputs` says.
pub fn input(Line { number, object, .. }: Line) -> Result<Input> {
    let input = object.and_then(|line| match line.contains_key("id") {
        true => Ok(serde_json::from_value::<Input>(line.into())?),
        false => Ok(serde_json::from_value::<InputKind>(line.into())?.into()),
    });
    let example = r#"{"id": "1", "type": "message", "text": "…"}"#;
    input.with_context(|| {
        format!("line {number} of --inputs is left out, as it is not like {example}")
    })
}
