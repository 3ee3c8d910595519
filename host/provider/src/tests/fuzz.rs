//! Whatever a server streams, the next request can be made of it.

use super::*;

#[test]
fn fuzz_streams() {
    crate::fuzz::run(
        concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../tests/fuzz/inputs/streams"
        ),
        |bytes| {
            let lines = bytes.split(|byte| *byte == b'\n');
            let events: Value = lines
                .filter_map(|line| serde_json::from_slice::<Value>(line).ok())
                .collect();
            let played = [
                play::<responses::ResponsesDecoder>(&events),
                play::<messages::MessagesDecoder>(&events),
                play::<chat::ChatDecoder>(&events),
            ];
            for response in played.into_iter().filter_map(|played| played.ok()?.0) {
                assert!(Prices::new(1.0, 1.0).cost(response.usage) >= 0.0);
                let next = exchange(response.parts, vec![words("Go on.")]);
                assert!(
                    [to_responses(&next), to_messages(&next), to_chat(&next)]
                        .iter()
                        .all(Value::is_object)
                );
            }
            failure::from_status(
                StatusCode::BAD_REQUEST,
                &HeaderMap::new(),
                &String::from_utf8_lossy(bytes),
            );
        },
    );
}
