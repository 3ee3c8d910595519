//! Old results give way to stubs, on every API.

use crate::support::*;

fn long_session(world: &World, model: &str, flags: &[&str]) -> (Ran, Server) {
    let server = in_turns(|turn, request| match turn {
        0..=29 => request.reply(
            "",
            &[(
                &format!("c{turn}"),
                "shell",
                bash(format!("yes tide-$(({turn} + 100)) | head -n 900")),
            )],
        ),
        31 => request.reply("", &[("back", "job", json!({ "call": "c0" }))]),
        _ => request.reply("Done.", &[]),
    });
    (
        ask(
            world,
            model,
            &server,
            &[flags, &["--unconfined", "--blocking", "Go."]].concat(),
        )
        .ok(),
        server,
    )
}

#[test]
fn a_cleared_result_is_gone_from_requests_and_comes_back_after_a_resume() {
    for model in PROVIDERS {
        let world = World::new();
        let (ran, server) = long_session(&world, model, &[]);
        assert_eq!(ran.of_type("context.cleared")[0]["calls"][0], "c0");
        assert!(
            !last_body(&server).contains("tide-100") && last_body(&server).contains("tide-120")
        );

        let resumed = ask(
            &world,
            model,
            &server,
            &["--unconfined", "--blocking", "--continue", "Again."],
        )
        .ok();
        assert_eq!(
            resumed.finished("back").ok().matches("tide-100").count(),
            900
        );
        assert_each_extends_the_last(&server.requests()[30..]);

        let stats = world
            .run(&["session", "stats", "--json", &ran.session()])
            .ok()
            .events()
            .remove(0);
        assert!(
            stats["shares"][0]["kind"] == "shell results"
                && stats["clearing"]["saved"].as_u64() > Some(50_000),
            "{stats}"
        );
        assert_holds(
            &world.run(&["session", "show", &ran.session()]).ok().stdout,
            &["tide-100"],
        );
    }
}

#[test]
fn the_flag_or_the_config_keeps_every_result() {
    for (flags, config) in [(&["--keep-results"][..], ""), (&[], "keep_results = true")] {
        let world = World::new();
        world.config(config);
        assert_each_extends_the_last(&long_session(&world, MOCK, flags).1.requests());
    }
}
