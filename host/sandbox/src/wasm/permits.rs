//! What a call holds of the host's limits. It is given back on drop.

use tidecell_policy::{Monitor, Stopped};
use tokio::sync::OwnedSemaphorePermit;

use crate::capability::descriptors::ReservedDescriptors;

pub(super) struct Permits {
    /// Of `commands` and `concurrency`.
    pub foreground: Vec<OwnedSemaphorePermit>,
    pub descriptors: ReservedDescriptors,
}

impl Permits {
    /// A server may run all day, and no later call should wait for that.
    pub fn move_to_background(&mut self, monitor: &Monitor) -> Result<(), Stopped> {
        self.descriptors.move_to_background(monitor)?;
        self.foreground.clear();
        Ok(())
    }
}
