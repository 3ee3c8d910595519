//! Workers, with a real `nats-server`.

mod access;
mod cluster;
mod faults;

use cluster::{Cluster, http};

use crate::support::*;

#[test]
fn a_call_gives_the_same_events_on_a_worker_as_here() {
    let Some(cluster) = Cluster::new(&[]) else {
        return;
    };
    let _worker = cluster.worker(&[]);
    let long = "wave \u{1f30a}\n".repeat(300_000);
    let calls = [
        ("chatter", "probe_chatter", json!({ "text": "hello" })),
        ("json", "probe_json", json!({ "text": "[1, 2]" })),
        ("picture", "probe_picture", json!({})),
        ("fail", "probe_fail", json!({ "text": "no" })),
        ("panic", "probe_panic", json!({ "text": "oh" })),
        ("flood", "probe_flood", json!({ "bytes": 2_000_000 })),
        ("long", "probe_echo", json!({ "text": long })),
        ("big", "probe_big", json!({ "bytes": 9_000_000 })),
        (
            "file",
            "probe_fs",
            json!({ "steps": [["write", "a.txt", "x"]] }),
        ),
        ("wrong", "probe_echo", json!({ "text": 1 })),
    ];
    let story = |flags: &[&str]| {
        let mut events = cluster.client.batch(flags, &calls).events();
        events.retain(|event| event["type"] != "call.output" || event["call"] != "flood");
        events.sort_by_key(|event| event["call"].to_string());
        events.iter_mut().for_each(|event| {
            event
                .as_object_mut()
                .unwrap()
                .retain(|key, _| key != "seq" && key != "time")
        });
        events
    };
    let here = story(&[]);
    let there = story(&["--workers", &cluster.url]);
    assert_eq!(here.len(), there.len());
    for (here, there) in here.iter().zip(&there) {
        assert!(
            here == there,
            "{:.2000}\n{:.2000}",
            here.to_string(),
            there.to_string()
        );
    }
    assert_eq!(
        cluster.call("probe_echo", json!({ "text": long })).ok(),
        long
    );
}

#[test]
fn only_what_needs_nothing_here_goes_to_a_worker() {
    let Some(cluster) = Cluster::new(&[]) else {
        return;
    };
    let world = &cluster.client;
    let _worker = cluster.worker(&[]);
    world
        .run(&[
            "plugin", "install", PROBE, "--name", "near", "--allow", "read:.",
        ])
        .ok();
    let script = |state: bool| {
        let tool = "{ description: 'x', effect: 'reads', run: () => `${process.env.TIDECELL_DATA} \
                    ${process.env.MOOD}` }";
        format!(
            "import {{ definePlugin }} from './tidecell.js'; export const tools = definePlugin({{ \
             name: 'x', state: {state}, tools: {{ where: {tool} }} }});"
        )
    };
    for (name, state) in [("light", false), ("keeper", true)] {
        let file = world.write(world.outside.join(format!("{name}.js")), script(state));
        world
            .run(&["plugin", "install", file.to_str().unwrap(), "--name", name])
            .ok();
    }
    world.config("[plugins.light]\nsettings = { MOOD = 'calm' }");

    let tools = &world
        .run(&["tools", "--json", "--workers", &cluster.url])
        .ok()
        .events()[0];
    let place = |name: &str| {
        &tools
            .as_array()
            .unwrap()
            .iter()
            .find(|tool| tool["name"] == name)
            .unwrap()["runs_on"]
    };
    assert_eq!(["probe_echo", "light_where"].map(place), ["worker"; 2]);
    assert_eq!(
        ["near_echo", "keeper_where", "read"].map(place),
        ["local"; 3]
    );
    assert!(
        !world
            .run(&["tools", "--json"])
            .ok()
            .stdout
            .contains("runs_on")
    );

    assert_eq!(
        cluster.call("light_where", json!({})).ok(),
        "undefined calm"
    );
    assert_holds(
        &cluster.call("keeper_where", json!({})).ok(),
        &[world.state.to_str().unwrap()],
    );
    // A call that stays here needs no server.
    world
        .call_with(
            &["--workers", "nats://127.0.0.1:1"],
            "near_echo",
            json!({ "text": "" }),
        )
        .ok();
}

#[test]
fn a_call_gets_what_both_sides_grant_and_the_secret_is_the_workers() {
    let api = Server::new(|request| {
        Answer::new(200, request.headers.get("key").cloned().unwrap_or_default())
    });
    let net = format!("net:{}", api.origin);
    let secret = "secret:KEY@127.0.0.1";
    let Some(mut cluster) = Cluster::new(&[&net]) else {
        return;
    };
    let with_key = json!({ "url": api.origin, "headers": { "key": "KEY" } });
    let flags = [
        "--workers",
        &cluster.url.clone(),
        "--allow",
        &format!("probe={secret}"),
    ]
    .map(String::from);
    let flags = flags.each_ref().map(String::as_str);

    let hasty = cluster.worker(&["--timeout", "0.3"]);
    cluster
        .call("probe_spin", json!({}))
        .is("timeout", &["timeout_seconds = 0.3", "worker"]);
    drop(hasty);
    let bare = cluster.worker(&["--allow", "write:."]);
    let to_get = format!("net:GET,HEAD@{}", api.origin);
    let denied = cluster
        .call("probe_http", http(&api, ""))
        .is("denied", &[&format!("probe={to_get} to `tidecell worker`")]);
    assert_eq!(denied.grants, [Some(to_get)]);
    assert!(api.requests().is_empty());

    // The one that gives all is chosen over the one that does not, unless it is slow to answer.
    cluster
        .workers_env
        .push(("KEY".into(), "workers-own-key".into()));
    let _fit = cluster.worker(&["--allow", &net, "--allow", secret, "--allow", "env:HOME"]);
    let is_served = |_| {
        cluster
            .client
            .call_with(&flags, "probe_http", with_key.clone())
            .text
            == "200 tidecell-stand-in-KEY-0"
    };
    assert!((0..3).any(|_| (0..4).all(is_served)));
    drop(bare);
    cluster.client.set("KEY", "clients-own-key");
    cluster
        .client
        .call_with(&flags, "probe_http", with_key)
        .ok();
    assert!(
        api.requests()
            .iter()
            .all(|request| request.headers["key"] == "workers-own-key")
    );
    assert!(cluster.traffic().contains("probe_http") && !cluster.traffic().contains("-own-key"));

    // What only the worker grants is not the call's.
    cluster
        .call("probe_variable", json!({ "text": "HOME" }))
        .is("error", &["not found"]);
    cluster
        .call("probe_variable", json!({ "text": "KEY" }))
        .is("error", &["not found"]);
    cluster
        .client
        .call_with(
            &["--workers", &cluster.url, "--timeout", "0.2"],
            "probe_spin",
            json!({}),
        )
        .is("timeout", &[]);
}

#[test]
fn run_and_mcp_use_workers_and_a_cancel_frees_one() {
    let Some(cluster) = Cluster::new(&[]) else {
        return;
    };
    let world = &cluster.client;
    let _worker = cluster.worker(&["--concurrency", "1"]);
    let replies = [
        json!({ "calls": [call_line("spin", "probe_spin", json!({}))] }),
        json!({ "calls": [call_line("data", "probe_variable", json!({ "text": "TIDECELL_DATA" }))], "after": ["spin"] }),
    ];
    let model = scripted(world, &replies);
    let mut run = world.spawn(&[
        "run",
        "--json",
        "--model",
        &model,
        "--workers",
        &cluster.url,
        "--inputs",
        "-",
        "go",
    ]);
    run.until(is_event_of("call.started", "spin"));
    run.send(json!({ "type": "cancel", "call": "spin" }));
    let ran = run.finish().ok();
    ran.finished("spin").is("cancelled", &[]);
    ran.finished("data").is("error", &["not found"]);

    let mut server = world.spawn(&["mcp", "--workers", &cluster.url]);
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
    server.send(json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello }));
    server.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
    let call = json!({ "name": "probe_variable", "arguments": { "text": "TIDECELL_DATA" } });
    server.send(json!({ "jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call }));
    assert_holds(
        &server.until(|reply| reply["id"] == 2).to_string(),
        &["not found"],
    );
}
