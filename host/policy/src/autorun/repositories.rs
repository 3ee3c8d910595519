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
            self.name(file, &scope.workspace);
        }
        if let Some(home) = &scope.user_home {
            for name in IN_HOME.iter().chain(&SETTINGS) {
                self.follow(&home.join(name), home);
            }
        }
    }

    pub(super) fn learn_folder(&mut self, folder: &Path) {
        let dot_git = folder.join(".git");
        let has_git = dot_git.symlink_metadata().is_ok();
        let is_root = self.scope.roots().any(|root| root == folder);
        if has_git || is_root {
            self.follow_settings(folder);
        }
        let own = if has_git {
            named_by(&dot_git, "gitdir: ", folder).or_else(|| dot_git.canonicalize().ok())
        } else {
            is_git_folder(folder).then(|| folder.to_owned())
        };
        if own.is_some() || is_root {
            for (file, setting) in self.scope.user_settings.clone() {
                self.learn_setting(&setting, &file, folder);
            }
        }
        if let Some(own) = own.filter(|own| own.is_dir()) {
            self.learn_repository(&own, folder);
        }
    }

    fn follow_settings(&mut self, folder: &Path) {
        for name in SETTINGS {
            self.follow(&folder.join(name), folder);
        }
        for path in names_in(folder).filter(|path| is_of_hook_manager(path)) {
            self.follow(&path, folder);
            names_in(&path).for_each(|script| self.follow(&script, folder));
        }
    }

    fn learn_repository(&mut self, own: &Path, tree: &Path) {
        let common = named_by(&own.join("commondir"), "", own).unwrap_or(own.into());
        if self.scope.is_in_use(tree) {
            self.git_folders
                .extend([own, &common].map(|git| (git.into(), tree.into())));
        }
        let hooks = common.join("hooks");
        self.follow(&hooks, tree);
        for hook in names_in(&hooks).filter(|hook| {
            hook.extension()
                .is_none_or(|extension| extension != "sample")
        }) {
            self.trees_with_hooks.insert(tree.into());
            self.follow(&hook, tree);
        }
        for config in [common.join("config"), own.join("config.worktree")] {
            self.follow(&config, tree);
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
        let Some(git) = self.scope.git.as_ref().filter(|_| names_more) else {
            return;
        };
        for setting in parse(git, &contents).unwrap_or_default() {
            self.learn_setting(&setting, config, tree);
        }
    }

    fn learn_setting(&mut self, setting: &Setting, config: &Path, tree: &Path) {
        let Some(value) = setting.value.as_deref().filter(|_| !is_harmless(setting)) else {
            return;
        };
        if setting.is("core.hookspath") {
            self.name_hooks(&self.spell_out(value, tree), tree);
        } else if setting.is("include.path") || setting.is("includeif.*.path") {
            let included = self.spell_out(value, config.parent().unwrap_or(config));
            self.name(&included, tree);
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
                    self.name(&script, tree);
                }
            }
        }
    }

    fn name_hooks(&mut self, folder: &Path, tree: &Path) {
        self.trees_with_hooks.insert(tree.into());
        // Husky's own hooks are in `_`, and call the project's scripts beside that.
        let scripts = folder.parent().filter(|_| folder.ends_with("_"));
        for folder in [folder].into_iter().chain(scripts) {
            if resolve(folder, true).is_ok_and(|real| !tree.starts_with(real)) {
                self.name(folder, tree);
                names_in(folder).for_each(|hook| self.follow(&hook, tree));
            } else {
                GIT_HOOKS
                    .split_whitespace()
                    .for_each(|hook| self.name(&folder.join(hook), tree));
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
    fn follow(&mut self, path: &Path, tree: &Path) {
        if path.is_symlink() || path.parent().is_some_and(Path::is_symlink) {
            self.name(path, tree);
        }
    }

    /// Guards where a path leads, and the links on the way.
    fn name(&mut self, path: &Path, tree: &Path) {
        for real in links_on(path)
            .into_iter()
            .map(|(link, _)| link)
            .chain(resolve(path, true))
        {
            self.named.entry(real).or_insert(tree.into());
        }
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
