//! A call's scratch folder, and the paths that a guest may try without being denied.

use std::path::Path;

use crate::scripts::{run, with_eval, with_tool};
use crate::support::*;

#[test]
fn each_call_has_its_own_which_is_gone_when_it_ends() {
    let tool = "{ effect: 'reads', traits: { files: false }, run() {
        const before = fs.readdirSync(process.env.TMPDIR);
        fs.mkdirSync('/tmp/not-on-any-host');
        fs.writeFileSync('/tmp/not-on-any-host/a', 'kept');
        const text = fs.readFileSync(`${process.env.TMPDIR}/not-on-any-host/a`, 'utf8');
        return [before, text, process.env.TMPDIR];
    } }";
    let world = with_tool(tool, &[]);
    let mut live = world.spawn(&["call", "--json", "--read-only", "--batch", "-"]);
    let mut folders = Vec::new();
    for id in ["a", "b"] {
        live.send(json!({ "id": id, "tool": "js_it", "arguments": {} }));
        let result = live.until(|event| event["type"] == "call.finished");
        let [before, text, folder] = &result["structured"].as_array().unwrap()[..] else {
            panic!("{result}");
        };
        assert_eq!((before, text), (&json!([]), &json!("kept")));
        assert!(!Path::new(folder.as_str().unwrap()).exists());
        folders.push(folder.clone());
    }
    assert_ne!(folders[0], folders[1]);
    assert!(!Path::new("/tmp/not-on-any-host").exists());
}

#[test]
fn what_is_written_there_counts_towards_the_limits() {
    let world = with_eval(&[]);
    world.config("[plugins.js]\nlimits = { write_mb = 1, files_written = 20 }");
    let large = "fs.appendFileSync(`${process.env.TMPDIR}/a`, new Uint8Array(2 << 20))";
    run(&world, large).is("error", &["write_mb = 1"]);
    let many = "for (let n = 0; n < 30; n++) fs.mkdirSync(`${process.env.TMPDIR}/${n}`)";
    run(&world, many).is("error", &["files_written = 20"]);
}

#[test]
fn it_is_no_way_around_the_policy() {
    let mut world = with_eval(&["--allow", "write:."]);
    let temporary = world.work.join("temporary");
    world.set("TMPDIR", temporary.display());
    std::fs::create_dir(temporary).unwrap();
    let moved =
        "const a = `${process.env.TMPDIR}/a`; fs.writeFileSync(a, ''); fs.renameSync(a, 'a')";
    run(&world, moved).is("error", &["EXDEV"]);
    let others = "fs.writeFileSync(`${process.env.TMPDIR}/a`, ''); fs.readdirSync(`${process.env.TMPDIR}/..`)";
    run(&world, others).is("denied", &["another call's scratch folder"]);
}

#[test]
fn a_file_that_the_caller_wants_in_tmp_is_not_thrown_away() {
    let tool = "{ input: { properties: { text: {}, to: {} } },
        run: ({ to }) => fs.writeFileSync(to.replace('file://', ''), '') }";
    let world = with_tool(tool, &[]);
    for to in [
        "/tmp/not-on-any-host.png",
        "file:///tmp/not-on-any-host.png",
    ] {
        world
            .call("js_it", json!({ "text": "</p> ".repeat(1_000), "to": to }))
            .is("denied", &["may not change /tmp/not-on-any-host.png"]);
    }
}

#[test]
fn a_harmless_probe_is_no_denial() {
    let probes = "for (const path of ['/usr', '/etc/localtime', '../package.json', '..']) {
            for (const look of [fs.statSync, fs.readFileSync]) try { look(path) } catch {}
        }
        const random = fs.openSync('/dev/urandom');
        if (fs.readSync(random, new Uint8Array(8)) !== 8) throw 'no random bytes';
        fs.writeSync(fs.openSync('/dev/null', 'w'), 'unheard');";
    let tool = format!("{{ run() {{ {probes} throw new SyntaxError('unrelated') }} }}");
    let failed = with_tool(&tool, &["--allow", "read:."]).call("js_it", json!({}));
    assert!(failed.is("error", &["unrelated"]).grants.is_empty());
}

#[test]
fn a_probe_that_makes_the_call_fail_and_a_read_of_the_users_file_are_denials() {
    let needs = with_tool("{ run: () => fs.readdirSync('/usr/share') }", &[]);
    needs
        .call("js_it", json!({}))
        .is("denied", &["read:/usr/share"]);

    let pries = with_tool(
        "{ run() { try { fs.readFileSync('../outside/key') } catch {} } }",
        &[],
    );
    pries.write(pries.outside.join("key"), "");
    assert_eq!(pries.call("js_it", json!({})).is("ok", &[]).grants.len(), 1);
}
