//! What a guarded file may say and still run nothing.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::{Context, Result};

use super::files::{AutorunFiles, Guarded, Kind};
use super::names::is_named;
use crate::git::{Setting, is_harmless, parse};
use crate::paths::{links_on, read_real, resolve};

/// What git writes for a new repository.
const LAYOUT_KEYS: [&str; 7] = [
    "core.bare",
    "extensions.objectformat",
    "extensions.refstorage",
    "extensions.partialclone",
    "extensions.worktreeconfig",
    "extensions.relativeworktrees",
    "remote.*.promisor",
];
const STRATEGIES: [&str; 6] = ["ort", "recursive", "resolve", "octopus", "ours", "subtree"];
/// VS Code's settings that start so name no program.
const EDITING_KEYS: [&str; 6] = ["editor.", "files.", "search.", "explorer.", "source.", "["];

impl AutorunFiles {
    pub fn is_harmless(&self, guarded: &Guarded, contents: &[u8]) -> bool {
        let Guarded { path, kind, .. } = guarded;
        let text = String::from_utf8_lossy(contents);
        match kind {
            // Whether a ref is harmless depends on its mode too.
            Kind::GitHook | Kind::GitRef => false,
            _ if contents.is_empty() => true,
            Kind::GitConfig => self.risky_change(path, b"", contents).is_none(),
            Kind::GitPointer => self.leads_to_known_repository(path, contents),
            Kind::GitPlan => !text.lines().any(|line| guarded.is_program_in_plan(line)),
            Kind::Other => {
                self.is_copy_of_users(guarded, contents) || only_configures_editing(path, &text)
            }
        }
    }

    /// Why this change to a git config file may run code, if it may.
    pub fn risky_change(&self, config: &Path, old: &[u8], new: &[u8]) -> Option<String> {
        let (before, after) = match (
            self.risky_settings(config, old),
            self.risky_settings(config, new),
        ) {
            (Ok(before), Ok(after)) => (before, after),
            (Err(error), _) | (_, Err(error)) => return Some(error.to_string()),
        };
        let changed = after
            .iter()
            .find(|setting| !before.contains(setting))
            .or(before.iter().find(|setting| !after.contains(setting)));
        let key = changed.map_or("their order", |setting| &setting.key);
        (before != after).then(|| format!("{key} is not known to be harmless"))
    }

    fn risky_settings(&self, config: &Path, contents: &[u8]) -> Result<Vec<Setting>> {
        if contents.is_empty() {
            return Ok(Vec::new());
        }
        let is_own_tree = |tree: &String| {
            resolve(&config.with_file_name(tree), true).is_ok_and(|real| self.scope.covers(&real))
        };
        let is_layout = |setting: &Setting| {
            LAYOUT_KEYS.iter().any(|key| setting.is(key))
                || (setting.is("core.worktree") && setting.value.as_ref().is_some_and(is_own_tree))
        };
        let git = self
            .scope
            .git
            .as_ref()
            .context("there is no git to read it")?;
        let mut settings = parse(git, contents)?;
        settings.retain(|setting| !is_harmless(setting) && !is_layout(setting));
        Ok(settings)
    }

    /// Whether a pointer leads into the repository around it, or into one that is in use. Any other
    /// place could later be swapped for a link to a folder that nobody guards.
    fn leads_to_known_repository(&self, pointer: &Path, contents: &[u8]) -> bool {
        let line = contents.strip_suffix(b"\n").unwrap_or(contents);
        let Some(folder) = pointer.parent() else {
            return false;
        };
        let is_known = |git: &Path| {
            let is_around =
                is_named(git, ".git") && git.parent().is_some_and(|tree| folder.starts_with(tree));
            is_around || self.git_folders.contains_key(git)
        };
        if is_named(pointer, "commondir") {
            let is_worktree = folder
                .parent()
                .is_some_and(|all| all.ends_with("worktrees"));
            return line == b"../.." && is_worktree && folder.ancestors().skip(2).any(is_known);
        }
        let Some(named) = line
            .strip_prefix(b"gitdir: ")
            .map(|named| Path::new(OsStr::from_bytes(named)))
        else {
            return false;
        };
        let mut after_steps_up = named
            .components()
            .skip_while(|part| *part == Component::ParentDir);
        // Git drops a line's end, and stops at a zero byte.
        let is_plain = !line.iter().any(u8::is_ascii_control)
            && after_steps_up.all(|part| part != Component::ParentDir);
        let Ok(target) = resolve(&folder.join(named), true) else {
            return false;
        };
        let is_part = |git: &Path| {
            ["modules", "worktrees"]
                .iter()
                .any(|name| target.starts_with(git.join(name)))
        };
        is_plain
            && links_on(&folder.join(named)).is_empty()
            && !target
                .ancestors()
                .any(|above| above.ends_with("refs/remotes"))
            && target.ancestors().any(|git| is_known(git) && is_part(git))
    }

    /// Whether the user has the same file in another tree, as with a second worktree.
    fn is_copy_of_users(&self, Guarded { path, tree, .. }: &Guarded, contents: &[u8]) -> bool {
        let Ok(name) = path.strip_prefix(tree) else {
            return false;
        };
        let mut others = self
            .scope
            .roots()
            .chain(self.git_folders.values())
            .filter(|root| *root != tree);
        others.any(|root| read_real(&root.join(name)).is_ok_and(|original| original == contents))
    }
}

impl Guarded {
    /// Whether it is VS Code's settings, and says nothing but how to edit, now and with this text.
    pub(super) fn only_changes_editing(&self, new: &[u8]) -> bool {
        let is_plain = |contents: &[u8]| {
            only_configures_editing(&self.path, &String::from_utf8_lossy(contents))
        };
        let was_plain = || {
            self.path.symlink_metadata().is_err()
                || read_real(&self.path).is_ok_and(|old| is_plain(&old))
        };
        is_named(&self.path, ".vscode/settings.json") && is_plain(new) && was_plain()
    }

    /// For a [`Kind::GitPlan`].
    pub fn is_program_in_plan(&self, line: &str) -> bool {
        let line = line.trim();
        if is_named(&self.path, "git-rebase-todo") {
            matches!(line.split_whitespace().next(), Some("exec" | "x"))
        } else if is_named(&self.path, "strategy") {
            !STRATEGIES.contains(&line)
        } else {
            let is_usual = line
                .strip_prefix("strategy = ")
                .is_some_and(|name| STRATEGIES.contains(&name));
            line.to_lowercase()
                .replace("strategy-option", "")
                .contains("strategy")
                && !is_usual
        }
    }
}

/// Many repositories come with such files.
fn only_configures_editing(path: &Path, text: &str) -> bool {
    if is_named(path, ".vscode/tasks.json") {
        return !text.contains("runOn") && !text.contains("\\u") && !text.contains('\0');
    }
    let is_editing = |key: &String| EDITING_KEYS.iter().any(|start| key.starts_with(start));
    let Ok(settings) = serde_json::from_str::<serde_json::Map<_, _>>(text) else {
        return false;
    };
    let for_languages = settings
        .iter()
        .filter(|(key, _)| key.starts_with('['))
        .filter_map(|(_, nested)| nested.as_object());
    is_named(path, ".vscode/settings.json")
        && settings
            .keys()
            .chain(for_languages.flat_map(|nested| nested.keys()))
            .all(is_editing)
}
