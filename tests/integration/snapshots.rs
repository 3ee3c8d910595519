//! A large script starts from a snapshot, and each call is still as fresh as any.

use crate::support::*;

/// A bundle as esbuild writes it, with a package and then its author's file.
fn install(world: &World, package: &str, result: &str) {
    let filler = "function unused() {}\n".replace("unused", &"x".repeat(70_000));
    let bundle = format!(
        "import {{ definePlugin }} from './tidecell.js';\n\n// node_modules/a/index.js\n{filler}{package}\n\n// \
         plugin.js\nconst own = process.env.NAME;\nexport const tools = definePlugin({{ name: 'js', tools: {{ it: {{ \
         run: () => {result} }} }} }});\n"
    );
    world.write("big.js", bundle);
    world
        .run(&["plugin", "install", "big.js", "--allow", "read:."])
        .ok();
}

/// Two calls of one process, and then one of another.
fn results(world: &World) -> [Value; 3] {
    let calls = ["a", "b"].map(|id| (id, "js_it", json!({})));
    let ran = world.batch(&[], &calls);
    let finished = [
        ran.finished("a"),
        ran.finished("b"),
        world.call("js_it", json!({})),
    ];
    finished.map(|call| call.is("ok", &[]).event["structured"].clone())
}

fn snapshots(world: &World) -> usize {
    let shown = world.run(&["plugin", "show", "--json", "big.js"]).ok();
    count_compiled(world, shown.events()[0]["sha256"].as_str().unwrap())
}

fn count_compiled(world: &World, digest: &str) -> usize {
    let folders = world.state.join("cache/compiled").read_dir().unwrap();
    let files = folders.flat_map(|folder| folder.unwrap().path().read_dir().unwrap());
    files
        .filter(|file| {
            file.as_ref()
                .unwrap()
                .file_name()
                .to_str()
                .unwrap()
                .starts_with(digest)
        })
        .count()
}

#[test]
fn nothing_of_one_call_or_of_the_install_reaches_another() {
    let world = World::new();
    install(
        &world,
        "const table = new Uint8Array(18 << 20); let count = 0; const debug = process.env.DEBUG; const { random } = Math;",
        "({ count: ++count, own, debug, random: random(), now: Date.now(), tmp: process.env.TMPDIR })",
    );
    assert_eq!(snapshots(&world), 1);
    let installed = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    world.config("[plugins.js]\nsettings = { NAME = 'set later' }");
    let [a, b, c] = results(&world);
    for result in [&a, &b, &c] {
        assert_eq!(
            (&result["count"], &result["own"]),
            (&json!(1), &json!("set later"))
        );
        assert!(result["now"].as_u64().unwrap() >= installed);
    }
    assert!(a["random"] != b["random"] && a["random"] != c["random"] && a["tmp"] != b["tmp"]);

    world.config("[plugins.js]\nsettings = { DEBUG = 'on' }\nlimits = { memory_mb = 32 }");
    assert_eq!(results(&world)[0]["debug"], "on");

    let digest = world.run(&["plugin", "show", "--json", "js"]).events()[0]["sha256"].clone();
    world.run(&["plugin", "remove", "js"]).ok();
    assert_eq!(count_compiled(&world, digest.as_str().unwrap()), 0);
}

#[test]
fn a_package_that_looks_around_as_it_loads_does_so_in_each_call() {
    let world = World::new();
    let package = "let seen; try { seen = require('fs').readFileSync('a', 'utf8') } catch {} const id = Math.random();";
    install(&world, package, "seen ? ({ seen, id }) : null.field");
    world
        .call("js_it", json!({}))
        .is("error", &["big.js:9: TypeError"]);
    world.write("a", "now");
    let [a, b, _] = results(&world);
    assert!(a["seen"] == "now" && a["id"] != b["id"]);
}
