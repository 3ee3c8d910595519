//! The user's harmless settings, as the files of a private home.

use std::path::PathBuf;

use tidecell_policy::git::{Setting, is_harmless};
use tidecell_policy::{BasePolicy, without_credentials};

use super::caches::pre_commit_home;
use super::versions::version_files;

/// Beside those that a repository's config may take. These can name programs, which here run
/// confined.
const GIT_PREFIXES: [&str; 11] = [
    "alias.",
    "filter.lfs.",
    "gpg.",
    "user.signingkey",
    "commit.gpgsign",
    "tag.gpgsign",
    "safe.directory",
    "merge.ours.",
    "submodule.recurse",
    "diff.submodule",
    "push.recursesubmodules",
];
/// After an install, pyenv's `pip` rewrites the user's shims, and would fail although the install
/// has worked.
pub(crate) const PYENV_HOOKS: &str = ".config/pyenv.d";
const NO_REHASH: &str =
    "if [[ \" $* \" == *install\\ * ]]; then pyenv-rehash() { :; }; export -f pyenv-rehash; fi\n";
const SECRET_WORDS: [&str; 5] = ["token", "password", "secret", "authorization", "bearer"];

/// By path in the home. One that the user lacks is `None`.
pub(crate) struct HomeSettings(Vec<(&'static str, Option<Vec<u8>>)>);

impl HomeSettings {
    pub fn read(base: &BasePolicy) -> Self {
        let settings: Vec<_> = base
            .user_git()
            .settings
            .iter()
            .map(|(_, setting)| setting.clone())
            .collect();
        let of_git = |key: &str, name: &str| read_git_file(base, &settings, key, name);
        let git_config: String = settings
            .iter()
            .filter(|setting| may_pass(setting))
            .map(Setting::spell)
            .collect();
        let has_hooks = base.project().join(".pre-commit-config.yaml").exists();
        let hook_list = match pre_commit_home(base) {
            Some(home) if has_hooks => std::fs::read(home.join("db.db")).ok(),
            _ => None,
        };
        let mut files = vec![
            (".gitconfig", Some(git_config.into_bytes())),
            (".config/git/ignore", of_git("core.excludesfile", "ignore")),
            (
                ".config/git/attributes",
                of_git("core.attributesfile", "attributes"),
            ),
            (
                ".config/pyenv.d/exec/no-rehash.bash",
                Some(NO_REHASH.into()),
            ),
            (".cache/pre-commit/db.db", hook_list),
        ];
        files.extend(
            base.registries
                .files
                .iter()
                .map(|(path, text)| (*path, text.clone().map(String::into_bytes))),
        );
        files.extend(version_files(base));
        Self(files)
    }

    pub(super) fn files(&self) -> &[(&'static str, Option<Vec<u8>>)] {
        &self.0
    }
}

/// Reads the file that the setting `key` names, or else git's default file `name`, unless it lies
/// in the project.
fn read_git_file(
    base: &BasePolicy,
    settings: &[Setting],
    key: &str,
    name: &str,
) -> Option<Vec<u8>> {
    let named = settings
        .iter()
        .rfind(|setting| setting.key == key)
        .and_then(|setting| setting.value.as_ref());
    let config = std::env::var_os("XDG_CONFIG_HOME").map_or("~/.config".into(), PathBuf::from);
    let spelled = named.map_or(config.join("git").join(name), PathBuf::from);
    let real = base.spell_out(&spelled).canonicalize().ok()?;
    if real.starts_with(base.project()) {
        return None;
    }
    std::fs::read(real).ok()
}

fn may_pass(setting: &Setting) -> bool {
    let whole = format!(
        "{} {}",
        setting.key,
        setting.value.as_deref().unwrap_or_default()
    );
    let is_secret = SECRET_WORDS
        .iter()
        .any(|word| whole.to_lowercase().contains(word) && setting.key.starts_with("alias."));
    // Commands have no SSH, so only a rewrite to HTTP is of use.
    let is_mirror = setting.key.starts_with("url.http") && setting.key.ends_with(".insteadof");
    let is_wanted = is_harmless(setting)
        || is_mirror
        || GIT_PREFIXES
            .iter()
            .any(|prefix| setting.key.starts_with(prefix));
    is_wanted && !is_secret && without_credentials(&whole) == whole
}
