mod dialogue;
mod events;
mod model;
mod server;
mod world;

pub use dialogue::*;
pub use events::*;
pub use model::*;
pub use serde_json::{Value, json};
pub use server::*;
pub use world::*;
