//! Which failures are tried again, and what is said of them.

use super::*;

fn refusal(status: u16, headers: &[(&'static str, &str)], body: &str) -> ProviderError {
    let mut map = HeaderMap::new();
    for &(name, value) in headers {
        map.insert(name, HeaderValue::from_str(value).unwrap());
    }
    failure::from_status(StatusCode::from_u16(status).unwrap(), &map, body).error
}

#[test]
fn errors_inside_a_stream_are_classified() {
    fn kind<D: Decoder + Default>(event: Value) -> FailureKind {
        play::<D>(&Value::Array(vec![event])).unwrap_err().kind
    }
    let failed = |code: &str| json!({ "type": "response.failed", "response": { "error": { "code": code, "message": "No." } } });
    assert_eq!(
        kind::<responses::ResponsesDecoder>(failed("server_error")),
        RETRY
    );
    assert_eq!(
        kind::<responses::ResponsesDecoder>(failed("context_length_exceeded")),
        FailureKind::Overflow
    );
    assert_eq!(
        kind::<responses::ResponsesDecoder>(
            json!({ "type": "error", "code": "insufficient_quota" })
        ),
        FailureKind::Fatal
    );
    let error =
        |name: &str| json!({ "type": "error", "error": { "type": name, "message": "No." } });
    assert_eq!(
        kind::<messages::MessagesDecoder>(error("overloaded_error")),
        RETRY
    );
    assert_eq!(
        kind::<messages::MessagesDecoder>(error("invalid_request_error")),
        FailureKind::Rejected
    );
    assert_eq!(
        kind::<messages::MessagesDecoder>(
            json!({ "type": "message_delta", "delta": { "stop_reason": "refusal" } })
        ),
        FailureKind::Filtered
    );
    assert_eq!(
        kind::<chat::ChatDecoder>(json!({ "error": { "code": 502, "message": "No." } })),
        RETRY
    );
    assert_eq!(
        kind::<chat::ChatDecoder>(json!({ "choices": [{ "error": { "code": 400 } }] })),
        FailureKind::Rejected
    );
    assert_eq!(
        kind::<chat::ChatDecoder>(json!({ "choices": [{ "finish_reason": "error" }] })),
        RETRY
    );
}

#[test]
fn failures_are_classified_by_status_and_body() {
    let cases = [
        (
            RETRY,
            vec![
                (408, ""),
                (409, ""),
                (429, "Slow down"),
                (500, ""),
                (502, "<html>"),
                (529, "overloaded_error"),
            ],
        ),
        (FailureKind::Rejected, vec![(400, ""), (422, "")]),
        (
            FailureKind::Fatal,
            vec![(402, ""), (404, ""), (200, "<html>")],
        ),
        (
            FailureKind::Fatal,
            vec![(429, "insufficient_quota"), (429, "Spend limit reached")],
        ),
        (
            FailureKind::KeyRefused,
            vec![(401, ""), (403, ""), (500, "authentication_error")],
        ),
        (
            FailureKind::Overflow,
            vec![
                (413, ""),
                (400, "prompt is too long: 9 > 8"),
                (400, "context_length_exceeded"),
            ],
        ),
        (
            FailureKind::Overflow,
            vec![
                (400, "the maximum context length is 8"),
                (500, "exceed_context_size_error"),
            ],
        ),
    ];
    for (kind, answers) in cases {
        for (status, body) in answers {
            assert_eq!(refusal(status, &[], body).kind, kind, "{status} {body}");
        }
    }
}

#[test]
fn an_embedder_can_tell_which_failures_pass() {
    assert!(refusal(503, &[], "").is_transient());
    assert!(!refusal(401, &[], "").is_transient());
}

#[test]
fn an_error_in_the_body_of_a_200_is_classified_by_its_own_code() {
    assert_eq!(
        refusal(
            200,
            &[],
            r#"{"error":{"code":502,"message":"The upstream is down"}}"#
        )
        .kind,
        RETRY
    );
}

#[test]
fn a_failure_quotes_the_server_on_one_clean_line() {
    let body = r#"{"error":{"message":"Bad\n\u001b[31mrequest."}}"#;
    assert_eq!(refusal(400, &[], body).message, "HTTP 400: Bad request");
    assert_eq!(refusal(401, &[], "{}").kind, FailureKind::KeyRefused);
    assert!(
        refusal(404, &[], "Not found")
            .message
            .contains("--base-url")
    );
}

#[test]
fn the_advice_of_the_server_is_obeyed() {
    let delay = |headers: &[(&'static str, &str)]| match refusal(429, headers, "").kind {
        FailureKind::Transient { retry_after } => retry_after,
        other => panic!("{other:?} is not retried"),
    };
    assert_eq!(delay(&[("retry-after", "2")]), Some(Duration::from_secs(2)));
    assert_eq!(
        delay(&[("retry-after", "2"), ("retry-after-ms", "1500")]),
        Some(Duration::from_millis(1500))
    );
    assert_eq!(
        delay(&[("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT")]),
        Some(Duration::ZERO)
    );
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    assert!(
        (3000..=3600).contains(
            &delay(&[("retry-after", in_an_hour.as_str())])
                .unwrap()
                .as_secs()
        )
    );
    for nonsense in ["soon", "-1", "NaN", "1e300"] {
        assert_eq!(delay(&[("retry-after", nonsense)]), None, "{nonsense}");
    }
    assert_eq!(
        refusal(500, &[("x-should-retry", "false")], "").kind,
        FailureKind::Fatal
    );
    assert_eq!(refusal(400, &[("x-should-retry", "true")], "").kind, RETRY);
    assert_eq!(
        refusal(429, &[("x-should-retry", "true")], "insufficient_quota").kind,
        FailureKind::Fatal
    );
}
