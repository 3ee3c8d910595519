//! Plugins: what they contain, where they come from, and which are installed.

#[cfg(feature = "authoring")]
mod author;
pub(crate) mod builtin;
mod confined_run;
pub(crate) mod contract;
mod core_module;
mod download;
mod features;
mod fetch;
mod index;
mod inspect;
mod location;
mod manifest;
#[cfg(feature = "oci")]
mod oci;
mod record;
mod script;
pub(crate) mod server;
mod signature;
mod store;

#[cfg(feature = "authoring")]
pub use author::Language;
pub use fetch::FetchOptions;
pub use index::IndexEntry;
pub use manifest::same_name;
pub(crate) use manifest::{Entry, Export, check_name, check_schema, fold_name};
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
pub(crate) fn missing_feature(what: &str, feature: &str) -> anyhow::Error {
    anyhow::anyhow!(
        "{what} needs the `{feature}` feature of the `tidecell` crate, and this program was built \
         without it"
    )
}
