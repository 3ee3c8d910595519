//! Native commands on macOS.
#![cfg(target_os = "macos")]

use crate::support::*;

#[test]
fn a_command_reaches_only_what_is_granted() {
    let world = World::new();
    let server = Server::new(|_| Answer::new(200, "hello"));
    assert_holds(&world.run(&["doctor"]).ok().stdout, &["seatbelt"]);
    world.write("../outside/key", "hunter2");
    assert_eq!(
        world
            .call(
                "shell",
                bash("echo a >own && echo b >~/own && cat own ~/own")
            )
            .ok()
            .get(..4),
        Some("a\nb\n")
    );

    let curl = format!("curl -fsS {}", server.origin);
    for forbidden in ["cat ../outside/key", "touch ../outside/new", &curl] {
        assert_ne!(
            world.call("shell", bash(forbidden)).status,
            "ok",
            "{forbidden}"
        );
    }
    assert!(server.requests().is_empty());
    assert_eq!(
        world
            .call_with(
                &["--allow", &format!("net:{}", server.origin)],
                "shell",
                bash(curl)
            )
            .ok(),
        "hello"
    );
}

#[test]
fn git_commits_but_takes_no_hook() {
    let world = World::new();
    Ran::from(world.program("git", &["init", "-q"]).output().unwrap()).ok();
    world
        .call(
            "shell",
            bash("git -c user.name=Tester -c user.email=t@example.com commit --allow-empty -m a"),
        )
        .ok();
    world
        .call("shell", bash("echo id >.git/hooks/pre-commit"))
        .is("error", &["not permitted"]);
}
