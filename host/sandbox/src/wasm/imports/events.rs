//! `tidecell:tool/events` and `tidecell:tool/lifetime`.

use crate::wasm::bindings::{events, lifetime, types};
use crate::wasm::state::GuestState;

impl types::Host for GuestState {}

impl events::Host for GuestState {
    fn output(&mut self, text: String) -> wasmtime::Result<()> {
        Ok(self.monitor.output(&text)?)
    }

    fn progress(&mut self, message: String, fraction: Option<f32>) -> wasmtime::Result<()> {
        Ok(self.monitor.progress(&message, fraction)?)
    }
}

impl lifetime::Host for GuestState {
    fn set_timeout(&mut self, seconds: f64) -> wasmtime::Result<()> {
        self.monitor.clock.set_timeout(seconds);
        Ok(())
    }

    fn detach(&mut self, note: String) -> wasmtime::Result<()> {
        if self.monitor.may_spawn() {
            self.permits.move_to_background(&self.monitor)?;
            self.monitor.detach(&note);
        }
        Ok(())
    }
}
