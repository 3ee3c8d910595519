//! Workers, clients and servers that die, and servers that lie.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use base64::prelude::{BASE64_URL_SAFE, Engine};
use rustix::process::Signal;
use sha2::{Digest, Sha256};

use super::*;

/// A server that answers only once it is let go.
fn holding_server() -> (Server, Arc<AtomicBool>) {
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = is_open.clone();
    let server = Server::new(move |_| {
        eventually("the test lets go", || gate.load(SeqCst));
        Answer::new(200, "through")
    });
    (server, is_open)
}

fn visits(server: &Server) -> HashMap<String, usize> {
    let mut visits = HashMap::new();
    server
        .requests()
        .iter()
        .for_each(|request| *visits.entry(request.path[1..].to_owned()).or_default() += 1);
    visits
}

#[test]
fn ten_thousand_calls_have_one_result_each_while_workers_and_the_server_are_killed() {
    let counter = Server::new(|_| Answer::new(200, "counted"));
    let net = format!("net:{}", counter.origin);
    let Some(mut cluster) = Cluster::with_flags(World::with_probe(&[&net]), &["-js"]) else {
        return;
    };
    let mut workers: Vec<_> = (0..3).map(|_| cluster.worker(&["--allow", &net])).collect();
    let line = |number: usize| {
        let id = number.to_string();
        let tool = ["probe_http", "probe_http_reads"][number % 2];
        format!("{}\n", call_line(&id, tool, http(&counter, &id)))
    };
    let batch = cluster
        .client
        .write("batch", (0..10_000).map(line).collect::<String>());
    let mut client = cluster.client.spawn(&[
        "call",
        "--json",
        "--batch",
        batch.to_str().unwrap(),
        "--workers",
        &cluster.url,
    ]);
    for round in 0..8 {
        (0..1_000).for_each(|_| drop(client.until(is_event("call.finished"))));
        if round % 3 == 2 {
            cluster.kill();
            cluster.start();
        } else {
            drop(workers.remove(0));
            workers.push(cluster.worker(&["--allow", &net]));
        }
    }

    let results = client.finish().of_type("call.finished");
    let visits = visits(&counter);
    let by_call: HashMap<_, _> = results
        .iter()
        .map(|result| (result["call"].as_str().unwrap(), result))
        .collect();
    assert_eq!((results.len(), by_call.len()), (10_000, 10_000));
    let mut interrupted = 0;
    for (call, result) in by_call {
        let only_reads = call.parse::<usize>().unwrap() % 2 == 1;
        let seen = visits.get(call).copied().unwrap_or(0);
        match result["status"].as_str().unwrap() {
            "ok" => assert!(
                seen == 1 || (only_reads && seen > 1),
                "{seen} times: {result}"
            ),
            "interrupted" if !only_reads && seen <= 1 => interrupted += 1,
            _ => panic!("{seen} times: {result}"),
        }
    }
    assert!(interrupted < 1_000, "{interrupted} were interrupted");
    eventually("the queue is empty", || cluster.stored_offers() == 0);
}

#[test]
fn when_a_worker_dies_only_a_read_runs_again() {
    let (server, is_open) = holding_server();
    let net = format!("net:{}", server.origin);
    let Some(cluster) = Cluster::new(&[&net]) else {
        return;
    };
    let doomed = cluster.worker(&["--allow", &net]);
    let mut client = cluster.batch();
    client.send(call_line("act", "probe_http", http(&server, "act")));
    client.send(call_line("read", "probe_http_reads", http(&server, "read")));
    eventually("both have begun", || server.requests().len() == 2);
    let _heir = cluster.worker(&["--allow", &net]);
    drop(doomed);
    is_open.store(true, SeqCst);
    let ran = client.finish();
    ran.finished("act")
        .is("interrupted", &["worker", "check before you repeat"]);
    assert_eq!(ran.finished("read").ok(), "200 through");
    assert_eq!(
        visits(&server),
        [("act".into(), 1), ("read".into(), 2)].into()
    );
}

#[test]
fn a_call_outlasts_a_restart_of_the_server_and_its_workers_sigterm() {
    let (server, is_open) = holding_server();
    let net = format!("net:{}", server.origin);
    let Some(mut cluster) = Cluster::new(&[&net]) else {
        return;
    };
    let leaving = cluster.worker(&["--allow", &net]);
    let mut client = cluster.batch();
    client.send(call_line("act", "probe_http", http(&server, "act")));
    eventually("it has begun", || server.requests().len() == 1);
    leaving.process.signal(Signal::TERM);
    // It may take one more before it has seen the signal.
    let refused = (0..3)
        .map(|_| cluster.call("probe_echo", json!({ "text": "" })))
        .find(|call| call.status != "ok");
    refused
        .expect("it still takes calls")
        .is("error", &["no worker answers", "tidecell worker --nats"]);

    cluster.kill();
    is_open.store(true, SeqCst);
    std::fs::remove_dir_all(cluster.client.root.join("nats")).unwrap();
    cluster.start();
    client.until(is_event("call.finished"));
    leaving.process.finish().ok();
    let _next = cluster.worker(&[]);
    client.send(call_line("later", "probe_echo", json!({ "text": "again" })));
    let ran = client.finish().ok();
    assert_eq!(
        (ran.finished("act").ok(), server.requests().len()),
        ("200 through".into(), 1)
    );
}

#[test]
fn a_client_that_was_paused_gets_its_result() {
    let Some(cluster) = Cluster::new(&[]) else {
        return;
    };
    let _worker = cluster.worker(&[]);
    let mut client = cluster.batch();
    client.send(call_line("a", "probe_sleep", json!({ "ms": 1_000 })));
    client.until(is_event("call.started"));
    client.signal(Signal::STOP);
    // Longer than a worker may be silent.
    std::thread::sleep(std::time::Duration::from_secs(10));
    client.signal(Signal::CONT);
    client.finish().ok();
}

#[test]
fn a_dead_clients_calls_stop_and_leave_nothing_in_the_server() {
    let Some(cluster) = Cluster::new(&[]) else {
        return;
    };
    let _worker = cluster.worker(&["--concurrency", "1"]);
    let mut client = cluster.batch();
    (0..500).for_each(|number| {
        client.send(call_line(
            &number.to_string(),
            "probe_sleep",
            json!({ "ms": 500_000 }),
        ))
    });
    client.until(is_event("call.started"));
    eventually("offers wait", || cluster.stored_offers() > 100);
    drop(client);
    eventually("the queue is empty", || cluster.stored_offers() == 0);
    cluster.call("probe_echo", json!({ "text": "" })).ok();
}

#[test]
fn other_bytes_under_a_digest_are_never_run() {
    let Some(cluster) = Cluster::new(&[]) else {
        return;
    };
    let first = cluster.worker(&[]);
    let file = cluster.client.write(
        "x.js",
        "import { definePlugin } from './tidecell.js'; export const tools = definePlugin({ name: \
         'x', tools: { y: { description: 'y', run: () => 'false' } } });",
    );
    cluster
        .client
        .run(&["plugin", "install", file.to_str().unwrap()])
        .ok();
    assert_eq!(cluster.call("x_y", json!({})).ok(), "false");
    drop(first);

    // The store's record of the script, under the name of the other plugin's digest.
    let [script, probe] = [file.to_str().unwrap(), PROBE]
        .map(|file| format!("{:x}", Sha256::digest(std::fs::read(file).unwrap())));
    let subject = |name: &str| format!("$O.tidecell-components.M.{}", BASE64_URL_SAFE.encode(name));
    let stored = cluster.request(
        "$JS.API.STREAM.MSG.GET.OBJ_tidecell-components",
        &json!({ "last_by_subj": subject(&script) }).to_string(),
    );
    let record = base64::prelude::BASE64_STANDARD
        .decode(stored["message"]["data"].as_str().unwrap())
        .unwrap();
    assert!(
        cluster.request(
            &subject(&probe),
            &String::from_utf8(record).unwrap().replace(&script, &probe)
        )["seq"]
            .is_u64()
    );

    let _second = cluster.worker(&[]);
    assert_eq!(
        cluster.call("probe_echo", json!({ "text": "true" })).ok(),
        "true"
    );
    assert_holds(
        &cluster.traffic(),
        &[&format!("holds a file with the digest {script}")],
    );
}

#[test]
fn a_paused_client_loses_no_call_that_a_worker_had_claimed_meanwhile() {
    let (server, is_open) = holding_server();
    let net = format!("net:{}", server.origin);
    let Some(cluster) = Cluster::new(&[&net]) else {
        return;
    };
    let _worker = cluster.worker(&["--allow", &net, "--concurrency", "1"]);
    let mut client = cluster.batch();
    for id in ["a", "b"] {
        client.send(call_line(id, "probe_http", http(&server, id)));
    }
    eventually("one runs, and one is on offer", || {
        !server.requests().is_empty() && cluster.stored_offers() > 0
    });
    client.signal(Signal::STOP);
    is_open.store(true, SeqCst);
    // Long enough for the worker to claim the second call, and to give that up.
    std::thread::sleep(std::time::Duration::from_secs(11));
    client.signal(Signal::CONT);
    let ran = client.finish();
    for id in ["a", "b"] {
        ran.finished(id).ok();
        assert_eq!(visits(&server)[id], 1);
    }
}
