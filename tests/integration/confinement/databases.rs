//! Plain connections to the user's own servers, and the daemons that commands start.

use std::net::TcpListener;

use super::*;

/// A server that speaks first, as a database may, and so cannot be taken for HTTP.
pub fn greeter() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.write_all(b"greetings\n");
        }
    });
    port
}

pub fn connect(port: u16) -> String {
    format!("cat </dev/tcp/localhost/{port}")
}

#[test]
fn a_refused_connection_names_the_grant_that_opens_that_port_alone() {
    let port = greeter();
    let other = greeter();
    let grant = format!("net:tcp://localhost:{port}");
    for machine in both_users() {
        let refused = machine.shell(&[], &connect(port)).is("denied", &[&grant]);
        assert_eq!(refused.grants, [Some(grant.clone())]);
        let allow = ["--allow", &grant];
        assert_eq!(machine.shell(&allow, &connect(port)).ok(), "greetings\n");
        machine.shell(&allow, &connect(other)).is("denied", &[]);
        // The user has no server there either.
        let down = machine
            .shell(&[], &connect(free_port()))
            .is("error", &["refused"]);
        assert_eq!(down.grants, []);
    }
}

#[test]
fn a_server_that_the_user_starts_later_is_reached_by_a_command_that_tries_again() {
    let Some(Machine { world, .. }) = bubblewrap_with("bash") else {
        return;
    };
    let port = free_port();
    let retry = format!(
        "echo trying; until {}; do sleep 0.1; done 2>/dev/null",
        connect(port)
    );
    let grant = format!("net:tcp://127.0.0.1:{port}");
    let arguments = bash(retry).to_string();
    let mut live = world.spawn(&["call", "--json", "shell", &arguments, "--allow", &grant]);
    live.until(is_event("call.output"));
    let server = TcpListener::bind(("127.0.0.1", port)).unwrap();
    server.accept().unwrap().0.write_all(b"greetings").unwrap();
    live.finish().finished("1").is("ok", &["greetings"]);
}

#[test]
fn a_named_host_gets_an_address_of_its_own_and_a_refusal_says_how() {
    let Some(machine) = bubblewrap_with("getent") else {
        return;
    };
    let flags = [
        "--allow",
        "net:tcp://a.invalid:5432",
        "--allow",
        "net:tcp://b.invalid:5432",
    ];
    let look_up = "getent hosts a.invalid b.invalid | cut -d' ' -f1 | sort -u | wc -l";
    assert_eq!(machine.shell(&flags, look_up).ok(), "2\n");
    let refused = machine.shell(&[], ": </dev/tcp/c.invalid/5432");
    refused.is("error", &["net:tcp://HOST:5432"]);
}

#[test]
fn the_model_is_told_of_a_daemon_that_was_stopped_and_of_nothing_else() {
    for machine in both_tiers_and_users() {
        for start in ["sleep 99 &", "setsid -f sleep 99 >/dev/null 2>&1"] {
            let stopped = machine.shell(&[], start);
            stopped.is("ok", &["Stopped with the command: sleep", "`background`"]);
        }
        assert_eq!(
            machine.shell(&[], "sleep 0.1 & wait; echo a | cat").ok(),
            "a\n"
        );
    }
}
