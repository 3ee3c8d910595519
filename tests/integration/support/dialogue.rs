//! Models that say what a test needs, and commands that wait until a test lets them go on.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

pub const MOCK: &str = "compatible/mock";
/// What [`slow_build`] prints. Its command does not hold these words.
pub const BUILT: &str = "built-42";

/// Shell code that waits until `file` exists.
pub fn wait_for(file: &str) -> String {
    format!(
        "until [ -e {file} ]; do ((SECONDS < {})) || exit 99; sleep 0.02; done",
        PATIENCE.as_secs()
    )
}

/// The arguments of a `shell` call.
pub fn bash(command: impl AsRef<str>) -> Value {
    json!({ "command": command.as_ref() })
}

/// A command that adds a line to `builds`, says that it began, and ends once the file `go` exists.
pub fn slow_build() -> Value {
    bash(format!(
        "echo once >> builds; echo began; {}; echo built-$((6 * 7))",
        wait_for("go")
    ))
}

/// A command whose processes never end by themselves, and the marker in their command lines.
pub fn endless_family() -> (String, String) {
    let marker = format!("marker-{:x}", fastrand::u64(..));
    let wait = wait_for("never");
    (
        format!(
            "setsid bash -c 'touch born; {wait}' {marker} & {}; echo up; {wait}",
            wait_for("born")
        ),
        marker,
    )
}

/// A call, as in a line of a batch or a script.
pub fn call_line(id: &str, tool: &str, arguments: Value) -> Value {
    json!({ "id": id, "tool": tool, "arguments": arguments })
}

/// Saves a script, and gives the name of the model that plays it.
pub fn scripted(world: &World, replies: &[Value]) -> String {
    let lines: Vec<_> = replies.iter().map(Value::to_string).collect();
    format!(
        "script/{}",
        world
            .write(world.root.join("script.jsonl"), lines.join("\n"))
            .display()
    )
}

/// A model server that is told each request's number, from 0.
pub fn in_turns(answer: impl Fn(usize, &Received) -> Answer + Send + Sync + 'static) -> Server {
    let count = AtomicUsize::new(0);
    Server::new(move |request| answer(count.fetch_add(1, Ordering::SeqCst), request))
}

/// A model that makes these calls, and from then on only says "Done."
pub fn calling(calls: Vec<(&'static str, &'static str, Value)>) -> Server {
    in_turns(move |turn, request| match turn {
        0 => request.reply("Working.", &calls),
        _ => request.reply("Done.", &[]),
    })
}

pub fn ask(world: &World, model: &str, server: &Server, args: &[&str]) -> Ran {
    world.run(
        &[
            &[
                "run",
                "--json",
                "--model",
                model,
                "--base-url",
                &server.base_url(),
            ],
            args,
        ]
        .concat(),
    )
}

/// A run that takes inputs on its standard input.
pub fn steered(world: &World, server: &Server, args: &[&str]) -> Live {
    world.spawn(
        &[
            &[
                "run",
                "--json",
                "--model",
                MOCK,
                "--base-url",
                &server.base_url(),
                "--inputs",
                "-",
            ],
            args,
        ]
        .concat(),
    )
}

pub fn is_event(kind: &'static str) -> impl Fn(&Value) -> bool {
    move |event| event["type"] == kind
}

pub fn is_event_of(kind: &'static str, call: &'static str) -> impl Fn(&Value) -> bool {
    move |event| event["type"] == kind && event["call"] == call
}

/// The last event of a run.
pub fn ending(ran: &Ran) -> Value {
    ran.of_type("session.finished").pop().unwrap()
}

pub fn last_body(server: &Server) -> String {
    server.requests().pop().unwrap().body
}

pub fn session_folder(world: &World, id: &str) -> PathBuf {
    world.state.join("sessions").join(id)
}

#[track_caller]
pub fn assert_holds(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in:\n{text}");
    }
}

/// A PNG file of one pixel.
pub fn picture() -> Vec<u8> {
    let file = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgSFgAAAFkAQGueDeHAAAAAElFTkSuQmCC";
    base64::Engine::decode(&base64::prelude::BASE64_STANDARD, file).unwrap()
}
