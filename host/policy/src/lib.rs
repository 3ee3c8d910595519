//! What a plugin may reach, and how much a call may use. It is portable, and changes none of the
//! user's files.

mod audit;
pub mod autorun;
mod base;
mod call_clock;
mod data;
mod dotenv;
mod dotenv_values;
pub mod files;
pub mod git;
mod guarded;
mod hidden;
mod journal;
mod login_values;
mod meter;
mod monitor;
mod net;
mod observer;
mod paths;
mod policy;
mod probes;
mod recording;
mod refusals;
mod registries;
mod scratch;
mod secrets;
pub mod survey;
mod token_files;
mod writers;

pub use base::BasePolicy;
pub use call_clock::{CallClock, Pause};
pub use data::DATA_VARIABLE;
pub use dotenv::EnvSecrets;
pub use dotenv_values::{looks_generated, looks_secret};
pub use hidden::Hidden;
pub use journal::{Author, Irreversible, Journal, SMALL_FILE_BYTES, SystemCall, Touch};
#[cfg(target_os = "linux")]
pub use login_values::without_logins;
pub use meter::Stopped;
pub use monitor::{Monitor, Scope};
pub use net::NetRequest;
pub use observer::{Nobody, Observer, User};
#[cfg(target_os = "linux")]
pub use paths::resolve_from;
pub use paths::{
    GrantedPath, keep_outermost, links_on, open_real_file, open_real_folder, read_real, resolve,
};
pub use policy::Policy;
pub use registries::without_credentials;
pub use secrets::{Scrubber, Secret};
pub use writers::is_being_written;
