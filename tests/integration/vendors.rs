//! What single vendors need, and the complaints that a run gets past.

use crate::support::*;

fn first_body(world: &World, model: &str) -> Value {
    let server = Server::new(|request| request.reply("Done.", &[]));
    ask(world, model, &server, &["Go."]).ok();
    server.requests()[0].json()
}

/// A server that refuses a request for as long as `complaint` has one.
fn picky(
    status: u16,
    complaint: impl Fn(&Value) -> Option<String> + Send + Sync + 'static,
) -> Server {
    Server::new(move |request| match complaint(&request.json()) {
        Some(message) => Answer::new(
            status,
            json!({ "error": { "message": message } }).to_string(),
        ),
        None => request.reply("Done.", &[]),
    })
}

#[test]
fn a_vendor_that_would_stop_early_gets_an_output_limit() {
    let world = World::new();
    world.config("[models.\"mistral/small\"]\ncontext_window = 32000");
    assert_eq!(first_body(&world, "fireworks/m")["max_tokens"], 30_000);
    assert_eq!(
        first_body(&world, "groq/m")["max_completion_tokens"],
        16_000
    );
    assert_eq!(first_body(&world, "mistral/small")["max_tokens"], 4_000);
    assert!(first_body(&world, MOCK)["max_tokens"].is_null());
}

#[test]
fn xai_is_asked_through_responses_with_a_cache_key() {
    assert!(first_body(&World::new(), "xai/grok-4.7")["prompt_cache_key"].is_string());
}

#[test]
fn the_prompt_and_the_default_tools_take_at_most_a_thousand_tokens() {
    for model in [
        "openai/gpt-6.2-sol",
        "compatible/gpt-6.2-sol",
        "anthropic/claude-sonnet-5-6",
        MOCK,
    ] {
        let server = Server::new(|request| request.reply("Done.", &[]));
        ask(&World::new(), model, &server, &["Go."]).ok();
        let prompt = server.requests()[0].prompt();
        let bytes: usize = prompt.iter().map(|part| part.to_string().len()).sum();
        assert!(bytes / 4 <= 1_000, "{model} gets {} tokens", bytes / 4);
    }
}

#[test]
fn a_request_over_the_tokens_of_a_minute_asks_for_less_output() {
    let server = picky(413, |body| {
        let asked = 1_000 + body["max_completion_tokens"].as_u64()?;
        (asked > 8_000).then(|| {
            format!("Request too large for model `m` on tokens per minute (TPM): Limit 8000, Requested {asked}")
        })
    });
    ask(&World::new(), "groq/m", &server, &["Go."]).ok();
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_conversation_over_the_tokens_of_a_minute_is_compacted() {
    let message = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 34000.";
    let server = in_turns(move |turn, request| match turn {
        0 => request.reply("", &[("look", "search", json!({}))]),
        1 => Answer::new(429, json!({ "error": { "message": message } }).to_string()),
        _ => request.reply("Done.", &[]),
    });
    let ran = ask(&World::new(), "openai/m", &server, &["Go."]).ok();
    assert_eq!(ran.of_type("context.compacted").len(), 1);
}

#[test]
fn a_model_that_does_not_think_is_asked_without_an_effort() {
    let server = picky(400, |body| {
        body.get("reasoning_effort")?;
        Some(r#""m" does not support thinking"#.into())
    });
    let ran = ask(
        &World::new(),
        "ollama/m",
        &server,
        &["--effort", "high", "Go."],
    )
    .ok();
    assert_holds(&ran.stdout, &["not sent an effort"]);
}

#[test]
fn a_tool_that_the_server_refuses_costs_only_that_tool() {
    let server = picky(400, |body| {
        let place = body["tools"]
            .as_array()?
            .iter()
            .position(|tool| tool["name"] == "job" || tool["name"] == "wait")?;
        Some(format!(
            "tools.{place}.custom.input_schema: JSON schema is invalid"
        ))
    });
    let ran = ask(&World::new(), "anthropic/m", &server, &["Go."]).ok();
    assert_holds(&ran.stdout, &["not sent the tool job or the tool wait"]);
    assert_holds(&last_body(&server), &[r#""name":"shell""#]);
}
