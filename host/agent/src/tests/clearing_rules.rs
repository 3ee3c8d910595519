//! When old results go, what stays, and how long a cache is asked for.

use tidecell_core::event::{Cache, CacheLife};

use super::*;

fn priced(cached: f64) -> Rig {
    Rig::with(|setup| {
        setup.model.prices = Some(Prices {
            cached: Some(cached),
            ..Prices::new(1.0, 5.0)
        });
        setup.model.cache = Cache::OnRequest(None);
    })
}

/// A turn with reasoning, and one call that brings 1,000 tokens into the conversation.
fn work(rig: &mut Rig, tool: &str) {
    work_on(rig, tool, "f");
}

fn work_on(rig: &mut Rig, tool: &str, path: &str) {
    let id = format!("c{}", rig.requests.len());
    let bulk = "x".repeat(4_000);
    let is_edit = tool == "edit";
    let arguments = if is_edit {
        json!({ "path": path, "edits": [{ "new": bulk }] })
    } else {
        json!({ "path": format!("/project/{path}") })
    };
    rig.reply(vec![
        reasoning(),
        Part::Call(Call::new(&id, tool, arguments.to_string())),
    ]);
    rig.finish_with(
        &id,
        if is_edit {
            done(&id)
        } else {
            Outcome::saying(Status::Ok, bulk)
        },
    );
}

fn clearings(rig: &Rig) -> usize {
    rig.count(|event| matches!(event, EventKind::ContextCleared { .. }))
}

fn turns_until_a_clearing(mut rig: Rig) -> usize {
    while clearings(&rig) == 0 && rig.requests.len() < 100 {
        work(&mut rig, "read");
    }
    rig.requests.len()
}

#[test]
fn a_clearing_leaves_stubs_skills_the_task_and_the_last_ten_calls() {
    let mut rig = priced(0.1);
    for tool in ["skill", "read", "shell", "edit"]
        .into_iter()
        .chain(["read"; 100])
    {
        if clearings(&rig) == 0 {
            work(&mut rig, tool);
        }
    }
    let messages = rig.conversation();
    let text = |index: usize| serde_json::to_string(&messages[index]).unwrap();
    assert!(text(0).contains(TASK) && text(2).len() > 4_000);
    assert!(text(4).contains("repeat to see") && text(6).contains("`job` has it"));
    assert!(
        text(7).contains(r#"{\"path\":\"f\",\"cleared\":"#),
        "{}",
        text(7)
    );
    assert_eq!(
        (3..messages.len())
            .filter(|index| text(*index).len() > 4_000)
            .count(),
        10
    );
    let with_reasoning: Vec<_> = (0..messages.len())
        .filter(|index| text(*index).contains("opaque"))
        .collect();
    assert_eq!(
        with_reasoning,
        [1, 3],
        "only what precedes the first change is still valid"
    );
    assert_eq!(rig.resume(Vec::new()).request(), rig.request());
}

#[test]
fn a_short_task_keeps_its_cache() {
    let mut rig = priced(0.5);
    (0..17).for_each(|_| work(&mut rig, "read"));
    assert_eq!(clearings(&rig), 0);
    work(&mut rig, "read");
    assert_eq!(clearings(&rig), 1);
}

#[test]
fn a_file_is_spared_for_as_long_as_it_is_being_edited() {
    let mut rig = priced(0.5);
    let has_first_read =
        |rig: &Rig| serde_json::to_string(&rig.conversation()[2]).unwrap().len() > 4_000;
    work_on(&mut rig, "read", "src/busy.rs");
    for turn in 0..40 {
        match turn % 8 {
            0 => work_on(&mut rig, "edit", "./src/busy.rs"),
            _ => work_on(&mut rig, "read", "other.rs"),
        }
    }
    assert!(clearings(&rig) > 0 && has_first_read(&rig));
    (0..40).for_each(|_| work_on(&mut rig, "read", "other.rs"));
    assert!(!has_first_read(&rig));
}

#[test]
fn clearings_are_rare_and_come_sooner_where_the_cache_saves_less() {
    let mut rig = priced(0.05);
    (0..200).for_each(|_| work(&mut rig, "read"));
    assert!((5..=15).contains(&clearings(&rig)), "{}", clearings(&rig));
    assert!(turns_until_a_clearing(priced(0.5)) < turns_until_a_clearing(priced(0.025)));
    assert_eq!(
        turns_until_a_clearing(Rig::with(|setup| setup.clearing = None)),
        100
    );
}

#[test]
fn a_pause_that_outlives_the_cache_makes_clearing_free_and_the_next_cache_longer() {
    for (pause, cleared, life) in [(4, 0, CacheLife::FiveMinutes), (6, 1, CacheLife::OneHour)] {
        let mut rig = priced(0.05);
        (0..13).for_each(|_| work(&mut rig, "read"));
        rig.say("Done.");
        rig.pass(Duration::from_secs(pause * 60));
        rig.input(InputKind::message("More."));
        assert_eq!((clearings(&rig), rig.request().cache_life), (cleared, life));
    }
}

#[test]
fn a_person_gets_the_long_cache_unless_they_have_chosen() {
    let life = |cache| {
        Rig::with(|setup| (setup.interactive, setup.model.cache) = (true, cache))
            .request()
            .cache_life
    };
    assert_eq!(life(Cache::OnRequest(None)), CacheLife::OneHour);
    assert_eq!(
        life(Cache::OnRequest(Some(CacheLife::FiveMinutes))),
        CacheLife::FiveMinutes
    );
}

#[test]
fn a_cleared_patch_is_still_a_patch() {
    let mut rig = priced(0.5);
    let patch = format!(
        "*** Begin Patch\n*** Add File: a\n+{}\n*** End Patch",
        "x".repeat(999)
    );
    rig.reply(vec![Part::Call(Call::new(
        "p",
        "edit",
        json!({ "input": patch }).to_string(),
    ))]);
    rig.finish("p");
    (0..25).for_each(|_| work(&mut rig, "read"));
    let outline = prompt!("cleared-patch", headings = "*** Add File: a");
    let cleared = Call::new("p", "edit", json!({ "input": outline }).to_string());
    assert_eq!(
        rig.conversation()[1],
        Message::Assistant(vec![Part::Call(cleared)])
    );
}
