use crate::support::*;

/// Each has a method `area` of `Shape`, or for C a function, which calls `log` once.
const SOURCES: [(&str, &str, &str); 8] = [
    (
        "a.rs",
        "struct Shape;\nimpl Shape {\n    /// Why.\n    fn area(&self) -> u8 {\n        log(1, 2)\n    }\n}\n",
        "1 struct Shape\n2-7 impl Shape\n  4-6 fn area(&self) -> u8",
    ),
    (
        "a.py",
        "class Shape(Base):\n    # Why.\n    @cached\n    def area(self):\n        log(1, 2)\n",
        "1-5 class Shape(Base)\n  3-5 def area(self)",
    ),
    (
        "a.js",
        "export class Shape {\n  // Why.\n  area = () => {\n    log(1, 2);\n  };\n}\n",
        "1-6 export class Shape\n  3-5 area = () =>",
    ),
    (
        "a.ts",
        "type Id = string;\nclass Shape {\n  /** Why. */\n  area(): number {\n    log(1, 2);\n  }\n}\n",
        "1 type Id = string\n2-7 class Shape\n  4-6 area(): number",
    ),
    (
        "a.go",
        "package a\n\n// Why.\nfunc (s *Shape) area() int {\n\tlog(1, 2)\n}\n",
        "4-6 func (s *Shape) area() int",
    ),
    (
        "A.java",
        "class Shape {\n  // Why.\n  int area() {\n    log(1, 2);\n  }\n}\n",
        "1-6 class Shape\n  3-5 int area()",
    ),
    (
        "a.cpp",
        "namespace n {\n// Why.\nint Shape::area() {\n  log(1, 2);\n}\n}\n",
        "1-6 namespace n\n  3-5 int Shape::area()",
    ),
    (
        "a.c",
        "#define MOST 3\n/* Why. */\nstatic int *area(void) {\n  log(1, 2);\n}\n",
        "1 #define MOST 3\n3-5 static int *area(void)",
    ),
];

#[test]
fn each_language_is_outlined_searched_and_rewritten_however_it_was_saved() {
    let world = World::with_plugin("ast");
    for (path, text, outline) in SOURCES {
        for saved in [
            text.to_owned(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        ] {
            world.write(path, &saved);
            let name = if path == "a.c" { "area" } else { "Shape.area" };
            let pattern = "log($A, $B)";
            let ran = world.batch(
                &[],
                &[
                    ("outline", "ast_outline", json!({ "path": path })),
                    (
                        "symbol",
                        "ast_symbol",
                        json!({ "path": path, "name": name }),
                    ),
                    (
                        "search",
                        "ast_search",
                        json!({ "path": path, "pattern": pattern }),
                    ),
                    (
                        "rewrite",
                        "ast_rewrite",
                        json!({ "path": path, "pattern": pattern, "replacement": "say($B, $A)" }),
                    ),
                ],
            );
            assert_eq!(ran.finished("outline").ok(), outline);
            ran.finished("symbol").is("ok", &["Why.", "log(1, 2)"]);
            ran.finished("search")
                .is("ok", &[&format!("{path}:"), ": log(1, 2)"]);
            ran.finished("rewrite").is("ok", &["1 replaced"]);
            assert_eq!(world.read(path), saved.replace("log(1, 2)", "say(2, 1)"));
        }
    }
}

#[test]
fn a_folder_is_searched_without_comments_strings_or_ignored_files() {
    let world = World::with_plugin("ast");
    world.write("src/a.py", "# log(1)\nprint('log(2)')\nlog(\n  3)\n");
    world.write("src/b.rs", "fn f() { log(4); other(5) }");
    world.write("src/built.js", "log(6)");
    world.write(".ignore", "built.js");
    assert_eq!(
        world
            .call(
                "ast_search",
                json!({ "path": ".", "pattern": "log($$$ALL)" })
            )
            .ok(),
        "src/a.py:3: log(\n  3)\nsrc/b.rs:1: fn f() { log(4); other(5) }"
    );
    world
        .call("ast_symbol", json!({ "path": ".", "name": "f" }))
        .is("ok", &["[src/b.rs:1]"]);
    world
        .call("ast_symbol", json!({ "path": ".", "name": "g" }))
        .is("error", &["defines no `g`"]);
}

#[test]
fn a_rewrite_that_would_spoil_any_file_changes_none() {
    let world = World::with_plugin("ast");
    world.write("a.js", "log(1)\n");
    let rewrite = |replacement| {
        world.call(
            "ast_rewrite",
            json!({ "path": ".", "pattern": "log($A)", "replacement": replacement }),
        )
    };
    rewrite("say($A").is("error", &["syntax error"]);
    rewrite("say($B)").is("error", &["$B"]);
    world.write("b.js", b"log('caf\xe9')\n");
    rewrite("say($A)").is("error", &["b.js", "not UTF-8"]);
    assert_eq!(world.read("a.js"), "log(1)\n");
    world
        .call("ast_outline", json!({ "path": world.write("a.cob", "") }))
        .is("error", &["`language`"]);
}

#[test]
fn a_header_may_be_cpp_and_what_does_not_parse_is_told() {
    let world = World::with_plugin("ast");
    world.write("a.h", "class Shape {\n  int area();\n};\n");
    world.write("a.py", "def f(:\n");
    assert_eq!(
        world.call("ast_outline", json!({ "path": "a.h" })).ok(),
        "1-3 class Shape\n  2 int area()"
    );
    world
        .call("ast_outline", json!({ "path": "." }))
        .is("ok", &["[a.py did not parse fully"]);
}
