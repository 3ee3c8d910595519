//! Diffs, undo, stopping, typing, images, modes and the first start, at a narrow and a wide
//! terminal.

use super::*;

const WIDTHS: [u16; 2] = [80, 200];

/// A model that takes a message such as `shell {"command": "ls"}` as the call to make.
fn obedient() -> Server {
    Server::new(|request| {
        let last = request.prompt().pop().unwrap();
        let words = last["content"]
            .as_str()
            .unwrap_or_default()
            .lines()
            .last()
            .unwrap_or_default();
        match words.split_once(" {").filter(|_| last["role"] == "user") {
            Some((tool, rest)) => {
                request.reply("", &[("call", tool, format!("{{{rest}").parse().unwrap())])
            }
            None => request.reply(&format!("Reply {}.", request.prompt().len()), &[]),
        }
    })
}

fn open(columns: u16, world: &World, model: &Server) -> Terminal {
    Terminal::open_at(
        columns,
        world,
        &["--model", "openai/mock", "--base-url", &model.base_url()],
    )
}

impl Terminal {
    fn order(&mut self, tool: &str, arguments: Value) {
        self.press(&format!("\x1b[200~{tool} {arguments}\x1b[201~\r"));
    }
}

#[test]
fn a_diff_shows_what_really_changed_and_undo_takes_it_back() {
    for columns in WIDTHS {
        let world = World::new();
        let model = obedient();
        let old: String = (1..=50).map(|number| format!("line {number}\n")).collect();
        world.write("notes", &old);
        let mut terminal = open(columns, &world, &model);
        terminal.order(
            "write",
            json!({ "path": "notes", "content": "line 1\nfresh\n" }),
        );
        terminal.expect("M notes  +1 -49");
        assert_holds(
            &terminal.text(),
            &[
                " 1   line 1",
                " 2 - line 2",
                "more lines (ctrl+g)",
                "Changed 1 file",
            ],
        );
        assert!(!terminal.text().contains("line 50"));
        terminal.press("\x07");
        terminal.expect("50 - line 50\n   2 + fresh");

        terminal.press("/undo\r");
        terminal.expect("ctrl+c and /redo.\n\n› write {");
        assert_eq!(world.read("notes"), old);
        terminal.press("\x03/redo\r");
        terminal.expect("Redid");
        terminal.order("shell", bash("rm notes; echo x >made"));
        terminal.expect("D notes  +0 -2");
        terminal.press("/diff\r");
        terminal.expect("D notes +0 -50");
    }
}

#[test]
fn what_an_undone_message_cost_stays_in_the_status_line() {
    let world = World::new();
    let model = obedient();
    world.config("[models.\"openai/mock\"]\nprices = { input = 1000, cached = 1000, output = 0 }");
    let mut terminal = open(200, &world, &model);
    terminal.press("hello\r");
    terminal.expect("$1.00");
    terminal.press("/undo\r");
    terminal.expect("ctrl+c and /redo.");
    terminal.press("\x03again\r");
    terminal.expect("$2.00");
}

#[test]
fn on_a_terminal_a_yes_stands_for_force() {
    let world = World::new();
    let id = ask(
        &world,
        MOCK,
        &calling(vec![("call", "shell", bash("echo work >file"))]),
        &["go"],
    )
    .ok()
    .session();
    world.write("file", "mine");
    for (answer, status, exists) in [("\r", 1, true), ("y\r", 0, false)] {
        let mut terminal = Terminal::start(200, &world, &["session", "undo", &id]);
        terminal.expect("changed again since: file\nGo ahead?");
        terminal.press(answer);
        assert_eq!(
            (terminal.closed(), world.work.join("file").exists()),
            (status, exists)
        );
    }
}

#[test]
fn esc_stops_a_command_and_the_user_types_into_one_and_runs_their_own() {
    for columns in WIDTHS {
        let world = World::new();
        let model = obedient();
        let mut terminal = open(columns, &world, &model);
        terminal.order("shell", slow_build());
        terminal.expect("s  began");
        terminal.press("/undo 9\r");
        terminal.expect("there is no message 9");
        assert!(!terminal.text().contains("cancelled"));
        terminal.press("\x1b");
        terminal.expect("The call was cancelled.");

        terminal.order(
            "shell",
            bash(
                "printf 'Name? '; read name; stty -echo; printf 'Word: '; read word; echo $name \
                 ${#word}",
            ),
        );
        terminal.expect("ctrl+o answers: Name?");
        eventually("it rings", || terminal.rings() == 1);
        terminal.press("\x0fAdb\x7fa\r");
        terminal.expect("\n  Word:");
        terminal.press("hunter2\r");
        terminal.expect("Word: Ada 7");
        terminal.expect("✓ shell printf");

        terminal.press("!echo own-$((6 * 7))\r");
        terminal.expect("  own-42\n");
        eventually("the command has ended", || {
            terminal.text().contains("✓ shell echo own")
        });
        terminal.press("and?\r");
        eventually("the model hears of it", || {
            last_body(&model).contains("own-42")
        });
        assert!(!last_body(&model).contains("hunter2") && !terminal.text().contains("hunter2"));
    }
}

#[test]
fn an_image_is_attached_by_its_path_by_at_and_by_a_drop() {
    for columns in WIDTHS {
        let world = World::new();
        let model = obedient();
        let dropped = world
            .write("../outside/screen shot.png", picture())
            .display()
            .to_string()
            .replace(' ', r"\ ");
        world.write("a.png", picture());
        world.write("b.png", picture());
        let mut terminal = open(columns, &world, &model);
        terminal.press(&format!(
            "isn't a.png, like @b.p\t\x1b[200~{dropped} \x1b[201~or missing.png?\r"
        ));
        terminal.expect("Reply");
        assert_holds(
            &terminal.text(),
            &["Attached a.png.", "Attached b.png.", "shot.png."],
        );
        assert_eq!(last_body(&model).matches("input_image").count(), 3);
    }
}

#[test]
fn the_user_switches_modes_and_changes_grants() {
    for columns in WIDTHS {
        let world = World::new();
        let model = obedient();
        world.config("# mine\nallow = ['read:../outside']\n");
        world.write("../outside/chart", "six fathoms");
        world.write("f", "old\n");
        let write = json!({ "path": "f", "content": "new\n" });
        let mut terminal = open(columns, &world, &model);
        terminal.press("/permissions plan\r");
        terminal.order("shell", bash("echo new >f"));
        eventually("the write fails", || model.requests().len() == 2);
        assert_holds(&last_body(&model), &["switched to planning", "Read-only"]);

        terminal.press("\x1b[Z\x1b[Z");
        terminal.expect("ask · ");
        terminal.order("write", write.clone());
        terminal.expect("1 - old\n  1 + new");
        terminal.answer("Run write f, as shown above?", "3");
        eventually("the model is told", || {
            last_body(&model).contains("The user declined")
        });
        eventually("the question is gone", || {
            !terminal.text().contains("as shown above?")
        });
        assert_eq!((world.read("f"), terminal.rings()), ("old\n".into(), 1));
        terminal.order("write", write);
        terminal.answer("Run write f, as shown above?", "1");
        terminal.expect("Changed 1 file");
        assert_holds(&last_body(&model), &["Planning is over"]);
        assert_each_extends_the_last(&model.requests());

        terminal.press("/permissions\rrevoke\r");
        terminal.expect("read:../outside is revoked");
        assert_eq!(
            world.read(world.state.join("config.toml")),
            "# mine\nallow = []\n"
        );
        terminal.order("read", json!({ "path": "../outside/chart" }));
        terminal.answer("asks for read:", "3");
        terminal.press("/permissions allow read:../outside\r");
        terminal.order("read", json!({ "path": "../outside/chart" }));
        eventually("the grant holds", || {
            last_body(&model).contains("six fathoms")
        });
    }
}

#[test]
fn a_first_start_leads_through_a_key_and_a_model_and_reasoning_is_asked_for_and_shown() {
    for columns in WIDTHS {
        let world = World::new();
        let model = Server::new(|request| {
            let thought = json!({ "type": "response.reasoning_summary_text.delta", "delta": "**Weighing** the tide." });
            match request.json()["reasoning"]["summary"].is_string()
                && request.body.contains("again")
            {
                true => Answer::new(
                    400,
                    r#"{"error": {"message": "You must be verified to generate reasoning summaries."}}"#,
                ),
                false => sse(&[
                    vec![thought],
                    request.reply_events(&format!("Reply {}.", request.prompt().len()), &[]),
                ]
                .concat()),
            }
        });
        world.config(&format!(
            "[providers.openai]\nbase_url = '{}'\n",
            model.base_url()
        ));
        let mut terminal = Terminal::open_at(columns, &world, &[]);
        terminal.press("openai\r\x1b[200~sk-hunter2\n\x1b[201~");
        terminal.expect("› ••••••••••");
        terminal.press("\r");
        terminal.expect("Pick a model");
        terminal.press("\rhello\r");
        terminal.expect("Weighing the tide.\n\nReply 4.");
        let first = &model.requests()[0];
        assert_eq!(
            (
                &*first.headers["authorization"],
                &first.json()["reasoning"]["summary"]
            ),
            ("Bearer sk-hunter2", &json!("auto"))
        );
        assert!(
            world
                .read(world.state.join("config.toml"))
                .starts_with("model = \"openai/")
        );
        assert!(!String::from_utf8_lossy(&terminal.raw.lock().unwrap()).contains("hunter2"));
        terminal.press("again\r");
        terminal.expect("Reply 6.");
    }
}

#[test]
fn resume_sends_no_session_to_another_server_than_its_own() {
    let world = World::new();
    let local = obedient();
    let vendor = obedient();
    let id = ask(&world, MOCK, &local, &["private words"]).ok().session();
    world.config(&format!(
        "model = 'v/big'\nproviders.v = {{ api = 'chat', base_url = '{}' }}",
        vendor.base_url()
    ));
    let mut terminal = Terminal::open(&world, &[]);
    terminal.press(&format!("/resume {id}\r"));
    terminal.expect("this session used --base-url");
    terminal.press("hello\r");
    terminal.expect("Reply");
    assert!(!last_body(&vendor).contains("private words"));
}

#[test]
fn a_new_session_hears_nothing_of_the_last_ones_commands_and_a_binary_write_is_shown() {
    let world = World::new();
    let model = obedient();
    let mut terminal = open(80, &world, &model);
    terminal.press("!echo began-$((6 * 7)); sleep 99\r");
    terminal.expect("began-42");
    terminal.press("/new\r");
    terminal.expect("The call was cancelled.");
    terminal.press("/permissions ask\r");
    terminal.order(
        "write",
        json!({ "path": "run.sh", "content": "echo unseen\n#\0\n" }),
    );
    terminal.expect("content: echo unseen");
    assert!(!last_body(&model).contains("sleep 99"));
}
