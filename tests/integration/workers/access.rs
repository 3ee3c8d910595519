//! Reaching the server: its URL, credentials and TLS.

use rcgen::{CertifiedKey, generate_simple_self_signed};

use super::*;

fn echo(world: &World, url: &str) -> Finished {
    world.call_with(&["--workers", url], "probe_echo", json!({ "text": "" }))
}

#[test]
fn what_is_missing_is_named() {
    let Some(mut cluster) = Cluster::with_flags(World::with_probe(&[]), &[]) else {
        return;
    };
    let worker = ["worker", "--nats", &cluster.url.clone()].map(String::from);
    let worker = worker.each_ref().map(String::as_str);
    cluster
        .client
        .run(&worker)
        .fails(1, &["JetStream", "nats-server -js"]);
    cluster
        .client
        .run(&[&worker[..], &["--allow", "secret:KEY@a.com"]].concat())
        .fails(2, &["set KEY"]);
    cluster
        .client
        .run(&["tools", "--workers", "http://a b"])
        .fails(2, &["nats://HOST:PORT"]);
    cluster.kill();
    cluster
        .client
        .run(&worker)
        .fails(1, &["cannot connect", "nats-server -js"]);
    echo(&cluster.client, &cluster.url).is("error", &["cannot connect", &cluster.port.to_string()]);
}

#[test]
fn a_password_or_a_token_comes_from_the_url_or_a_variable_and_is_never_shown() {
    let by_password = (
        &["-js", "--user", "me", "--pass", "p@ss"][..],
        "me:p%40ss",
        &[("NATS_USER", "me"), ("NATS_PASSWORD", "p@ss")][..],
    );
    let by_token = (
        &["-js", "--auth", "t0ken"][..],
        "t0ken",
        &[("NATS_TOKEN", "t0ken")][..],
    );
    for (flags, login, variables) in [by_password, by_token] {
        let Some(mut cluster) = Cluster::with_flags(World::with_probe(&[]), flags) else {
            return;
        };
        cluster.workers_env = variables
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect();
        let _worker = cluster.worker(&[]);
        let url = |login: &str| cluster.url.replace("//", &format!("//{login}@"));
        echo(&cluster.client, &url(login)).ok();
        let refused = echo(&cluster.client, &url("me:wrong-guess"))
            .is("error", &["authorization", "NATS_CREDS"]);
        assert!(!refused.text.contains("wrong-guess"));
    }
}

#[test]
fn tls_checks_the_server_and_shows_a_clients_certificate() {
    let world = World::with_probe(&[]);
    let CertifiedKey { cert, signing_key } =
        generate_simple_self_signed(["localhost".into()]).unwrap();
    let [cert, key] = [
        ("cert.pem", cert.pem()),
        ("key.pem", signing_key.serialize_pem()),
    ]
    .map(|(name, pem)| {
        world
            .write(world.outside.join(name), pem)
            .display()
            .to_string()
    });
    let flags = [
        "-js",
        "--tlsverify",
        "--tlscert",
        &cert,
        "--tlskey",
        &key,
        "--tlscacert",
        &cert,
    ];
    let Some(mut cluster) = Cluster::with_flags(world, &flags) else {
        return;
    };
    cluster.url = format!("tls://localhost:{}", cluster.port);
    cluster.workers_env = [("NATS_CA", &cert), ("NATS_CERT", &cert), ("NATS_KEY", &key)]
        .map(|(name, file)| (name.into(), file.clone()))
        .into();
    let _worker = cluster.worker(&[]);
    echo(&cluster.client, &cluster.url).is("error", &["NATS_CA"]);
    cluster.client.set("NATS_CA", &cert);
    echo(&cluster.client, &cluster.url).is("error", &["NATS_CERT"]);
    cluster.client.env = cluster.workers_env.clone();
    echo(&cluster.client, &cluster.url).ok();
}

#[test]
fn a_subject_that_is_not_permitted_is_named_on_either_side() {
    let world = World::with_probe(&[]);
    let user = |name: &str, denied: &str| {
        format!(
            "{{ user: {name}, password: p, permissions: {{ publish: {{ deny: ['{denied}'] }} }} }}"
        )
    };
    let users = [
        user("all", "none"),
        user("mute", "tidecell.v1.>"),
        user("poor", "$O.>"),
    ]
    .join(", ");
    let config = world.write(
        world.outside.join("nats.conf"),
        format!("authorization {{ users: [{users}] }}"),
    );
    let Some(mut cluster) = Cluster::with_flags(world, &["-js", "-c", config.to_str().unwrap()])
    else {
        return;
    };
    let [all, mute, poor] =
        ["all", "mute", "poor"].map(|user| cluster.url.replace("//", &format!("//{user}:p@")));
    cluster
        .client
        .run(&["worker", "--nats", &mute])
        .fails(1, &["refuses this user", "tidecell.v1."]);
    cluster.url = all;
    let _worker = cluster.worker(&[]);
    echo(&cluster.client, &mute).is("error", &["refuses this user", "tidecell.v1."]);
    echo(&cluster.client, &poor).is("error", &["refuses this user", "tidecell-components"]);
}
