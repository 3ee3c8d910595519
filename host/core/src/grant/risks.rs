//! What a user should know before they give a grant, or several together.

use std::path::{Component, Path};

use super::net::Servers;
use super::private::private_file;
use super::{Grant, Permission};

/// Words in the names of variables that hold credentials.
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "AUTH"];
/// Names of folders in which programs keep the user's logins.
const KEY_FOLDERS: [&str; 10] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".config",
    ".mozilla",
    ".password-store",
    "Library",
];

impl Grant {
    /// Why this grant is more dangerous than most, if it is.
    pub fn danger(&self) -> Option<&'static str> {
        match &self.0 {
            Permission::Files { path, writable } => danger_of_path(path, *writable),
            Permission::Irreversible(_) => Some("what it destroys there is gone"),
            Permission::Autorun(_) => Some("what it writes there runs as you"),
            Permission::Net(rule) if rule.servers == Servers::AnyHost => {
                Some("that includes its author's servers")
            }
            Permission::Env(name)
                if SECRET_WORDS
                    .iter()
                    .any(|word| name.to_uppercase().contains(word)) =>
            {
                Some("that looks like a credential, and it sees the value itself")
            }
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

    /// What `grants` allow together that none of them says, in whole sentences.
    pub fn combined(grants: &[Self]) -> Vec<String> {
        let mut sources = Vec::new();
        let mut hosts = Vec::new();
        let mut rules = Vec::new();
        let mut writes = false;
        for Self(permission) in grants {
            match permission {
                Permission::Files { path, writable } => {
                    let is_workspace = path == Path::new(".");
                    sources.push(if is_workspace {
                        "your workspace's files".into()
                    } else {
                        path.display().to_string()
                    });
                    writes |= writable;
                }
                Permission::Env(name) => sources.push(format!("the value of {name}")),
                Permission::Tcp(server) => hosts.push(server.to_string()),
                Permission::Net(rule) => {
                    rules.push(rule);
                    match &rule.servers {
                        Servers::AnyHost => hosts.push("any public server".into()),
                        Servers::Packages => {}
                        servers => hosts.push(servers.to_string()),
                    }
                }
                _ => {}
            }
        }
        sources.dedup();
        hosts.dedup();
        let sources = sources.join(", ");
        let hosts = hosts.join(", ");
        let mut sentences = Vec::new();
        if !sources.is_empty() && !hosts.is_empty() {
            sentences.push(format!("It can upload {sources} to {hosts}."));
        }
        if writes && !hosts.is_empty() {
            sentences.push(format!(
                "It can put whatever comes from {hosts} into your files."
            ));
        }
        for Self(permission) in grants {
            let Permission::Secret { name, rule } = permission else {
                continue;
            };
            let server = rule.server();
            let sentence = if rules.iter().any(|net| rule.is_reached_by(net)) {
                format!("It can act as you at {server}, as far as {name} allows.")
            } else {
                format!("It cannot use {name} until it also has a net: grant for {server}.")
            };
            sentences.push(sentence);
        }
        sentences
    }

    /// Why it would allow nothing, although it is well formed. Older records may hold such a grant,
    /// so it still parses.
    pub fn flaw(&self) -> Option<&'static str> {
        let path = self.path()?;
        let text = path.to_string_lossy();
        let has_choices = text
            .split_once('{')
            .is_some_and(|(_, rest)| rest.contains(',') && rest.contains('}'));
        if text.contains(['*', '?']) || has_choices {
            Some("a path has no wildcards. Name the file, or the folder that holds them all")
        } else if text.starts_with('$') || (text.starts_with('~') && !path.starts_with("~")) {
            Some("nothing in a path is expanded but a leading `~/`. Spell it out")
        } else {
            None
        }
    }
}

fn danger_of_path(path: &Path, writable: bool) -> Option<&'static str> {
    let is_outside = path.is_absolute()
        || path.starts_with("~")
        || path.components().any(|part| part == Component::ParentDir);
    let is_in_key_folder = path
        .iter()
        .any(|name| KEY_FOLDERS.iter().any(|folder| name == *folder));
    if private_file(path).is_some() || is_in_key_folder {
        Some("passwords and keys are kept there")
    } else if is_outside && writable {
        Some("that is outside the workspace, where other programs may run what it writes")
    } else {
        is_outside.then_some("that is outside the workspace")
    }
}
