//! Which programs Tidecell may run outside the sandbox: none from a folder that a tool can write.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use crate::sync::lock;

/// Real paths. There is one list for the process, as there is one `PATH`.
static WRITABLE: LazyLock<Mutex<BTreeSet<PathBuf>>> = LazyLock::new(|| {
    let folders = match std::env::current_dir() {
        Ok(current) => project_folders(&current),
        Err(_) => Vec::new(),
    };
    Mutex::new(folders.into_iter().collect())
});

/// A folder and the repositories around it, but for those that no grant can name.
fn project_folders(folder: &Path) -> Vec<PathBuf> {
    let Ok(real) = folder.canonicalize() else {
        return Vec::new();
    };
    let home = std::env::home_dir()
        .and_then(|home| home.canonicalize().ok())
        .unwrap_or("/".into());
    let grantable = real
        .ancestors()
        .take_while(|folder| !home.starts_with(folder));
    grantable
        .filter(|folder| *folder == real || folder.join(".git").exists())
        .map(Into::into)
        .collect()
}

/// Tools work in this folder, or may have in an earlier run.
pub fn distrust_project(folder: &Path) {
    lock(&WRITABLE).extend(project_folders(folder));
}

/// A tool can write this real path.
pub fn distrust(real: &Path) {
    lock(&WRITABLE).insert(real.into());
}

/// Whether no tool can have chosen what this path leads to.
pub fn is_trusted(path: &Path) -> bool {
    let writable = lock(&WRITABLE);
    let is_out_of_reach = |real: PathBuf| !real.ancestors().any(|folder| writable.contains(folder));
    path.is_absolute()
        && path
            .ancestors()
            .all(|part| part.canonicalize().is_ok_and(is_out_of_reach))
}

/// `PATH`, without the folders in which a tool can have put a program.
pub fn trusted_path() -> OsString {
    let all = std::env::var_os("PATH").unwrap_or_default();
    let trusted: Vec<_> = std::env::split_paths(&all)
        .filter(|folder| is_trusted(folder))
        .collect();
    // An empty one would stand for the current folder.
    std::env::join_paths(trusted)
        .ok()
        .filter(|path| !path.is_empty())
        .unwrap_or("/nonexistent".into())
}

/// The first program of this name on `PATH` that is neither in the current project nor where a tool
/// can write.
pub fn trusted_program(name: &str) -> Option<PathBuf> {
    which::which_all_global(name)
        .ok()?
        .find(|program| is_trusted(program))
}
