//! Which tools a toolbox has, and with which grants. `assemble.rs` decides that.

mod assemble;
pub(crate) mod builder;
mod git;
mod grants;
pub(crate) mod narrowing;
mod options;
pub(crate) mod permissions;
mod plugin_sources;
pub(crate) mod registered;
pub(crate) mod tool_list;
pub(crate) mod toolbox;
mod unmatched;
