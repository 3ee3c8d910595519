//! A server that goes wrong fails its own calls, and nothing else.

use super::*;

/// It goes on once the host has read that.
const SAYS: &str = "import fcntl, termios; print('my last words', file=sys.stderr, flush=True)
while any(fcntl.ioctl(2, termios.FIONREAD, bytes(4))): time.sleep(0.01)\n";

#[track_caller]
fn assert_fails_alone(code: &str, status: &str, words: &[&str]) {
    let Some(world) = with_server(&[]) else {
        return;
    };
    world.config("[plugins.t.limits]\noutput_mb = 1\nresult_mb = 1");
    let mut caller = Caller::new(&world, &[]);
    let first = caller.life();
    caller
        .call("t_python", python(&format!("{SAYS}{code}")))
        .is(status, words);
    caller.call("shell", bash("true")).ok();
    assert_ne!(caller.life(), first);
}

#[test]
fn it_dies_in_a_call() {
    assert_fails_alone("os._exit(3)", "error", &["status 3", "my last words"]);
}

#[test]
fn it_sends_a_malformed_answer() {
    let code = r#"write('{"jsonrpc": "2.0", "id": %d, "result": {\n' % number); time.sleep(99)"#;
    assert_fails_alone(code, "error", &["malformed", "my last words"]);
}

#[test]
fn it_sends_a_message_without_end() {
    assert_fails_alone(
        "while True: write('x' * 65536)",
        "error",
        &["result_mb", "my last words"],
    );
}

#[test]
fn it_floods() {
    for flood in [
        "write('noise ' * 999 + '\\n')",
        "sys.stderr.write('noise ' * 999)",
        "send(method='notifications/message', params=dict(level='info', data='noise ' * 999))",
    ] {
        assert_fails_alone(&format!("while True: {flood}"), "error", &["output_mb"]);
    }
}

#[test]
fn noise_and_requests_of_its_own_do_no_harm() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let code = "write('log {line\\n{}\\n\\xff\\n'); send(id=77, method='roots/list'); \
                send(id=9999, result={})
write('no {newline} '); result = saying('whole')";
    assert_eq!(world.call("t_python", python(code)).ok(), "whole");
}

#[test]
fn one_that_hangs_times_out_and_is_replaced() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    world.config("[plugins.t.limits]\ntimeout_seconds = 4");
    let mut caller = Caller::new(&world, &[]);
    let first = caller.life();
    let hang = format!("{SAYS}writing.acquire(); time.sleep(999)");
    caller
        .call("t_python", python(&hang))
        .is("timeout", &["my last words"]);
    eventually("it is ended", || {
        !is_running(&format!("{PYTHON} {}", script(&world).display()))
    });
    assert_ne!(caller.life(), first);
}

#[test]
fn a_program_that_is_no_server_is_not_added() {
    let Some(Machine { world, .. }) = Machine::new(Tier::Bubblewrap, None) else {
        return;
    };
    let ran = world.run(&[
        "plugin",
        "add",
        "t",
        "--",
        "sh",
        "-c",
        "echo 'set API_URL' >&2; exit 2",
    ]);
    ran.fails(1, &["status 2", "set API_URL"]);
    assert_holds(&world.run(&["plugin", "list"]).ok().stdout, &["No plugins"]);
}
