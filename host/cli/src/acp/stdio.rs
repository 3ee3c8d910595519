//! The connection's lines. The SDK's own reader ends every session at a line that is not UTF-8, and
//! holds a line of any length.

use std::io::{self, BufRead, Read, Write};

use agent_client_protocol::Lines;
use futures_util::{Sink, Stream, sink, stream};
use tidecell_core::event::text;
use tidecell_core::json_size::has_too_many_values;
use tokio::sync::mpsc;

/// A prompt may hold several images.
const MAX_LINE_BYTES: u64 = 64 << 20;
/// It is no JSON, so the editor gets a parse error that quotes it.
const TOO_LARGE: &str = "this message is too large: send under 64 MiB";

pub fn lines() -> Lines<impl Sink<String, Error = io::Error>, impl Stream<Item = io::Result<String>>>
{
    let (sender, mut receiver) = mpsc::channel(1);
    // A thread of its own, as a read that waits would keep the runtime from ending.
    std::thread::spawn(move || {
        let mut input = io::stdin().lock();
        while let Some(line) = read_line(&mut input).transpose() {
            let has_failed = line.is_err();
            if sender.blocking_send(line).is_err() || has_failed {
                return;
            }
        }
    });
    let write = async |(), line: String| {
        tokio::task::spawn_blocking(move || writeln!(io::stdout(), "{line}")).await?
    };
    let incoming = stream::poll_fn(move |context| receiver.poll_recv(context));
    Lines::new(sink::unfold((), write), incoming)
}

fn read_line(input: &mut impl BufRead) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        if input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
    }
    if line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        drop(line);
        input.skip_until(b'\n')?;
        return Ok(Some(TOO_LARGE.into()));
    }
    if has_too_many_values(&line) {
        return Ok(Some(TOO_LARGE.into()));
    }
    Ok(Some(text::decode(&line).trim_end().into()))
}
