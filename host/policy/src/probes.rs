//! Tells a guest's look around from a read that its caller has asked for.
//!
//! Runtimes and tools try many paths that they can do without. Such a probe is refused like any
//! other read, but nobody is asked about it, and it is reported only if the call blames it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use super::files::{TMP, leads_to_grant};
use super::monitor::Monitor;
use super::paths::resolve;

/// These hold nothing of the user's.
const SYSTEM_PATHS: [&str; 14] = [
    "/dev/tty",
    "/etc/hosts",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/resolv.conf",
    "/etc/ssl/certs",
    "/etc/timezone",
    "/lib",
    "/proc/cpuinfo",
    "/proc/meminfo",
    "/proc/stat",
    "/sys",
    "/usr",
];
/// Arguments can hold a whole document, and each word costs system calls.
const MAX_WORDS: usize = 256;

/// The paths that a call's arguments may name.
#[derive(Default)]
pub struct NamedPaths {
    arguments: OnceLock<Arguments>,
    real: OnceLock<Vec<PathBuf>>,
}

#[derive(Default)]
struct Arguments {
    words: Vec<String>,
    /// Every string that mentions `/tmp`. To miss one would throw the caller's file away.
    about_tmp: Vec<String>,
}

impl NamedPaths {
    pub fn learn(&self, arguments: &Value) {
        self.arguments.get_or_init(|| {
            let mut gathered = Arguments::default();
            gathered.add(arguments);
            gathered
        });
    }

    /// Whether an argument mentions this path in `/tmp`, or all of that folder.
    pub(crate) fn mention(&self, in_tmp: &Path) -> bool {
        let spelled = in_tmp.to_string_lossy();
        let is_whole_folder = |rest: &str| {
            let rest = rest.strip_prefix('/').unwrap_or(rest);
            rest.is_empty() || rest.starts_with(ends_word)
        };
        let mut texts = self
            .arguments
            .get()
            .into_iter()
            .flat_map(|all| &all.about_tmp);
        texts.any(|text| text.contains(&*spelled) || text.split(TMP).skip(1).any(is_whole_folder))
    }

    /// Whether an argument is this path, or a folder above it that is not above the workspace too.
    pub(crate) fn cover(&self, real: &Path, workspace: &Path) -> bool {
        let named = self.real.get_or_init(|| {
            let words = self.arguments.get().into_iter().flat_map(|all| &all.words);
            words
                .filter_map(|word| resolve(&workspace.join(word), true).ok())
                .collect()
        });
        named
            .iter()
            .any(|path| path == real || (real.starts_with(path) && !workspace.starts_with(path)))
    }
}

fn ends_word(c: char) -> bool {
    c.is_whitespace() || "=,;()\"'".contains(c)
}

impl Arguments {
    /// Each string counts whole, and in the parts that a command line or a script would make of it.
    fn add(&mut self, value: &Value) {
        match value {
            Value::String(text) => {
                if text.contains(TMP) {
                    self.about_tmp.push(text.clone());
                }
                let parts = text.split(ends_word);
                let paths = parts.filter(|part| part.contains('/') && part.len() < text.len());
                let is_path = text.len() < 4096 && !text.is_empty();
                let all = is_path.then_some(&**text).into_iter().chain(paths);
                let room = MAX_WORDS - self.words.len();
                self.words.extend(all.take(room).map(String::from));
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => fields.values().for_each(|item| self.add(item)),
            _ => {}
        }
    }
}

/// Whether the call plainly needs the path: it is in the workspace, or the caller has named it.
pub(crate) fn is_needed(monitor: &Monitor, real: &Path) -> bool {
    let workspace = &monitor.policy.base.workspace;
    monitor.policy.is_builtin
        || real.starts_with(workspace)
        || monitor.named_paths.cover(real, workspace)
}

/// Whether there is nothing at the path that a user would want to hear was tried.
pub(crate) fn is_harmless(monitor: &Monitor, real: &Path) -> bool {
    SYSTEM_PATHS.iter().any(|system| real.starts_with(system))
        || leads_to_grant(monitor, real)
        || !real.exists()
}
