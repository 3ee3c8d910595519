//! What is worth a request, and what the model's own `wait` does.

use super::*;
use crate::coordinator::waking::QUICK_CALL_LIMIT;

const SECOND: Duration = Duration::from_secs(1);

fn wait_for(id: &str, calls: &[&str]) -> Part {
    Part::Call(Call::new(id, "wait", json!({ "calls": calls }).to_string()))
}

fn failure() -> Outcome {
    Outcome::saying(Status::Error, "exit status 1")
}

fn headless() -> Rig {
    let mut rig = Rig::new();
    rig.step(Stimulus::InputsClosed);
    rig
}

#[test]
fn a_successful_edit_is_no_news_while_the_tests_run() {
    let mut rig = Rig::new();
    rig.reply(vec![
        call("edit", "a"),
        call("Edit", "b"),
        call("shell", "tests"),
    ]);
    rig.finish("a");
    rig.finish("b");
    rig.pass(HEARTBEAT - SECOND);
    assert!(!rig.in_flight);
    rig.finish("tests");
    assert_eq!(rig.sent(), [result("a"), result("b"), result("tests")]);
}

#[test]
fn a_failed_edit_is_news_at_once() {
    let mut rig = Rig::new();
    rig.reply(vec![call("edit", "a"), call("shell", "tests")]);
    rig.finish_with("a", failure());
    assert_eq!(rig.deadline(), Some(rig.now + MIN_WAIT));
}

#[test]
fn a_lone_edit_is_news_although_older_calls_run() {
    let mut rig = Rig::new();
    rig.outrun_a_slow_call();
    rig.reply(vec![call("edit", "a")]);
    rig.finish("a");
    assert_eq!(rig.sent(), [result("a")]);
}

#[test]
fn a_check_that_passes_waits_for_the_other_checks_of_its_edit() {
    let mut rig = Rig::new();
    rig.reply(vec![
        call("edit", "a"),
        call("shell", "one"),
        call("shell", "all"),
    ]);
    rig.finish("a");
    rig.finish("one");
    assert_eq!(rig.deadline(), Some(rig.now + MAX_WAIT));
}

#[test]
fn a_read_on_a_busy_machine_is_not_late_unless_it_is_stuck() {
    let mut rig = Rig::new();
    rig.reply(vec![call("shell", "a"), call("read", "r")]);
    rig.finish("a");
    rig.pass(QUICK_CALL_LIMIT - INSTANT);
    assert!(!rig.in_flight);
    rig.tick();
    assert_eq!(rig.sent()[1], placeholder("r"));
}

#[test]
fn a_slow_model_is_not_woken_for_a_part_of_what_ends_within_half_its_own_time() {
    let mut rig = Rig::new();
    rig.pass(8 * SECOND);
    rig.reply(vec![call("read", "r"), call("shell", "try")]);
    rig.finish("r");
    assert_eq!(rig.deadline(), Some(rig.now + 4 * SECOND));
}

#[test]
fn wait_holds_every_success_until_all_have_ended() {
    let mut rig = Rig::new();
    rig.reply(vec![
        call("shell", "a"),
        call("shell", "b"),
        call("wait", "w"),
    ]);
    assert_eq!(rig.started, ["a", "b"]);
    rig.finish("a");
    rig.pass(HEARTBEAT - SECOND);
    rig.finish("b");
    assert_eq!(rig.sent(), [result("a"), result("b"), wait_over("w")]);
}

#[test]
fn wait_ends_with_the_calls_that_it_names() {
    let mut rig = Rig::new();
    rig.reply(["a", "b", "c"].map(|id| call("shell", id)).to_vec());
    rig.input(InputKind::message("And?"));
    rig.reply(vec![wait_for("w", &["b"])]);
    rig.finish("a");
    rig.pass(MAX_WAIT);
    rig.finish("b");
    assert_eq!(
        rig.sent(),
        [
            still_running("w", "c"),
            late("shell", "a"),
            late("shell", "b")
        ]
    );
}

#[test]
fn a_failure_a_message_or_a_cancel_ends_a_wait() {
    let ends: [fn(&mut Rig); 3] = [
        |rig| rig.finish_with("a", failure()),
        |rig| rig.input(InputKind::message("And?")),
        |rig| rig.input(InputKind::cancel("w")),
    ];
    for end in ends {
        let mut rig = Rig::new();
        rig.reply(vec![
            call("shell", "a"),
            call("shell", "b"),
            call("wait", "w"),
        ]);
        rig.pass(MAX_WAIT);
        end(&mut rig);
        rig.pass(MIN_WAIT);
        assert!(text_of(&rig.sent()[2]).ends_with("b."), "{:?}", rig.sent());
    }
}

#[test]
fn a_background_call_is_waited_for_only_by_name() {
    let mut rig = headless();
    rig.reply(vec![call("shell", "job")]);
    let background = Outcome {
        background: true,
        ..done("job")
    };
    rig.finish_with("job", background);
    rig.reply(vec![call("wait", "all")]);
    assert!(text_of(&rig.sent()[0]).contains("name it"));
    rig.reply(vec![wait_for("named", &["job"])]);
    rig.pass(MAX_WAIT);
    assert_eq!((rig.in_flight, rig.finished), (false, None));
    rig.step(Stimulus::CallExited {
        call: "job".into(),
        outcome: done("job"),
    });
    assert_eq!(rig.sent()[0], wait_over("named"));
}

#[test]
fn a_wait_for_an_unknown_call_is_refused() {
    let mut rig = Rig::new();
    rig.outrun_a_slow_call();
    rig.reply(vec![wait_for("w", &["slwo"])]);
    rig.pass(MIN_WAIT);
    assert!(text_of(&rig.sent()[0]).starts_with("There is no call `slwo`"));
}

#[test]
fn silence_is_not_scolded_although_the_result_has_just_come() {
    let mut rig = headless();
    rig.outrun_a_slow_call();
    rig.finish("slow");
    rig.reply(Vec::new());
    assert_eq!(rig.sent(), [late("shell", "slow")]);
}

#[test]
fn silence_after_the_word_waiting_does_not_end_the_task() {
    let mut rig = headless();
    rig.outrun_a_slow_call();
    rig.say("Waiting.");
    rig.finish("slow");
    rig.reply(Vec::new());
    assert!(text_of(&rig.sent()[0]).contains("All calls have ended. Go on"));
    rig.reply(Vec::new());
    assert_eq!(rig.finished, Some(Status::Ok));
}

#[test]
fn a_call_written_as_text_is_corrected_and_never_ends_a_run_well() {
    let text = r#"<tool_call>{"name": "read", "arguments": {}}</tool_call>"#;
    let mut rig = headless();
    rig.say(text);
    let reminder = prompt!("text-call", mark = "Example");
    assert_eq!(rig.sent(), [notice(&reminder)]);
    rig.say("I have fixed it.");
    rig.reply(Vec::new());
    assert!(rig.finished == Some(Status::Error) && rig.has_error("plain text"));
}

#[test]
fn a_call_in_a_fence_is_an_answer_only_if_the_model_says_so_when_asked() {
    let shown = "```json\n{\"name\": \"read\", \"arguments\": {}}\n```\nThat reads it.";
    let mut rig = headless();
    rig.say(shown);
    rig.say(shown);
    assert_eq!(rig.finished, None);
    rig.say(&format!("Example:\n{shown}"));
    assert_eq!(rig.finished, Some(Status::Ok));
}

#[test]
fn a_message_on_another_day_brings_the_date() {
    let mut rig = Rig::new();
    rig.say("Done.");
    rig.pass(Duration::from_secs(86_400));
    rig.input(InputKind::message("More."));
    let date = notice(&prompt!("new-date", date = "1970-01-02"));
    assert_eq!(rig.sent(), [date, words("More.")]);
}
