//! The files that the user's own programs run unasked: git's config and hooks, hook managers'
//! scripts, and the settings of editors and agents. A tool that could write them could leave the
//! sandbox, so that takes an `autorun:` grant.
//!
//! A path is judged when it is touched, by its name and by the repositories above it. The project's
//! size plays no part.

mod changes;
mod files;
mod harmless;
mod names;
mod repositories;

pub use changes::{Change, ChangeLock, lacks_head};
pub use files::{AutorunFiles, AutorunScope, Guarded, Kind};
pub use names::may_be_guarded;
