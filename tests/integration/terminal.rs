//! The terminal UI, in a real pseudo-terminal.

#[cfg(target_os = "linux")]
mod asking;
mod attaching;
#[cfg(target_os = "linux")]
mod daily;
mod working;

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex};

use portable_pty::{Child, CommandBuilder, MasterPty, PtySize, native_pty_system};

use crate::support::*;

struct Terminal {
    screen: Arc<Mutex<vt100::Parser>>,
    raw: Arc<Mutex<Vec<u8>>>,
    keys: Box<dyn Write + Send>,
    child: Box<dyn Child + Send + Sync>,
    master: Box<dyn MasterPty + Send>,
}

fn size(cols: u16) -> PtySize {
    PtySize {
        rows: 100,
        cols,
        ..PtySize::default()
    }
}

impl Terminal {
    fn open(world: &World, args: &[&str]) -> Self {
        Self::open_at(100, world, args)
    }

    fn open_at(columns: u16, world: &World, args: &[&str]) -> Self {
        let terminal = Self::start(columns, world, args);
        terminal.expect("/help");
        terminal
    }

    /// Any of Tidecell's commands.
    fn start(columns: u16, world: &World, args: &[&str]) -> Self {
        let pair = native_pty_system().openpty(size(columns)).unwrap();
        let mut command = CommandBuilder::new(BINARY);
        command.env_clear();
        command.args(args);
        command.cwd(&world.work);
        world
            .command(&[])
            .get_envs()
            .for_each(|(name, value)| command.env(name, value.unwrap()));
        let terminal = Self {
            screen: Arc::new(Mutex::new(vt100::Parser::new(
                NonZeroU16::new(100).unwrap(),
                NonZeroU16::new(columns).unwrap(),
                0,
            ))),
            raw: Arc::default(),
            keys: pair.master.take_writer().unwrap(),
            child: pair.slave.spawn_command(command).unwrap(),
            master: pair.master,
        };
        let mut output = terminal.master.try_clone_reader().unwrap();
        let screen = terminal.screen.clone();
        let raw = terminal.raw.clone();
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                raw.lock().unwrap().extend(&bytes[..length]);
                screen.lock().unwrap().process(&bytes[..length]);
            }
        });
        terminal
    }

    fn text(&self) -> String {
        self.screen.lock().unwrap().screen().contents()
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        eventually(&format!("the screen shows {text:?}"), || {
            self.text().contains(text)
        });
    }

    fn rings(&self) -> usize {
        self.raw
            .lock()
            .unwrap()
            .iter()
            .filter(|byte| **byte == 7)
            .count()
    }

    fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn answer(&mut self, question: &str, key: &str) {
        self.expect(question);
        // It takes no answer until it has been there for a second.
        std::thread::sleep(std::time::Duration::from_millis(1_200));
        self.press(key);
    }

    /// Waits for the end, checks that the terminal is as it was, and gives the exit status.
    fn closed(&mut self) -> u32 {
        let status = self.child.wait().unwrap().exit_code();
        eventually("the terminal is restored", || {
            let parser = self.screen.lock().unwrap();
            !parser.screen().hide_cursor() && !parser.screen().bracketed_paste()
        });
        let modes = format!("{:?}", self.master.get_termios().unwrap().local_flags);
        assert!(
            modes.contains("ICANON") && modes.contains("ECHO "),
            "{modes}"
        );
        status
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.text());
        }
        let _ = self.child.kill();
    }
}

const SLOW: &str =
    r"printf '\033]0;hijacked\007rising\n'; until [ -e ebb ]; do sleep 0.02; done; echo high-water";

#[test]
fn a_user_steers_during_a_slow_call_answers_a_denial_and_resumes() {
    let world = World::new();
    let chart = world.write(world.outside.join("chart.txt"), "six fathoms");
    let model = Server::new(move |request| {
        let news = request.prompt().last().unwrap().to_string();
        let read = |id| request.reply("", &[(id, "read", json!({ "path": chart }))]);
        match () {
            () if news.contains("measure") => request.reply(
                "Measuring.",
                &[("slow", "shell", json!({ "command": SLOW }))],
            ),
            () if news.contains("read the chart") => read("held"),
            () if news.contains("six fathoms") => request.reply("It is **deep**.\x1b[2J", &[]),
            () if news.contains("high-water") => request.reply("The tide is in.", &[]),
            () => request.reply("I remember.", &[]),
        }
    });
    let args = ["--model", "openai/mock", "--base-url", &model.base_url()];

    let mut terminal = Terminal::open(&world, &args);
    terminal.press("measure the tide\r");
    eventually("the call shows its latest line", || {
        terminal.text().contains("s  rising")
    });
    terminal.press("read the chart\r");
    terminal.answer("files asks for read:", "2");
    terminal.expect("It is deep.");
    eventually("the slow call runs on", || {
        terminal.text().contains("s  rising")
    });
    world.write("ebb", "");
    terminal.expect("The tide is in.");
    terminal.press("/quit\r");
    assert_eq!(terminal.closed(), 0);
    assert!(
        terminal.text().contains("› measure the tide"),
        "no escape cleared the screen"
    );
    assert!(!String::from_utf8_lossy(&terminal.raw.lock().unwrap()).contains("\x1b]0;"));
    assert_eq!(
        world.read(world.state.join("config.toml")),
        format!(
            "[projects.{:?}]\nallow = [\"read:{}\"]\n",
            world.work,
            world.outside.display()
        )
    );

    let mut terminal = Terminal::open(&world, &[&args[..], &["--continue"]].concat());
    terminal.expect("The tide is in.");
    terminal.press("and then?\r");
    terminal.expect("I remember.");
    terminal.press("\x04");
    assert_eq!(terminal.closed(), 0);
    assert_each_extends_the_last(&model.requests());
}

#[test]
fn a_first_start_explains_itself_and_offers_the_tour() {
    let world = World::new();
    let mut terminal = Terminal::open(&world, &[]);
    terminal.expect("ANTHROPIC_API_KEY");
    terminal.press("\r");
    terminal.expect("That was the tour");
    terminal.expect("Connect a model");
    terminal.press("\x04");
    assert_eq!(terminal.closed(), 0);
}

#[test]
fn tracing_goes_to_a_file_and_a_torn_history_spoils_no_later_line() {
    let world = World::new();
    let history = world.write(world.state.join("history.jsonl"), b"\"earlier\"\n\"caf\xc3");
    let mut terminal = Terminal::open(
        &world,
        &[
            "-v",
            "--model",
            &scripted(&world, &[json!({ "text": "Done." })]),
        ],
    );
    terminal.press("\x1b[A");
    terminal.expect("earlier");
    terminal.press(" and later\r");
    terminal.expect("Done.");
    terminal.press("\x04");
    assert_eq!(terminal.closed(), 0);

    assert!(
        std::fs::read(history)
            .unwrap()
            .ends_with(b"\xc3\n\"earlier and later\"\n")
    );
    assert_holds(
        &world.read(world.state.join("verbose.log")),
        &[":request{turn=1"],
    );
    assert!(terminal.text().contains("verbose.log") && !terminal.text().contains("request{"));
}

#[test]
fn keys_that_come_all_at_once_need_no_further_key_to_arrive() {
    let world = World::new();
    let mut terminal = Terminal::open(&world, &["--model", "script/tour"]);
    // As a terminal without bracketed paste sends a paste: more than one read takes.
    terminal.press(&format!("{}\x03the-end", "word ".repeat(700)));
    terminal.expect("the-end");
}

#[test]
fn it_still_answers_keys_under_a_flood_a_paste_and_a_resize() {
    let world = World::new();
    let command = "yes flooding | head -c 100000000; echo drained; sleep 1000";
    world.write(
        "flood.jsonl",
        json!({ "calls": [{ "tool": "shell", "arguments": { "command": command } }] }).to_string(),
    );
    let mut terminal = Terminal::open(&world, &["--model", "script/flood.jsonl"]);
    terminal.press("go\r");
    terminal.expect("s  flooding");
    terminal.master.resize(size(40)).unwrap();
    terminal.press(&format!(
        "\x1b[200~{}\x1b[201~",
        "123456789\n".repeat(100_000)
    ));
    terminal.expect("[paste 1: 100000 lines");
    terminal.press("\x03\x0f");
    terminal.expect("ctrl+x cancels");
    terminal.press("\x18");
    terminal.expect("The call was cancelled.");

    let pid =
        rustix::process::Pid::from_raw(terminal.child.process_id().unwrap().cast_signed()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    assert_eq!(terminal.closed(), 130);
}
