//! Plugins: what they contain, where they come from, and which are installed.

mod author;
pub(crate) mod builtin;
pub(crate) mod contract;
mod core_module;
mod download;
mod features;
mod fetch;
mod index;
mod inspect;
mod job;
mod manifest;
mod oci;
mod record;
mod script;
pub(crate) mod server;
mod signature;
mod source;
mod store;

pub use author::Language;
pub use fetch::FetchOptions;
pub use index::IndexEntry;
pub use manifest::same_name;
pub(crate) use manifest::{Entry, Export, check_name, check_schema, fold_name};
pub use record::{Plugin, sha256};
pub use server::{ListedServer, McpServer, NeedsSignIn, SignInOptions};
pub use signature::SigningKey;
pub use store::Plugins;
