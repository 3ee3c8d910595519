//! The files in which the user has chosen their tools' versions.

use std::path::{Path, PathBuf};

use tidecell_core::event::text;
use tidecell_policy::BasePolicy;
use toml::Table;

use super::downloads::{entries, users_own};

/// Version managers look for these from a folder upwards.
pub(crate) const VERSION_FILES: [&str; 10] = [
    ".tool-versions",
    ".python-version",
    ".ruby-version",
    ".node-version",
    ".nvmrc",
    ".java-version",
    ".go-version",
    ".sdkmanrc",
    "rust-toolchain",
    "rust-toolchain.toml",
];
const IN_HOME: [&str; 4] = [
    ".asdfrc",
    ".config/uv/.python-version",
    ".cache/node/corepack/lastKnownGood.json",
    ".cache/pypoetry/virtualenvs/envs.toml",
];
const MISE_CONFIG: &str = ".config/mise/config.toml";
/// The later wins.
const MISE_FILES: [&str; 6] = [
    MISE_CONFIG,
    ".config/mise.toml",
    "mise/config.toml",
    "mise.toml",
    ".mise.toml",
    "mise.local.toml",
];
const MISE_TABLES: [&str; 3] = ["tools", "alias", "tool_alias"];
/// Other settings can hold logins.
const MISE_SETTINGS: [&str; 4] = [
    "experimental",
    "idiomatic_version_file_enable_tools",
    "legacy_version_file",
    "disable_tools",
];

/// As the files of a private home.
pub(super) fn version_files(base: &BasePolicy) -> Vec<(&'static str, Option<Vec<u8>>)> {
    let copy = |path| {
        (
            path,
            users_own(base, path, "").and_then(|it| read(base, &it)),
        )
    };
    let mut files: Vec<_> = VERSION_FILES.into_iter().chain(IN_HOME).map(copy).collect();
    files.push((MISE_CONFIG, mise_config(base)));
    files
}

/// A tool could have put a link to anything into the project.
fn read(base: &BasePolicy, path: &Path) -> Option<Vec<u8>> {
    let real = path.canonicalize().ok()?;
    let is_safe = !path.starts_with(base.project()) && !base.hidden.covers(&real);
    tidecell_policy::read_real(&real).ok().filter(|_| is_safe)
}

/// The folders above the project, the outermost first. A home folder has stand-ins for its files.
pub(crate) fn folders_above(base: &BasePolicy) -> Vec<PathBuf> {
    let worktree = base.worktree.as_ref();
    let project = worktree.map_or(base.project().into(), |it| it.in_project(base.project()));
    let mut folders: Vec<_> = project.ancestors().skip(1).map(PathBuf::from).collect();
    folders.retain(|folder| Some(folder) != base.user_home.as_ref());
    folders.reverse();
    folders
}

/// Where mise could have settings outside the project. The later wins.
pub(crate) fn mise_files(base: &BasePolicy) -> Vec<PathBuf> {
    let Some(global) = users_own(base, MISE_CONFIG, "MISE_GLOBAL_CONFIG_FILE") else {
        return Vec::new();
    };
    let mut files: Vec<_> = entries(&global.with_file_name("conf.d")).collect();
    files.sort();
    files.push(global);
    for folder in base.user_home.iter().chain(&folders_above(base)) {
        files.extend(MISE_FILES.map(|name| folder.join(name)));
    }
    files
}

/// The tools of all those files, in one. Their `[env]` often holds tokens.
fn mise_config(base: &BasePolicy) -> Option<Vec<u8>> {
    let mut merged = Table::new();
    for bytes in mise_files(base).iter().filter_map(|file| read(base, file)) {
        for (name, table) in text::decode(&bytes).parse::<Table>().unwrap_or_default() {
            let toml::Value::Table(mut table) = table else {
                continue;
            };
            table.retain(|key, _| {
                MISE_TABLES.contains(&&*name)
                    || (name == "settings" && MISE_SETTINGS.contains(&key))
            });
            for (_, tool) in table.iter_mut() {
                remove_variables(tool);
            }
            if !table.is_empty() {
                let all = merged.entry(name).or_insert(Table::new().into());
                all.as_table_mut()?.extend(table);
            }
        }
    }
    let toml = tidecell_policy::without_credentials(&merged.to_string()).to_string();
    (!merged.is_empty()).then(|| toml.into())
}

fn remove_variables(tool: &mut toml::Value) {
    match tool {
        toml::Value::Array(versions) => versions.iter_mut().for_each(remove_variables),
        toml::Value::Table(options) => drop(options.remove("install_env")),
        _ => {}
    }
}
