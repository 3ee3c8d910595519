//! Learns where a folder's links and a repository's settings lead, as what lies there runs too.

use std::path::{Path, PathBuf};

use super::files::AutorunFiles;
use super::names::{GIT_HOOKS, IN_HOME, SETTINGS, is_of_hook_manager};
use crate::git::{Setting, is_git_folder, is_harmless, named_by, parse};
use crate::paths::{links_on, read_real, resolve};

/// A config file without any of these names no other file, and that spares a process.
const NAMING_WORDS: [&str; 10] = [
    "include",
    "hook",
    "fsmonitor",
    "filter",
    "command",
    "driver",
    "textconv",
    "helper",
    "external",
    "pager",
];

impl AutorunFiles {
    pub(super) fn learn_user(&mut self) {
        let scope = self.scope.clone();
        for file in &scope.user_files {
            self.guard_target(file, &scope.workspace);
        }
        if let Some(home) = &scope.user_home {
            for name in IN_HOME.iter().chain(&SETTINGS) {
                self.guard_if_linked(&home.join(name), home);
            }
        }
    }

    pub(super) fn learn_folder(&mut self, folder: &Path) {
        let dot_git = folder.join(".git");
        let has_git = dot_git.symlink_metadata().is_ok();
        let is_root = self.scope.roots().any(|root| root == folder);
        if has_git || is_root {
            self.guard_linked_settings(folder);
        }
        let git = if has_git {
            named_by(&dot_git, "gitdir: ", folder).or_else(|| dot_git.canonicalize().ok())
        } else {
            is_git_folder(folder).then(|| folder.to_owned())
        };
        if git.is_some() || is_root {
            for (file, setting) in self.scope.user_settings.clone() {
                self.learn_setting(&setting, &file, folder);
            }
        }
        if let Some(git) = git.filter(|git| git.is_dir()) {
            self.learn_repository(&git, folder);
        }
    }

    fn guard_linked_settings(&mut self, folder: &Path) {
        for name in SETTINGS {
            self.guard_if_linked(&folder.join(name), folder);
        }
        for path in entries_of(folder).filter(|path| is_of_hook_manager(path)) {
            self.guard_if_linked(&path, folder);
            for script in entries_of(&path) {
                self.guard_if_linked(&script, folder);
            }
        }
    }

    fn learn_repository(&mut self, git: &Path, tree: &Path) {
        let common = named_by(&git.join("commondir"), "", git).unwrap_or(git.into());
        if self.scope.is_in_use(tree) {
            self.git_folders.insert(git.into(), tree.into());
            self.git_folders.insert(common.clone(), tree.into());
        }
        let hooks = common.join("hooks");
        self.guard_if_linked(&hooks, tree);
        for hook in entries_of(&hooks) {
            if hook
                .extension()
                .is_some_and(|extension| extension == "sample")
            {
                continue;
            }
            self.trees_with_hooks.insert(tree.into());
            self.guard_if_linked(&hook, tree);
        }
        for config in [common.join("config"), git.join("config.worktree")] {
            self.guard_if_linked(&config, tree);
            self.learn_config(&config, tree);
        }
    }

    fn learn_config(&mut self, config: &Path, tree: &Path) {
        let contents = config
            .canonicalize()
            .and_then(|real| read_real(&real))
            .unwrap_or_default();
        let lower = String::from_utf8_lossy(&contents).to_lowercase();
        let names_more = NAMING_WORDS.iter().any(|word| lower.contains(word));
        if !names_more {
            return;
        }
        let Some(git) = &self.scope.git else {
            return;
        };
        for setting in parse(git, &contents).unwrap_or_default() {
            self.learn_setting(&setting, config, tree);
        }
    }

    fn learn_setting(&mut self, setting: &Setting, config: &Path, tree: &Path) {
        let Some(value) = setting.value.as_deref() else {
            return;
        };
        if is_harmless(setting) {
            return;
        }
        if setting.is("core.hookspath") {
            self.guard_hooks(&self.spell_out(value, tree), tree);
        } else if setting.is("include.path") || setting.is("includeif.*.path") {
            let included = self.spell_out(value, config.parent().unwrap_or(config));
            self.guard_target(&included, tree);
            // A file may include itself.
            if let Ok(real) = included.canonicalize()
                && self.included.insert((real, tree.into()))
            {
                self.learn_config(&included, tree);
            }
        } else if NAMING_WORDS.iter().any(|word| setting.key.contains(word)) {
            // A script of the project's, as in `core.fsmonitor = tools/watch`.
            for word in value.trim_start_matches('!').split([' ', '"', '\'']) {
                let script = self.spell_out(word, tree);
                if script.is_file() {
                    self.guard_target(&script, tree);
                }
            }
        }
    }

    fn guard_hooks(&mut self, folder: &Path, tree: &Path) {
        self.trees_with_hooks.insert(tree.into());
        // Husky's own hooks are in `_`, and call the project's scripts beside that.
        let scripts = folder.parent().filter(|_| folder.ends_with("_"));
        for folder in [folder].into_iter().chain(scripts) {
            if resolve(folder, true).is_ok_and(|real| !tree.starts_with(real)) {
                self.guard_target(folder, tree);
                for hook in entries_of(folder) {
                    self.guard_if_linked(&hook, tree);
                }
            } else {
                for hook in GIT_HOOKS.split_whitespace() {
                    self.guard_target(&folder.join(hook), tree);
                }
            }
        }
    }

    fn spell_out(&self, value: &str, folder: &Path) -> PathBuf {
        match value.strip_prefix("~/").zip(self.scope.user_home.as_ref()) {
            Some((rest, home)) => home.join(rest),
            None => folder.join(value),
        }
    }

    /// Guards where a path leads, if any link is on the way.
    fn guard_if_linked(&mut self, path: &Path, tree: &Path) {
        if path.is_symlink() || path.parent().is_some_and(Path::is_symlink) {
            self.guard_target(path, tree);
        }
    }

    /// Guards where a path leads, and the links on the way.
    fn guard_target(&mut self, path: &Path, tree: &Path) {
        let links = links_on(path).into_iter().map(|(link, _)| link);
        for mut real in links.chain(resolve(path, true)) {
            if let Some(worktree) = &self.scope.worktree {
                real = worktree.in_copy(&real);
            }
            self.named.entry(real).or_insert(tree.into());
        }
    }
}

fn entries_of(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
