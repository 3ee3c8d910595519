//! Files that the user hides, and the secrets in `.env` files.

use crate::support::*;

const HIDE: [&str; 4] = ["--hide", "*.pem", "--hide", "config/private/"];
const FILES: &str = "mkdir -p config/private keys; echo hunter2 | tee keys/a.pem config/private/b \
                     >/dev/null
    ln keys/a.pem hard; ln -s keys/a.pem soft; echo visible >keys/open";
const KEY: &str = "sk-live-4eC39HqLyjWDarjtT1zdp7dc";

#[test]
fn no_command_reads_a_hidden_file_by_any_name() {
    let attempts = "cat keys/a.pem config/private/b hard soft; ln keys/a.pem new; cp -r config copy
        mv keys/a.pem a; mv keys moved; mv config other; mv config/private config/open; grep -R . .";
    for machine in both_users() {
        machine.setup(FILES);
        // The second finds whatever the first has moved.
        for _ in 0..2 {
            let said = machine.shell(&HIDE, attempts).text;
            assert!(
                said.contains("visible") && !said.contains("hunter2"),
                "{said}"
            );
        }
        assert_eq!(
            machine.setup("cat keys/a.pem config/private/b"),
            "hunter2\nhunter2\n"
        );
    }
}

#[test]
fn no_guest_reads_a_hidden_file_by_any_name() {
    let world = World::with_probe(&["write:."]);
    Ran::from(world.program("bash", &["-ec", FILES]).output().unwrap()).ok();
    world.config("hide = ['*.pem', 'config/private/']");
    for path in ["keys/a.pem", "config/private/b", "hard", "soft"] {
        world
            .call("read", json!({ "path": path }))
            .is("denied", &["hidden"]);
    }
    for step in [
        "read soft",
        "rename keys/a.pem a",
        "rename config other",
        "link keys/a.pem new",
    ] {
        world
            .call(
                "probe_fs",
                json!({ "steps": [step.split(' ').collect::<Vec<_>>()] }),
            )
            .is("denied", &["hidden"]);
    }
    let found = world
        .call("search", json!({ "pattern": "hunter2|visible" }))
        .ok();
    assert!(
        found.contains("visible") && !found.contains("hunter2"),
        "{found}"
    );
}

#[test]
fn git_does_not_record_a_hidden_file_as_changed() {
    let Some(machine) = bubblewrap_with("git") else {
        return;
    };
    machine.setup(&format!(
        "{REPOSITORY}; {FILES}; git add .; git commit -qm all; echo hunter2 >untracked.pem"
    ));
    let work = "set -e; echo a >a; git status -s; git add -A; git commit -qam a; git stash -qu; \
                git show --stat --format=";
    let said = machine.shell(&HIDE, work).ok();
    assert!(
        said.starts_with("?? a\n a | 1 +\n 1 file changed"),
        "{said}"
    );
    assert_eq!(
        machine.setup("echo new >keys/a.pem; git status -s keys *.pem"),
        " M keys/a.pem\n?? untracked.pem\n"
    );
}

#[test]
fn git_sees_a_hidden_file_again_after_a_kill_and_a_glob_that_misses_is_reported() {
    let Some(machine) = bubblewrap_with("git") else {
        return;
    };
    machine.setup(&format!(
        "{REPOSITORY}; {FILES}; git add .; git commit -qm all"
    ));
    let command = bash(format!("echo began; {}", wait_for("never"))).to_string();
    let mut live = machine.world.spawn(&[
        "call", "--json", "--hide", "*.pem", "--hide", "/keys", "shell", &command,
    ]);
    assert_holds(
        &live.until(is_event("warning")).to_string(),
        &["/keys matches nothing"],
    );
    live.until(is_event("call.output"));
    assert_eq!(
        machine.setup("git ls-files -t keys/a.pem"),
        "S keys/a.pem\n"
    );
    drop(live);
    eventually("the bit is cleared", || {
        machine.setup("git ls-files -t keys/a.pem").starts_with('H')
    });
}

#[test]
fn a_tier_that_cannot_hide_refuses_commands() {
    let Some(machine) = Machine::new(Tier::Landlock, None) else {
        return;
    };
    machine
        .shell(&HIDE, "touch ran")
        .is("denied", &["cannot hide"]);
    machine
        .shell(&["--unconfined", "--hide", "*.pem"], "touch ran")
        .is("denied", &["`hide`"]);
    assert!(!machine.world.work.join("ran").exists());
}

#[test]
fn the_model_sees_a_stand_in_and_programs_the_secret() {
    let world = World::new();
    let original = format!("PORT=3000\r\nAPI_KEY=\"{KEY}\"\r\n");
    world.write(".env", &original);
    let seen = world.call("read", json!({ "path": ".env" })).ok();
    let stand_in = seen.split('"').nth(1).unwrap();
    assert!(
        seen.contains("PORT=3000") && stand_in.starts_with("tidecell-hidden-API_KEY"),
        "{seen}"
    );
    assert_holds(
        &world
            .call("search", json!({ "pattern": "API", "path": ".env" }))
            .ok(),
        &[stand_in],
    );
    let said = world
        .call("shell", bash("cat .env; grep -c sk-live .env"))
        .ok();
    assert!(said.contains(stand_in) && said.ends_with("1\n"), "{said}");

    world
        .call(
            "edit",
            json!({ "path": ".env", "old": format!("KEY=\"{stand_in}\""), "new": format!("KEY='{stand_in}'") }),
        )
        .ok();
    assert_eq!(world.read(".env"), original.replace('"', "'"));
    world
        .call(
            "write",
            json!({ "path": ".env", "content": format!("API_KEY={stand_in}\n") }),
        )
        .ok();
    world
        .call(
            "shell",
            bash(format!("echo 'API_KEY={stand_in} # again' >.env")),
        )
        .ok();
    assert_eq!(world.read(".env"), format!("API_KEY={KEY} # again\n"));

    let command = format!(
        "echo 'API_KEY={stand_in}' >.env; echo written; {}",
        wait_for("never")
    );
    let mut live = world.spawn(&["call", "--json", "shell", &bash(command).to_string()]);
    live.until(is_event("call.output"));
    live.signal(rustix::process::Signal::INT);
    live.finish().finished("1").is("cancelled", &[]);
    assert_eq!(world.read(".env"), format!("API_KEY={KEY}\n"));

    for other in ["notes.md", "app/.env"] {
        world
            .call("write", json!({ "path": other, "content": stand_in }))
            .is("ok", &["written as it is"]);
        assert_eq!(world.read(other), stand_in);
    }
    world.config("show_env_secrets = true");
    world
        .call("read", json!({ "path": ".env" }))
        .is("ok", &[KEY]);
}

#[test]
fn a_stand_in_confirms_no_guess_and_one_from_an_earlier_run_is_still_understood() {
    let world = World::new();
    let elsewhere = World::new();
    let stand_in = |world: &World| {
        world.write(".env", format!("API_KEY={KEY}"));
        world.call("read", json!({ "path": ".env" })).ok()
    };
    assert_eq!(stand_in(&world), stand_in(&world));
    let earlier = stand_in(&elsewhere);
    assert_ne!(stand_in(&world), earlier);
    world
        .call(
            "write",
            json!({ "path": ".env", "content": format!("{earlier} # again") }),
        )
        .ok();
    assert_eq!(world.read(".env"), format!("API_KEY={KEY} # again"));
}

#[test]
fn a_long_repetitive_value_is_replaced_like_any_other() {
    let world = World::new();
    world.write(".env", format!("A_KEY={}\n", "ab12".repeat(40_000)));
    let said = world.call("shell", bash("cat .env")).ok();
    assert!(
        said.starts_with("A_KEY=tidecell-hidden-A_KEY-") && said.len() < 50,
        "{said}"
    );
}

#[test]
fn a_file_that_is_new_since_the_last_run_in_a_large_project_is_found() {
    let world = World::new();
    (0..300).for_each(|number| drop(world.write(format!("apps/{number}/main"), "")));
    let is_stored = || world.state.join("cache/surveys").exists();
    eventually("the listings are stored", || {
        world.call("shell", bash("true")).status == "ok" && is_stored()
    });
    world.write("apps/7/.env", format!("API_KEY={KEY}"));
    world
        .call("shell", bash("cat apps/7/.env"))
        .is("ok", &["tidecell-hidden-"]);
}
