//! `apply_patch`.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn wrapped(body: &str) -> String {
    format!("*** Begin Patch\n{body}\n*** End Patch\n")
}

fn apply(world: &World, body: &str) -> Finished {
    world.call("apply_patch", json!({ "input": wrapped(body) }))
}

#[test]
fn a_patch_adds_updates_moves_and_deletes() {
    let world = World::new();
    world.write(
        "a.py",
        "def one():\n    return 1\n\ndef two():\n    return 1\n",
    );
    world.write("gone", "x");
    std::fs::set_permissions(
        world.write("run", "old\n"),
        std::fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let update = "*** Update File: a.py\n@@ def two():\n-    return 1\n+    return 2\n@@\n+# end\n";
    let rest = "*** Add File: new/b\n+b\n*** Delete File: gone\n*** Update File: run\n*** Move \
                to: bin/run\n-old\n+new";
    apply(&world, &format!("{update}\n{rest}")).is(
        "ok",
        &[
            "Edited a.py",
            "Created new/b",
            "Deleted gone",
            "Moved run to bin/run",
        ],
    );

    assert_eq!(
        world.read("a.py"),
        "def one():\n    return 1\n\ndef two():\n    return 2\n# end\n"
    );
    assert_eq!(
        [world.read("new/b"), world.read("bin/run")],
        ["b\n", "new\n"]
    );
    assert_eq!(
        world
            .work
            .join("bin/run")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o755
    );
    assert_eq!(world.work.read_dir().unwrap().count(), 3);
}

#[test]
fn an_empty_line_after_a_header_is_no_hunk() {
    let world = World::new();
    world.write("a", "one\ntwo\n");
    apply(&world, "*** Update File: a\n\n@@\n-one\n+1").ok();
    apply(
        &world,
        "*** Update File: a\n*** Move to: b\n\n*** Add File: c\n+c",
    )
    .ok();
    assert_eq!(world.read("b"), "1\ntwo\n");
}

#[test]
fn an_error_that_quotes_an_error_number_is_whole() {
    let world = World::new();
    world.write("a", "say(\"No such file (os error 2)\", loudly)\n");
    let edit =
        json!({ "path": "a", "old": "say(\"No such file (os error 2)\", quietly)", "new": "" });
    world.call("edit", edit).is("error", &["loudly"]);
}

#[test]
fn a_plugins_tool_keeps_its_name_where_a_built_in_has_it_too() {
    let world = World::new();
    let text = r#"(component (core module $m (func (export "patch") (result i32) i32.const 7))
        (core instance $i (instantiate $m)) (func (export "patch") (result u32) (canon lift (core func $i "patch"))))"#;
    world.write("apply.wasm", wat::parse_str(text).unwrap());
    world.run(&["plugin", "install", "apply.wasm"]).ok();
    assert_eq!(world.call("apply_patch", json!({})).ok(), "7");
}

#[test]
fn a_patch_keeps_every_byte_that_it_does_not_change() {
    let world = World::new();
    let cases: [(&[u8], &str, &[u8]); 5] = [
        (
            b"\xef\xbb\xbfa\r\nb\r\nc",
            " b\n-c\n+C\n+D",
            b"\xef\xbb\xbfa\r\nb\r\nC\r\nD",
        ),
        (b"a\nb\r\nc\n", " a\n b\n-c\n+C", b"a\nb\r\nC\n"),
        (
            b"caf\xe9\nx = 1\n",
            " caf\u{fffd}\n-x = 1\n+x = 2",
            b"caf\xe9\nx = 2\n",
        ),
        (b"a\rb\r", "-a\n+A\n b", b"A\rb\r"),
        (b"x\n\nx\n", "-x\n+y\n*** End of File", b"x\n\ny\n"),
    ];
    for (before, hunk, after) in cases {
        let path = world.write("f", before);
        apply(&world, &format!("*** Update File: f\n@@\n{hunk}")).ok();
        assert_eq!(std::fs::read(path).unwrap(), after, "{hunk}");
    }
}

#[test]
fn a_patch_that_fails_anywhere_changes_nothing() {
    let world = World::new();
    world.write("a", "one\n");
    world.write("b", "\tsay “hi”\n");
    let good = "*** Update File: a\n-one\n+two\n*** Add File: deep/new\n+x";
    apply(
        &world,
        &format!("{good}\n*** Update File: b\n-    say \"hi\"\n+x"),
    )
    .is("error", &["Nothing was changed", "\tsay “hi”"]);
    apply(
        &world,
        &format!("{good}\n*** Delete File: b\n*** Add File: ../outside/x\n+x"),
    )
    .is("denied", &["Nothing was changed"]);
    apply(&world, &format!("{good}\nprose")).is("error", &["`prose`"]);
    assert_eq!(
        (
            world.read("a"),
            world.read("b"),
            world.work.read_dir().unwrap().count()
        ),
        ("one\n".into(), "\tsay “hi”\n".into(), 2)
    );
}

#[test]
fn gpt_gets_it_as_a_freeform_tool_in_place_of_edit() {
    let world = World::new();
    let patch = wrapped("*** Add File: f\n+x");
    let item = json!({ "type": "custom_tool_call", "call_id": "p", "name": "apply_patch", "input": patch });
    let sent = item.clone();
    let server = in_turns(move |turn, request| match turn {
        0 => sse(&[json!({ "type": "response.completed", "response": { "output": [sent] } })]),
        _ => request.reply("Done.", &[]),
    });
    ask(&world, "openai/gpt-6.2-sol", &server, &["Go."]).ok();

    let body = server.requests()[1].json();
    let kind_of = |name: &str| {
        body["tools"]
            .as_array()
            .unwrap()
            .iter()
            .find(|tool| tool["name"] == name)
            .map(|tool| tool["type"].clone())
    };
    assert_eq!(
        (kind_of("apply_patch"), kind_of("edit")),
        (Some(json!("custom")), None)
    );
    assert_eq!(
        (&body["input"][1], &body["input"][2]["type"]),
        (&item, &json!("custom_tool_call_output"))
    );
    assert_eq!(world.read("f"), "x\n");
    world
        .call_with(
            &["--disable-tool", "edit"],
            "apply_patch",
            json!({ "input": patch }),
        )
        .is("error", &["no tool"]);
}

#[test]
fn a_hunk_lands_where_its_header_says_or_nowhere() {
    let world = World::new();
    let before = "# see def g():\ndef f():\n r\ndef g():\n a\n r\n";
    let patched = |hunks: &str| {
        world.write("f", before);
        (
            apply(&world, &format!("*** Update File: f\n{hunks}")).status,
            world.read("f"),
        )
    };
    let in_g = ("ok".into(), before.replace("a\n r", "a\n R"));
    assert_eq!(patched("@@ def g():\n- r\n+ R"), in_g);
    assert_eq!(patched("@@ -6,1 +6,1 @@\n- r\n+ R"), in_g);
    assert_eq!(patched("@@ def g():\n  a\n@@ def g():\n- r\n+ R"), in_g);
    assert_eq!(
        patched("@@ -1,0 +2,1 @@\n+new").1,
        before.replacen('\n', "\nnew\n", 1)
    );
    for doubtful in [
        "@@ def g():\n- a\n+ A\n@@ def f():\n- r\n+ R",
        "@@ def\n- r\n+ R",
    ] {
        assert_eq!(patched(doubtful), ("error".into(), before.into()));
    }
    apply(&world, "*** Add File: new\n+x\n\n+y\n").ok();
    assert_eq!(world.read("new"), "x\n\ny\n");
}

#[test]
fn a_hunk_that_fits_twice_is_refused_unless_the_patch_tells_which() {
    let world = World::new();
    let before = "fn a\n  no\nfn b\n  no\n";
    let apply = |hunks: &str| {
        world.write("f", before);
        let input = format!("*** Begin Patch\n*** Update File: f\n{hunks}*** End Patch");
        world.call("apply_patch", json!({ "input": input }))
    };
    apply("@@\n-  no\n+  yes\n").is("error", &["several places", "lines 2 and 4"]);
    assert_eq!(world.read("f"), before);
    apply("@@ -99 +99 @@\n-  no\n+  yes\n").is("error", &["several places"]);
    apply("@@ fn a\n-  no\n+  yes\n").is("ok", &["line 2, the first of several"]);
    apply("@@\n-  no\n+  yes\n@@\n-fn b\n+fn c\n").ok();
    apply("@@ fn b\n-  no\n+  yes\n").ok();
    assert_eq!(world.read("f"), "fn a\n  no\nfn b\n  yes\n");
    apply("@@\n-  no\n+  1\n@@\n-  no\n+  2\n").ok();
    assert_eq!(world.read("f"), "fn a\n  1\nfn b\n  2\n");
}
