//! Summaries that are made in the background, and what outlasts one.

use super::*;

const SKILL: &str = "Never ship on a Friday.";

/// One call, and a response that says how large the conversation is.
fn turn(rig: &mut Rig, tool: &str, tokens: u64) {
    let id = format!("c{}", rig.requests.len());
    rig.answer(Ok(using(tokens, vec![reasoning(), call(tool, &id)])));
    let text = if tool == "skill" { SKILL } else { "done" };
    rig.finish_with(&id, Outcome::saying(Status::Ok, text));
}

/// The summary is asked for, and so is the next turn.
fn summarising() -> Rig {
    let mut rig = Rig::new();
    turn(&mut rig, "skill", 100);
    (0..30).for_each(|_| turn(&mut rig, "read", 79_000));
    assert_eq!(rig.summary, None);
    turn(&mut rig, "read", 80_000);
    assert!(rig.summary.is_some() && rig.in_flight);
    rig
}

fn sent_text(rig: &Rig) -> String {
    serde_json::to_string(&rig.conversation()).unwrap()
}

#[test]
fn the_request_for_a_summary_extends_the_last_one() {
    let rig = summarising();
    let summary = rig.summary.as_ref().unwrap();
    let answered = &rig.requests[rig.requests.len() - 2];
    let (last, rest) = summary.messages.split_last().unwrap();
    assert_eq!(
        (&summary.prefix, rest),
        (&answered.prefix, &answered.messages[..])
    );
    assert!(
        matches!(&**last, Message::User(blocks) if text_of(&blocks[0]).starts_with("[summary]"))
    );
}

#[test]
fn the_work_goes_on_and_keeps_what_it_did_meanwhile() {
    let mut rig = summarising();
    turn(&mut rig, "read", 81_000);
    rig.summarise("So far, so good.");
    assert!(!sent_text(&rig).contains("So far"));
    turn(&mut rig, "read", 82_000);
    let text = sent_text(&rig);
    assert!(text.contains("So far, so good.") && text.contains(TASK) && !text.contains("opaque"));
    assert_eq!(rig.conversation().len(), 1 + 2 * (10 + 2));
    assert_eq!(rig.resume(Vec::new()).request(), rig.request());
}

#[test]
fn a_skill_outlasts_every_compaction() {
    let mut rig = summarising();
    for _ in 0..2 {
        rig.summarise("So far.");
        turn(&mut rig, "read", 100);
        assert_eq!(sent_text(&rig).matches(SKILL).count(), 1);
        while rig.summary.is_none() {
            turn(&mut rig, "read", 90_000);
        }
    }
}

#[test]
fn a_short_task_or_a_cache_that_costs_nothing_is_not_summarised() {
    let mut short = Rig::new();
    (0..17).for_each(|_| turn(&mut short, "read", 200_000));
    let mut free = Rig::with(|setup| {
        setup.model.prices = Some(Prices {
            cached: Some(0.0),
            ..Prices::new(1.0, 5.0)
        })
    });
    (0..60).for_each(|_| turn(&mut free, "read", 200_000));
    assert_eq!((short.summary, free.summary), (None, None));
}

#[test]
fn a_failure_in_the_background_costs_a_warning_and_the_next_try_is_a_transcript() {
    let mut rig = summarising();
    rig.answer_summary(Ok(Response::new(vec![
        Part::text("Now"),
        call("shell", "x"),
    ])));
    turn(&mut rig, "read", 81_000);
    assert!(rig.in_flight && rig.summary.is_none() && !rig.started.contains(&"x".into()));
    turn(&mut rig, "read", 95_000);
    assert!(rig.summary.as_ref().unwrap().tools().is_empty());
}

#[test]
fn the_end_of_the_task_does_not_wait_for_a_summary() {
    let mut rig = summarising();
    rig.step(Stimulus::InputsClosed);
    rig.say("Done.");
    assert_eq!((rig.finished, rig.summary), (Some(Status::Ok), None));
}

#[test]
fn a_full_window_waits_for_the_summary_that_is_on_its_way() {
    let mut rig = Rig::with(|setup| setup.model.context_window = Some(10_000));
    turn(&mut rig, "read", 100);
    turn(&mut rig, "read", 7_600);
    assert!(rig.summary.is_some() && rig.in_flight);
    turn(&mut rig, "read", 8_600);
    assert!(!rig.in_flight);
    rig.summarise("So far.");
    assert!(sent_text(&rig).contains("So far."));
}

#[test]
fn no_summary_is_made_ahead_of_what_would_stay_anyway() {
    let mut rig = Rig::with(|setup| {
        setup.model.context_window = Some(16_000);
        Arc::make_mut(&mut setup.prefix).system = "word".repeat(12_000);
    });
    (0..13).for_each(|_| turn(&mut rig, "read", 12_500));
    assert_eq!(rig.summary, None);
}
