//! A plugin that does whatever a test tells it to, well-behaved or not. It asks for nothing.

mod files;
mod http;

use std::hint::black_box;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tidecell_sdk::process::{self, Command, Update};
use tidecell_sdk::{Content, Effect, Image, Plugin, Result, anyhow, bail, events};

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct Text {
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    ms: u64,
}

#[derive(Deserialize, JsonSchema)]
struct Size {
    bytes: usize,
}

fn sleep(Wait { ms }: Wait) -> Result<String> {
    std::thread::sleep(Duration::from_millis(ms));
    Ok("slept".into())
}

fn spin(_: Nothing) -> Result<()> {
    loop {
        black_box(());
    }
}

fn flood(Size { bytes }: Size) -> Result<()> {
    let chunk = format!("{}\n", "x".repeat(63)).repeat(256);
    (0..bytes.div_ceil(chunk.len())).for_each(|_| events::output(&chunk));
    Ok(())
}

fn chatter(Text { text }: Text) -> Result<String> {
    events::progress(&text, Some(0.5));
    events::output(&text);
    println!("{text}");
    eprintln!("{text}");
    std::thread::sleep(Duration::from_millis(50));
    Ok(text)
}

fn recurse(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX {
        0
    } else {
        black_box(recurse(depth + 1)) + 1
    }
}

fn hoard(Size { bytes }: Size) -> Result<String> {
    let held = black_box(vec![1u8; bytes]);
    std::thread::sleep(Duration::from_millis(200));
    Ok(held.len().to_string())
}

fn handles(_: Nothing) -> Result<()> {
    loop {
        std::mem::forget(wasip2::clocks::monotonic_clock::subscribe_duration(1));
    }
}

/// A PNG of one pixel.
fn picture(_: Nothing) -> Result<Vec<Content>> {
    let data = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\
        \0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";
    Ok(vec![Content::Image(Image {
        media_type: "image/png".into(),
        data: data.to_vec(),
    })])
}

fn false_picture(Text { text }: Text) -> Result<Vec<Content>> {
    Ok(vec![Content::Image(Image {
        media_type: "image/png".into(),
        data: text.into(),
    })])
}

/// Reverses the value, as the host would scrub a secret that came back unchanged.
fn reversed_variable(Text { text }: Text) -> Result<String> {
    Ok(std::env::var(text)?.chars().rev().collect())
}

fn run(Text { text }: Text) -> Result<String> {
    let command = Command {
        program: "sh".into(),
        args: vec![],
        env: vec![],
        stdin: text.into(),
        merge_stderr: false,
    };
    let child = process::spawn(&command).map_err(|why| anyhow!(why))?;
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    loop {
        match child.next(None) {
            Some(Update::Stdout(bytes)) => stdout.extend(bytes),
            Some(Update::Stderr(bytes)) => stderr.extend(bytes),
            Some(Update::Exit(status)) => {
                return Ok(format!(
                    "{status}|{}|{}",
                    String::from_utf8(stdout)?,
                    String::from_utf8(stderr)?
                ));
            }
            None => bail!("no update"),
        }
    }
}

tidecell_sdk::export!(
    Plugin::new("probe", "1.0.0", "Does what a test tells it to")
        .tool(
            "echo",
            Effect::Reads,
            "Returns its text.",
            |Text { text }| Ok(text)
        )
        .tool(
            "json",
            Effect::Reads,
            "Returns its text as JSON.",
            |Text { text }| Ok(text.parse::<serde_json::Value>()?)
        )
        .tool(
            "fail",
            Effect::Reads,
            "Fails with its text.",
            |Text { text }| Err::<(), _>(anyhow!(text))
        )
        .tool(
            "panic",
            Effect::Reads,
            "Panics with its text.",
            |Text { text }| -> Result<()> { panic!("{text}") }
        )
        .tool(
            "chatter",
            Effect::Reads,
            "Says its text in every way.",
            chatter
        )
        .tool("picture", Effect::Reads, "Returns an image.", picture)
        .tool(
            "false_picture",
            Effect::Reads,
            "Returns its text as an image.",
            false_picture
        )
        .tool("sleep", Effect::Acts, "Sleeps.", sleep)
        .tool("sleep_edits", Effect::Edits, "Sleeps, as an edit.", sleep)
        .tool("spin", Effect::Acts, "Never returns.", spin)
        .tool(
            "recurse",
            Effect::Acts,
            "Overflows its stack.",
            |_: Nothing| Ok(recurse(0).to_string())
        )
        .tool("flood", Effect::Acts, "Streams lines.", flood)
        .tool(
            "big",
            Effect::Acts,
            "Returns a long text.",
            |Size { bytes }| Ok("x".repeat(bytes))
        )
        .tool("hoard", Effect::Acts, "Holds memory for a moment.", hoard)
        .tool("handles", Effect::Acts, "Leaks handles.", handles)
        .tool(
            "variable",
            Effect::Reads,
            "Returns a variable, reversed.",
            reversed_variable
        )
        .tool("socket", Effect::Acts, "Connects.", |Text { text }| Ok(
            std::net::TcpStream::connect(text).map(drop)?
        ))
        .tool(
            "run",
            Effect::Acts,
            "Feeds sh; returns STATUS|STDOUT|STDERR.",
            run
        )
        .tool(
            "run_reads",
            Effect::Reads,
            "As run, but declared to read.",
            run
        )
        .tool("fs", Effect::Acts, "Does file operations.", files::run)
        .tool(
            "fs_reads",
            Effect::Reads,
            "As fs, but declared to read.",
            files::run
        )
        .tool("http", Effect::Acts, "Sends requests.", http::run)
        .tool(
            "http_reads",
            Effect::Reads,
            "As http, but declared to read.",
            http::run
        )
);
