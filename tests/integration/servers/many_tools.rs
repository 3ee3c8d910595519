//! `find_tools` and `code`.

use super::*;

fn script_of(source: &str) -> Value {
    json!({ "source": source })
}

fn declared(request: &Received) -> Vec<String> {
    let tools = request.json()["tools"].take();
    tools
        .as_array()
        .unwrap()
        .iter()
        .map(|tool| tool["function"]["name"].as_str().unwrap().into())
        .collect()
}

#[test]
fn many_tools_are_found_and_called_without_a_new_prefix() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let few = calling(Vec::new());
    ask(&world, MOCK, &few, &["Hello"]).ok();
    let names = declared(&few.requests()[0]);
    assert!(
        names.contains(&"t_sh".into()) && !names.contains(&"code".into()),
        "{names:?}"
    );

    let filler = (0..200).map(
        |n| json!({ "name": format!("n{n}"), "description": "Lists rows.", "inputSchema": {} }),
    );
    let wanted = json!({ "name": "closeTicket", "description": "Ends an issue.", "inputSchema": { "required": ["id"] } });
    offer_more(&world, filler.chain([wanted]).collect());
    world.run(&["plugin", "update", "t", "--yes"]).ok();
    let model = in_turns(|turn, request| match turn {
        0 => request.reply(
            "",
            &[("a", "find_tools", json!({ "query": "close the tickets" }))],
        ),
        1 => request.reply("", &[("b", "t_closeTicket", json!({ "id": 1 }))]),
        _ => request.reply("Done.", &[]),
    });
    let ran = ask(&world, MOCK, &model, &["--blocking", "Hello"]).ok();
    assert!(
        ran.finished("a")
            .is("ok", &[r#""required":["id"]"#])
            .text
            .starts_with("t_closeTicket: Ends an issue.")
    );
    ran.finished("b").ok();
    let requests = model.requests();
    assert_each_extends_the_last(&requests);
    let names = declared(&requests[2]);
    assert!(
        ["shell", "read", "code", "find_tools"]
            .iter()
            .all(|name| names.contains(&name.to_string())),
        "{names:?}"
    );
    assert!(requests[0].body.contains("t (204)") && !requests[0].body.contains("t_n1"));

    let mistaken = calling(vec![("a", "code", script_of("await tools.absent({})"))]);
    let ran = ask(&world, MOCK, &mistaken, &["--blocking", "Hello"]).ok();
    let remedy = ran.finished("a").is("error", &["find_tools"]).text;
    assert!(!remedy.contains("t_n1"), "{remedy}");

    world.config("declared_tool_tokens = 100_000");
    ask(&world, MOCK, &few, &["Hello"]).ok();
    assert!(declared(&few.requests().pop().unwrap()).contains(&"t_n1".into()));
}

#[test]
fn a_scripts_calls_run_at_once_and_only_what_it_says_reaches_the_model() {
    let world = World::new();
    world.write("large", "filler\n".repeat(1_000));
    let source = format!(
        "const both = await Promise.all([tools.shell({}), tools.shell({})]);
        const text = await tools.read({{ path: 'large' }});
        console.log('lines', text.match(/fil+er/g).length);
        return {{ said: both[0].trim() }};",
        bash(format!("{}; echo freed", wait_for("go"))),
        bash("touch go"),
    );
    let model = calling(vec![("a", "code", script_of(&source))]);
    let ran = ask(&world, MOCK, &model, &["--blocking", "Hello"]).ok();
    assert_eq!(ran.finished("a").ok(), "lines 1000\n{\"said\":\"freed\"}");
    assert_eq!(
        ran.of_type("call.finished")
            .iter()
            .filter(|event| event["parent"] == "a")
            .count(),
        3
    );
    assert!(!last_body(&model).contains("filler"));
}

#[test]
fn a_script_gets_values_whole_and_each_call_keeps_its_own_grants() {
    let Some(world) = with_server(&[]) else {
        return;
    };
    let valued = python("result = saying('', structuredContent=dict(rows=['x' * 100] * 5000))");
    let count = script_of(&format!(
        "return (await tools.t_python({valued})).rows.length"
    ))
    .to_string();
    assert_eq!(world.run(&["call", "code", &count]).ok().stdout, "5000\n");

    let read = bash(format!("cat {}", world.write("a", "precious").display()));
    let caught = format!(
        "try {{ await tools.t_sh({read}) }} catch {{ return await tools.shell({read}) }}; return \
         'open'"
    );
    assert_eq!(
        world
            .run(&["call", "code", &script_of(&caught).to_string()])
            .ok()
            .stdout,
        "precious\n"
    );
    assert_eq!(
        world
            .call("code", script_of("return [typeof fetch, typeof std] + ''"))
            .ok(),
        "undefined,undefined"
    );
}

#[test]
fn a_scripts_errors_name_the_line() {
    let world = World::new();
    world.config("disabled_tools = ['shell']");
    for (source, words) in [
        ("1;\n\nmissing()", &["line 3", "missing is not defined"][..]),
        ("\nlet = = 1", &["line 2", "SyntaxError"]),
        (
            "console.log('before');\nawait tools.read({ path: 'absent' })",
            &["before", "line 2", "does not exist"],
        ),
        (
            "await tools.shell({ command: 'true' })",
            &["line 1", "shell"],
        ),
        ("await new Promise(() => {})", &["can never happen"]),
    ] {
        world.call("code", script_of(source)).is("error", words);
    }
}

#[test]
fn a_loop_or_a_flood_meets_the_limits() {
    let world = World::new();
    world
        .call_with(&["--timeout", "0.5"], "code", script_of("for (;;);"))
        .is("timeout", &[]);
    world.config("[limits]\noutput_mb = 1\nmemory_mb = 32");
    world
        .call("code", script_of("for (;;) console.log('x'.repeat(9999))"))
        .is("error", &["output_mb"]);
    world
        .call(
            "code",
            script_of("const a = []; for (;;) a.push([1, 2, 3])"),
        )
        .is("error", &["memory_mb"]);
    world
        .call(
            "code",
            script_of(
                "const a = []; for (let n = 0; n < 1001; n++) a.push(tools.read({})); await \
                 a.pop()",
            ),
        )
        .is("error", &["at most 1000"]);
}

#[test]
fn scripts_do_not_nest_without_end() {
    let again = "const f = f => tools.code({ source: `const f = ${f}; await f(f)` }); await f(f)";
    World::new()
        .call("code", script_of(again))
        .is("error", &["deep"]);
}
