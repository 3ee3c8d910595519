//! The tools that can be called, and the pipeline that every call passes.

mod output_schema;
mod pipeline;
mod registry;
mod sources;

pub use output_schema::OutputSchema;
pub use pipeline::calls::Calls;
pub use pipeline::context::{CallContext, Reporter};
pub use pipeline::delegation::{Delegate, Gate, Lineage};
pub use pipeline::options::CallOptions;
pub use pipeline::spool::output_file_name;
pub use registry::builder::ToolboxBuilder;
pub use registry::narrowing::Narrowing;
pub use registry::permissions::{GivenGrant, GrantScope};
pub use registry::toolbox::Toolbox;
pub use sources::source::{ResolvedCall, ToolSource};
pub use tidecell_plugin::config::Config;

/// What it takes to run a plugin's calls in another process.
pub mod remote {
    pub use crate::pipeline::inline;
    pub use crate::pipeline::operation::always_an_outcome;
    pub use crate::pipeline::run::run_within_limits;
    pub use crate::pipeline::scrub::scrub_outcome;
    pub use crate::pipeline::workspace::Workspace;
    pub use crate::sources::outputs::Returned;
    pub use crate::sources::remote::RemoteRunner;
    pub use crate::sources::wasm::WasmSource;
}
