//! Where Tidecell's own files are, as a package may have put them inside the workspace.
//!
//! The layouts are those that `packages/build.sh` makes.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const NAME: &str = "tidecell";
const BUBBLEWRAP: &str = "tidecell-bwrap";
/// In a `node_modules`. The launchers find the last five on `PATH`, which `npx` starts with `.bin`.
const OF_NPM: [&str; 8] = [
    "tidecell",
    "@tidecell",
    ".bin/tidecell",
    ".bin/node",
    ".bin/sh",
    ".bin/dirname",
    ".bin/sed",
    ".bin/uname",
];
const ENVIRONMENTS: [&str; 3] = [".venv", "venv", "env"];

/// `None` in a program that embeds the library.
static BINARY: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let binary = std::env::current_exe().ok()?.canonicalize().ok()?;
    binary.ends_with(NAME).then_some(binary)
});

/// The bubblewrap that came with the binary. It is as trustworthy as that, being among [`files`].
pub fn bundled_bubblewrap() -> Option<PathBuf> {
    let program = BINARY.as_ref()?.with_file_name(BUBBLEWRAP);
    program.is_file().then_some(program)
}

/// The files and folders that run, outside any sandbox, when Tidecell is started or imported: those
/// of the copy that is running, and of any other in the usual places of these folders. Some may not
/// exist, and some are links. It blocks.
pub fn files(folders: &[&Path]) -> Vec<PathBuf> {
    static RUNNING: LazyLock<Vec<PathBuf>> =
        LazyLock::new(|| BINARY.as_deref().map(of_running).unwrap_or_default());
    let mut files = RUNNING.clone();
    let environments = folders
        .iter()
        .flat_map(|folder| ENVIRONMENTS.map(|name| folder.join(name)))
        .chain(std::env::var_os("VIRTUAL_ENV").map(PathBuf::from));
    for prefix in environments.filter(|prefix| prefix.join("bin").join(NAME).exists()) {
        files.extend(of_wheel(&prefix));
    }
    for modules in folders.iter().map(|folder| folder.join("node_modules")) {
        if modules.join(NAME).exists() {
            files.extend(of_npm(&modules));
        }
    }
    files
}

fn of_running(binary: &Path) -> Vec<PathBuf> {
    let mut files = vec![binary.into(), binary.with_file_name(BUBBLEWRAP)];
    // As pipx and uv make them.
    let started_as = std::env::args_os().next().map(std::path::absolute);
    let on_path = which::which_all_global(NAME).into_iter().flatten();
    let links = on_path.chain(started_as.into_iter().flatten());
    files.extend(links.filter(|link| link.canonicalize().is_ok_and(|real| real == binary)));
    if let Some(prefix) = binary.ancestors().nth(2) {
        files.extend(of_wheel(prefix));
    }
    for modules in binary.ancestors().filter(|it| it.ends_with("node_modules")) {
        files.extend(of_npm(modules));
    }
    files
}

/// The binaries are in `PREFIX/bin`, and the library is in `PREFIX/lib/pythonX.Y/site-packages`, or
/// after `pip install --target` in `PREFIX` itself.
fn of_wheel(prefix: &Path) -> Vec<PathBuf> {
    let mut sites = vec![prefix.to_owned()];
    for lib in ["lib", "lib64"] {
        for python in entries_named(&prefix.join(lib), "python") {
            sites.extend(["site-packages", "dist-packages"].map(|site| python.join(site)));
        }
    }
    sites.retain(|site| site.join(NAME).join("py.typed").exists());
    let mut files = Vec::new();
    for site in sites {
        files.extend([NAME, BUBBLEWRAP].map(|name| prefix.join("bin").join(name)));
        // The library looks for its binary in the second place first.
        files.extend([site.join(NAME), site.join("bin").join(NAME)]);
        let records = entries_named(&site, "tidecell-");
        files.extend(records.filter(|it| it.extension().is_some_and(|it| it == "dist-info")));
    }
    files
}

fn of_npm(modules: &Path) -> Vec<PathBuf> {
    let mut files = OF_NPM.map(|name| modules.join(name)).to_vec();
    // With pnpm the package is a link, and Node looks for the binary in each folder above its target.
    if let Ok(package) = modules.join(NAME).canonicalize() {
        let nearer = package
            .ancestors()
            .take_while(|it| !modules.starts_with(it));
        for scope in nearer.map(|folder| folder.join("node_modules/@tidecell")) {
            files.extend(entries_named(&scope, ""));
            files.push(scope);
        }
    }
    files.extend(entries_named(&modules.join("@tidecell"), ""));
    if let Some(global) = modules.parent().filter(|it| it.ends_with("lib")) {
        files.push(global.with_file_name("bin").join(NAME));
    }
    files
}

fn entries_named(folder: &Path, start: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
}
