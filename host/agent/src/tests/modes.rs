//! Blocking, limits, retries, a user at the keyboard, and the vendors' async modes.

use super::*;

fn busy(retry_after: Option<Duration>) -> Result<Response, ProviderError> {
    Err(ProviderError::transient("busy", retry_after))
}

/// Fails every request, and counts them.
fn tries_until_it_gives_up(mut rig: Rig) -> usize {
    for tries in 1..100 {
        rig.answer(busy(None));
        if rig.finished.is_some() {
            assert!(rig.finished == Some(Status::Error) && rig.has_error("busy"));
            return tries;
        }
        rig.tick();
    }
    panic!("it never gave up")
}

fn interactive() -> Rig {
    Rig::with(|setup| setup.interactive = true)
}

fn native() -> Rig {
    Rig::with(|setup| setup.prefix = prefix("first", true))
}

fn running(id: &str) -> Block {
    Block::Update {
        call: id.into(),
        status: None,
        content: vec![Content::text(prompt!("placeholder", call = id))],
    }
}

#[test]
fn blocking_waits_for_every_call_of_a_turn() {
    let mut rig = Rig::with(|setup| setup.blocking = true);
    rig.reply(vec![call("shell", "slow"), call("read", "quick")]);
    rig.finish("quick");
    rig.input(InputKind::message("And?"));
    rig.pass(HEARTBEAT * 2);
    assert_eq!(rig.requests.len(), 1);
    rig.finish("slow");
    assert_eq!(rig.sent(), [result("slow"), result("quick"), words("And?")]);
}

#[test]
fn the_turn_limit_cancels_open_calls_and_counts_one_invocation() {
    let mut rig = Rig::with(|setup| setup.max_turns = Some(1));
    rig.outrun_a_slow_call();
    assert!(rig.has_error("--max-turns") && rig.finished.is_none());
    assert_eq!(rig.cancelled, ["slow"]);
    rig.finish_with("slow", Outcome::saying(Status::Cancelled, "Cancelled."));
    assert_eq!(rig.finished, Some(Status::Error));

    let resumed = rig.resume(Vec::new());
    assert_eq!(
        resumed.sent(),
        [
            result_saying("slow", Status::Cancelled, "Cancelled."),
            result("quick")
        ]
    );
}

#[test]
fn an_answer_in_the_last_allowed_turn_succeeds() {
    let mut rig = Rig::with(|setup| setup.max_turns = Some(1));
    rig.step(Stimulus::InputsClosed);
    rig.answer(busy(None));
    rig.tick();
    rig.say("Done.");
    assert_eq!(rig.finished, Some(Status::Ok));
}

#[test]
fn the_cost_limit_stops_the_next_request() {
    let mut rig = Rig::with(|setup| {
        setup.model.prices = Some(Prices::new(1e6, 0.0));
        setup.max_cost = Some(5.0);
    });
    for id in ["a", "b"] {
        rig.answer(Ok(using(3, vec![call("read", id)])));
        rig.finish(id);
    }
    assert_eq!(
        (rig.finished, rig.requests.len(), rig.ledger.history.cost()),
        (Some(Status::Error), 2, Some(6.0))
    );
    assert!(rig.has_error("--max-cost"));
}

#[test]
fn summaries_obey_the_cost_limit_and_rejected_ones_are_counted() {
    let mut rig = Rig::with(|setup| {
        setup.model.prices = Some(Prices::new(1e6, 0.0));
        setup.max_cost = Some(5.0);
    });
    rig.answer(Ok(using(1, vec![Part::text("Done.")])));
    rig.input(InputKind::Compact);
    for _ in 0..2 {
        rig.answer_summary(Ok(using(2, Vec::new())));
        rig.tick();
    }
    assert!(rig.has_error("--max-cost") && rig.summary.is_none());
    assert_eq!(
        (rig.ledger.history.cost(), rig.ledger.history.usage.input),
        (Some(5.0), 5)
    );
}

#[test]
fn without_prices_the_cost_is_unknown() {
    let mut rig = Rig::new();
    rig.say("Done.");
    assert_eq!(rig.ledger.history.cost(), None);
}

#[test]
fn a_retry_obeys_the_server_and_repeats_the_request() {
    let delay = Duration::from_secs(7);
    let mut rig = Rig::new();
    rig.answer(busy(Some(delay)));
    rig.pass(delay - INSTANT);
    assert!(!rig.in_flight);
    rig.pass(INSTANT);
    assert_eq!(rig.request(), &rig.requests[0]);
}

#[test]
fn retries_back_off_and_a_response_resets_them() {
    let delay = |rig: &mut Rig| {
        let failed_at = rig.now;
        rig.answer(busy(None));
        rig.tick();
        rig.now.since(failed_at)
    };
    let mut rig = Rig::new();
    let delays = [delay(&mut rig), delay(&mut rig), delay(&mut rig)];
    assert!(delays[0] < delays[1] && delays[1] < delays[2], "{delays:?}");
    rig.reply(vec![call("read", "a")]);
    rig.finish("a");
    assert!(delay(&mut rig) < delays[1]);
}

#[test]
fn a_server_that_has_answered_gets_more_patience() {
    let mut proven = Rig::new();
    proven.reply(vec![call("read", "a")]);
    proven.finish("a");
    assert!(tries_until_it_gives_up(proven) > tries_until_it_gives_up(Rig::new()));
}

#[test]
fn a_fatal_error_or_an_endless_delay_ends_the_run() {
    for failure in [
        Err(ProviderError::fatal("no credit")),
        busy(Some(Duration::from_secs(86_400))),
    ] {
        let mut rig = Rig::new();
        rig.answer(failure);
        assert_eq!((rig.finished, rig.requests.len()), (Some(Status::Error), 1));
    }
}

#[test]
fn a_failure_only_pauses_an_interactive_run() {
    let mut rig = interactive();
    rig.answer(Err(ProviderError::fatal("no credit")));
    assert_eq!(
        (rig.finished, rig.in_flight, rig.events.last()),
        (None, false, Some(&EventKind::SessionIdle {}))
    );
    rig.input(InputKind::message("Try again."));
    assert_eq!(rig.sent(), [words("Try again.")]);
}

#[test]
fn an_interactive_resume_waits_for_the_user() {
    assert!(!interactive().resume(Vec::new()).in_flight);
}

#[test]
fn there_is_no_heartbeat_while_the_user_is_asked() {
    let mut rig = interactive();
    rig.reply(vec![call("shell", "a")]);
    rig.step(Stimulus::CallAsking("a.1".into()));
    rig.pass(HEARTBEAT * 2);
    assert!(!rig.in_flight);
    rig.step(Stimulus::CallAnswered("a.1".into()));
    assert_eq!(rig.sent()[0], placeholder("a"));
}

#[test]
fn an_answer_counts_once_and_the_end_of_inputs_ends_the_questions() {
    let mut rig = interactive();
    for _ in 0..2 {
        rig.step(Stimulus::Input(Input::new(
            "1",
            InputKind::answer("a", Answer::Always),
        )));
    }
    assert_eq!(
        (&rig.answers[..], rig.has_user),
        (&[("a".into(), Answer::Always)][..], true)
    );
    rig.step(Stimulus::InputsClosed);
    assert!(!rig.has_user);
}

#[test]
fn an_interrupt_silences_the_model_and_leaves_calls_running() {
    let mut rig = interactive();
    rig.outrun_a_slow_call();
    rig.input(InputKind::Interrupt);
    rig.finish("slow");
    rig.pass(HEARTBEAT * 2);
    assert!(!rig.in_flight && rig.cancelled.is_empty());
    rig.input(InputKind::message("Go on."));
    assert_eq!(rig.sent(), [late("shell", "slow"), words("Go on.")]);
}

#[test]
fn a_cancel_stops_one_call_and_warns_of_an_unknown_one() {
    let mut rig = Rig::new();
    rig.outrun_a_slow_call();
    rig.input(InputKind::cancel("quick"));
    rig.input(InputKind::cancel("slow"));
    assert_eq!(rig.cancelled, ["slow"]);
    assert_eq!(
        rig.count(|event| matches!(event, EventKind::Warning { .. })),
        1
    );
}

#[test]
fn a_stop_or_a_signal_ends_the_run_once_its_calls_have_ended() {
    let stop = Stimulus::Input(Input::new("stop", InputKind::Stop));
    for (stimulus, status) in [
        (stop, Status::Cancelled),
        (Stimulus::Abort, Status::Interrupted),
    ] {
        let mut rig = Rig::new();
        rig.outrun_a_slow_call();
        rig.step(stimulus);
        assert_eq!(rig.cancelled, ["slow"]);
        rig.input(InputKind::message("Too late."));
        assert_eq!((rig.finished, rig.in_flight), (None, false));
        rig.finish_with("slow", Outcome::saying(Status::Cancelled, "Cancelled."));
        assert_eq!(rig.finished, Some(status));
    }
}

#[test]
fn native_placeholders_and_late_results_are_updates() {
    let mut rig = native();
    rig.outrun_a_slow_call();
    assert_eq!(rig.sent(), [running("slow"), result("quick")]);
    rig.reply(vec![call("wait", "w")]);
    assert_eq!((rig.started.len(), rig.in_flight), (2, false));
    rig.finish("slow");
    let update = Block::Update {
        call: "slow".into(),
        status: Some(Status::Ok),
        content: done("slow").content,
    };
    assert_eq!(rig.sent(), [wait_over("w"), update]);
}

#[test]
fn a_wait_ends_at_its_timeout() {
    let mut rig = native();
    rig.reply(vec![
        call("shell", "slow"),
        Part::Call(Call::new("w", "wait", r#"{"timeout_seconds":5}"#)),
    ]);
    assert_eq!(rig.deadline(), Some(rig.now + Duration::from_secs(5)));
    rig.tick();
    assert_eq!(rig.sent(), [running("slow"), still_running("w", "slow")]);
}

#[test]
fn a_wait_for_nothing_ends_at_once() {
    let mut rig = native();
    rig.reply(vec![call("wait", "w")]);
    assert_eq!(rig.sent(), [wait_over("w")]);
}

#[test]
fn a_long_wait_ends_with_a_heartbeat() {
    let mut rig = native();
    rig.reply(vec![call("shell", "slow"), call("wait", "w")]);
    rig.pass(HEARTBEAT);
    let calls = format!("slow shell (), {} s: ", HEARTBEAT.as_secs());
    assert_eq!(
        rig.sent(),
        [
            running("slow"),
            still_running("w", "slow"),
            notice(&prompt!("heartbeat", calls = calls))
        ]
    );
}

#[test]
fn a_third_partys_wait_is_an_ordinary_tool() {
    let mut rig = Rig::with(|setup| Arc::make_mut(&mut setup.prefix).has_wait = false);
    rig.reply(vec![call("wait", "w")]);
    assert_eq!(rig.started, ["w"]);
}

#[test]
fn a_stop_hook_that_was_interrupted_is_not_waited_for_in_a_plan() {
    let mut rig = Rig::with(|setup| (setup.interactive, setup.has_stop_hooks) = (true, true));
    rig.say("Done.");
    rig.input(InputKind::Halt);
    rig.step(Stimulus::Mode(tidecell_core::event::Mode::Plan));
    rig.input(InputKind::message("Plan it."));
    let idle = |rig: &Rig| rig.count(|event| matches!(event, EventKind::SessionIdle {}));
    let before = idle(&rig);
    rig.say("A plan.");
    assert_eq!(idle(&rig), before + 1);
}

#[test]
fn the_model_is_told_again_after_a_compaction_that_it_plans() {
    let mut rig = Rig::with(|setup| setup.mode = tidecell_core::event::Mode::Plan);
    rig.say("A plan.");
    rig.input(InputKind::Compact);
    rig.summarise("A summary.");
    rig.input(InputKind::message("More."));
    assert!(
        format!("{:?}", rig.sent()).contains("switched to planning"),
        "{:?}",
        rig.sent()
    );
}
