//! Servers that commands start.

use crate::support::*;

#[test]
fn a_server_is_reached_from_outside_only_on_a_granted_port_and_only_while_it_runs() {
    let Some(machine) = bubblewrap_with("/usr/bin/python3").filter(|machine| machine.has("curl"))
    else {
        return;
    };
    machine.world.write("page", "served");
    let open = free_port();
    let closed = free_port();
    let mut live = machine.world.spawn(&[
        "call",
        "--json",
        "--batch",
        "-",
        "--allow",
        &format!("listen:{open}"),
    ]);
    live.send(call_line("open", "shell", file_server(open)));
    live.send(call_line("closed", "shell", file_server(closed)));
    live.send(call_line(
        "get",
        "shell",
        bash(format!(
            "until curl -fs 127.0.0.1:{closed}/page; do sleep 0.05; done"
        )),
    ));
    for _ in 0..3 {
        live.until(is_event("call.finished"));
    }
    eventually("the granted port is open", || is_served(open));
    assert!(!is_served(closed));
    live.signal(rustix::process::Signal::INT);
    assert_holds(
        &live.finish().stdout,
        &[&format!("--allow listen:{closed}")],
    );
    assert!(!is_served(open));
}

#[test]
fn listening_opens_no_way_to_the_users_own_servers() {
    for machine in both_tiers().filter(|machine| machine.has("curl")) {
        let server = Server::new(|_| Answer::new(200, "hello"));
        let curl = format!("curl -sS {}", server.origin);
        let refused = machine.shell(&["--allow", "listen:*"], &curl);
        assert_holds(&refused.text, &["status 7"]);
        assert!(server.requests().is_empty());
    }
}

#[test]
fn a_net_grant_for_a_free_port_does_not_take_it() {
    let Some(machine) = bubblewrap_with("/usr/bin/python3") else {
        return;
    };
    let port = free_port();
    let listen = format!(
        "/usr/bin/python3 -c 'import socket; socket.create_server((\"127.0.0.1\", {port}))'"
    );
    machine
        .shell(
            &["--allow", &format!("net:http://127.0.0.1:{port}")],
            &listen,
        )
        .ok();
}

#[test]
fn on_request_an_unconfined_background_command_outlives_the_run() {
    let world = World::new();
    world
        .run(&["run", "--leave-running", "--model", "script/tour"])
        .fails(2, &["--unconfined"]);
    for is_left in [false, true] {
        let marker = format!("marker-{:x}", fastrand::u64(..));
        let command = format!(
            ": {marker}; {}; echo still printing; touch finished",
            wait_for("go")
        );
        let call = call_line(
            "a",
            "shell",
            json!({ "command": command, "background": true }),
        );
        let model = scripted(
            &world,
            &[json!({ "calls": [call] }), json!({ "text": "Done." })],
        );
        let flags = if is_left {
            &["--leave-running"][..]
        } else {
            &[]
        };
        world
            .run(&[&["run", "--unconfined", "--model", &model, "Go."], flags].concat())
            .ok();
        assert_eq!(is_running(&marker), is_left);
    }
    world.write("go", "");
    eventually("the command has gone on to its end", || {
        world.work.join("finished").exists()
    });
}
