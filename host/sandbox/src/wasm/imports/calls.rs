//! `tidecell:tool/calls`.

use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tidecell_core::event::Status;

use crate::wasm::bindings::calls as wit;
use crate::wasm::state::GuestState;

/// Each holds its result in the host's memory until the guest takes it.
const MAX_RUNNING: usize = 1_000;

impl wit::Host for GuestState {
    fn start(&mut self, tool: String, arguments: String) -> wasmtime::Result<Result<u32, String>> {
        let Some(calls) = &mut self.calls else {
            return Ok(Err("only a built-in tool can call others".into()));
        };
        let Ok(arguments) = serde_json::from_str(&arguments) else {
            return Ok(Err("the arguments are no JSON".into()));
        };
        if calls.running.len() >= MAX_RUNNING {
            return Ok(Err(format!(
                "at most {MAX_RUNNING} calls can run at once. Await some first"
            )));
        }
        // Or with few places to run in, it could wait for ever for the one that it holds itself.
        self.permits.foreground.clear();
        self.limiter.note_nested_call();
        calls.count = calls.count.wrapping_add(1);
        let number = calls.count;
        calls.running.push(
            (calls.start)(&tool, &arguments)
                .map(move |outcome| (number, outcome))
                .boxed(),
        );
        Ok(Ok(number))
    }

    fn hand_over(&mut self) -> wasmtime::Result<()> {
        self.is_handed_over = self.monitor.policy.is_builtin;
        Ok(())
    }

    async fn next(&mut self) -> wasmtime::Result<Option<wit::Finished>> {
        let Some(calls) = &mut self.calls else {
            return Ok(None);
        };
        let _pause = self.ticking.pause();
        Ok(calls.running.next().await.map(|(call, outcome)| {
            let value = match (outcome.status, &outcome.structured) {
                (Status::Ok, Some(value)) => Ok(value.to_string()),
                (Status::Ok, None) => Ok(Value::from(outcome.text()).to_string()),
                _ => Err(outcome.text()),
            };
            wit::Finished { call, value }
        }))
    }
}
