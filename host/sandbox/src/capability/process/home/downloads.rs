//! What the user's tools keep in their home for a project of this kind: browsers, package managers,
//! and this project's own Python environments.
//!
//! Each version is shown by itself, so that commands can download another beside it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use md5::Md5;
use sha2::{Digest, Sha256};
use tidecell_policy::BasePolicy;
use tidecell_policy::git::subfolders;

const NODE: &[&str] = &["package.json"];
const PYTHON: &[&str] = &["pyproject.toml", "Pipfile", "requirements.txt"];
/// Each is a mount, which takes time. The latest come first.
const MAX_VERSIONS: usize = 16;

struct Store {
    /// Its usual place in a home folder.
    path: &'static str,
    /// What moves it.
    variable: &'static str,
    /// How far below that its versions lie.
    depth: usize,
    /// The files by which a project that uses it is known. With none, any may.
    signs: &'static [&'static str],
    wanted: fn(version: &Path, project: &Path) -> bool,
}

#[rustfmt::skip]
const STORES: [Store; 9] = [
    Store { path: ".cache/ms-playwright", variable: "PLAYWRIGHT_BROWSERS_PATH", depth: 1,
        signs: &["package.json", "pyproject.toml", "requirements.txt"], wanted: is_browser },
    Store { path: ".cache/puppeteer", variable: "PUPPETEER_CACHE_DIR", depth: 2,
        signs: NODE, wanted: is_folder },
    Store { path: ".cache/Cypress", variable: "CYPRESS_CACHE_FOLDER", depth: 1,
        signs: NODE, wanted: is_folder },
    Store { path: ".cache/node/corepack", variable: "COREPACK_HOME", depth: 3,
        signs: &[], wanted: is_folder },
    Store { path: ".gradle/wrapper/dists", variable: "", depth: 3,
        signs: &["gradlew"], wanted: is_unpacked },
    Store { path: ".cache/pypoetry/virtualenvs", variable: "POETRY_VIRTUALENVS_PATH", depth: 1,
        signs: PYTHON, wanted: has_digest_of::<Sha256> },
    Store { path: ".local/share/hatch/env/virtual", variable: "", depth: 2,
        signs: PYTHON, wanted: has_digest_of::<Sha256> },
    Store { path: ".local/share/virtualenvs", variable: "WORKON_HOME", depth: 1,
        signs: PYTHON, wanted: is_of_pipenv },
    Store { path: ".local/share/pdm/venvs", variable: "", depth: 1,
        signs: PYTHON, wanted: has_digest_of::<Md5> },
];

fn is_folder(version: &Path, _: &Path) -> bool {
    version.is_dir()
}

/// Playwright keeps profiles with the user's logins beside these.
fn is_browser(version: &Path, _: &Path) -> bool {
    const PRODUCTS: [&str; 4] = ["chromium", "firefox", "webkit", "ffmpeg"];

    let name = version.file_name().unwrap_or_default().to_string_lossy();
    name.rsplit_once('-').is_some_and(|(product, build)| {
        PRODUCTS.iter().any(|it| product.starts_with(it)) && build.parse::<u32>().is_ok()
    })
}

/// Gradle's wrapper must write the lock that lies beside these.
fn is_unpacked(version: &Path, _: &Path) -> bool {
    version.is_dir() || version.extension().is_some_and(|it| it == "ok")
}

/// Poetry, Hatch and PDM name an environment after its project's path.
fn has_digest_of<D: Digest>(version: &Path, project: &Path) -> bool {
    let digest = D::digest(project.as_os_str().as_encoded_bytes());
    let name = version.file_name().unwrap_or_default().to_string_lossy();
    name.contains(&BASE64_URL_SAFE.encode(&digest[..6]))
}

fn is_of_pipenv(version: &Path, project: &Path) -> bool {
    let named = std::fs::read_to_string(version.join(".project"));
    named.is_ok_and(|named| Path::new(named.trim_end()) == project)
}

pub(crate) struct Download {
    /// Where commands look for it.
    pub in_home: PathBuf,
    /// Where the user has it.
    pub path: PathBuf,
}

/// Where the user has what is usually at `path` in a home folder.
pub(crate) fn users_own(base: &BasePolicy, path: &str, variable: &str) -> Option<PathBuf> {
    let named = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let moves = [
        (".cache", "XDG_CACHE_HOME"),
        (".config", "XDG_CONFIG_HOME"),
        (".local/share", "XDG_DATA_HOME"),
        (".gradle", "GRADLE_USER_HOME"),
    ];
    let moved = |(usual, name)| Some(named(name)?.join(Path::new(path).strip_prefix(usual).ok()?));
    let mut places = named(variable)
        .into_iter()
        .chain(moves.into_iter().filter_map(moved));
    places
        .find(|place| place.is_absolute())
        .or_else(|| Some(base.user_home.as_ref()?.join(path)))
}

/// The project's root, the workspace and their subfolders, each with the names in it.
pub(crate) fn project_parts(base: &BasePolicy) -> Vec<(PathBuf, HashSet<OsString>)> {
    const MAX_PARTS: usize = 200;

    let is_part = |folder: &PathBuf| {
        let name = folder.file_name().unwrap_or_default();
        !name.as_encoded_bytes().starts_with(b".") && name != "node_modules"
    };
    let mut parts = vec![base.workspace.clone()];
    parts.extend(base.repository.clone());
    let mut next = 0;
    // Twice, for `packages/NAME`.
    for _ in 0..2 {
        let inner: Vec<_> = parts[next..].iter().flat_map(|it| subfolders(it)).collect();
        next = parts.len();
        parts.extend(inner.into_iter().filter(is_part));
        parts.truncate(MAX_PARTS);
    }
    let with_names = |part: PathBuf| {
        let entries = std::fs::read_dir(&part).into_iter().flatten().flatten();
        let names = entries
            .take(MAX_PARTS * 5)
            .map(|it| it.file_name())
            .collect();
        (part, names)
    };
    parts.into_iter().map(with_names).collect()
}

pub(crate) fn find_downloads(base: &BasePolicy) -> Vec<Download> {
    let parts = std::cell::LazyCell::new(|| project_parts(base));
    let mut found = Vec::new();
    for store in &STORES {
        let root = users_own(base, store.path, store.variable);
        let Some(root) = root.filter(|root| root.is_dir()) else {
            continue;
        };
        let mut projects = Vec::new();
        for (part, names) in parts.iter() {
            let has = |sign| names.contains(&OsString::from(sign));
            if store.signs.is_empty() || store.signs.iter().any(has) {
                let worktree = base.worktree.as_ref();
                projects.push(worktree.map_or(part.clone(), |it| it.in_project(part)));
            }
        }
        let mut versions = below(&root, store.depth);
        versions.retain(|version| projects.iter().any(|it| (store.wanted)(version, it)));
        let changed = |version: &PathBuf| version.metadata().and_then(|it| it.modified()).ok();
        versions.sort_by_cached_key(|version| std::cmp::Reverse(changed(version)));
        for path in versions.into_iter().take(MAX_VERSIONS) {
            let in_home = Path::new(store.path).join(path.strip_prefix(&root).unwrap_or(&path));
            found.push(Download { in_home, path });
        }
    }
    found
}

/// What lies at this depth, but for the tools' own records and locks.
fn below(folder: &Path, depth: usize) -> Vec<PathBuf> {
    if depth == 0 {
        return vec![folder.into()];
    }
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| {
            !matches!(
                entry.file_name().as_encoded_bytes(),
                [b'.', ..] | b"__dirlock"
            )
        })
        .flat_map(|entry| below(&entry.path(), depth - 1))
        .collect()
}

/// None if it cannot be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
