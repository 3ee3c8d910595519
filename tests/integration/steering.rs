//! What a user can send beside words: images, notes, and a halt.

use crate::support::*;

#[test]
fn an_image_from_outside_the_workspace_reaches_the_model_on_every_api() {
    for provider in PROVIDERS {
        let world = World::new();
        let model = calling(Vec::new());
        let image = world.write("../outside/a picture.png", picture());
        ask(
            &world,
            provider,
            &model,
            &["--image", image.to_str().unwrap(), "What is it?"],
        )
        .ok();
        ask(&world, provider, &model, &["--continue", "And now?"]).ok();
        assert_holds(&last_body(&model), &["image/png", "iVBORw0KGgo"]);
        assert_each_extends_the_last(&model.requests());
    }
    let world = World::new();
    world.write("text.png", "words");
    world
        .run(&[
            "run",
            "--model",
            "script/tour",
            "--image",
            "text.png",
            "Go.",
        ])
        .fails(1, &["cannot attach text.png"]);
}

#[test]
fn a_halt_stops_the_foreground_calls_alone_and_a_note_wakes_nobody() {
    let world = World::new();
    let server = json!({ "command": wait_for("never"), "background": true });
    let model = calling(vec![
        ("server", "shell", server),
        ("build", "shell", slow_build()),
    ]);
    let mut live = steered(&world, &model, &["--blocking", "Go."]);
    live.until(is_event_of("call.finished", "server"));
    live.send(json!({ "type": "halt" }));
    assert_eq!(live.until(is_event("call.finished"))["status"], "cancelled");
    live.until(is_event("session.idle"));
    live.send(json!({ "type": "note", "text": "The tide is out." }));
    live.send(json!({ "type": "message", "text": "Go on." }));
    live.until(is_event("session.idle"));
    let ran = live.finish().ok();
    assert_eq!(model.requests().len(), 2);
    assert_holds(&last_body(&model), &["The tide is out."]);
    assert!(
        ran.seq("call.exited", "server") > ran.of_type("turn.finished")[1]["seq"].as_u64().unwrap()
    );
}

#[test]
fn reasoning_is_streamed_from_every_api() {
    let pieces = [
        json!({ "type": "response.reasoning_summary_text.delta", "delta": "Pondering." }),
        json!({ "type": "content_block_delta", "index": 9, "delta": { "type": "thinking_delta", "thinking": "Pondering." } }),
        json!({ "choices": [{ "delta": { "reasoning_content": "Pondering." } }] }),
    ];
    for (provider, piece) in PROVIDERS.into_iter().zip(pieces) {
        let model = Server::new(move |request| {
            sse(&[vec![piece.clone()], request.reply_events("Done.", &[])].concat())
        });
        let ran = ask(&World::new(), provider, &model, &["Go."]).ok();
        assert_eq!(
            (
                &ran.of_type("reasoning.delta")[0]["text"],
                &ending(&ran)["answer"]
            ),
            (&json!("Pondering."), &json!("Done."))
        );
    }
}
