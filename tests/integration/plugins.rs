//! Installing, updating and managing plugins.

mod accesses;
mod bad_input;
mod consent;
pub mod guest;
mod store;
mod trust;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use guest::{DEMO, Guest};
use sha2::{Digest, Sha256};

use crate::support::*;

const SECOND: Guest = Guest {
    version: "2.0",
    ..DEMO
};
const READER: Guest = Guest {
    needs: &["read:."],
    ..DEMO
};

fn digest(guest: Guest) -> String {
    format!("{:x}", Sha256::digest(guest.wasm()))
}

fn install(world: &World, file: &str, guest: Guest, flags: &[&str]) -> Ran {
    world.write(file, guest.wasm());
    world.run(&[&["plugin", "install", file], flags].concat())
}

/// With [`DEMO`] installed from `demo.wasm`.
fn with_demo() -> World {
    let world = World::new();
    install(&world, "demo.wasm", DEMO, &[]).ok();
    world
}

fn show(world: &World, name: &str) -> Value {
    world
        .run(&["plugin", "show", name, "--json"])
        .ok()
        .events()
        .remove(0)
}

fn installed(world: &World) -> Vec<String> {
    let list = world
        .run(&["plugin", "list", "--json"])
        .ok()
        .events()
        .remove(0);
    list.as_array()
        .unwrap()
        .iter()
        .map(|plugin| plugin["name"].as_str().unwrap().to_owned())
        .collect()
}

fn say(world: &World, plugin: &str) -> String {
    world.call(&format!("{plugin}_say"), json!({})).ok()
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder
        .read_dir()
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

fn stored(world: &World) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = files_under(&world.state.join("plugins"));
    files
        .into_iter()
        .map(|path| (path.clone(), std::fs::read(path).unwrap()))
        .collect()
}

#[track_caller]
fn assert_holds(text: &str, words: &[&str]) {
    assert!(
        words.iter().all(|word| text.contains(word)),
        "{words:?} in:\n{text}"
    );
}

#[test]
fn a_plugin_from_a_file_outlives_the_file() {
    let world = World::new();
    assert_holds(
        &install(&world, "any.wasm", DEMO, &[]).ok().stdout,
        &["demo_say", "demo is installed"],
    );
    std::fs::remove_file(world.work.join("any.wasm")).unwrap();
    assert_eq!(say(&world, "demo"), "1.0");
    let plugin = show(&world, "demo");
    assert_eq!(plugin["sha256"], digest(DEMO));
    assert_eq!(plugin["source"], json!(world.work.join("any.wasm")));
}

#[test]
fn showing_a_source_installs_nothing() {
    let world = World::new();
    world.write("demo.wasm", READER.wasm());
    assert_holds(
        &world.run(&["plugin", "show", "demo.wasm"]).ok().stdout,
        &["demo_say", "read:."],
    );
    assert!(installed(&world).is_empty());
}

#[test]
fn a_plugin_from_a_url_is_updated_from_that_url() {
    let world = World::new();
    let latest = Arc::new(Mutex::new("/1.wasm"));
    let target = latest.clone();
    let server = Server::new(move |request| match &*request.path {
        "/1.wasm" => Answer::new(200, DEMO.wasm()),
        "/2.wasm" => Answer::new(200, SECOND.wasm()),
        _ => Answer::new(302, "").header("location", &target.lock().unwrap()),
    });
    world
        .run(&["plugin", "install", &format!("{}/latest", server.origin)])
        .ok();
    assert_eq!(say(&world, "demo"), "1.0");
    assert_holds(
        &world.run(&["plugin", "update", "demo"]).ok().stdout,
        &["up to date"],
    );
    *latest.lock().unwrap() = "/2.wasm";
    world.run(&["plugin", "update", "demo"]).ok();
    assert_eq!(say(&world, "demo"), "2.0");
}

#[test]
fn without_a_terminal_needs_are_accepted_only_by_a_flag() {
    let world = World::new();
    let refused =
        install(&world, "demo.wasm", READER, &[]).fails(1, &["read:.", "no terminal", "--yes"]);
    assert_holds(&refused.stdout, &["demo_say", "read the files"]);
    world
        .pipe(&["plugin", "install", "demo.wasm"], "y\n")
        .fails(1, &["no terminal"]);
    install(&world, "demo.wasm", READER, &["--allow", "read:src"]).fails(1, &["no terminal"]);
    assert!(installed(&world).is_empty());

    install(&world, "demo.wasm", READER, &["--yes"]).ok();
    install(
        &world,
        "demo.wasm",
        READER,
        &["--name", "allowed", "--allow", "read:."],
    )
    .ok();
    for name in ["demo", "allowed"] {
        assert_eq!(show(&world, name)["grants"], json!(["read:."]));
    }
}

#[test]
fn on_a_terminal_only_a_yes_installs() {
    let world = World::new();
    let file = world.write("demo.wasm", READER.wasm());
    for (answer, is_accepted) in [("", false), ("n", false), ("y", true)] {
        let terminal = portable_pty::native_pty_system()
            .openpty(portable_pty::PtySize::default())
            .unwrap();
        let mut command = portable_pty::CommandBuilder::new(BINARY);
        command.args(["plugin", "install", file.to_str().unwrap()]);
        command.env_clear();
        command.env("HOME", &world.home);
        command.env("TIDECELL_HOME", &world.state);
        command.cwd(&world.work);
        let mut child = terminal.slave.spawn_command(command).unwrap();
        drop(terminal.slave);
        let mut keyboard = terminal.master.take_writer().unwrap();
        writeln!(keyboard, "{answer}").unwrap();
        let mut screen = String::new();
        terminal
            .master
            .try_clone_reader()
            .unwrap()
            .read_to_string(&mut screen)
            .unwrap();

        let (before, _) = screen.split_once("Allow that?").expect(&screen);
        assert_holds(before, &["demo_say", "read the files"]);
        assert_eq!(child.wait().unwrap().success(), is_accepted, "{screen}");
        assert_eq!(installed(&world).len(), usize::from(is_accepted));
    }
}

#[test]
fn an_update_shows_its_changes_and_asks_again_if_needs_grew() {
    let world = World::new();
    install(
        &world,
        "demo.wasm",
        Guest {
            tools: &["say", "whisper"],
            ..READER
        },
        &["--yes"],
    )
    .ok();
    world.write(
        "demo.wasm",
        Guest {
            tools: &["say", "shout"],
            needs: &["read:.", "process"],
            ..SECOND
        }
        .wasm(),
    );
    let refused = world
        .run(&["plugin", "update", "demo"])
        .fails(1, &["it needs process,", "--yes"]);
    assert_holds(
        &refused.stdout,
        &[
            "1.0 → 2.0",
            "new tool demo_shout",
            "removed tool demo_whisper",
        ],
    );
    assert_eq!(say(&world, "demo"), "1.0");
    assert_eq!(show(&world, "demo")["grants"], json!(["read:."]));

    world.run(&["plugin", "update", "demo", "--yes"]).ok();
    assert_eq!(say(&world, "demo"), "2.0");
    assert_eq!(show(&world, "demo")["grants"], json!(["read:.", "process"]));
}

#[test]
fn an_update_keeps_the_name_and_the_grants_that_the_user_chose() {
    let world = World::new();
    install(
        &world,
        "demo.wasm",
        READER,
        &["--yes", "--name", "mine", "--allow", "env:COLOUR"],
    )
    .ok();
    world.run(&["plugin", "revoke", "mine", "read:."]).ok();
    world.write(
        "demo.wasm",
        Guest {
            version: "2.0",
            ..READER
        }
        .wasm(),
    );
    world.run(&["plugin", "update", "mine", "--yes"]).ok();
    assert_eq!(say(&world, "mine"), "2.0");
    assert_eq!(show(&world, "mine")["grants"], json!(["env:COLOUR"]));
}

#[test]
fn only_a_new_digest_moves_a_pin() {
    let world = World::new();
    install(
        &world,
        "demo.wasm",
        DEMO,
        &["--name", "fixed", "--sha256", &digest(DEMO)],
    )
    .ok();
    install(&world, "demo.wasm", DEMO, &["--name", "loose"]).ok();
    world.write("demo.wasm", SECOND.wasm());
    world
        .run(&["plugin", "update", "--yes"])
        .fails(1, &["fixed is pinned", "--sha256"]);
    assert_eq!([say(&world, "fixed"), say(&world, "loose")], ["1.0", "2.0"]);

    world
        .run(&[
            "plugin",
            "update",
            "fixed",
            "--sha256",
            &format!("sha256:{}", digest(SECOND)),
        ])
        .ok();
    assert_eq!(say(&world, "fixed"), "2.0");
    assert_eq!(show(&world, "fixed")["pinned"], true);
}

#[test]
fn installing_again_keeps_a_pin() {
    let world = World::new();
    install(&world, "demo.wasm", DEMO, &["--sha256", &digest(DEMO)]).ok();
    install(&world, "demo.wasm", DEMO, &[]).ok();
    install(&world, "demo.wasm", SECOND, &["--yes"]).fails(1, &["demo is pinned", "--sha256"]);
    assert_eq!(say(&world, "demo"), "1.0");
}

#[test]
fn a_grant_lasts_until_it_is_revoked() {
    let world = World::with_probe(&[]);
    world.write("src/a.txt", "contents");
    let read = || world.call("probe_fs", json!({ "steps": [["read", "src/a.txt"]] }));
    read().is("denied", &[]);
    world.run(&["plugin", "grant", "probe", "read:."]).ok();
    assert_eq!(read().ok(), "contents");

    world
        .run(&["plugin", "revoke", "probe", "read:src"])
        .fails(1, &["read:. would still allow read:src"]);
    world
        .run(&["plugin", "revoke", "probe", "read:.", "process"])
        .fails(1, &["no grant process"]);
    assert_eq!(read().ok(), "contents");
    world.run(&["plugin", "revoke", "probe", "read:."]).ok();
    read().is("denied", &[]);
}

#[test]
fn a_grant_that_cannot_be_given_is_not_stored() {
    let world = with_demo();
    let before = stored(&world);
    world
        .run(&["plugin", "grant", "demo", "root"])
        .fails(2, &["`root` is not a grant"]);
    world
        .run(&["plugin", "grant", "nobody", "process"])
        .fails(1, &["no plugin `nobody`"]);
    let state = format!("write:{}", world.state.display());
    world
        .run(&["plugin", "grant", "demo", "process", &state])
        .fails(1, &["Tidecell's own state"]);
    assert_eq!(stored(&world), before);
}

#[test]
fn removing_a_plugin_removes_its_tools_and_grants() {
    let world = with_demo();
    world.run(&["plugin", "grant", "demo", "process"]).ok();
    world.run(&["plugin", "remove", "demo"]).ok();
    world
        .run(&["call", "demo_say"])
        .fails(1, &["no tool `demo_say`"]);
    world
        .run(&["plugin", "remove", "demo"])
        .fails(1, &["no plugin `demo`"]);
    install(&world, "demo.wasm", DEMO, &[]).ok();
    assert_eq!(show(&world, "demo")["grants"], json!([]));
}

#[test]
fn a_name_cannot_be_taken_from_another_plugin() {
    let world = with_demo();
    world.run(&["plugin", "grant", "demo", "process"]).ok();
    install(&world, "other.wasm", SECOND, &["--yes"]).fails(1, &["`demo` is taken", "--name"]);
    install(
        &world,
        "other.wasm",
        Guest {
            name: "shell",
            ..DEMO
        },
        &[],
    )
    .fails(1, &["built-in", "--name"]);
    install(
        &world,
        "a.wasm",
        Guest {
            name: "a",
            tools: &["b_c"],
            ..DEMO
        },
        &[],
    )
    .ok();
    install(
        &world,
        "other.wasm",
        Guest {
            name: "a-b",
            tools: &["c"],
            ..DEMO
        },
        &[],
    )
    .fails(1, &["`a-b_c`", "--name"]);

    install(&world, "other.wasm", SECOND, &["--name", "other"]).ok();
    assert_eq!(installed(&world), ["a", "demo", "other"]);
    assert_eq!([say(&world, "demo"), say(&world, "other")], ["1.0", "2.0"]);
    assert_eq!(show(&world, "other")["grants"], json!([]));
}

#[test]
fn the_config_file_grants_to_and_disables_a_plugin() {
    let world = World::with_probe(&[]);
    world.write("a.txt", "contents");
    world.config("[plugins.probe]\nallow = [\"read:.\"]");
    assert_eq!(
        world
            .call("probe_fs", json!({ "steps": [["read", "a.txt"]] }))
            .ok(),
        "contents"
    );
    world.config("[plugins.probe]\nenabled = false");
    world
        .run(&["call", "probe_picture"])
        .fails(1, &["no tool `probe_picture`"]);
}

#[test]
fn a_mistake_in_the_config_file_names_its_line() {
    let world = World::new();
    for (toml, said) in [
        ("\nmodle = \"x\"", "`modle`"),
        ("[limits]\nmemory = 1", "`memory`"),
        ("[host]\nconcurrency = 0", "nonzero"),
        ("[plugins.demo]\nenable = false", "`enable`"),
        (
            "[plugins.demo]\nallow = [\"root\"]",
            "`root` is not a grant",
        ),
        ("\nmodel =", "quoted"),
    ] {
        world.config(&format!("# A comment.\n{toml}"));
        world
            .run(&["tools"])
            .fails(1, &["config.toml", "line 3", said]);
    }
}

#[test]
fn a_missing_toolchain_gets_its_install_command() {
    let mut world = World::new();
    world.set("PATH", world.outside.display().to_string());
    for (language, remedy) in [
        ("rust", "rustup"),
        ("python", "3.11"),
        ("js", "install npm"),
        ("go", "go.dev"),
        ("c", "apt install"),
    ] {
        world
            .run(&["plugin", "new", language, "--lang", language])
            .ok();
        world.run(&["plugin", "build", language]).fails(
            1,
            &[&format!("the {language} toolchain is missing"), remedy],
        );
    }
}

#[test]
fn a_new_project_overwrites_nothing() {
    let world = World::new();
    world.write("mine/README.md", "mine");
    world
        .run(&["plugin", "new", "mine"])
        .fails(1, &["exists already"]);
    assert_eq!(world.read("mine/README.md"), "mine");
}
