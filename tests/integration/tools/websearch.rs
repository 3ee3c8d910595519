use crate::support::*;

const SHOWN: &str = "Tides & moons (2024-05-06)\nhttps://example.com/a\nHigh water at noon\n\n[page 3 may have more]";

fn with_engine(setting: &str, server: &Server) -> World {
    let world = World::with_plugin("websearch");
    let origin = &server.origin;
    world.config(&format!("[plugins.websearch]\nallow = ['net:GET@{origin}']\nsettings = {{ {setting} = '{origin}/' }}"));
    world
}

fn search(world: &World) -> Finished {
    world.call(
        "websearch_search",
        json!({ "query": "tide & moon", "page": 2, "within": "year" }),
    )
}

#[test]
fn searxng_needs_only_its_url() {
    let hit = json!({ "title": "Tides & moons", "url": "https://example.com/a", "content": "High water\nat noon", "publishedDate": "2024-05-06T00:00:00" });
    let server = Server::new(move |_| Answer::new(200, json!({ "results": [hit] }).to_string()));
    assert_eq!(search(&with_engine("SEARXNG_URL", &server)).ok(), SHOWN);
    assert_eq!(
        server.requests()[0].path,
        "/search?q=tide+%26+moon&format=json&pageno=2&time_range=year"
    );
}

#[test]
fn brave_gets_the_real_key() {
    let hit = json!({ "title": "Tides &amp; moons", "url": "https://example.com/a", "description": "<strong>High</strong> water at noon", "page_age": "2024-05-06T00:00:00" });
    let server =
        Server::new(move |_| Answer::new(200, json!({ "web": { "results": [hit] } }).to_string()));
    let mut world = with_engine("BRAVE_URL", &server);
    search(&world).is("error", &["secret:BRAVE_API_KEY@", "SEARXNG_URL"]);
    world.set("BRAVE_API_KEY", "real-0123456789");
    world
        .run(&[
            "plugin",
            "grant",
            "websearch",
            &format!("secret:BRAVE_API_KEY@{}", &server.origin[7..]),
        ])
        .ok();
    assert_eq!(search(&world).ok(), SHOWN);
    let request = &server.requests()[0];
    assert_eq!(
        request.path,
        "/res/v1/web/search?q=tide+%26+moon&count=10&offset=1&freshness=py"
    );
    assert_eq!(request.headers["x-subscription-token"], "real-0123456789");
}

#[test]
fn an_engine_that_fails_is_not_taken_for_one_that_found_nothing() {
    for (status, body, cause) in [
        (403, "", "search.formats"),
        (429, "", "too many requests"),
        (200, "<html>", "no JSON"),
        (
            200,
            r#"{"results": [], "unresponsive_engines": [["bing", "timeout"]]}"#,
            "timeout",
        ),
    ] {
        let server = Server::new(move |_| Answer::new(status, body));
        search(&with_engine("SEARXNG_URL", &server)).is("error", &[cause]);
    }
}
