//! Files, the network and native commands, as a policy allows them. Nothing here knows WebAssembly.

pub(super) mod descriptors;
pub mod files;
mod hard_links;
pub(super) mod helper;
pub mod net;
pub mod process;
