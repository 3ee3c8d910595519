//! Plugins: what they contain, where they come from, and which are installed. The config file is
//! here too, as it holds their grants and limits, and so are skills and named agents.

#![cfg_attr(
    not(all(feature = "authoring", feature = "mcp", feature = "oci")),
    allow(dead_code, reason = "the features share some helpers")
)]

pub mod agent_files;
#[cfg(feature = "authoring")]
mod author;
pub mod builtin;
mod bundled;
pub mod config;
mod confined_run;
pub mod contract;
mod download;
mod features;
mod fetch;
mod index;
mod inspect;
mod loader;
mod location;
mod manifest;
#[cfg(feature = "oci")]
mod oci;
mod record;
mod script;
pub mod server;
mod signature;
mod snapshot;
mod store;

pub use agent_files::named_prompts::NamedPrompt;
#[cfg(feature = "authoring")]
pub use author::Language;
pub use config::pin::PinnedPlugin;
pub use config::project::{Project, TrustRequest};
pub use fetch::FetchOptions;
pub use index::IndexEntry;
pub use loader::{Loaded, Loader};
pub use manifest::{Entry, Export, check_name, check_schema, fold_name, same_name};
#[cfg(feature = "oci")]
pub use oci::SigningKey;
pub use record::{Plugin, sha256};
#[cfg(feature = "mcp")]
pub use server::ListedServer;
pub use server::McpServer;
#[cfg(feature = "mcp")]
pub use server::client::{NeedsSignIn, SignInOptions};
pub use store::Plugins;

/// The error of a program that was built without one of this crate's features.
pub fn missing_feature(what: &str, feature: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{what} needs the `{feature}` feature of the `tidecell` crate, and this program was built \
         without it"
    )
}
