//! Snapshots of the screens, from events with fixed times.

use clap::Parser;
use crossterm::event::{Event as Key, KeyCode, KeyEvent, KeyModifiers};
use serde_json::{Value, json};
use tidecell_runtime::{Config, Event, EventKind, Home};

use super::app::App;
use super::keys::take_terminal_event;
use super::{sessions, view};
use crate::args::Cli;
use crate::live::{self, Connection, Launch};
use crate::setup::Setup;

struct Rig {
    app: App,
    _folders: [tempfile::TempDir; 2],
}

impl Rig {
    async fn new() -> Self {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for name in ["tide.rs", "moon.rs"] {
            std::fs::write(folders[1].path().join(name), "").unwrap();
        }
        let workspace = folders[1].path().to_str().unwrap();
        let cli = Cli::parse_from([
            "tidecell",
            "-C",
            workspace,
            "--model",
            "anthropic/claude-sonnet-5-6",
            "--base-url",
            "http://127.0.0.1:1/v1",
        ]);
        let setup = Setup {
            home: Home::at(folders[0].path()),
            config: Config::default(),
            args: cli.global,
            extra_plugins: Vec::new(),
        };
        let (near, far) = tokio::net::UnixStream::pair().unwrap();
        let served = setup.clone();
        tokio::spawn(live::serve(far, |_| Ok(served), Default::default()));
        let launch = Launch::new(&setup, &cli.agent);
        let mut app = App::new(setup);
        sessions::show_title(&mut app).unwrap();
        let connection = Connection::launch(near, &launch).await.unwrap();
        sessions::connect(&mut app, connection).await.unwrap();
        app.conversation.take_finished(80);
        Self {
            app,
            _folders: folders,
        }
    }

    fn play(&mut self, events: &[Value]) {
        for event in events {
            let mut event = event.clone();
            event["seq"] = 1.into();
            event["time"] = event["time"].as_u64().unwrap_or(0).into();
            let event: Event = serde_json::from_value(event).unwrap();
            if let EventKind::TurnFinished { usage, cost, .. } = event.kind {
                self.app.status.spend(usage, cost);
            }
            self.app.conversation.take(event);
        }
    }

    async fn press(&mut self, code: KeyCode, modifiers: KeyModifiers) {
        take_terminal_event(&mut self.app, Key::Key(KeyEvent::new(code, modifiers))).await;
    }

    async fn write(&mut self, text: &str) {
        for letter in text.chars() {
            self.press(
                if letter == '\n' {
                    KeyCode::Enter
                } else {
                    KeyCode::Char(letter)
                },
                KeyModifiers::NONE,
            )
            .await;
        }
    }

    /// The scrollback, a rule, and the live lines.
    fn screen(&mut self, width: usize) -> String {
        let finished = self.app.conversation.take_finished(width);
        let live = view::live(
            &mut self.app,
            width,
            24,
            serde_json::from_value(12_000.into()).unwrap(),
        );
        let lines: Vec<_> = finished
            .into_iter()
            .chain(["═".repeat(width).into()])
            .chain(live)
            .collect();
        assert!(lines.iter().all(|line| line.width() <= width), "{lines:#?}");
        lines
            .iter()
            .map(|line| line.to_string().trim_end().to_owned() + "\n")
            .collect()
    }
}

fn started(call: &str, tool: &str, subject: &str, arguments: Value) -> Value {
    json!({ "type": "call.started", "call": call, "tool": tool, "subject": subject, "arguments": arguments })
}

fn finished(call: &str, status: &str, text: &str) -> Value {
    json!({ "type": "call.finished", "time": 1_500, "call": call, "status": status, "content": [{ "type": "text", "text": text }] })
}

fn replied(text: &str) -> Value {
    json!({ "type": "turn.finished", "turn": 1, "text": text, "usage": { "input": 42_000, "cached": 39_000, "output": 310 }, "cost": 0.013 })
}

fn work() -> Vec<Value> {
    vec![
        json!({ "type": "input.accepted", "id": "1", "text": "Fix the tide table, 潮汐表 🌊" }),
        replied("I will **build** while I edit `tide.rs`."),
        started("a", "shell", "cargo build --release", json!({})),
        started(
            "b",
            "edit",
            "tide.rs",
            json!({ "old": "fn high() {\n    6\n}", "new": "fn high() {\n    12\n}" }),
        ),
        started("c", "shell", "make lint", json!({})),
        started(
            "d",
            "probe_scan",
            "潮汐潮汐潮汐潮汐潮汐潮汐潮汐潮汐",
            json!({}),
        ),
        json!({ "type": "call.output", "call": "a", "text": "Compiling moon\n\x1b[32m10%\r\x1b]0;title\x07Compiling tide" }),
        json!({ "type": "call.progress", "call": "d", "message": "Scanning", "fraction": 0.25 }),
        finished("b", "ok", "Edited tide.rs at line 1."),
        finished("c", "error", "1\n2\n3\n4\nunused variable\nexit status 2"),
        json!({ "type": "turn.started", "time": 10_000, "turn": 2, "delivered": [] }),
        json!({ "type": "text.delta", "turn": 2, "text": "The lint failed.\n\nIt names an unused\nvaria" }),
    ]
}

#[tokio::test]
async fn calls_run_below_a_streaming_reply() {
    for width in [80, 40] {
        let mut rig = Rig::new().await;
        rig.play(&work());
        rig.write("also fix 低潮").await;
        insta::assert_snapshot!(format!("working_{width}"), rig.screen(width));
    }
}

#[tokio::test]
async fn markdown_is_the_same_however_it_streams() {
    let text = "# Plan\n\n1. Read the [table](https://example.com/t), which is long enough to \
                wrap\n   - twice\n2. Fix it\n\n> Mind the *moon*.\n\n```rust\nlet tide = \
                12;\n\nlet ebb = 6;\n```\n\n| Port | 高さ |\n|---|---|\n| Brest | 7 m |\n\nDone.";
    let mut rig = Rig::new().await;
    rig.play(&[replied(text)]);
    let whole = rig.app.conversation.take_finished(40);
    let mut streamed = Vec::new();
    for letter in text.chars() {
        rig.play(&[json!({ "type": "text.delta", "turn": 1, "text": letter })]);
        streamed.extend(rig.app.conversation.take_finished(40));
    }
    rig.play(&[replied(text)]);
    streamed.extend(rig.app.conversation.take_finished(40));
    assert_eq!(streamed, whole);
    insta::assert_snapshot!(
        whole
            .iter()
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    );
}

#[tokio::test]
async fn a_denial_shows_the_plugin_and_the_whole_grant() {
    let mut rig = Rig::new().await;
    let asking = json!({ "type": "call.asking", "call": "a", "plugin": "shell", "grant": "net:files.pythonhosted.org", "reason": "" });
    rig.play(&[
        started("a", "shell", "pip install tides", json!({})),
        asking,
    ]);
    insta::assert_snapshot!(rig.screen(40));
    rig.write("2").await;
    assert!(
        rig.screen(40).contains("› 2"),
        "a key that comes with the question is no answer to it"
    );

    rig.app.shown_question.as_mut().unwrap().since -= std::time::Duration::from_secs(2);
    rig.write("1").await;
    assert_eq!(
        rig.app.conversation.questions.len(),
        1,
        "a digit in a message answers nothing"
    );
    rig.app.composer.set("");
    rig.write("1").await;
    assert!(rig.app.conversation.questions.is_empty());
}

#[tokio::test]
async fn commands_files_and_calls_are_picked_from_lists() {
    let mut rig = Rig::new().await;
    rig.write("/").await;
    insta::assert_snapshot!("commands", rig.screen(60));
    rig.write("help\nlook at @ti").await;
    insta::assert_snapshot!("help_and_files", rig.screen(60));
    rig.write("\n").await;
    assert!(rig.screen(60).contains("› look at tide.rs"));
    rig.play(&work());
    rig.screen(60);
    rig.press(KeyCode::Char('o'), KeyModifiers::CONTROL).await;
    insta::assert_snapshot!("jobs", rig.screen(60));
    rig.write("cargo\n").await;
    insta::assert_snapshot!("opened_call", rig.screen(60));
}

#[tokio::test]
async fn a_large_paste_is_a_mark_until_it_is_sent() {
    let mut rig = Rig::new().await;
    take_terminal_event(&mut rig.app, Key::Paste("high tide\r\n".repeat(100_000))).await;
    assert!(
        rig.screen(60)
            .contains("› [paste 1: 100000 lines, 1000000 bytes]")
    );
    assert_eq!(
        rig.app.composer.take_key(KeyCode::Enter.into()),
        Some("high tide\n".repeat(100_000))
    );
}

#[tokio::test]
async fn diffs_reasoning_and_a_question_about_a_call() {
    for width in [80, 200] {
        let mut rig = Rig::new().await;
        let old: String = (1..=120).map(|number| format!("line {number}\n")).collect();
        let new = old
            .replace("line 2\n", &format!("\x1b[8m{}\n", "潮 long ".repeat(15)))
            .replace("line 99\n", "line 99\r\n");
        let path = rig.app.settings.workspace.join("tide.rs");
        let change = json!(tidecell_runtime::FileChange::new(
            path,
            Some(old.as_bytes()),
            Some(new.as_bytes())
        ));
        let mut edited = change.clone();
        edited["type"] = "call.edited".into();
        edited["call"] = "a".into();
        rig.play(&[
            json!({ "type": "reasoning.delta", "turn": 1, "text": "**Checking the table**\n\nThe second line is wrong." }),
            replied("I will mend it."),
            started("a", "write", "tide.rs", json!({})),
            edited,
            finished("a", "ok", ""),
            json!({ "type": "files.changed", "files": [change], "more": 2, "repository": true }),
            started("b", "shell", "make", json!({ "command": "make\nmake install" })),
            json!({ "type": "call.asking", "call": "b", "plugin": "shell", "grant": null, "reason": "" }),
            started("c", "shell", "npm init", json!({})),
            json!({ "type": "call.output", "call": "c", "text": "package name: (tide) " }),
        ]);
        rig.press(KeyCode::BackTab, KeyModifiers::SHIFT).await;
        insta::assert_snapshot!(format!("changes_{width}"), rig.screen(width));
    }
}

#[tokio::test]
async fn it_rings_after_long_work_alone() {
    let mut rig = Rig::new().await;
    for (time, rings) in [(2_000, false), (60_000, true)] {
        rig.play(&[
            json!({ "type": "turn.started", "turn": 1, "delivered": [] }),
            json!({ "type": "session.idle", "time": time }),
        ]);
        assert_eq!(
            rig.app
                .conversation
                .take_bell(tidecell_runtime::Time::now()),
            rings
        );
    }
}

#[tokio::test]
async fn a_paste_after_an_at_sign_is_what_is_completed() {
    let mut rig = Rig::new().await;
    rig.write("look at @").await;
    take_terminal_event(&mut rig.app, Key::Paste("tide.r".into())).await;
    rig.write("\n").await;
    assert!(rig.screen(60).contains("› look at tide.rs"));
}

#[tokio::test]
async fn a_typed_model_is_the_first_choice_and_the_listed_ones_follow() {
    let mut rig = Rig::new().await;
    rig.write("/model\nopenai/gpt-").await;
    assert!(
        rig.screen(80).contains("❯ openai/gpt-  as typed"),
        "{}",
        rig.screen(80)
    );
    rig.press(KeyCode::Down, KeyModifiers::NONE).await;
    assert!(
        rig.screen(80).contains("  openai/gpt-  as typed\n❯ "),
        "{}",
        rig.screen(80)
    );
}
