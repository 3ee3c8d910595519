//! What a plugin may reach, and how much a call may use. It is portable, and changes no file.

mod base;
mod data;
mod dotenv;
mod dotenv_values;
pub(super) mod files;
mod hidden;
mod journal;
mod monitor;
mod observer;
mod paths;
mod plugin;
mod recording;
mod refusals;
mod registries;
mod secrets;
pub(super) mod survey;

pub(crate) use base::BasePolicy;
pub(crate) use data::DATA_VARIABLE;
pub(crate) use dotenv::EnvSecrets;
pub(super) use dotenv::is_env_file;
pub(crate) use dotenv_values::looks_secret;
pub(crate) use hidden::Hidden;
pub(crate) use journal::{Author, Irreversible, Journal, SMALL_FILE_BYTES, SystemCall, Touch};
pub(crate) use monitor::{Monitor, Scope, Stopped};
pub(crate) use observer::{Nobody, Observer, User};
pub(super) use paths::links_on;
#[cfg(target_os = "linux")]
pub(super) use paths::resolve_from;
pub(crate) use paths::{is_being_written, open_real_file, open_real_folder, read_real, resolve};
pub(crate) use plugin::Policy;
pub(super) use registries::{Login, without_credentials};
pub(crate) use secrets::{Scrubber, Secret};
