//! MCP servers as plugins.
#![cfg(target_os = "linux")]

mod adding;
mod importing;
mod many_tools;
mod misbehaving;
mod odd;
mod remote;
mod secrets;
mod sign_in;

use std::path::PathBuf;

use crate::mcp;
use crate::support::*;

const PYTHON: &str = "/usr/bin/python3";

/// Puts the test server into a package of its own.
pub fn script(world: &World) -> PathBuf {
    world.write(world.root.join("package/pyproject.toml"), "");
    world.write(
        world.root.join("package/server.py"),
        include_str!("servers/server.py"),
    )
}

fn offer_more(world: &World, tools: Value) {
    world.write(world.root.join("package/tools.json"), tools.to_string());
}

pub fn add(world: &World, flags: &[&str]) -> Ran {
    let script = script(world);
    world.run(
        &[
            &["plugin", "add", "t"],
            flags,
            &["--", PYTHON, script.to_str().unwrap()],
        ]
        .concat(),
    )
}

/// A world with the test server as the plugin `t`.
fn with_server(flags: &[&str]) -> Option<World> {
    let world = Machine::new(Tier::Bubblewrap, None)?.world;
    add(&world, flags).ok();
    Some(world)
}

fn python(code: &str) -> Value {
    json!({ "code": code })
}

/// One Tidecell that takes calls one after another.
struct Caller(Live, usize);

impl Caller {
    fn new(world: &World, flags: &[&str]) -> Self {
        Self(
            world.spawn(&[&["call", "--json", "--batch", "-"], flags].concat()),
            0,
        )
    }

    fn call(&mut self, tool: &str, arguments: Value) -> Finished {
        self.1 += 1;
        let id = self.1.to_string();
        let mut stdout = String::new();
        self.0.send(call_line(&id, tool, arguments));
        self.0.until(|event| {
            stdout += &format!("{event}\n");
            event["type"] == "call.finished" && event["call"] == id
        });
        Ran {
            code: None,
            stdout,
            stderr: String::new(),
        }
        .finished(&id)
    }

    /// What tells one process of the server from another.
    fn life(&mut self) -> String {
        self.call("t_python", json!({})).ok()
    }
}

#[test]
fn a_server_finds_no_key_no_home_and_no_network() {
    for Machine {
        mut world, tier, ..
    } in both_tiers()
    {
        let other = Server::new(|_| Answer::new(200, "reached"));
        world.set("OPENAI_API_KEY", "sk-precious");
        let files = [
            world.home.join(".ssh/id"),
            world.outside.join("a"),
            world.work.join("b"),
            world.state.join("c"),
        ];
        for file in &files {
            world.write(file, "precious");
        }
        add(&world, &[]).ok();
        let look = format!(
            "env; cat /proc/*/environ {}; curl -sS {1}; curl -sS --noproxy '' {1}; echo looked",
            files.map(|file| file.display().to_string()).join(" "),
            other.origin
        );
        let seen = world.call("t_sh", bash(look)).text;
        assert!(
            seen.contains("looked") && !seen.contains("precious"),
            "{tier:?}: {seen}"
        );
        assert!(other.requests().is_empty());
    }
}

#[test]
fn it_has_its_package_its_data_and_its_settings() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    world.config("[plugins.t]\nsettings = { COLOUR = 'teal' }");
    world
        .call("t_sh", bash("echo $COLOUR >$TIDECELL_DATA/kept"))
        .ok();
    assert_eq!(
        world.call("t_sh", bash("cat $TIDECELL_DATA/kept")).ok(),
        "teal\n"
    );
    world
        .call("t_sh", bash(format!("echo >>{}", script(&world).display())))
        .is("denied", &["Read-only"]);

    world.run(&["plugin", "remove", "t"]).ok();
    add(&world, &[]).ok();
    assert_eq!(world.call("t_sh", bash("ls $TIDECELL_DATA")).ok(), "");
}

#[test]
fn a_refusal_names_the_grant() {
    let Some(world) = with_server(&["--allow", "read:."]) else {
        return;
    };
    let refused = world
        .call("t_sh", bash("echo >$PWD/new"))
        .is("denied", &["--allow t=write:."]);
    assert_eq!(refused.grants, [Some("write:.".into())]);
    world
        .call("t_sh", bash("curl -fsS http://other.invalid"))
        .is("denied", &["--allow t=net:http://other.invalid"]);
}

#[test]
fn a_granted_name_leads_to_a_public_address_that_works() {
    let Some(mut world) = with_server(&["--allow", "net:http://granted.invalid"]) else {
        return;
    };
    let proxy = Server::new(|_| Answer::new(200, "reached"));
    world.set("HTTP_PROXY", &proxy.origin);
    let code = "import ipaddress, socket; assert \
                ipaddress.ip_address(socket.gethostbyname('granted.invalid')).is_global";
    let command = format!("{PYTHON} -c \"{code}\" && curl -s --noproxy '*' http://granted.invalid");
    assert_eq!(world.call("t_sh", bash(command)).ok(), "reached");
}

#[test]
fn it_starts_at_its_first_call_serves_several_at_once_and_dies_with_tidecell() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let marker = format!("{PYTHON} {}", script(&world).display());
    eventually("the install's process has ended", || !is_running(&marker));
    let mut caller = Caller::new(&world, &[]);
    caller.call("shell", bash("true")).ok();
    assert!(!is_running(&marker));

    caller.0.send(call_line(
        "waits",
        "t_sh",
        bash(wait_for("$TIDECELL_DATA/go")),
    ));
    caller
        .0
        .send(call_line("frees", "t_sh", bash("touch $TIDECELL_DATA/go")));
    assert_eq!(
        caller.0.until(is_event_of("call.finished", "waits"))["status"],
        "ok"
    );
    assert_eq!(caller.life(), caller.life());
    assert!(is_running(&marker));
    caller.0.signal(rustix::process::Signal::KILL);
    eventually("it has ended", || !is_running(&marker));
}

#[test]
fn it_keeps_running_when_another_plugin_is_installed() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let mut client = mcp::connect(&world, &[]);
    let mut life = |id| {
        mcp::ask(&mut client, mcp::call(id, "t_python", json!({})))["result"]["content"][0]["text"]
            .clone()
    };
    let first = life(1);
    world
        .run(&[
            "plugin",
            "add",
            "other",
            "--",
            PYTHON,
            script(&world).to_str().unwrap(),
        ])
        .ok();
    assert!(first.is_string() && life(2) == first);
    world.run(&["plugin", "grant", "t", "read:."]).ok();
    assert_ne!(life(3), first);
}

#[test]
fn a_grant_that_another_covers_only_by_its_text_is_gone_when_revoked() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let outer = world.root.join("outer");
    let file = world.write(world.outside.join("a"), "precious");
    std::fs::create_dir(&outer).unwrap();
    std::os::unix::fs::symlink(&world.outside, outer.join("link")).unwrap();
    let grant = format!("read:{}", outer.display());
    let read = bash(format!("cat {}", file.display()));
    world
        .run(&["plugin", "grant", "t", &grant, &format!("{grant}/link")])
        .ok();
    let mut client = mcp::connect(&world, &[]);
    assert_holds(
        &mcp::ask(&mut client, mcp::call(1, "t_sh", read.clone())).to_string(),
        &["precious"],
    );
    world.run(&["plugin", "revoke", "t", &grant]).ok();
    world.run(&["plugin", "grant", "t", &grant]).ok();
    assert!(
        !mcp::ask(&mut client, mcp::call(2, "t_sh", read))
            .to_string()
            .contains("precious")
    );
}

#[test]
fn it_stops_when_idle_and_starts_again() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    world.config("[plugins.t]\nidle_seconds = 0.2");
    let mut caller = Caller::new(&world, &[]);
    let first = caller.call("t_python", python("time.sleep(0.6)")).ok();
    eventually("it has stopped", || {
        !is_running(&format!("{PYTHON} {}", script(&world).display()))
    });
    assert_ne!(caller.life(), first);
}

#[test]
fn a_revoked_grant_is_gone_from_the_running_server() {
    let Some(world) = with_server(&["--allow", "read:."]) else {
        return;
    };
    let read = bash(format!("cat {}", world.write("a", "precious").display()));
    let mut server = mcp::connect(&world, &[]);
    let mut try_it = |id| mcp::ask(&mut server, mcp::call(id, "t_sh", read.clone())).to_string();
    assert_holds(&try_it(1), &["precious"]);
    world.run(&["plugin", "revoke", "t", "read:."]).ok();
    assert_holds(&try_it(2), &["No such file"]);
}

#[test]
fn a_read_only_run_has_a_read_only_process_and_only_there_is_a_claim_believed() {
    let Some(world) = with_server(&["--allow", "write:."]) else {
        return;
    };
    for place in ["$PWD", "$TIDECELL_DATA"] {
        let write = bash(format!("echo >{place}/new"));
        assert_ne!(
            world
                .call_with(&["--read-only"], "t_peek", write.clone())
                .status,
            "ok"
        );
        world.call("t_peek", write).ok();
    }
    let effect = |flags: &[&str], tool: &str| {
        let listed = world.run(&[&["tools"], flags].concat()).ok().stdout;
        listed
            .lines()
            .find(|line| line.starts_with(tool))
            .unwrap()
            .split_whitespace()
            .nth(2)
            .unwrap()
            .to_owned()
    };
    assert_eq!(effect(&["--read-only"], "t_peek"), "reads");
    assert_eq!(effect(&["--read-only"], "t_sh"), "acts");
    assert_eq!(
        effect(&["--read-only", "--allow", "t=net:example.com"], "t_peek"),
        "acts"
    );
    assert_eq!(effect(&[], "t_peek"), "acts");
}

#[test]
fn progress_images_files_and_values_arrive() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let png = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, picture());
    let blocks = json!([
        { "type": "image", "data": png, "mimeType": "image/jpeg" },
        { "type": "resource", "resource": { "uri": "a:b", "text": "one\ntwo" } },
        { "type": "image", "data": "AAAA", "mimeType": "image/svg+xml" },
    ]);
    let code = format!(
        "news = dict(progressToken=params['_meta']['progressToken'], progress=1, total=4, \
         message='working')
while not os.path.exists('go'): send(method='notifications/progress', params=news); \
         time.sleep(0.05)
result = dict(content={blocks}, structuredContent=dict(n=1))"
    );
    let mut live = world.spawn(&[
        "call",
        "--json",
        "--allow",
        "t=read:.",
        "t_python",
        &python(&code).to_string(),
    ]);
    let progress = live.until(is_event("call.progress"));
    world.write("go", "");
    let ran = live.finish().ok();
    assert_eq!(
        (&progress["message"], &progress["fraction"]),
        (&json!("working"), &json!(0.25))
    );
    let event = ran
        .finished("1")
        .is(
            "ok",
            &["a:b:\none\ntwo", "Left out: an image that is not PNG"],
        )
        .event;
    assert_eq!(
        (&event["content"][0]["mimeType"], &event["structured"]),
        (&json!("image/png"), &json!({ "n": 1 }))
    );
}

#[test]
fn tidecell_mcp_serves_its_tools_on() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let mut server = mcp::connect(&world, &[]);
    assert!(mcp::tools(&mut server).contains_key("t_sh"));
    let answer = mcp::ask(&mut server, mcp::call(2, "t_sh", bash("echo $((6 * 7))")));
    assert_eq!(answer["result"]["content"][0]["text"], "42\n");
}
