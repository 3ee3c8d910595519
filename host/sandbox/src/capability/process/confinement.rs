//! What confines commands on this machine, as users are told it.

use tidecell_core::limit::Limit;

/// How native commands are confined on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Confinement {
    /// In namespaces of their own, by bubblewrap.
    Bubblewrap,
    /// By Landlock and seccomp, which promise less.
    #[non_exhaustive]
    Landlock {
        /// Why bubblewrap is not used.
        why: String,
        /// How to get it to work.
        remedy: String,
    },
    /// Not at all, so they are refused.
    #[non_exhaustive]
    Unavailable {
        /// Why no tier works.
        why: String,
        /// How to get one to work.
        remedy: String,
    },
    /// By macOS's Seatbelt.
    Seatbelt,
}

/// A limit on each native command.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CommandLimit {
    /// Which one.
    pub limit: Limit,
    /// Its value.
    pub value: f64,
    /// Whether this system lets Tidecell enforce it.
    pub holds: bool,
}

/// Why a tier of confinement does not work.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}. {remedy}")]
pub(super) struct Obstacle {
    pub why: String,
    pub remedy: String,
}
