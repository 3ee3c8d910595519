//! What a user does every day, on a narrow and on a wide screen.

use super::*;
use crate::confinement::databases::{connect, greeter};
use crate::subagents::{task_of, turn_of};

const WIDTHS: [u16; 2] = [80, 200];

fn open(columns: u16, world: &World, model: &Server, more: &[&str]) -> Terminal {
    let args = ["--model", MOCK, "--base-url", &model.base_url()];
    Terminal::open_at(columns, world, &[more, &args].concat())
}

fn news(request: &Received) -> String {
    let last = request.prompt().pop().unwrap();
    last["content"].as_str().unwrap_or_default().into()
}

fn echoing() -> Server {
    Server::new(|request| request.reply(&format!("Heard <{}>", news(request)), &[]))
}

/// Once the model's slow build has begun.
fn building(columns: u16, world: &World) -> (Server, Terminal) {
    let model = calling(vec![("b", "shell", slow_build())]);
    let terminal = open(columns, world, &model, &["build"]);
    terminal.expect("began");
    (model, terminal)
}

impl Terminal {
    #[track_caller]
    fn expect_gone(&self, text: &str) {
        eventually(&format!("{text:?} has gone"), || {
            !self.text().contains(text)
        });
    }
}

#[test]
fn a_first_message_a_named_prompt_and_the_picker_of_sessions() {
    for columns in WIDTHS {
        let world = World::new();
        world.write(".agents/commands/greet-all.md", "Greet all.");
        let model = echoing();
        let mut terminal = open(columns, &world, &model, &["sound the depth"]);
        terminal.expect("Heard <sound the depth>");
        let prompt = "---\ndescription: Say hello\nargument-hint: NAME\n---\nGreet $ARGUMENTS.";
        world.write(".agents/commands/greet.md", prompt);
        terminal.press("/greet");
        terminal.expect("❯ /greet  NAME Say hello");
        terminal.press(" Ada\r");
        terminal.expect("Heard <Greet Ada.>");
        terminal.expect("› /greet Ada");
        terminal.press("/nothing-like-it\r");
        terminal.expect("there is no command /nothing-like-it");
        terminal.expect("› /nothing-like-it");

        terminal.press("\x03\x03");
        terminal.expect("ctrl+c again quits");
        terminal.press("/context\r");
        terminal.expect("The next request holds about");
        assert_holds(&terminal.text(), &["system prompt", " tools ", "messages"]);
        terminal.press("\x03\x03");
        assert_eq!(terminal.closed(), 130);

        let mut terminal = open(columns, &world, &model, &["--resume"]);
        terminal.expect("❯ sound the depth");
        terminal.press("\r");
        terminal.expect("Resumed session");
        terminal.expect("› /greet Ada");
    }
}

#[test]
fn history_search_the_editor_and_copy() {
    for columns in WIDTHS {
        let mut world = World::new();
        world.write(
            "../state/history.jsonl",
            "\"rising tide\"\n\"falling tide\"\n\"moon\"\n",
        );
        // It needs the keys, and a Ctrl-C that is meant for it ends nothing else.
        let script = "trap '' INT; echo editing; read -r more; echo \" $more\" >>\"$1\"";
        let editor = world.write("../edit.sh", script);
        world.set("EDITOR", format!("trap '' INT; sh {}", editor.display()));
        let model = echoing();
        let mut terminal = open(columns, &world, &model, &[]);
        terminal.press("\x12tide\x12");
        terminal.expect("❯ rising tide");
        terminal.press("\r\x18\x05");
        terminal.expect("editing");
        terminal.press("\x03");
        terminal.expect("^C");
        terminal.press("at noon\n");
        terminal.expect("› rising tide at noon");
        terminal.press("\r");
        terminal.expect("Heard <rising tide at noon>");

        terminal.press("/copy\r");
        terminal.expect("The last reply");
        let reply = "Heard <rising tide at noon>";
        let encoded = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, reply);
        let raw = String::from_utf8_lossy(&terminal.raw.lock().unwrap()).into_owned();
        assert_holds(&raw, &[&format!("\x1b]52;c;{encoded}\x1b\\")]);
    }
}

#[test]
fn long_output_wraps_scrolls_and_is_searched_also_where_the_result_lacks_it() {
    for columns in WIDTHS {
        let world = World::new();
        world.write(
            "out.sh",
            "echo $(seq -f word%g 70) REASON; seq -f 'row %g.' 20000",
        );
        let model = calling(vec![("a", "shell", bash("sh out.sh"))]);
        let mut terminal = open(columns, &world, &model, &["go"]);
        terminal.expect("Done.");
        terminal.press("\x0f\r");
        terminal.expect("word70 REASON");
        terminal.expect("of 20001");
        terminal.press("\x1b[6~");
        terminal.expect("row 150.");
        terminal.press("/ROW 9999.\r");
        terminal.expect("row 10001.");
        terminal.press("/absent\r");
        terminal.expect("no line has “absent”");
        terminal.press("Gk");
        terminal.expect("–20000 of 20001");
        terminal.press("q");
        terminal.expect("Type a task");
    }
}

#[test]
fn the_model_asks_and_gets_an_option_or_the_users_own_words() {
    for columns in WIDTHS {
        let world = World::new();
        let long = format!("{}to its end", "a long option ".repeat(16));
        let model = in_turns(move |turn, request| {
            let question =
                json!({ "question": format!("Port {turn}?"), "options": ["Brest", long] });
            match turn {
                0 | 1 => request.reply("", &[(&format!("q{turn}"), "ask", question)]),
                _ => request.reply("Sailing.", &[]),
            }
        });
        let mut terminal = open(columns, &world, &model, &["go"]);
        terminal.expect("▸ Port 0?");
        terminal.answer("its end", "\r\x1b[B\x1b[B\x1b[A\r");
        terminal.answer("▸ Port 1?", "2 days at Cork\r");
        terminal.expect("Sailing.");
        let replies: Vec<_> = model.requests()[1..].iter().map(news).collect();
        assert_eq!(replies, ["Brest", "2 days at Cork"]);
        assert_holds(&model.requests()[0].body, &[r#""name":"ask""#]);
    }
}

#[test]
fn only_the_users_choice_leaves_planning() {
    for columns in WIDTHS {
        let world = World::new();
        let write = json!({ "path": "done", "content": "" });
        let model = in_turns(move |turn, request| match turn {
            0 | 1 => request.reply(&format!("Plan {turn}. Go ahead."), &[]),
            2 => request.reply("", &[("w", "write", write.clone())]),
            _ => request.reply("Carried out.", &[]),
        });
        let mut terminal = open(columns, &world, &model, &[]);
        terminal.press("/permissions plan\rplan it\r");
        terminal.answer("❯ 3. Keep planning", "1. is wrong\r");
        terminal.expect("Plan 1.");
        assert!(terminal.text().contains("plan · "));
        terminal.answer("Go ahead with this plan?", "1\r");
        terminal.expect("Carried out.");
        assert!(world.work.join("done").exists() && !terminal.text().contains("plan · "));
    }
}

#[test]
fn ask_mode_remembers_one_command_and_no_other() {
    for columns in WIDTHS {
        let world = World::new();
        let model = in_turns(|turn, request| {
            let run = |word| {
                let call = json!({ "command": format!("echo {word} >>log"), "timeout": 99 + turn });
                request.reply("", &[(&format!("c{turn}"), "shell", call)])
            };
            match turn {
                0 | 1 => run("same"),
                2 => run("other"),
                _ => request.reply("Done.", &[]),
            }
        });
        let mut terminal = open(columns, &world, &model, &[]);
        terminal.press("/permissions ask\rgo\r");
        terminal.answer("2. Run it, and the same again in this session", "2");
        terminal.answer("Run shell echo other", "3");
        terminal.expect("Done.");
        assert_eq!(world.read("log"), "same\nsame\n");
    }
}

#[test]
fn a_queued_message_waits_for_the_task_also_without_its_terminal() {
    for columns in WIDTHS {
        let world = World::new();
        let (model, mut terminal) = building(columns, &world);
        terminal.press("then test");
        terminal.expect("tab queues it");
        terminal.press("\t");
        terminal.expect("queued: then test");
        terminal.press("\x1b[A");
        terminal.expect_gone("queued:");
        terminal.press(" twice\t");
        terminal.expect("queued: then test twice");
        terminal.press("/detach\r");
        assert_eq!(terminal.closed(), 0);
        assert_eq!(model.requests().len(), 1);
        world.write("go", "");
        eventually("it is sent", || model.requests().len() == 3);
        assert_holds(&news(&model.requests()[1]), &[BUILT]);
        assert_eq!(news(&model.requests()[2]), "then test twice");
    }
}

#[test]
fn stopping_the_work_gives_a_queued_message_back() {
    let world = World::new();
    let (model, mut terminal) = building(80, &world);
    terminal.press("then deploy\t");
    terminal.expect("queued: then deploy");
    terminal.press("\x1b");
    terminal.expect("cancelled");
    terminal.expect("› then deploy");
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_review_and_a_diff_against_a_revision() {
    for columns in WIDTHS {
        let Some(machine) = bubblewrap_with("git") else {
            return;
        };
        machine.setup(REPOSITORY);
        machine.setup("echo $(seq -f word%g 70) END >a; git add a; git commit -qm a; touch new");
        let model = Server::new(|request| {
            assert_eq!((turn_of(request), &task_of(request)[..6]), (0, "Review"));
            request.reply("Line 1 is **long**.", &[])
        });
        let mut terminal = open(columns, &machine.world, &model, &[]);
        terminal.press("/diff HEAD~1\r");
        terminal.expect("untracked: new");
        assert_holds(&terminal.text(), &["+word1 word2", "END"]);
        terminal.press("/diff --output=planted\r/diff absent\r");
        terminal.expect("git says: fatal");
        assert!(!machine.world.work.join("planted").exists());
        terminal.press("/review\r");
        terminal.expect("Line 1 is long.");
    }
}

#[test]
fn a_page_and_a_database_are_asked_for_and_always_means_this_project() {
    for (columns, key) in WIDTHS.into_iter().zip(["2", "4"]) {
        let Some(Machine { world, .. }) = bubblewrap_with("bash") else {
            return;
        };
        let site = Server::new(|_| Answer::new(200, "tide table"));
        let page = json!({ "url": site.origin });
        let port = greeter();
        let retry = bash(format!(
            "until {}; do sleep 0.1; done 2>/dev/null",
            connect(port)
        ));
        let model = in_turns(move |turn, request| match turn {
            0 => request.reply("", &[("f", "fetch", page.clone())]),
            1 => request.reply("", &[("d", "shell", retry.clone())]),
            _ => request.reply("Done.", &[]),
        });
        let mut terminal = open(columns, &world, &model, &["go"]);
        terminal.answer("The plugin web asks for net:", "1");
        terminal.answer(&format!("asks for net:tcp://localhost:{port}"), key);
        terminal.expect("Done.");
        assert_holds(&model.requests()[0].body, &[r#""name":"fetch""#]);
        assert_holds(&last_body(&model), &["tide table", "greetings"]);

        world.call("shell", bash(connect(port))).ok();
        let elsewhere = world.call_with(&["-C", "../outside"], "shell", bash(connect(port)));
        elsewhere.is(if key == "4" { "ok" } else { "denied" }, &[]);
    }
}

#[test]
fn a_new_project_is_asked_about_once_and_its_servers_stay_in_it() {
    for (columns, answer) in WIDTHS.into_iter().zip(["y\r", "\r"]) {
        let Some(Machine { world, .. }) = bubblewrap_with("bash") else {
            return;
        };
        world.write(
            ".tidecell/config.toml",
            "[plugins.jq]\nsource = 'jq'\nallow = ['read:.']",
        );
        let script = crate::servers::script(&world);
        let server =
            json!({ "command": "/usr/bin/python3", "args": [script], "env": { "MODE": "odd" } });
        world.write(
            ".mcp.json",
            json!({ "mcpServers": { "t": server } }).to_string(),
        );
        let args = ["--model", "script/tour"];
        let mut terminal = Terminal::start(columns, &world, &args);
        terminal.expect("install the plugin jq from bundled:jq");
        terminal.expect("Trust that?");
        terminal.press(answer);
        terminal.expect("Import them, for this project alone?");
        assert_holds(
            &terminal.text(),
            &[r#"has "MODE" set to "odd""#, "reads \""],
        );
        terminal.press(answer);
        terminal.expect("Type a task");
        terminal.press("\x04");
        assert_eq!(terminal.closed(), 0);

        let terminal = Terminal::open_at(columns, &world, &args);
        assert!(!terminal.text().contains("[y/N]"));
        for (folder, is_offered) in [(".", answer == "y\r"), ("../outside", false)] {
            let tools = world.run(&["-C", folder, "tools"]).ok().stdout;
            assert_eq!(
                ["jq_query", "t_peek"].map(|it| tools.contains(it)),
                [is_offered; 2]
            );
        }
    }
}

#[test]
fn options_that_are_numbers_get_letters_and_an_older_draft_answers_nothing() {
    let world = World::new();
    let model = in_turns(|turn, request| {
        let question = json!({ "question": format!("Masts {turn}?"), "options": ["2", "1"] });
        match turn {
            0 => request.reply("", &[("a", "ask", question)]),
            1 => request.reply("", &[("b", "shell", slow_build())]),
            2 => request.reply("", &[("c", "ask", question)]),
            _ => request.reply("Sailing.", &[]),
        }
    });
    let mut terminal = open(80, &world, &model, &["go"]);
    terminal.answer("b. 1", "1\r");
    terminal.expect("began");
    assert_eq!(news(&model.requests()[1]), "1");
    terminal.press("paint it too");
    terminal.expect("› paint it too");
    world.write("go", "");
    terminal.answer("▸ Masts 2?", "\r");
    eventually("both reach the model", || {
        let body = last_body(&model);
        body.contains("paint it too") && body.contains("has not answered")
    });
}

#[test]
fn an_undo_sends_nothing_that_was_queued_and_tab_runs_no_command() {
    let world = World::new();
    let (model, mut terminal) = building(80, &world);
    terminal.press("!touch early\t");
    terminal.expect("only a message can be queued");
    terminal.press("\x03then deploy\t");
    terminal.expect("queued: then deploy");
    terminal.press("/undo\r");
    terminal.expect("This was not sent, and ↑ recalls it: then deploy");
    terminal.expect("/redo");
    terminal.press("\x03\x04");
    assert_eq!(terminal.closed(), 0);
    assert_eq!(model.requests().len(), 1);
    assert!(!world.work.join("early").exists());
}
