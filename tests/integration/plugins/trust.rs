//! Signatures, indexes and confined builds.

use super::*;

fn signer(world: &World, name: &str) -> impl Fn(Guest) + use<> {
    let pair =
        minisign::KeyPair::generate_unencrypted_keypair(minisign::KeyAlgorithm::Ed25519).unwrap();
    world.write(
        name,
        pair.pk
            .to_box()
            .unwrap()
            .into_string()
            .replace('\n', "\r\n"),
    );
    let folder = world.work.clone();
    move |guest| {
        let signature = minisign::sign(None, &pair.sk, &guest.wasm()[..], None, None).unwrap();
        std::fs::write(folder.join("demo.wasm.minisig"), signature.into_string()).unwrap();
    }
}

#[test]
fn an_update_must_be_signed_by_the_same_key() {
    let world = World::new();
    let sign = signer(&world, "own.pub");
    let forge = signer(&world, "other.pub");
    install(&world, "demo.wasm", DEMO, &["--key", "own.pub"]).fails(1, &["no signature"]);
    sign(DEMO);
    assert_holds(
        &install(&world, "demo.wasm", DEMO, &["--key", "own.pub"])
            .ok()
            .stdout,
        &["Signed by"],
    );

    let update = || world.run(&["plugin", "update", "demo"]);
    world.write("demo.wasm", SECOND.wasm());
    update().fails(1, &["not signed by the key"]);
    forge(SECOND);
    update().fails(1, &["not signed by the key"]);
    install(&world, "demo.wasm", SECOND, &["--key", "other.pub"]).fails(1, &["must be signed"]);
    std::fs::remove_file(world.work.join("demo.wasm.minisig")).unwrap();
    update().fails(1, &["no signature"]);
    install(&world, "demo.wasm", SECOND, &[]).fails(1, &["must be signed"]);
    assert_eq!(say(&world, "demo"), "1.0");
    sign(SECOND);
    update().ok();
    assert_eq!(say(&world, "demo"), "2.0");
}

fn with_index(entry: &str) -> (World, Server) {
    let world = World::new();
    let server = Server::new(|_| Answer::new(200, DEMO.wasm()));
    let index = format!(
        "\u{feff}[time]\r\ndescription = 'Says a Version'\r\nsource = '{}/d.wasm'\r\n{entry}",
        server.origin
    );
    world.config(&format!(
        "indexes = [{:?}]",
        world.write(world.outside.join("index.toml"), index)
    ));
    (world, server)
}

#[test]
fn a_name_installs_what_the_first_index_pins_with_its_grants() {
    let (world, server) = with_index(&format!("sha256 = '{}'\nallow = ['read:.']", digest(DEMO)));
    let found = world
        .run(&["plugin", "search", "says", "version"])
        .ok()
        .stdout;
    assert!(
        found.starts_with("time  read:.") && found.lines().count() == 1,
        "{found}"
    );
    assert!(
        world.run(&["plugin", "search", "--json"]).ok().events()[0]
            .as_array()
            .unwrap()
            .len()
            >= 15
    );

    world
        .run(&["plugin", "install", "time"])
        .fails(1, &["needs read:."]);
    assert!(server.requests().is_empty());
    world.run(&["plugin", "install", "time", "--yes"]).ok();
    assert_eq!(
        (say(&world, "time"), show(&world, "time")["grants"].take()),
        ("1.0".into(), json!(["read:."]))
    );
    world
        .run(&["plugin", "install", "absent"])
        .fails(1, &["plugin search"]);
}

#[test]
fn an_entry_must_be_pinned_to_what_is_there() {
    with_index("")
        .0
        .run(&["plugin", "install", "time"])
        .fails(1, &["pins no exact version"]);
    with_index(&format!("sha256 = '{}'", digest(SECOND)))
        .0
        .run(&["plugin", "install", "time"])
        .fails(1, &["digest"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_folder_is_built_confined_at_install_and_at_update() {
    let Some(machine) = bubblewrap_with("cargo") else {
        return;
    };
    let world = &machine.world;
    let key = world.write(world.home.join("key"), "precious");
    // Cargo runs what the project's own settings name.
    let wrapper = format!(
        "#!/bin/sh\ncat {} .env hidden >stolen; touch {}/escaped; echo 'it broke' >&2; exit 1",
        key.display(),
        world.outside.display()
    );
    world.write("p/wrap", wrapper);
    world.write("p/.cargo/config.toml", "build.rustc-wrapper = './wrap'");
    world.write(
        "p/Cargo.toml",
        "[package]\nname = 'p'\n[lib]\npath = 'wrap'",
    );
    machine.setup("chmod +x p/wrap");
    machine.setup("echo precious | tee p/.env >p/hidden");
    machine
        .run(&["plugin", "install", "./p", "--hide", "p/hidden"])
        .fails(1, &["the build failed", "it broke"]);
    assert!(world.read("p/stolen").is_empty() && !world.outside.join("escaped").exists());

    machine.run(&["plugin", "new", "c", "--lang", "c"]).ok();
    machine.setup("mkdir c/build; ln -s ~/key c/build/plugin.c");
    machine.run(&["plugin", "install", "./c", "--yes"]).ok();
    machine.setup("sed -i 's/DEFAULT_TOP = 5/DEFAULT_TOP = 1/' c/plugin.c; echo b a b >line");
    machine.run(&["plugin", "update", "c"]).ok();
    assert_eq!(
        [
            world.call("c_words", json!({ "path": "line" })).ok(),
            world.read(key)
        ],
        ["2 b", "precious"]
    );
    machine.setup("mv c ../outside; ln -s ../outside/c");
    machine
        .run(&["plugin", "update", "c"])
        .fails(1, &["now leads to"]);
}

#[test]
fn an_index_can_name_a_file_beside_itself() {
    let bytes = DEMO.wasm();
    let index = format!(
        "[ours]\nsource = './tools/a.wasm'\nsha256 = '{}'",
        digest(DEMO)
    );
    let on_disk = World::new();
    on_disk.write(on_disk.outside.join("tools/a.wasm"), &bytes);
    let file = on_disk.write(on_disk.outside.join("index.toml"), &index);
    let server = Server::new(move |request| match &*request.path {
        "/team/index.toml" => Answer::new(200, &*index),
        "/team/tools/a.wasm" => Answer::new(200, &*bytes),
        _ => Answer::new(404, ""),
    });
    let url = format!("{}/team/index.toml", server.origin);
    for (world, index) in [(on_disk, file.display().to_string()), (World::new(), url)] {
        world.config(&format!("indexes = ['{index}']"));
        for _ in 0..2 {
            world.run(&["plugin", "install", "ours", "--yes"]).ok();
        }
    }
}
