//! `agent {worktree}` and `merge`.

use super::*;
use crate::detached::{await_state, detach};
use crate::subagents::{task_of, team, turn_of};

/// The ids of the worktrees that a request's results name, in order.
fn named_in(request: &Received) -> Vec<String> {
    let rests = request.body.split("is in worktree ").skip(1);
    rests.map(|rest| rest[..8].into()).collect()
}

/// Each subagent runs its task as a command. The parent then merges each worktree in turn, and the
/// last again with markers.
fn merging_parent(tasks: &'static [&'static str]) -> Server {
    const IDS: [&str; 4] = ["m0", "m1", "m2", "m3"];
    Server::new(move |request| {
        let calls: Vec<_> = match (&*task_of(request), turn_of(request)) {
            ("go", 0) => (["a0", "a1", "a2", "a3"].into_iter().zip(tasks))
                .map(|(id, task)| (id, "agent", json!({ "task": task, "worktree": true })))
                .collect(),
            ("go", 1) => {
                let ids = named_in(request);
                let again = ids
                    .last()
                    .map(|id| json!({ "worktree": id, "markers": true }));
                let merges = ids.iter().map(|id| json!({ "worktree": id })).chain(again);
                IDS.into_iter()
                    .zip(merges)
                    .map(|(id, arguments)| (id, "merge", arguments))
                    .collect()
            }
            (task, 0) => vec![("c", "shell", bash(task.replace("COMMIT", COMMIT)))],
            _ => Vec::new(),
        };
        request.reply("Done.", &calls)
    })
}

#[test]
fn siblings_work_apart_and_their_parent_reviews_and_merges() {
    let world = repository();
    let model = merging_parent(&[
        "sed -i s/1/one/ lines; COMMIT -am first-own; echo a > /tmp/shared",
        "sed -i s/9/nine/ lines; sleep 1; ! grep one lines && ! cat /tmp/shared && touch apart",
        "true",
        "sed -i s/1/uno/ lines",
    ]);
    let ran = ask(&world, MOCK, &model, &["--blocking", "go"]).ok();

    assert_holds(
        &ran.finished("a0").ok(),
        &["new commits", "changed lines\n@@ 1\n-1\n+one\n"],
    );
    assert_holds(&ran.finished("a2").ok(), &["It has changed nothing."]);
    assert_holds(&ran.finished("m0").ok(), &["with 1 of its commits"]);
    ran.finished("m1").ok();
    ran.finished("m2")
        .is("error", &["conflict: lines", "`markers`"]);
    assert_holds(&ran.finished("m3").ok(), &["lines has conflict markers"]);
    assert_holds(
        &world.read("lines"),
        &["<<<<<<< project\none\n", "uno\n>>>>>>> worktree\n", "nine"],
    );
    assert!(world.work.join("apart").exists());
    assert_no_copy(&world);

    world.run(&["session", "undo", &ran.session()]).ok();
    assert_eq!(
        user(&world, "git status -s; git log --format=%s"),
        "first\n"
    );
}

#[test]
fn a_subagent_of_a_session_in_a_copy_merges_into_that_copy() {
    let world = repository();
    let model = merging_parent(&["echo more >> other; COMMIT -am own"]);
    let ran = ask(&world, MOCK, &model, &["--blocking", "--worktree", "go"]).ok();
    ran.finished("m0").ok();
    ran.finished("m1").is("error", &["No subagent of yours"]);
    assert_eq!(world.read("other"), "other\n");

    world.run(&["session", "merge", &ran.session()]).ok();
    assert_eq!(
        user(&world, "git status -s; git log --format=%s"),
        "own\nfirst\n"
    );
    assert_no_copy(&world);
}

#[test]
fn a_model_cannot_merge_another_sessions_copy() {
    let world = repository();
    work(&world, &["touch new"]);
    let id = worktrees(&world)[0]["id"].clone();
    let model = calling(vec![("m", "merge", json!({ "worktree": id }))]);

    let ran = ask(&world, MOCK, &model, &["go"]).ok();
    ran.finished("m").is("error", &["No subagent of yours"]);
    assert!(!world.work.join("new").exists());
}

#[test]
fn the_users_answer_reaches_a_subagent_in_a_copy() {
    let world = repository();
    let chart = world.write(world.outside.join("chart"), "six fathoms");
    let model = team(move |task| match task {
        "go" => vec![("a", "agent", json!({ "task": "look", "worktree": true }))],
        _ => vec![("r", "read", json!({ "path": chart }))],
    });
    let session = detach(&world, &["-m", MOCK, "--base-url", &model.base_url(), "go"]);
    let mut attached = world.spawn(&["attach", &session, "--json", "--inputs", "-"]);
    let call = attached.until(is_event("call.asking"))["call"].clone();
    attached.send(json!({ "type": "answer", "call": call, "answer": "session" }));

    assert_holds(
        &attached.finish().ok().finished(call.as_str().unwrap()).ok(),
        &["six fathoms"],
    );
    await_state(&world, &session, "ended");
}
