//! What one call has touched, so that each thing is reported once, and only so many.

use std::collections::{HashMap, HashSet};

use crate::event::{Access, AccessKind};

/// Of each group. After as many with a path come as many without, so that a flood hides no host, method or secret.
const MAX_ACCESSES: usize = 256;

/// By kind, by whether a secret went along, and by whether the path is left out.
#[derive(Default)]
pub(super) struct Accesses(HashMap<(AccessKind, bool, bool), HashSet<Access>>);

impl Accesses {
    /// Gives what is to be reported of it.
    pub fn add(&mut self, access: Access) -> Option<Access> {
        let group = self.0.entry((access.kind, access.secrets.is_empty(), access.path.is_none())).or_default();
        if group.contains(&access) {
            None
        } else if group.len() < MAX_ACCESSES {
            group.insert(access.clone());
            Some(access)
        } else if access.path.is_some() {
            self.add(Access { path: None, ..access })
        } else {
            None
        }
    }
}
