use fastrand::Rng;

use super::*;

fn grant(text: &str) -> Grant {
    text.parse().unwrap()
}

fn origin(url: &str) -> Origin {
    Origin::of(&url.parse().unwrap()).unwrap()
}

fn reach(grant: &Grant, origin: &Origin) -> Option<Reach> {
    if let Permission::Net(rule) = &grant.0 {
        rule.servers.reach(origin)
    } else {
        None
    }
}

fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
    options[rng.usize(..options.len())]
}

/// Text made of the syntax's own pieces, so that much of it parses.
fn grant_like(rng: &mut Rng) -> String {
    let kinds = [
        "read:",
        "write:",
        "net:",
        "net:*.",
        "net:http://",
        "net:https://",
        "env:",
        "secret:K@",
        "process",
        "",
    ];
    let pieces = [
        "a",
        "GET,put@",
        "%2f",
        "B",
        ".com",
        "a.com",
        ".",
        "..",
        "/",
        "~",
        "*",
        ":",
        ":8080",
        "@",
        "127.0.0.1",
        "[::1]",
        "é",
        " ",
        "\x1b",
    ];
    let mut text = pick(rng, &kinds).to_owned();
    for _ in 0..rng.usize(..4) {
        text += pick(rng, &pieces);
    }
    text
}

fn some_origin(rng: &mut Rng) -> Origin {
    let hosts = [
        "a.com",
        "A.COM.",
        "a.a.com",
        "aa.com",
        "b.a.com",
        "localhost",
        "127.0.0.1",
        "10.0.0.1",
        "8.8.8.8",
        "[::1]",
    ];
    origin(&format!(
        "{}://{}{}/",
        pick(rng, &["http", "https"]),
        pick(rng, &hosts),
        pick(rng, &["", "", ":443", ":8080"])
    ))
}

#[test]
fn whatever_parses_prints_as_text_that_parses_to_the_same() {
    let mut rng = Rng::with_seed(1);
    let parsed: Vec<Grant> = (0..20_000)
        .filter_map(|_| grant_like(&mut rng).parse().ok())
        .collect();
    assert!(parsed.len() > 2_000);
    for own in parsed {
        assert_eq!(grant(&own.to_string()), own);
        assert!(own.covers(&own), "{own}");
        assert!(!own.explain().contains('\x1b'));
    }
}

#[test]
fn a_covering_grant_reaches_whatever_the_covered_one_does() {
    let mut rng = Rng::with_seed(2);
    let parsed = (0..3_000).filter_map(|_| grant_like(&mut rng).parse().ok());
    let grants: Vec<Grant> = parsed
        .filter(|own: &Grant| matches!(own.0, Permission::Net(_)))
        .collect();
    for wide in &grants {
        for narrow in grants.iter().filter(|narrow| wide.covers(narrow)) {
            let origin = some_origin(&mut rng);
            assert!(
                reach(wide, &origin) >= reach(narrow, &origin),
                "{wide} {narrow} {origin}"
            );
        }
    }
}

#[test]
fn the_grant_that_a_denial_names_allows_the_request() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..1_000 {
        let origin = some_origin(&mut rng);
        for needed in [Reach::Public, Reach::Any] {
            assert!(
                reach(
                    &grant(&Grant::net(&origin, needed, Requests::default()).to_string()),
                    &origin
                ) >= Some(needed),
                "{origin}"
            );
        }
    }
}

#[test]
fn host_rules_reach_only_https_on_443_at_public_addresses() {
    for (rule, url, expected) in [
        ("net:a.com", "https://A.com./x", Some(Reach::Public)),
        ("net:a.com", "http://a.com", None),
        ("net:a.com", "https://a.com:8443", None),
        ("net:a.com", "https://b.a.com", None),
        ("net:a.com", "https://a.com@evil.com", None),
        ("net:*.a.com", "https://c.b.a.com", Some(Reach::Public)),
        ("net:*.a.com", "https://a.com", None),
        ("net:*.a.com", "https://evila.com", None),
        ("net:*", "https://localhost", None),
        ("net:*", "https://2130706433", None),
        ("net:*", "https://[::ffff:10.0.0.1]", None),
        (
            "net:http://127.0.0.1:81",
            "http://127.0.0.1:81/x",
            Some(Reach::Any),
        ),
        ("net:http://127.0.0.1:81", "http://127.0.0.1:82", None),
        ("net:http://127.0.0.1:81", "https://127.0.0.1:81", None),
    ] {
        assert_eq!(reach(&grant(rule), &origin(url)), expected, "{rule} {url}");
    }
}

#[test]
fn a_path_is_judged_by_whole_segments_in_every_reading() {
    let (requests, _) = Requests::split("get,HEAD@https://a.com/repos/me/").unwrap();
    for path in [
        "/repos/me",
        "/repos/me/",
        "/repos/%6de/a",
        "/repos/me/a%2Fb",
        "/repos/me/a...b",
        "/repos/me/.git",
    ] {
        assert!(
            requests.allow("GET", path) && !requests.allow("POST", path),
            "{path}"
        );
    }
    let beside = "/ /repos /repos/meat /repos/ME //repos/me /repos%2Fme /repos/me%2F.. /repos/me;a";
    let ambiguous = "..%2Fb %2e%2e%2fb %252e%252e/b ..;/b ..%5Cb %c0%ae%c0%ae/b ..%20/b ..%00 \
                     %u002e%u002e %EF%BC%8E.";
    let ambiguous = ambiguous.split(' ').map(|rest| format!("/repos/me/{rest}"));
    for path in beside.split(' ').map(String::from).chain(ambiguous) {
        assert!(!requests.allow("GET", &path), "{path}");
    }
}

#[test]
fn the_narrowest_grant_for_a_request_parses_and_allows_it() {
    let mut rng = Rng::with_seed(4);
    let pieces = [
        "/", "/", "a", ".", "%2f", "%2e", "*", "@", ";", "%", "%25", "é", "%20",
    ];
    for _ in 0..5_000 {
        let path =
            (0..rng.usize(..6)).fold("/".to_owned(), |path, _| path + pick(&mut rng, &pieces));
        let method = pick(&mut rng, &["GET", "POST", "post", "BREW"]);
        let Some(requests) = Requests::narrowest(method, &path) else {
            continue;
        };
        let spelled = Grant::net(&origin("https://a.com"), Reach::Public, requests).to_string();
        assert!(
            matches!(grant(&spelled).0, Permission::Net(rule) if rule.requests.allow(method, &path)),
            "{spelled}"
        );
    }
}

#[test]
fn two_grants_that_overlap_share_their_common_part() {
    let shared = |a, b| grant(a).shared_with(&grant(b)).map(String::from);
    assert_eq!(
        shared("net:GET@*", "net:a.com/b").as_deref(),
        Some("net:GET@a.com/b")
    );
    assert_eq!(
        shared("secret:K@a.com/b", "secret:K@PUT@a.com").as_deref(),
        Some("secret:K@PUT@a.com/b")
    );
    assert_eq!(
        [
            shared("net:GET@a.com", "net:PUT@a.com"),
            shared("net:a.com/a", "net:a.com/b")
        ],
        [None, None]
    );
}

#[test]
fn only_the_open_internet_is_public() {
    let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.169.254 172.31.255.255 \
                   192.168.0.1 198.19.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 \
                   ::ffff:127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1 2001:db8::1 fd00::1 \
                   fe80::1 ff02::1";
    let public = "1.1.1.1 100.128.0.1 172.32.0.1 223.255.255.255 ::ffff:8.8.8.8 64:ff9b::808:808 \
                  2606:4700::1111";
    for (addresses, expected) in [(private, false), (public, true)] {
        for address in addresses.split_whitespace() {
            assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[test]
fn folders_cover_only_what_lies_inside_them() {
    for (wide, narrow, expected) in [
        ("write:.", "read:./src", true),
        ("read:.", "write:.", false),
        ("read:.", "read:..", false),
        ("write:.", "read:app/.env", false),
        ("write:.env", "read:./.env", true),
        ("read:.", "read:/etc", false),
        ("read:.", "read:~/x", false),
        ("read:/a", "read:/a/b/", true),
        ("read:/a", "read:/ab", false),
        ("read:./src", "read:src/a", true),
        ("read:src", "read:./src", true),
        ("read:./~", "read:~/a", false),
        ("read:/a", "read:/a/../b", false),
    ] {
        assert_eq!(
            grant(wide).covers(&grant(narrow)),
            expected,
            "{wide} {narrow}"
        );
    }
}

#[test]
fn a_secret_travels_only_over_https_or_loopback() {
    let receives = |host: &str, url| host.parse::<SecretRule>().unwrap().receives(&origin(url));
    assert!(receives("a.com", "https://a.com") && receives("127.0.0.1", "http://127.0.0.1:9"));
    assert!(!receives("a.com", "http://a.com") && !receives("a.com", "https://b.a.com"));
    assert!(!receives("127.0.0.1:8", "http://127.0.0.1:9"));
}

#[test]
fn text_that_would_mean_less_than_it_says_is_refused() {
    for text in [
        "net:a.com:8080",
        "net:https://a.com/path/*",
        "net:https://a.com/a/../b",
        "net:https://a.com/a?b=c",
        "net:GTE@a.com",
        "net:GET@@packages",
        "secret:K@http://a.com",
        "net:https://*.a.com",
        "net:127.0.0.1",
        "net:ftp://a",
        "secret:K",
        "secret:K@*",
        "env:",
        "read:",
    ] {
        assert!(text.parse::<Grant>().is_err(), "{text}");
    }
}

#[test]
fn fuzz_grants() {
    crate::fuzz::run(
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../tests/fuzz/inputs/grants"
        ),
        |bytes| {
            let text = String::from_utf8_lossy(bytes);
            let grants: Vec<Grant> = text
                .lines()
                .filter_map(|line| line.parse().ok())
                .take(16)
                .collect();
            for grant in &grants {
                // What the user is shown and what is stored must be the grant itself.
                assert_eq!(&grant.to_string().parse::<Grant>().unwrap(), grant);
                assert!(grant.covers(grant) && !grant.explain().contains(char::is_control));
                for inner in grants.iter().filter(|inner| grant.covers(inner)) {
                    assert!(
                        grants
                            .iter()
                            .all(|innermost| !inner.covers(innermost) || grant.covers(innermost))
                    );
                }
            }
        },
    );
}
