//! Tells the user and the access log what one call touches: each thing once, and only so many.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Mutex};

use tidecell_core::event::text::one_line;
use tidecell_core::event::{Access, AccessKind};
use tidecell_core::sync::lock;

use super::observer::Observer;
use super::policy::Policy;

const MAX_TEXT_BYTES: usize = 400;
/// For each group. Further accesses are reported without their path, again up to this many, so that
/// a flood hides no host, method or secret.
const MAX_ACCESSES: usize = 256;

pub struct Audit {
    policy: Arc<Policy>,
    observer: Arc<dyn Observer>,
    reported: Mutex<HashMap<Group, HashSet<Access>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Group {
    kind: AccessKind,
    has_secrets: bool,
    has_path: bool,
}

impl Audit {
    pub(crate) fn new(policy: Arc<Policy>, observer: Arc<dyn Observer>) -> Self {
        Self {
            policy,
            observer,
            reported: Mutex::default(),
        }
    }

    pub fn accessed(&self, mut access: Access) {
        let base = &self.policy.base;
        let scrubber = base.scrubber();
        let texts = [&mut access.method, &mut access.origin, &mut access.path]
            .into_iter()
            .flatten();
        for text in texts.chain(&mut access.secrets) {
            *text = one_line(&scrubber.scrub(text), MAX_TEXT_BYTES);
        }
        let Some(access) = self.to_report(access) else {
            return;
        };
        self.observer.accessed(&access);
        if let Err(error) = base
            .access_log
            .append(&self.policy.plugin, &base.workspace, access)
        {
            tracing::debug!("the access is not logged: {error:#}");
        }
    }

    /// The calls of the built-in tools show their files already, and a plugin's own folders are its
    /// own affair.
    pub fn accessed_file(&self, kind: AccessKind, real: &Path) {
        let policy = self.policy.latest();
        if !policy.is_builtin
            && policy
                .host_paths()
                .any(|granted| real.starts_with(&granted.path))
        {
            self.accessed(Access::file(kind, real));
        }
    }

    pub(crate) fn clear(&self) {
        lock(&self.reported).clear();
    }

    /// `None` if it is no news, or there have been too many.
    fn to_report(&self, mut access: Access) -> Option<Access> {
        let mut reported = lock(&self.reported);
        loop {
            let group = Group {
                kind: access.kind,
                has_secrets: !access.secrets.is_empty(),
                has_path: access.path.is_some(),
            };
            let group = reported.entry(group).or_default();
            if group.contains(&access) {
                return None;
            }
            if group.len() < MAX_ACCESSES {
                group.insert(access.clone());
                return Some(access);
            }
            // Try the group without paths, unless this was that group.
            access.path.take()?;
        }
    }
}
