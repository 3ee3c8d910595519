//! The names under which hook managers, editors and agents look for what they run.

use std::path::Path;

/// With any extension. They run once a repository has hooks.
const HOOK_MANAGERS: [&str; 12] = [
    ".husky",
    ".huskyrc",
    ".pre-commit-config",
    "lefthook",
    "lefthook-local",
    ".lefthook",
    ".lefthook-local",
    ".overcommit",
    ".git-hooks",
    ".simple-git-hooks",
    "prek",
    "hk",
];
/// The extensions under which a name without a leading dot counts.
const CONFIG_EXTENSIONS: [&str; 5] = ["yml", "yaml", "toml", "json", "pkl"];

/// Files and folders that are read when a folder is opened, and that can name a program.
pub(super) const SETTINGS: [&str; 29] = [
    ".vscode/tasks.json",
    ".vscode/settings.json",
    ".vscode/mcp.json",
    ".zed/settings.json",
    ".zed/tasks.json",
    ".idea/workspace.xml",
    ".idea/startup.xml",
    ".idea/watchertasks.xml",
    ".nvim.lua",
    ".exrc",
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".codex/rules",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
    ".pi/settings.json",
    ".pi/extensions",
    ".opencode/plugin",
    ".opencode/plugins",
    "opencode.json",
    "opencode.jsonc",
    ".aider.conf.yml",
    ".github/hooks",
    ".tidecell/config.toml",
];
/// In the user's home folder, these are often links into a repository of dotfiles.
pub(super) const IN_HOME: [&str; 8] = [
    ".bashrc",
    ".bash_profile",
    ".profile",
    ".zshrc",
    ".zshenv",
    ".zprofile",
    ".gitconfig",
    ".config/git/config",
];
/// Nobody opens these in an editor or an agent, and packages come with their authors' settings.
const DEPENDENCIES: [&str; 3] = ["node_modules", "site-packages", "vendor"];

/// Those that git runs in a repository with a work tree.
pub(super) const GIT_HOOKS: &str = "applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg \
     commit-msg post-commit pre-rebase post-checkout post-merge pre-push pre-auto-gc post-rewrite \
     reference-transaction post-index-change sendemail-validate";
/// The files of a rebase or cherry-pick in progress that can name a program.
pub(super) const GIT_PLANS: [&str; 3] = [
    "rebase-merge/git-rebase-todo",
    "rebase-merge/strategy",
    "sequencer/opts",
];
/// What in a git folder is guarded, or holds what is.
pub(super) const IN_GIT_FOLDER: [&str; 8] = [
    "config",
    "config.worktree",
    "commondir",
    "hooks",
    "rebase-merge",
    "sequencer",
    "worktrees",
    "modules",
];

/// Some file systems ignore the case of letters.
pub(super) fn is_named(path: &Path, name: &str) -> bool {
    let mut parts = path.iter().rev();
    name.rsplit('/').all(|wanted| {
        parts
            .next()
            .is_some_and(|part| part.eq_ignore_ascii_case(wanted))
    })
}

pub(super) fn is_of_hook_manager(path: &Path) -> bool {
    let is_config = path.extension().is_some_and(|own| {
        CONFIG_EXTENSIONS
            .iter()
            .any(|it| own.eq_ignore_ascii_case(it))
    });
    let Some(stem) = path.file_stem() else {
        return false;
    };
    HOOK_MANAGERS
        .iter()
        .any(|name| stem.eq_ignore_ascii_case(name) && (is_config || name.starts_with('.')))
}

/// The folder whose settings this file or folder is among.
pub(super) fn configured_by(path: &Path) -> Option<&Path> {
    let is_workspace = path
        .extension()
        .is_some_and(|own| own.eq_ignore_ascii_case("code-workspace"));
    let name = SETTINGS
        .iter()
        .find(|name| is_named(path, name))
        .or(is_workspace.then_some(&""))?;
    path.ancestors().nth(name.split('/').count())
}

/// Whether it is a folder such as `.vscode`.
pub(super) fn holds_settings(path: &Path) -> bool {
    SETTINGS
        .iter()
        .filter_map(|name| name.split_once('/'))
        .any(|(folder, _)| is_named(path, folder))
}

pub(super) fn is_in_dependency(inside_project: &Path) -> bool {
    inside_project
        .iter()
        .any(|part| DEPENDENCIES.iter().any(|name| part == *name))
}

/// Whether a file or link of this name could be guarded, wherever it is.
pub fn may_be_guarded(path: &Path) -> bool {
    let is_part = |part: &Path| {
        is_named(part, "hooks") || is_of_hook_manager(part) || configured_by(part).is_some()
    };
    let mut of_git = [".git"].iter().chain(&IN_GIT_FOLDER).chain(&GIT_PLANS);
    of_git.any(|name| is_named(path, name))
        || holds_settings(path)
        || path
            .parent()
            .is_some_and(|folder| is_named(folder, "worktrees") || is_named(folder, "modules"))
        || path.ancestors().take(3).any(is_part)
}
