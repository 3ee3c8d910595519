//! `-v`.

use crate::support::*;

#[test]
fn verbose_shows_the_run_its_requests_and_its_calls_and_no_secret() {
    let mut world = World::new();
    world.set("TOKEN", "tide-secret");
    world.set("ANTHROPIC_API_KEY", "sk-of-the-model");
    let run = |flags: &[&str]| {
        let server = calling(vec![("tide-secret", "shell", bash("echo tide-secret"))]);
        let flags = [
            flags,
            &["--allow", "secret:TOKEN@example.com", "Say tide-secret."],
        ]
        .concat();
        ask(&world, "anthropic/mock", &server, &flags).ok()
    };
    assert_eq!(run(&[]).stderr, "");

    let ran = run(&["-v"]);
    let run = format!("run{{session=\"{}\"}}", ran.session());
    let call = format!(
        "{run}:call{{id=\"tidecell-stand-in-TOKEN-0\" tool=\"shell\"}}: finished status=ok"
    );
    let request =
        format!("{run}:request{{turn=2 model=\"anthropic/mock\"}}: answered usage.input=1000");
    assert_holds(
        &ran.stderr,
        &[&call, &request, &format!("{run}: finished status=ok")],
    );
    assert!(
        !ran.stderr.contains("tide-secret") && !ran.stderr.contains("sk-of"),
        "{}",
        ran.stderr
    );
}
