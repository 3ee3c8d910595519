//! A component with a world of its own, whose tools the host must derive.
#![cfg(target_family = "wasm")]

use exports::test::kinds::shapes;

wit_bindgen::generate!({ path: "kinds.wit", world: "kinds", generate_all });

struct Kinds;

impl Guest for Kinds {
    fn add_up(left: u64, right: Option<u64>) -> Result<u64, String> {
        left.checked_add(right.unwrap_or(1))
            .ok_or_else(|| "too large".into())
    }

    fn greet(name: String) -> String {
        format!("Hello, {name}")
    }

    fn setting(key: String) -> Option<String> {
        wasi::config::store::get(&key).ok()?
    }
}

impl shapes::Guest for Kinds {
    type Counter = Self;

    fn same(value: shapes::Everything) -> shapes::Everything {
        value
    }

    fn peek(_: shapes::CounterBorrow<'_>) -> u32 {
        0
    }
}

impl shapes::GuestCounter for Kinds {
    fn new() -> Self {
        Self
    }
}

export!(Kinds);
