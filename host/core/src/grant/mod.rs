//! What a plugin may do: parse, match, explain. Nothing here touches the system.

mod address;
mod net;
mod private;
mod requests;
mod risks;
mod tcp;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

pub use address::is_public;
pub use net::{NetRule, Origin, Reach, SecretRule, Servers, is_secure};
pub use private::{PrivateFile, private_file};
pub use requests::{Requests, is_reading};
use serde::{Deserialize, Serialize};
pub use tcp::TcpServer;

use crate::limit::Limit;

const SYNTAX: &str = "use read:PATH, write:PATH, irreversible:PATH, autorun:PATH, \
                      net:[METHODS@]HOST[/PATH], net:[METHODS@]SCHEME://HOST[:PORT][/PATH], \
                      net:tcp://HOST:PORT, net:@packages, listen:PORT, env:NAME, \
                      secret:NAME@[METHODS@]HOST[/PATH], \
                      limit:NAME=NUMBER, wasm:FEATURE or process";

/// A permission, in the one syntax of manifests, `--allow`, the config file and denials.
///
/// ```
/// # use tidecell_core::grant as tidecell;
/// let grant: tidecell::Grant = "net:*.example.com".parse()?;
/// assert!(grant.covers(&"net:api.example.com".parse()?));
/// # Ok::<(), tidecell::GrantError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Grant(#[doc(hidden)] pub Permission);

/// A new kind needs its spelling in `parse` and `SYNTAX` and, if one can imply another, an arm in
/// `covers`. The compiler names the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Permission {
    Files {
        path: PathBuf,
        writable: bool,
    },
    /// Allows no write, but lets those that are allowed destroy what cannot be kept for an undo.
    Irreversible(PathBuf),
    /// Allows no write, but lets those that are allowed reach the files that the user's own
    /// programs run unasked.
    Autorun(PathBuf),
    Net(NetRule),
    /// A command's plain connection.
    Tcp(TcpServer),
    /// A port, or any.
    Listen(Option<u16>),
    Env(String),
    Secret {
        name: String,
        rule: SecretRule,
    },
    Process,
    /// Raises a default. A limit that the user has set still wins.
    Limit {
        limit: Limit,
        value: u64,
    },
    Wasm(WasmFeature),
}

/// A part of WebAssembly that is off by default, as many of wasmtime's flaws have been in these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WasmFeature {
    Exceptions,
    Gc,
}

/// Text that is not a [`Grant`].
#[derive(Debug, thiserror::Error)]
#[error("`{}` is not a grant: {why}", text.escape_debug())]
pub struct GrantError {
    text: String,
    why: &'static str,
}

impl Grant {
    #[doc(hidden)]
    pub fn files(path: impl Into<PathBuf>, writable: bool) -> Self {
        Self(Permission::Files {
            path: path.into(),
            writable,
        })
    }

    #[doc(hidden)]
    pub fn net(origin: &Origin, reach: Reach, requests: Requests) -> Self {
        Self(Permission::Net(NetRule {
            servers: Servers::narrowest(origin, reach),
            requests,
        }))
    }

    /// The grant `net:@packages`, for the registries that the user's package managers use.
    pub fn packages() -> Self {
        Self(Permission::Net(NetRule {
            servers: Servers::Packages,
            requests: Requests::default(),
        }))
    }

    /// The file or folder that it names.
    pub fn path(&self) -> Option<&Path> {
        match &self.0 {
            Permission::Files { path, .. }
            | Permission::Irreversible(path)
            | Permission::Autorun(path) => Some(path),
            Permission::Net(_)
            | Permission::Tcp(_)
            | Permission::Listen(_)
            | Permission::Env(_)
            | Permission::Secret { .. }
            | Permission::Process
            | Permission::Limit { .. }
            | Permission::Wasm(_) => None,
        }
    }

    #[doc(hidden)]
    pub fn path_mut(&mut self) -> Option<&mut PathBuf> {
        match &mut self.0 {
            Permission::Files { path, .. }
            | Permission::Irreversible(path)
            | Permission::Autorun(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it gives something that only this machine has.
    pub fn is_local(&self) -> bool {
        match self.0 {
            Permission::Files { .. }
            | Permission::Irreversible(_)
            | Permission::Autorun(_)
            | Permission::Process
            | Permission::Tcp(_)
            | Permission::Listen(_) => true,
            Permission::Net(_)
            | Permission::Env(_)
            | Permission::Secret { .. }
            | Permission::Limit { .. }
            | Permission::Wasm(_) => false,
        }
    }

    /// Whether this allows everything that `other` does, judged by their text alone.
    pub fn covers(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (
                Permission::Files { path, writable },
                Permission::Files {
                    path: inner,
                    writable: needs_write,
                },
            ) => {
                // A folder's grant leaves out the files in it that hold tokens.
                let is_inside = contains(path, inner)
                    && (private_file(inner).is_none() || contains(inner, path));
                (*writable || !needs_write) && is_inside
            }
            (Permission::Irreversible(path), Permission::Irreversible(inner))
            | (Permission::Autorun(path), Permission::Autorun(inner)) => contains(path, inner),
            (
                Permission::Secret { name, rule },
                Permission::Secret {
                    name: other,
                    rule: inner,
                },
            ) => name == other && rule.covers(inner),
            (Permission::Net(rule), Permission::Net(inner)) => rule.covers(inner),
            (Permission::Listen(None), Permission::Listen(_)) => true,
            (
                Permission::Limit { limit, value },
                Permission::Limit {
                    limit: inner,
                    value: needed,
                },
            ) => limit == inner && value >= needed,
            (ours, theirs) => ours == theirs,
        }
    }

    /// The widest grant that both cover, if there is one.
    pub fn shared_with(&self, other: &Self) -> Option<Self> {
        match (&self.0, &other.0) {
            (Permission::Net(rule), Permission::Net(other)) => {
                Some(Self(Permission::Net(rule.shared_with(other)?)))
            }
            (
                Permission::Secret { name, rule },
                Permission::Secret {
                    name: other_name,
                    rule: other,
                },
            ) if name == other_name => Some(Self(Permission::Secret {
                name: name.clone(),
                rule: rule.shared_with(other)?,
            })),
            _ if self.covers(other) => Some(other.clone()),
            _ if other.covers(self) => Some(self.clone()),
            _ => None,
        }
    }

    /// What this allows, in words that complete "This plugin may".
    pub fn explain(&self) -> String {
        match &self.0 {
            Permission::Files { path, writable } => {
                let verb = if *writable { "read and change" } else { "read" };
                match path.to_str() {
                    Some(".") => format!("{verb} the files of whichever workspace you use it in"),
                    _ if path.is_absolute() || path.starts_with("~") => {
                        format!("{verb} {}", path.display())
                    }
                    _ => format!("{verb} {}, counted from the workspace", path.display()),
                }
            }
            Permission::Irreversible(path) => {
                format!("change {} even where that cannot be undone", path.display())
            }
            Permission::Autorun(path) => {
                format!(
                    "change {}, from which your own programs run code outside the sandbox",
                    path.display()
                )
            }
            Permission::Net(rule) => rule.explain(),
            Permission::Tcp(server) => format!(
                "let commands connect to port {} of {}. No undo takes back what they do there",
                server.port, server.host
            ),
            Permission::Listen(Some(port)) => {
                format!("serve port {port} to the programs on this machine")
            }
            Permission::Listen(None) => {
                "serve any free port to the programs on this machine".into()
            }
            Permission::Env(name) => format!("see the value of your variable {name}"),
            Permission::Secret { name, rule } => {
                let server = rule.server();
                let limits = rule.requests.explain();
                format!(
                    "send your {name} to {server}{limits}. Whoever runs that server gets its value"
                )
            }
            Permission::Wasm(feature) => {
                let name = if *feature == WasmFeature::Gc {
                    "garbage collection"
                } else {
                    "exceptions"
                };
                format!(
                    "use WebAssembly's {name}, a younger part of the sandbox that has had flaws"
                )
            }
            Permission::Process => "run native commands, confined to its folders and hosts".into(),
            Permission::Limit { limit, value } => {
                format!(
                    "use up to {limit} = {value} in a call, where the default is {}",
                    limit.default_value()
                )
            }
        }
    }
}

fn contains(folder: &Path, inner: &Path) -> bool {
    if folder.starts_with("~") != inner.starts_with("~") {
        return false;
    }
    let folder = folder.strip_prefix(".").unwrap_or(folder);
    let inner = inner.strip_prefix(".").unwrap_or(inner);
    let rest = inner.strip_prefix(folder);
    rest.is_ok_and(|rest| {
        rest.components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    })
}

fn parse_variable(name: &str) -> Result<String, &'static str> {
    let valid = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !valid {
        return Err("a variable's name has only letters, digits and `_`");
    }
    Ok(name.to_owned())
}

/// The path without repeated or trailing slashes, and without any `.` but a leading one. A last
/// slash stays where it tells a folder such as `three.js/` from a file.
fn parse_path(text: &str) -> PathBuf {
    let mut path: PathBuf = Path::new(text).components().collect();
    let has_dot = path
        .file_name()
        .is_some_and(|it| it.as_encoded_bytes().contains(&b'.'));
    if text.ends_with('/') && has_dot {
        path.push("");
    }
    path
}

fn parse(text: &str) -> Result<Permission, &'static str> {
    if crate::event::text::plain(text) != text || text.contains(['\n', '\t']) {
        return Err("it holds a control character");
    }
    match text.split_once(':') {
        None if text == "process" => Ok(Permission::Process),
        Some(("read" | "write" | "irreversible" | "autorun", "")) => {
            Err("name a folder, or `.` for the workspace")
        }
        Some((kind @ ("read" | "write"), path)) => Ok(Permission::Files {
            path: parse_path(path),
            writable: kind == "write",
        }),
        Some(("irreversible", path)) => Ok(Permission::Irreversible(parse_path(path))),
        Some(("autorun", path)) => Ok(Permission::Autorun(parse_path(path))),
        Some(("net", rule)) if let Some(server) = rule.strip_prefix(tcp::SCHEME) => {
            server.parse().map(Permission::Tcp)
        }
        Some(("net", rule)) => rule.parse().map(Permission::Net),
        Some(("listen", "*")) => Ok(Permission::Listen(None)),
        Some(("listen", port)) => match port.parse() {
            Ok(port @ 1..) => Ok(Permission::Listen(Some(port))),
            _ => Err("give a port from 1 to 65535, or `*`"),
        },
        Some(("env", name)) => parse_variable(name).map(Permission::Env),
        Some(("secret", rest)) => {
            let (name, rule) = rest
                .split_once('@')
                .ok_or("name the host that may receive it: secret:NAME@HOST")?;
            Ok(Permission::Secret {
                name: parse_variable(name)?,
                rule: rule.parse()?,
            })
        }
        Some(("limit", rest)) => {
            let (name, value) = rest
                .split_once('=')
                .ok_or("give a value, as in limit:timeout_seconds=3600")?;
            let limit = serde_json::from_value(name.into())
                .map_err(|_| "name a limit, such as timeout_seconds")?;
            let value = value
                .parse()
                .map_err(|_| "a limit's value is a whole number")?;
            Ok(Permission::Limit { limit, value })
        }
        Some(("wasm", "exceptions")) => Ok(Permission::Wasm(WasmFeature::Exceptions)),
        Some(("wasm", "gc")) => Ok(Permission::Wasm(WasmFeature::Gc)),
        Some(("wasm", _)) => Err("use wasm:exceptions or wasm:gc"),
        _ => Err(SYNTAX),
    }
}

impl FromStr for Grant {
    type Err = GrantError;

    fn from_str(text: &str) -> Result<Self, GrantError> {
        parse(text).map(Self).map_err(|why| GrantError {
            text: text.into(),
            why,
        })
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Permission::Files {
                path,
                writable: false,
            } => write!(f, "read:{}", path.display()),
            Permission::Files {
                path,
                writable: true,
            } => write!(f, "write:{}", path.display()),
            Permission::Irreversible(path) => write!(f, "irreversible:{}", path.display()),
            Permission::Autorun(path) => write!(f, "autorun:{}", path.display()),
            Permission::Net(rule) => write!(f, "net:{rule}"),
            Permission::Tcp(server) => write!(f, "net:{server}"),
            Permission::Listen(Some(port)) => write!(f, "listen:{port}"),
            Permission::Listen(None) => f.write_str("listen:*"),
            Permission::Env(name) => write!(f, "env:{name}"),
            Permission::Secret { name, rule } => write!(f, "secret:{name}@{rule}"),
            Permission::Process => f.write_str("process"),
            Permission::Wasm(WasmFeature::Exceptions) => f.write_str("wasm:exceptions"),
            Permission::Wasm(WasmFeature::Gc) => f.write_str("wasm:gc"),
            Permission::Limit { limit, value } => write!(f, "limit:{limit}={value}"),
        }
    }
}

impl TryFrom<String> for Grant {
    type Error = GrantError;

    fn try_from(text: String) -> Result<Self, GrantError> {
        text.parse()
    }
}

impl From<Grant> for String {
    fn from(grant: Grant) -> Self {
        grant.to_string()
    }
}
