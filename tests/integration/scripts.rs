//! A plugin that is one JavaScript file, and what every plugin has: its data, its log and HTTP.

use crate::support::*;

fn write_tool(world: &World, tool: &str) {
    let head = "import * as sdk from './tidecell.js';\nimport fs from 'node:fs';";
    world.write(
        "one.js",
        format!(
            "{head}\nexport const tools = sdk.definePlugin({{ name: 'js', tools: {{ it: {tool} }} \
             }});"
        ),
    );
}

/// With the tool `js_it`, whose definition is on line 3.
pub fn with_tool(tool: &str, flags: &[&str]) -> World {
    let world = World::new();
    write_tool(&world, tool);
    world
        .run(&[&["plugin", "install", "one.js"], flags].concat())
        .ok();
    world
}

/// Its tool runs the JavaScript that it is given.
pub fn with_eval(flags: &[&str]) -> World {
    with_tool(
        "{ input: { properties: { code: {} } }, run: ({ code }) => eval(`(async () => \
         {${code}})()`) }",
        flags,
    )
}

pub fn run(world: &World, code: &str) -> Finished {
    world.call("js_it", json!({ "code": code }))
}

#[test]
fn the_templates_file_installs_as_it_is_and_however_it_was_saved() {
    let world = World::new();
    world.run(&["plugin", "new", "hello", "--lang", "js"]).ok();
    world.write(
        "alone.js",
        format!(
            "\u{feff}{}",
            world.read("hello/plugin.js").replace('\n', "\r\n")
        ),
    );
    world.run(&["plugin", "install", "alone.js", "--yes"]).ok();
    world.write("line.txt", "to be or not to be");
    assert_eq!(
        world
            .call("hello_words", json!({ "path": "line.txt", "top": 2 }))
            .ok(),
        "2 be\n2 to"
    );
    world
        .call(
            "hello_words",
            json!({ "path": world.write(world.outside.join("a"), "") }),
        )
        .is("denied", &["alone.js:5"]);
}

#[test]
fn an_update_needs_no_compile_and_a_mistake_names_its_line() {
    let world = with_tool("{ run: () => 'one' }", &[]);
    world.config("[host]\ncompile_seconds = 0");
    write_tool(&world, "{ run: () => ({ two: 2 }) }");
    world.run(&["plugin", "update", "js"]).ok();
    assert_eq!(
        world.call("js_it", json!({})).event["structured"],
        json!({ "two": 2 })
    );
    for (source, said) in [
        ("\nlet = = 1", "one.js:2: SyntaxError"),
        ("import 'zod'", "cannot import `zod`"),
        ("1", "exports no `tools`"),
    ] {
        world.write("one.js", source);
        world.run(&["plugin", "update", "js"]).fails(1, &[said]);
    }
}

#[test]
fn its_log_reaches_its_author_and_not_the_model() {
    let world = with_tool(
        "{ run() { console.log('for', { me: 1 }, '\\x1b[2J'); return 'result' } }",
        &[],
    );
    let ran = world.run(&["call", "js_it"]).ok();
    assert!(
        ran.stdout == "result\n"
            && ran.stderr.contains("for {\"me\":1}")
            && !ran.stderr.contains('\x1b'),
        "{ran:?}"
    );
    let model = calling(vec![("a", "js_it", json!({}))]);
    assert_eq!(
        ask(&world, MOCK, &model, &["--blocking", "Go"])
            .ok()
            .of_type("call.log")
            .len(),
        1
    );
    assert!(!last_body(&model).contains("for {"));
}

#[test]
fn fetch_sends_a_secret_follows_redirects_and_names_a_missing_grant() {
    let other = Server::new(|request| {
        Answer::new(200, format!("{:?}", request.headers.get("authorization")))
    });
    let away = other.origin.clone();
    let api = Server::new(move |request| match &*request.path {
        "/away" => Answer::new(302, "").header("location", &away),
        "/old" => Answer::new(307, "").header("location", "/new"),
        _ => Answer::new(
            201,
            json!([request.path, request.body, request.headers["authorization"]]).to_string(),
        ),
    });
    let net = format!("net:{}", api.origin);
    let secret = format!("secret:TOKEN@{}", &api.origin[7..]);
    let mut world = with_eval(&["--allow", &net, "--allow", &secret]);
    world.set("TOKEN", "real-0123456789");
    let send = |path: &str| {
        let options =
            "{ method: 'post', body: 'é', headers: { Authorization: process.env.TOKEN } }";
        run(
            &world,
            &format!(
                "const it = await fetch('{}{path}', {options}); return it.status + await it.text()",
                api.origin
            ),
        )
    };
    assert_eq!(
        send("/old").ok(),
        r#"201["/new","é","tidecell-stand-in-TOKEN-0"]"#
    );
    assert_eq!(
        api.requests()[1].headers["authorization"],
        "real-0123456789"
    );
    send("/away").is(
        "denied",
        &[&format!("--allow js=net:GET,HEAD@{}", other.origin)],
    );
    world
        .run(&["plugin", "grant", "js", &format!("net:{}", other.origin)])
        .ok();
    assert_eq!(send("/away").ok(), "200None");
}

#[test]
fn it_has_the_usual_globals() {
    let code = "const url = new URL('../b?x=%C3%A9+1', 'https://é.example/a/c'); \
                url.searchParams.set('y', 'a&b');
        const order = [], last = setTimeout(() => order.push(3), 1e5);
        setTimeout(() => order.push(1)); setTimeout(() => order.push(2), 20); \
                clearTimeout(setTimeout(() => order.push(0)));
        await new Promise(go => setTimeout(go, 40)); clearTimeout(last);
        return [url, url.searchParams.get('x'), order, btoa('a'), new \
                TextEncoder().encode('é').length, crypto.randomUUID().length]";
    let expected = json!([
        "https://xn--9ca.example/b?x=%C3%A9+1&y=a%26b",
        "é 1",
        [1, 2],
        "YQ==",
        2,
        36
    ]);
    assert_eq!(run(&with_eval(&[]), code).event["structured"], expected);
}

#[test]
fn files_behave_as_in_node_or_refuse() {
    let world = with_eval(&["--allow", "write:."]);
    let code = "fs.writeFileSync('a', '6f6e65', 'hex'); fs.appendFileSync('a', ' é'); \
                fs.rmSync('b', { force: true });
        try { fs.readFileSync('b') } catch ({ code }) { return [code, `${fs.readFileSync('a')}`, \
                fs.readFileSync('a', 'base64')] }";
    assert_eq!(
        run(&world, code).event["structured"],
        json!(["ENOENT", "one é", "b25lIMOp"])
    );
    run(&world, "fs.writeFileSync('a', '', { flag: 'wx' })").is("error", &["EEXIST"]);
    run(&world, "fs.chmodSync('a', 0o600)").is("error", &["chmod", "not supported"]);
}

#[test]
fn its_private_folder_lasts_and_is_its_own() {
    let world = with_eval(&[]);
    world
        .run(&["plugin", "install", "one.js", "--name", "other"])
        .ok();
    let folder = run(
        &world,
        "sdk.writeText(sdk.dataDir() + '/a/b', 'kept'); return sdk.dataDir()",
    )
    .ok();
    let read = json!({ "code": format!("return sdk.readText('{folder}/a/b')") });
    assert_eq!(world.call("js_it", read.clone()).ok(), "kept");
    world
        .call("other_it", read)
        .is("denied", &["Tidecell's own state"]);
    assert_ne!(
        world
            .call("read", json!({ "path": format!("{folder}/a/b") }))
            .status,
        "ok"
    );
    run(&world, "return fs.readdirSync(sdk.dataDir() + '/..')").is("denied", &[]);
    let write = json!({ "code": "sdk.writeText(sdk.dataDir() + '/c', '')" });
    world
        .call_with(&["--read-only"], "js_it", write)
        .is("denied", &["read-only"]);

    world.run(&["plugin", "remove", "js"]).ok();
    assert!(!std::path::Path::new(&folder).exists());
}

#[test]
fn its_private_folder_is_there_whatever_it_first_does_with_it() {
    for (code, expected) in [
        ("fs.readdirSync(sdk.dataDir()).length", "0"),
        ("fs.existsSync(sdk.dataDir())", "true"),
    ] {
        let world = with_eval(&[]);
        assert_eq!(run(&world, &format!("return {code}")).ok(), expected);
    }
}

#[test]
fn its_private_folder_has_a_size_and_it_gets_its_settings() {
    let world = with_eval(&[]);
    world.config(
        "[plugins.js]\nlimits = { data_mb = 1 }\nsettings = { FILE = '${TIDECELL_DATA}/f' }",
    );
    let write = |name: &str| {
        run(
            &world,
            &format!(
                "for (const _ of '123') sdk.writeText(process.env.FILE + '{name}', \
                 'x'.repeat(6e5))"
            ),
        )
    };
    write("a").ok();
    write("b").is("error", &["data_mb = 1"]);
    run(
        &world,
        "for (let n = 0; n < 999; n++) fs.mkdirSync(process.env.FILE + n)",
    )
    .is("error", &["data_mb = 1"]);
    run(&world, "fs.writeFileSync(process.env.FILE + 'a', '')").ok();
    assert_eq!(
        run(&world, "return fs.readdirSync(sdk.dataDir()).length < 200").ok(),
        "true"
    );
    run(&world, "fs.rmSync(process.env.FILE + 'a')").ok();
    write("b").ok();
}

#[test]
fn a_missing_folder_is_made_or_troubles_only_that_plugin() {
    let world = with_eval(&[
        "--allow",
        "write:.notes/mine",
        "--allow",
        "write:log.txt",
        "--allow",
        "read:absent",
    ]);
    assert_eq!(
        world
            .run(&["call", "shell", &bash("ls -A").to_string()])
            .ok()
            .stderr,
        ""
    );
    assert!(!world.work.join(".notes").exists());
    let write =
        json!({ "code": "sdk.writeText('.notes/mine/a', 'one'); sdk.writeText('log.txt', 'two')" });
    assert_holds(
        &world
            .run(&["call", "js_it", &write.to_string()])
            .ok()
            .stderr,
        &["read:absent cannot be granted"],
    );
    assert_eq!(
        [world.read(".notes/mine/a"), world.read("log.txt")],
        ["one", "two"]
    );
    run(&world, "sdk.writeText('.notes/other', '')").is("denied", &[]);

    std::fs::remove_dir_all(world.work.join(".notes")).unwrap();
    std::os::unix::fs::symlink(&world.outside, world.work.join(".notes")).unwrap();
    run(&world, "sdk.writeText('.notes/mine/a', '')").is("denied", &[]);
    assert!(!world.outside.join("mine").exists());
}

#[test]
fn a_script_that_fails_after_a_command_has_not_been_denied_anything() {
    let source = json!({ "source": "await tools.shell({command: 'true'}); return 1" });
    let world = World::new();
    let failing = json!({ "source": "throw new Error('mine')" });
    let mut batch = world.spawn(&["call", "--json", "--batch", "-"]);
    batch.send(call_line("first", "code", source));
    batch.until(is_event_of("call.finished", "first"));
    batch.send(call_line("second", "code", failing));
    assert!(
        batch
            .finish()
            .finished("second")
            .is("error", &["mine"])
            .grants
            .is_empty()
    );
}

#[test]
fn calls_that_append_at_once_lose_no_line() {
    let world = with_eval(&["--allow", "write:."]);
    let ids: Vec<_> = (0..40).map(|n| n.to_string()).collect();
    let append = |id: &str| json!({ "code": format!("fs.appendFileSync('log', '{id}\\n')") });
    world
        .batch(
            &[],
            &ids.iter()
                .map(|id| (&**id, "js_it", append(id)))
                .collect::<Vec<_>>(),
        )
        .ok();
    let mut lines: Vec<usize> = world
        .read("log")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    lines.sort();
    assert_eq!(lines, Vec::from_iter(0..40));
}

#[test]
fn an_option_is_obeyed_or_refused() {
    let world = with_eval(&["--allow", "write:."]);
    let code = "const fails = (work) => { try { work() } catch (error) { return error.code ?? \
                error.name } };
        const view = Buffer.from('secret:hello').subarray(7), pieces = new TextDecoder(), signal = \
                AbortSignal.timeout(1);
        await new Promise(go => setTimeout(go, 20));
        fs.mkdirSync('lock');
        return [
            Buffer.from(view.buffer, view.byteOffset, view.byteLength).toString(), Buffer.alloc(3, \
                'ab').toString('hex'),
            Buffer.from('-_8', 'base64url').toString('base64'), signal.aborted,
            [...Buffer.from('é😀')].map(byte => pieces.decode(Uint8Array.of(byte), { stream: true \
                })).join(''),
            fails(() => new TextDecoder('utf8', { fatal: true }).decode(Uint8Array.of(0xff))),
            fails(() => fs.mkdirSync('lock')), fails(() => fs.writeFileSync('key', '', { mode: \
                0o600 })),
        ]";
    let expected = json!([
        "hello",
        "616261",
        "+/8=",
        true,
        "é😀",
        "TypeError",
        "EEXIST",
        "TypeError"
    ]);
    assert_eq!(run(&world, code).event["structured"], expected);
}

#[test]
fn half_an_emoji_fails_no_call() {
    let world = with_eval(&[]);
    assert_eq!(
        run(&world, "return { cut: 'a😀'.slice(0, 2) }").event["structured"],
        json!({ "cut": "a\u{fffd}" })
    );
    let source = "const cut = 'a😀'.slice(0, 2); console.log(cut, [cut]); return cut";
    world
        .call("code", json!({ "source": source }))
        .is("ok", &["a\u{fffd} [\"a\u{fffd}\"]"]);
}

#[test]
fn requests_run_together_and_a_signal_ends_one() {
    let all_open = std::sync::Barrier::new(5);
    let server = Server::new(move |request| {
        if request.path == "/never" {
            std::thread::sleep(PATIENCE);
        }
        all_open.wait();
        Answer::new(200, &request.path[1..])
    });
    let origin = &server.origin;
    let world = with_eval(&["--allow", &format!("net:{origin}")]);
    let together = format!(
        "const texts = [1, 2, 3, 4, 5].map((n) => fetch(`{origin}/${{n}}`).then((r) => r.text()));
         return (await Promise.all(texts)).join('')"
    );
    assert_eq!(run(&world, &together).ok(), "12345");
    let aborted = format!(
        "return fetch('{origin}/never', {{ signal: AbortSignal.timeout(50) }}).catch((e) => e.name)"
    );
    assert_eq!(run(&world, &aborted).ok(), "TimeoutError");
}

#[test]
fn requests_that_wait_count_towards_the_limit_whatever_makes_them_large() {
    let world = with_eval(&[]);
    world.config("[plugins.js]\nlimits = { http_mb = 1 }");
    let code = "await Promise.allSettled([1, 2, 3].map(() => fetch('http://a.invalid', { method: 'A'.repeat(4e5) })))";
    assert_holds(&run(&world, code).text, &["http_mb = 1"]);
}
