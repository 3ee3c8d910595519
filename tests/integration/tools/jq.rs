use super::as_saved;
use crate::support::*;

fn query(world: &World, path: &str, filter: &str) -> Finished {
    world.call("jq_query", json!({ "path": path, "filter": filter }))
}

#[test]
fn each_format_gives_the_same_answer_however_it_was_saved() {
    let world = World::with_plugin("jq");
    for (path, text) in [
        (
            "a.json",
            "{\"on\": {\"200\": [1, \"é\"]},\n \"day\": \"2024-05-06\"}\n",
        ),
        (
            "tsconfig.json",
            "{\"on\": {\"200\": [1, \"é\",]}, // why\n \"day\": \"2024-05-06\"}\n",
        ),
        (
            "a.YML",
            "base: &base\n  200: [1, é]\non:\n  <<: *base\nday: 2024-05-06\n",
        ),
        ("a.toml", "day = 2024-05-06\n[on]\n200 = [1, \"é\"]\n"),
    ] {
        for saved in as_saved(text) {
            world.write(path, saved);
            assert_eq!(
                query(&world, path, r#".on."200", .day"#).ok(),
                "[1,\"é\"]\n\"2024-05-06\""
            );
        }
    }
}

#[test]
fn lines_are_inputs_one_by_one_or_together() {
    let world = World::with_plugin("jq");
    world.write(
        "a.jsonl",
        "{\"n\": 1, \"s\": \"a\"}\r\n\r\n{\"n\": 12345678901234567890, \"s\": \"b\"}",
    );
    assert_eq!(
        query(&world, "a.jsonl", ".n").ok(),
        "1\n12345678901234567890"
    );
    let together =
        json!({ "path": "a.jsonl", "filter": "map(.s) | add", "slurp": true, "raw": true });
    assert_eq!(world.call("jq_query", together).ok(), "ab");
    assert_eq!(query(&world, "a.jsonl", "empty").ok(), "[no results]");
}

#[test]
fn it_answers_as_jq_does_where_jaq_would_not() {
    let world = World::with_plugin("jq");
    world.write("a.json", "[1, null, 2]");
    for (filter, answer) in [
        (r#"join(",")"#, r#""1,,2""#),
        ("[.[2] / 2, (4 / 2 | tostring)]", r#"[1,"2"]"#),
        ("[{name: 1, value: false}] | from_entries", r#"{"1":false}"#),
        ("map(IN(2, 3))", "[false,false,true]"),
        ("INDEX(.) | keys", r#"["1","2","null"]"#),
        (r#"setpath([1, "a", 1]; 3)"#, r#"[1,{"a":[null,3]},2]"#),
        ("[.[:1] | tostream]", "[[[0],1],[[0]]]"),
    ] {
        assert_eq!(query(&world, "a.json", filter).ok(), answer);
    }
    world.write("a.yaml", "[0644, .inf, !Ref a]");
    assert_eq!(
        query(&world, "a.yaml", ".").ok(),
        r#"["0644",".inf",{"Ref":"a"}]"#
    );
}

#[test]
fn pages_hold_every_result_once() {
    let world = World::with_plugin("jq");
    world.write("a.json", "null");
    let mut seen = Vec::new();
    while seen.len() < 8_000 {
        let arguments = json!({ "path": "a.json", "filter": "range(8000)", "offset": seen.len() });
        let page = world.call("jq_query", arguments).ok();
        seen.extend(page.lines().map_while(|line| line.parse::<usize>().ok()));
        let note = format!("of 8000; continue with offset {}]", seen.len());
        assert!(page.len() < 17_000 && (seen.len() == 8_000 || page.ends_with(&note)));
    }
    assert!(seen.into_iter().eq(0..8_000));
    query(&world, "a.json", "repeat(1)").is("ok", &["of over 10000"]);
    query(&world, "a.json", "[range(100000)]").is("ok", &["[cut, of 588891 bytes"]);
}

#[test]
fn a_failure_names_its_cause() {
    let world = World::with_plugin("jq");
    world.write("a.json", "[1]\n{\"a\": }");
    world.write("latin.json", b"\"caf\xe9\"");
    query(&world, "a.json", ".").is("error", &["a.json", "line 2"]);
    query(&world, "a.json", "nonsense").is("error", &["filter is not valid"]);
    query(&world, "a.json", ".a").is("error", &["cannot index [1]"]);
    query(&world, "latin.json", ".").is("error", &["UTF-8"]);
    query(&world, "missing.json", ".").is("error", &["missing.json", "No such file"]);
    world.write(world.outside.join("a.json"), "1");
    query(&world, "../outside/a.json", ".").is("denied", &["--allow jq=read:"]);
}
