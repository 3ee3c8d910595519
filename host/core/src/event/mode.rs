//! How much a user lets the tools do unasked.

use serde::{Deserialize, Serialize};

/// How freely tools change files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Mode {
    /// They do what their grants allow.
    #[default]
    Work,
    /// The user is asked before each call that does more than read. With no user, such a call is
    /// refused.
    Ask,
    /// Every file is read-only, and an agent's model is asked for a plan.
    Plan,
}
