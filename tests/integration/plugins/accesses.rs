//! `call.accessed`, and `plugin log`.

use super::*;

#[test]
fn hosts_paths_files_and_the_names_of_secrets_are_told_and_no_value() {
    let api = Server::new(|_| Answer::new(200, ""));
    let mut world = World::with_probe(&["write:.", &format!("net:{}", api.origin)]);
    world.set("TOKEN", "dummy-0123456789");
    world
        .run(&["plugin", "grant", "probe", "secret:TOKEN@127.0.0.1"])
        .ok();
    world.write("notes", "contents");
    let url = format!("{}/issues?query=value", api.origin);
    let calls = [
        (
            "web",
            "probe_http",
            json!({ "url": url, "body": "body", "headers": { "authorization": "TOKEN" } }),
        ),
        (
            "files",
            "probe_fs",
            json!({ "steps": [["read", "notes"], ["read", "notes"], ["write", "out", "x"]] }),
        ),
    ];
    let mut events = world.batch(&[], &calls).ok().of_type("call.accessed");
    events.sort_by_key(|event| event["call"] == "web");
    let told: Vec<_> = events
        .iter()
        .map(|it| json!([it["kind"], it["method"], it["path"], it["secrets"]]))
        .collect();
    let expected = [
        json!(["read", null, world.work.join("notes"), null]),
        json!(["change", null, world.work.join("out"), null]),
        json!(["request", "POST", "/issues", ["TOKEN"]]),
    ];
    assert_eq!(told, expected);

    let log = world.run(&["plugin", "log", "probe"]).ok().stdout;
    assert_holds(
        &log,
        &[
            &format!("POST {}/issues, with TOKEN\n", api.origin),
            "work/notes\n",
            "work/out\n",
        ],
    );
    assert!(
        ["dummy", "value", "body", "contents"]
            .iter()
            .all(|word| !log.contains(word)),
        "{log}"
    );
    world.run(&["plugin", "remove", "probe"]).ok();
    world
        .run(&["plugin", "log", "probe"])
        .fails(1, &["no plugin"]);
    world.run(&["plugin", "install", PROBE]).ok();
    assert_eq!(
        world
            .run(&["plugin", "log", "probe", "--json"])
            .ok()
            .events(),
        [json!([])]
    );
}

#[test]
fn a_flood_is_bounded_in_the_events_and_in_the_log() {
    let world = World::with_probe(&["read:."]);
    let names: Vec<_> = (0..300)
        .map(|number| format!("{}{number}", "long-name".repeat(25)))
        .collect();
    names.iter().for_each(|name| drop(world.write(name, "")));
    let steps = json!({ "steps": names.iter().map(|name| ["read", name]).collect::<Vec<_>>() });
    let ids: Vec<_> = (0..30).map(|number| number.to_string()).collect();
    let calls: Vec<_> = ids
        .iter()
        .map(|id| (&**id, "probe_fs", steps.clone()))
        .collect();
    let mut events = world.batch(&[], &calls).ok().of_type("call.accessed");
    events.retain(|event| event["call"] == "0");
    assert!(events.len() == 257 && events[256]["path"].is_null());
    let sizes = files_under(&world.state.join("accesses"))
        .into_iter()
        .map(|file| file.metadata().unwrap().len());
    assert!((1 << 20..(2 << 20) + 2_000).contains(&sizes.sum::<u64>()));
}

#[cfg(target_os = "linux")]
#[test]
fn so_are_a_servers_and_a_commands() {
    let Some(machine) = bubblewrap_with("curl") else {
        return;
    };
    let world = &machine.world;
    let api = Server::new(|_| Answer::new(200, ""));
    let grant = format!("net:GET@{}/docs", api.origin);
    crate::servers::add(world, &["--allow", "write:.", "--allow", &grant]).ok();
    world.write("notes", "");
    world
        .call(
            "t_sh",
            bash(format!(
                "cat notes >out; touch .mcp.json; curl -s {}/docs/a",
                api.origin
            )),
        )
        .ok();
    let log = world.run(&["plugin", "log", "t"]).ok().stdout;
    assert_holds(
        &log,
        &[
            "read ",
            "work/notes\n",
            "changed ",
            "work/out\n",
            &format!("GET {}/docs/a\n", api.origin),
        ],
    );
    assert!(!log.contains(".mcp.json"), "{log}");
    machine
        .shell(
            &["--allow", &grant],
            &format!("curl -s {}/docs/b", api.origin),
        )
        .ok();
    assert_holds(
        &world.run(&["plugin", "log", "shell"]).ok().stdout,
        &["/docs/b\n"],
    );
}
