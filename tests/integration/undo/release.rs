//! What release 2ca477e stored still opens. The fixture is its state folder and its project: never
//! regenerate it.
//!
//! The project was `/srv/harbour`, and its session had these messages:
//!
//! 1. adds a line to `tides.txt`, removes `notes.txt`, and commits;
//! 2. makes `ports/list` and the branch `ports`, and renames `chart.bin`, which was too large to store;
//! 3. adds a line to `ports/list`. That release has undone it.
#![cfg(target_os = "linux")]

use super::*;

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/release-2ca477e"
);
const ID: &str = "d1e3898cd439";

fn upgraded() -> Option<World> {
    let world = Machine::new(Tier::Bubblewrap, None)?.world;
    user(
        &world,
        &format!(
            "cp -r '{FIXTURE}/state' ..; tar --no-same-owner -xzpf '{FIXTURE}/harbour.tar.gz'"
        ),
    );
    Some(world)
}

/// Runs Tidecell with the project and the server at the paths that the fixture names.
fn run(world: &World, args: &[&str]) -> Ran {
    let work = world.work.to_str().unwrap();
    let gauge = format!("{FIXTURE}/gauge");
    let mounts = [
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        "/srv",
        "--bind",
        work,
        "/srv/harbour",
        "--bind",
        &gauge,
        "/srv/gauge",
    ];
    let all = [&mounts[..], &["--chdir", "/srv/harbour", BINARY], args].concat();
    world.program("bwrap", &all).output().unwrap().into()
}

#[test]
fn its_checkpoints_redo_and_undo() {
    let Some(world) = upgraded() else { return };
    assert_holds(
        &run(&world, &["session", "diff", ID]).ok().stdout,
        &["+low 12:20", "-low water", "+Brest"],
    );
    run(&world, &["session", "redo", ID]).ok();
    assert_eq!(world.read("ports/list"), "Brest\nCork\n");

    user(&world, "echo mine >own");
    let said = run(&world, &["session", "undo", ID, "--to", "1"])
        .ok()
        .stdout;
    assert_holds(
        &said,
        &["chart.old, which is the only copy of what was chart.bin"],
    );
    let state = "git fsck >/dev/null; git log --all --format='%s%d'; git status -s; cat tides.txt \
                 notes.txt data/raw";
    assert_eq!(
        user(&world, state),
        "one (HEAD -> main)\n?? chart.old\n?? own\nhigh 06:10\nlow water\n1\n"
    );
}

#[test]
fn new_work_and_its_own_are_undone_together() {
    let Some(world) = upgraded() else { return };
    // Or they would be pruned for their age.
    store(&world)
        .execute("UPDATE roots SET time = unixepoch() * 1000", [])
        .unwrap();
    let model = calling(vec![(
        "new",
        "write",
        json!({ "path": "ports/list", "content": "Cork\n" }),
    )]);
    run(
        &world,
        &[
            "run",
            "--model",
            MOCK,
            "--base-url",
            &model.base_url(),
            "--resume",
            ID,
            "Only Cork.",
        ],
    )
    .ok();
    assert_eq!(world.read("ports/list"), "Cork\n");

    run(&world, &["session", "undo", ID, "--to", "2"]).ok();
    assert_eq!(
        user(&world, "ls; git branch"),
        "chart.old\ndata\ntides.txt\n* main\n"
    );
}

#[test]
fn its_key_and_its_server_still_work() {
    let Some(world) = upgraded() else { return };
    assert_eq!(
        run(&world, &["call", "gauge_level", "{}"])
            .ok()
            .stdout
            .trim(),
        "Brest has a token"
    );

    let model = calling(Vec::new());
    run(
        &world,
        &[
            "run",
            "--model",
            "anthropic/claude-sonnet-5-6",
            "--base-url",
            &model.base_url(),
            "Hi.",
        ],
    )
    .ok();
    assert_eq!(
        model.requests()[0].headers["x-api-key"],
        "key-of-the-harbour"
    );
}
