//! The network: HTTP to granted origins, checked on the resolved address.
//!
//! No redirect is followed here. The guest must ask again, so every hop is checked.

mod access;
pub(super) mod authority;
mod clients;
mod error;
#[cfg(target_os = "linux")]
pub(super) mod gateway;
pub(crate) mod listener;
mod lookups;
pub(super) mod names;
pub(super) mod proxy;
mod secrets;

pub(crate) use access::Body;
pub use access::NetAccess;
pub(crate) use clients::HttpClients;
pub(crate) use error::NetError;
