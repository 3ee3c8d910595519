//! Where Tidecell's own files are, as a package may have put them inside the workspace.
//!
//! The layouts are those that `packages/build.sh` makes.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const NAME: &str = "tidecell";
const BUBBLEWRAP: &str = "tidecell-bwrap";
/// In a `node_modules`. The launcher finds `node` on `PATH`, and `npx` finds `sh` there, with `.bin`
/// at its head.
const OF_NPM: [&str; 5] = [
    "tidecell",
    "@tidecell",
    ".bin/tidecell",
    ".bin/node",
    ".bin/sh",
];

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

/// The files and folders that run, outside any sandbox, when Tidecell is started or imported. Some
/// may not exist, and some are links.
pub fn files() -> &'static [PathBuf] {
    static FILES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let Some(binary) = &*BINARY else {
            return Vec::new();
        };
        let mut files = vec![binary.clone(), binary.with_file_name(BUBBLEWRAP)];
        files.extend(of_wheel(binary));
        files.extend(of_npm(binary));
        files
    });
    &FILES
}

/// The binary is `PREFIX/bin/tidecell`, and the library is in `PREFIX/lib/pythonX.Y/site-packages`,
/// or after `pip install --target` in `PREFIX` itself.
fn of_wheel(binary: &Path) -> Vec<PathBuf> {
    let Some(prefix) = binary.ancestors().nth(2) else {
        return Vec::new();
    };
    let mut sites = vec![prefix.to_owned()];
    for lib in ["lib", "lib64"] {
        for python in entries_named(&prefix.join(lib), "python") {
            sites.extend(["site-packages", "dist-packages"].map(|site| python.join(site)));
        }
    }
    sites.retain(|site| site.join(NAME).join("py.typed").exists());
    let mut files = Vec::new();
    for site in sites {
        files.push(site.join(NAME));
        let records = entries_named(&site, "tidecell-");
        files.extend(records.filter(|it| it.extension().is_some_and(|it| it == "dist-info")));
    }
    files
}

fn entries_named(folder: &Path, start: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(move |entry| entry.file_name().to_string_lossy().starts_with(start))
        .map(|entry| entry.path())
}

/// The binary is somewhere below a `node_modules`, and with pnpm or a global install below two.
fn of_npm(binary: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for modules in binary.ancestors().filter(|it| it.ends_with("node_modules")) {
        files.extend(OF_NPM.map(|name| modules.join(name)));
        // With pnpm the package is a link, and finds the binary by another link beside its target.
        if let Ok(package) = modules.join(NAME).canonicalize() {
            files.push(package.with_file_name("@tidecell"));
        }
        if let Some(lib) = modules.parent().filter(|it| it.ends_with("lib")) {
            files.push(lib.with_file_name("bin").join(NAME));
        }
    }
    files
}
