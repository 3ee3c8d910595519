#![cfg_attr(
    not(target_os = "linux"),
    allow(
        dead_code,
        unused_imports,
        reason = "some serve only the tests of Linux"
    )
)]

mod dialogue;
mod events;
#[cfg(target_os = "linux")]
mod machine;
mod model;
mod ports;
mod server;
mod world;

pub use dialogue::*;
pub use events::*;
#[cfg(target_os = "linux")]
pub use machine::*;
pub use model::*;
pub use ports::*;
pub use serde_json::{Value, json};
pub use server::*;
pub use world::*;
