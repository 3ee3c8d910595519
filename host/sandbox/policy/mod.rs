//! What a plugin may reach, and how much a call may use. It is portable, and changes none of the user's files.

mod accesses;
mod audit;
pub(super) mod autorun;
mod base;
mod data;
mod dotenv;
mod dotenv_values;
pub(crate) mod files;
pub(crate) mod git;
mod guarded;
mod hidden;
mod journal;
mod login_values;
mod monitor;
mod net;
mod observer;
mod paths;
mod plugin;
mod recording;
mod refusals;
mod registries;
mod secrets;
pub(super) mod survey;
mod token_files;

pub(crate) use base::BasePolicy;
pub(crate) use data::DATA_VARIABLE;
pub(crate) use dotenv::EnvSecrets;
pub(crate) use dotenv_values::{looks_generated, looks_secret};
pub(crate) use hidden::Hidden;
pub(crate) use journal::{Author, Irreversible, Journal, SMALL_FILE_BYTES, SystemCall, Touch};
#[cfg(target_os = "linux")]
pub(super) use login_values::without_logins;
pub(crate) use monitor::{Monitor, Scope, Stopped};
pub(crate) use net::Request;
pub(crate) use observer::{Nobody, Observer, User};
pub(super) use paths::links_on;
#[cfg(target_os = "linux")]
pub(super) use paths::resolve_from;
pub(crate) use paths::{is_being_written, open_real_file, open_real_folder, read_real, resolve};
pub(crate) use plugin::Policy;
pub(super) use registries::without_credentials;
pub(crate) use secrets::{Scrubber, Secret};
