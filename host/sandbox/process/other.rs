//! Systems on which commands cannot be confined, and so run only with `--unconfined`.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Child, Confinement, Launch};
use crate::sandbox::Access;
use crate::sandbox::net::Gate;

#[derive(Serialize, Deserialize)]
pub(super) enum Cage {}

pub(super) enum Enclosure {}

impl Enclosure {
    pub async fn build(_: &Access) -> Result<Self> {
        bail!("commands can be confined only on Linux")
    }

    pub fn confinement(&self) -> Confinement {
        match *self {}
    }

    pub fn confine(&self, _: &mut Launch, _: &Access) -> Result<()> {
        match *self {}
    }

    pub async fn connect(&self, _: &mut Child, _: &Gate) -> Result<()> {
        match *self {}
    }
}

pub(super) fn start(launch: &Launch, stdin: std::process::Stdio) -> Result<std::process::Child> {
    super::supervisor::start(launch.command().stdin(stdin))
}

/// Only the command's process group can be found here, and the supervisor kills that itself.
pub(super) fn kill_orphans() {}
