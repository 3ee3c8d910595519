//! When the model is asked, when calls run, and when a run ends.

use super::*;

/// How long the others are waited for after a call that ran this long.
fn window(ran_for: Duration) -> Duration {
    crate::wake::window(ran_for, 0).clamp(MIN_WAIT, MAX_WAIT)
}

fn three_calls() -> Rig {
    let mut rig = Rig::new();
    rig.reply(vec![
        call("shell", "a"),
        call("shell", "b"),
        call("shell", "c"),
    ]);
    rig
}

fn serving() -> Rig {
    let mut rig = Rig::new();
    rig.reply(vec![call("shell", "server")]);
    rig.finish_with(
        "server",
        Outcome {
            background: true,
            ..done("server")
        },
    );
    rig.say("It is up.");
    rig
}

fn cut_off(parts: Vec<Part>) -> Result<Response, ProviderError> {
    Ok(Response {
        cut_off: true,
        ..Response::new(parts)
    })
}

#[test]
fn inputs_responses_results_and_timers_drive_one_loop() {
    let mut rig = Rig::new();
    assert_eq!(rig.sent(), [words(TASK)]);
    rig.reply(vec![call("shell", "slow"), call("read", "quick")]);
    assert_eq!(rig.started, ["slow", "quick"]);
    rig.finish("quick");
    assert!(!rig.in_flight);
    rig.tick();
    assert_eq!(rig.sent(), [placeholder("slow"), result("quick")]);
}

#[test]
fn a_redelivered_input_is_dropped_also_after_resume() {
    let mut rig = Rig::new();
    rig.step(Stimulus::Input(message("task", TASK)));
    assert_eq!(
        (
            rig.requests.len(),
            rig.count(|event| matches!(event, EventKind::InputAccepted { .. }))
        ),
        (1, 1)
    );
    rig.say("Done.");

    let resumed = rig.resume(vec![
        message("task", TASK),
        message("more", "And the docs."),
    ]);
    assert_eq!(resumed.sent(), [words("And the docs.")]);
}

#[test]
fn a_message_replaces_the_request_in_flight() {
    let mut rig = Rig::new();
    rig.input(InputKind::message("Only in src."));
    assert_eq!(
        rig.conversation(),
        [
            Message::User(vec![words(TASK)]),
            Message::User(vec![words("Only in src.")])
        ]
    );
    assert_eq!(
        rig.count(|event| matches!(event, EventKind::TurnAborted { turn: 1, .. })),
        1
    );
}

#[test]
fn a_result_waits_for_the_request_in_flight() {
    let mut rig = Rig::new();
    rig.outrun_a_slow_call();
    rig.finish("slow");
    rig.pass(MAX_WAIT);
    assert_eq!(rig.requests.len(), 2);
    rig.say("Waiting.");
    assert_eq!(rig.sent(), [late("shell", "slow")]);
}

#[test]
fn calls_are_handed_over_at_once_and_in_order() {
    let mut rig = Rig::new();
    rig.outrun_a_slow_call();
    rig.reply(vec![
        call("edit", "z"),
        call("edit", "y"),
        call("shell", "x"),
    ]);
    assert_eq!(rig.started, ["slow", "quick", "z", "y", "x"]);
}

#[test]
fn neither_a_placeholder_nor_output_is_news() {
    let mut rig = three_calls();
    rig.step(Stimulus::CallShowed {
        call: "a".into(),
        line: "compiling".into(),
    });
    rig.pass(HEARTBEAT - INSTANT);
    assert_eq!(rig.requests.len(), 1);
}

#[test]
fn a_message_is_news_at_once() {
    let mut rig = three_calls();
    rig.finish("b");
    rig.input(InputKind::message("Hurry."));
    assert_eq!(
        rig.sent(),
        [
            placeholder("a"),
            result("b"),
            placeholder("c"),
            words("Hurry.")
        ]
    );
    assert!(rig.cancelled.is_empty());
}

#[test]
fn news_stays_undelivered_until_a_response_is_logged() {
    let mut rig = Rig::new();
    rig.reply(vec![call("read", "a")]);
    rig.finish("a");
    assert_eq!(rig.resume(Vec::new()).request(), rig.request());
    rig.say("Done.");
    assert!(!rig.resume(Vec::new()).in_flight);
}

#[test]
fn results_that_end_together_share_a_turn() {
    let mut rig = three_calls();
    rig.finish("c");
    rig.pass(MIN_WAIT - INSTANT);
    rig.finish("a");
    rig.finish("b");
    assert_eq!(
        (rig.requests.len(), rig.sent()),
        (2, vec![result("a"), result("b"), result("c")])
    );
}

#[test]
fn the_wait_grows_with_the_run_time_between_its_bounds() {
    for (seconds, wait) in [(0, MIN_WAIT), (20, Duration::from_secs(3)), (500, MAX_WAIT)] {
        let mut rig = three_calls();
        rig.pass(Duration::from_secs(seconds));
        rig.finish("a");
        assert_eq!(rig.deadline(), Some(rig.now + wait));
    }
}

#[test]
fn the_wait_grows_with_the_context_up_to_a_point() {
    let waits = [1_000, 25_000, 50_000, 900_000]
        .map(|tokens| crate::wake::window(Duration::from_secs(8), tokens).as_millis());
    assert_eq!(waits, [1_200, 3_000, 6_000, 6_000]);
}

#[test]
fn the_wait_slides_with_each_result() {
    let mut rig = three_calls();
    rig.finish("a");
    rig.pass(MIN_WAIT / 2);
    rig.finish("b");
    assert_eq!(rig.deadline(), Some(rig.now + window(MIN_WAIT / 2)));
}

#[test]
fn the_wait_slides_no_further_than_its_maximum() {
    let mut rig = three_calls();
    rig.pass(HEARTBEAT - INSTANT);
    rig.finish("a");
    let limit = rig.now + MAX_WAIT;
    rig.pass(MAX_WAIT / 2);
    rig.finish("b");
    assert_eq!(rig.deadline(), Some(limit));
}

#[test]
fn an_error_cuts_the_wait_to_its_minimum() {
    let mut rig = three_calls();
    rig.pass(HEARTBEAT / 2);
    rig.finish("a");
    rig.finish_with("b", Outcome::saying(Status::Error, "exit 1"));
    assert_eq!(rig.deadline(), Some(rig.now + MIN_WAIT));
}

#[test]
fn old_news_gives_fresh_calls_a_moment() {
    let mut rig = Rig::new();
    rig.outrun_a_slow_call();
    rig.finish("slow");
    rig.reply(vec![call("shell", "fresh")]);
    assert_eq!(rig.deadline(), Some(rig.now + MIN_WAIT));
    rig.finish("fresh");
    assert_eq!(rig.sent(), [result("fresh"), late("shell", "slow")]);
}

#[test]
fn an_open_input_stream_holds_the_run() {
    let mut rig = Rig::new();
    rig.say("Done.");
    assert_eq!(
        (rig.finished, rig.events.last()),
        (None, Some(&EventKind::SessionIdle {}))
    );
    rig.step(Stimulus::InputsClosed);
    assert_eq!(rig.finished, Some(Status::Ok));
}

#[test]
fn a_reply_without_calls_waits_for_an_open_call() {
    let mut rig = Rig::new();
    rig.step(Stimulus::InputsClosed);
    rig.outrun_a_slow_call();
    rig.say("Waiting.");
    assert_eq!((rig.finished, rig.in_flight), (None, false));
    rig.finish("slow");
    rig.say("Done.");
    assert_eq!(
        (rig.finished, rig.ledger.history.answer.as_deref()),
        (Some(Status::Ok), Some("Done."))
    );
}

#[test]
fn a_background_call_holds_no_run_open() {
    let mut rig = serving();
    rig.step(Stimulus::InputsClosed);
    assert_eq!(rig.finished, Some(Status::Ok));

    let resumed = rig.resume(vec![message("more", "Go on.")]);
    assert_eq!(
        resumed.sent(),
        [
            notice(&prompt!("background-stopped", call = "server")),
            words("Go on.")
        ]
    );
}

#[test]
fn the_exit_of_a_background_call_is_a_notice() {
    let mut rig = serving();
    rig.step(Stimulus::CallExited {
        call: "server".into(),
        outcome: Outcome::saying(Status::Error, "port in use"),
    });
    assert_eq!(
        rig.sent(),
        [notice(&prompt!(
            "exited",
            call = "server",
            status = "error",
            text = "port in use"
        ))]
    );
}

#[test]
fn a_cancelled_background_call_is_not_worth_a_request() {
    let mut rig = serving();
    rig.input(InputKind::cancel("server"));
    assert_eq!(rig.cancelled, ["server"]);
    rig.step(Stimulus::CallExited {
        call: "server".into(),
        outcome: Outcome::saying(Status::Cancelled, "bye"),
    });
    assert!(!rig.in_flight);
}

#[test]
fn a_heartbeat_lists_running_calls_with_their_last_lines() {
    let heartbeat = |after: Duration| {
        let calls = format!("build shell (make), {} s: linking", after.as_secs());
        notice(&prompt!("heartbeat", calls = calls))
    };
    let mut rig = Rig::new();
    rig.reply(vec![Part::Call(Call::new(
        "build",
        "shell",
        r#"{"command":"make"}"#,
    ))]);
    rig.step(Stimulus::CallShowed {
        call: "build".into(),
        line: "linking".into(),
    });
    rig.pass(HEARTBEAT);
    assert_eq!(rig.sent(), [placeholder("build"), heartbeat(HEARTBEAT)]);
    rig.say("Waiting.");
    rig.pass(HEARTBEAT);
    assert_eq!(rig.sent(), [heartbeat(HEARTBEAT * 2)]);
}

#[test]
fn a_bad_call_is_handed_over_so_that_it_gets_a_result() {
    let mut rig = Rig::new();
    rig.reply(vec![
        Part::Call(Call::new("a", "no such.tool", "{half")),
        Part::Call(Call::new("b", "", " ")),
    ]);
    for id in ["a", "b"] {
        rig.finish_with(id, Outcome::saying(Status::Error, "Use read."));
    }
    let calls = vec![
        Part::Call(Call::new("a", "no_such_tool", "{half")),
        call("unnamed", "b"),
    ];
    let results = ["a", "b"]
        .map(|id| result_saying(id, Status::Error, "Use read."))
        .to_vec();
    assert_eq!(
        rig.conversation()[1..],
        [Message::Assistant(calls), Message::User(results)]
    );
}

#[test]
fn the_calls_of_a_cut_off_response_never_run() {
    let mut rig = Rig::new();
    rig.answer(cut_off(vec![
        reasoning(),
        Part::text("First"),
        call("shell", "a"),
    ]));
    assert!(rig.started.is_empty());
    let told = Message::User(vec![notice(&prompt!("cut-off"))]);
    assert_eq!(
        rig.conversation()[1..],
        [Message::Assistant(vec![Part::text("First")]), told]
    );
}

#[test]
fn three_cut_off_responses_in_a_row_fail_the_run() {
    let mut rig = Rig::new();
    rig.answer(cut_off(Vec::new()));
    rig.reply(vec![call("read", "a")]);
    rig.finish("a");
    for _ in 0..3 {
        rig.answer(cut_off(Vec::new()));
    }
    assert_eq!(rig.finished, Some(Status::Error));
    assert!(rig.has_error("token limit"));
}

#[test]
fn after_a_crash_only_reads_run_again() {
    let mut rig = Rig::new();
    rig.reply(vec![
        call("read", "r"),
        call("edit", "e"),
        call("shell", "s"),
        call("unknown", "u"),
        call("read", "over"),
    ]);
    rig.finish("over");

    let mut resumed = rig.resume(Vec::new());
    assert_eq!(resumed.started, ["r"]);
    resumed.finish("r");
    let lost = |id: &str| result_saying(id, Status::Interrupted, &prompt!("interrupted"));
    assert_eq!(
        resumed.sent(),
        [result("r"), lost("e"), lost("s"), lost("u"), result("over")]
    );
}

#[test]
fn a_tool_that_no_longer_only_reads_does_not_run_again() {
    let mut rig = Rig::new();
    rig.reply(vec![call("read", "r")]);
    Arc::make_mut(&mut rig.setup.prefix).tools[0].effect = Effect::Acts;

    let resumed = rig.resume(Vec::new());
    assert!(resumed.started.is_empty());
    assert_eq!(
        resumed.sent(),
        [result_saying(
            "r",
            Status::Interrupted,
            &prompt!("interrupted")
        )]
    );
}
