//! Where a nested call stands among the calls that led to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The ids of the calls above a nested call, from the outermost to its parent. It is empty for any
/// other call.
///
/// A caller may put dots in an id of its own, so the id of a nested call does not tell its ancestry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestry(Arc<[String]>);

impl Ancestry {
    /// The call that made this one.
    pub fn parent(&self) -> Option<&str> {
        self.iter().next_back()
    }

    /// The call that a model, a client or the user made.
    pub fn root(&self) -> Option<&str> {
        self.iter().next()
    }

    /// The ids, from the outermost call to the parent.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether the call is not nested.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ancestry of the calls that `call` makes, if this is the ancestry of `call`.
    pub fn below(&self, call: &str) -> Self {
        self.iter().chain([call]).map(String::from).collect()
    }
}

impl FromIterator<String> for Ancestry {
    fn from_iter<I: IntoIterator<Item = String>>(ids: I) -> Self {
        Self(ids.into_iter().collect())
    }
}

/// The id of a nested call. `name` tells it from the other calls of its parent.
pub fn nested_id(parent: &str, name: impl std::fmt::Display) -> String {
    format!("{parent}.{name}")
}
