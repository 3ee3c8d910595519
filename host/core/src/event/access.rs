//! What a call has touched.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A request that a call has sent, or a file that a plugin has read or changed. It holds no query,
/// header or contents.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Access {
    /// What the call did.
    pub kind: AccessKind,
    /// The method of a request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    /// The server, as in `https://example.com`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The path of the request or the file. It is left out once a call has touched very many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The names of the secrets that a request carried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

/// What a call did in an [`Access`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AccessKind {
    /// It sent a request.
    Request,
    /// A command opened a connection whose requests the host does not read.
    Connection,
    /// It opened a file or folder to read.
    Read,
    /// It changed, made, moved or removed a file.
    Change,
}

impl Access {
    /// An HTTP request, which carried the secrets with these names.
    pub fn request(
        method: &str,
        origin: impl fmt::Display,
        path: &str,
        secrets: Vec<String>,
    ) -> Self {
        let connection = Self::connection(origin);
        Self {
            kind: AccessKind::Request,
            method: Some(method.into()),
            path: Some(path.into()),
            secrets,
            ..connection
        }
    }

    /// A connection whose requests the host does not read.
    pub fn connection(origin: impl fmt::Display) -> Self {
        let origin = Some(origin.to_string());
        Self {
            kind: AccessKind::Connection,
            method: None,
            origin,
            path: None,
            secrets: Vec::new(),
        }
    }

    /// A read of a file, or a change to one.
    pub fn file(kind: AccessKind, path: &Path) -> Self {
        Self {
            kind,
            method: None,
            origin: None,
            path: Some(path.to_string_lossy().into()),
            secrets: Vec::new(),
        }
    }
}

/// As in `POST https://example.com/issues, with GITHUB_TOKEN`.
impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.origin.as_deref().unwrap_or_default();
        let method = self.method.as_deref().unwrap_or_default();
        let path = self.path.as_deref();
        match self.kind {
            AccessKind::Request => {
                write!(f, "{method} {origin}{}", path.unwrap_or(" (more paths)"))?
            }
            AccessKind::Connection => write!(f, "connected to {origin}")?,
            AccessKind::Read => write!(f, "read {}", path.unwrap_or("more files"))?,
            AccessKind::Change => write!(f, "changed {}", path.unwrap_or("more files"))?,
        }
        if self.secrets.is_empty() {
            Ok(())
        } else {
            write!(f, ", with {}", self.secrets.join(" and "))
        }
    }
}
