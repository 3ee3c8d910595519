//! How a call's monitor tells the user and the log what the call touches.

use std::path::Path;

use super::monitor::Monitor;
use crate::event::text::one_line;
use crate::event::{Access, AccessKind};
use crate::sync::lock;

const MAX_TEXT_BYTES: usize = 400;

impl Monitor {
    pub fn accessed(&self, mut access: Access) {
        let base = &self.policy.base;
        let scrubber = base.scrubber();
        let texts = [&mut access.method, &mut access.origin, &mut access.path].into_iter().flatten();
        for text in texts.chain(&mut access.secrets) {
            *text = one_line(&scrubber.scrub(text), MAX_TEXT_BYTES);
        }
        let Some(access) = lock(&self.accesses).add(access) else { return };
        self.observer.accessed(&access);
        if let Err(error) = base.access_log.append(&self.policy.plugin, &base.workspace, access) {
            tracing::debug!("the access is not logged: {error:#}");
        }
    }

    /// The calls of the built-in tools show their files already, and a plugin's own folders are its own affair.
    pub fn accessed_file(&self, kind: AccessKind, real: &Path) {
        let policy = self.policy.latest();
        if !policy.is_builtin && policy.host_paths().any(|granted| real.starts_with(&granted.path)) {
            self.accessed(Access::file(kind, real));
        }
    }
}
