//! Which of git's settings run no code. Git itself parses the files, so that both always agree on
//! what they say.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tidecell_core::programs::trusted_program;
use tidecell_core::sync::lock;

use crate::writers::HELPER;

/// With any value. `*` stands for a subsection, or as the last part for any name.
const HARMLESS: &str = "advice.* am.threeway apply.whitespace author.* blame.date \
     branch.autosetupmerge branch.autosetuprebase branch.sort branch.*.description \
     branch.*.gh-merge-base branch.*.github-pr-owner-number branch.*.merge branch.*.rebase \
     branch.*.vscode-merge-base checkout.defaultremote color.* color.*.* column.* commit.cleanup \
     commit.verbose committer.* core.abbrev core.autocrlf core.commentchar core.eol core.filemode \
     core.ignorecase core.logallrefupdates core.longpaths core.precomposeunicode core.quotepath \
     core.repositoryformatversion core.safecrlf core.sparsecheckout core.sparsecheckoutcone \
     core.symlinks core.untrackedcache core.whitespace diff.algorithm diff.colormoved diff.context \
     diff.mnemonicprefix diff.noprefix diff.renamelimit diff.renames fetch.prune fetch.prunetags \
     gc.auto grep.linenumber grep.patterntype index.sparse init.defaultbranch \
     lfs.repositoryformatversion lfs.*.access lfs.*.locksverify log.date log.decorate log.follow \
     maintenance.auto merge.conflictstyle merge.ff merge.renamelimit pretty.* pull.ff pull.rebase \
     push.autosetupremote push.default push.followtags rebase.autosquash rebase.autostash \
     rebase.updaterefs remote.*.fetch remote.*.gh-resolved remote.*.mirror \
     remote.*.partialclonefilter remote.*.prune remote.*.push remote.*.tagopt rerere.autoupdate \
     rerere.enabled status.branch status.short status.showuntrackedfiles submodule.active \
     submodule.*.active submodule.*.branch submodule.*.ignore submodule.*.shallow tag.sort \
     user.email user.name user.useconfigonly";
/// These take a remote's name or URL.
const LOCATIONS: &str = "branch.*.pushremote branch.*.remote lfs.url remote.pushdefault \
                         remote.*.pushurl remote.*.url submodule.*.url";
/// Any other scheme names a helper program.
const SCHEMES: [&str; 5] = ["https", "http", "ssh", "git", "file"];
const EXACT: [(&str, &[&str]); 7] = [
    ("filter.lfs.clean", &["git-lfs clean -- %f"]),
    (
        "filter.lfs.smudge",
        &["git-lfs smudge -- %f", "git-lfs smudge --skip -- %f"],
    ),
    (
        "filter.lfs.process",
        &["git-lfs filter-process", "git-lfs filter-process --skip"],
    ),
    ("filter.lfs.required", &["true"]),
    (
        "submodule.*.update",
        &["checkout", "rebase", "merge", "none"],
    ),
    ("commit.gpgsign", &["false"]),
    ("tag.gpgsign", &["false"]),
];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    /// As git lists it: the section and the name are in lower case.
    pub key: String,
    /// `None` stands for true.
    pub value: Option<String>,
}

impl Setting {
    /// The section, any subsection, and the name.
    fn parts(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or(("", &self.key));
        match rest.rsplit_once('.') {
            Some((subsection, name)) => (section, Some(subsection), name),
            None => (section, None, rest),
        }
    }

    pub fn is(&self, pattern: &str) -> bool {
        let (section, subsection, name) = self.parts();
        let stem = if subsection.is_some() {
            format!("{section}.*.")
        } else {
            format!("{section}.")
        };
        self.key == pattern
            || pattern
                .strip_prefix(&stem)
                .is_some_and(|last| last == name || last == "*")
    }

    /// As lines of a config file.
    pub fn spell(&self) -> String {
        let (section, subsection, name) = self.parts();
        let subsection = subsection
            .map(|subsection| format!(" {}", quoted(subsection)))
            .unwrap_or_default();
        format!(
            "[{section}{subsection}]\n\t{name} = {}\n",
            quoted(self.value.as_deref().unwrap_or("true"))
        )
    }
}

fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("\"{escaped}\"")
}

pub fn is_harmless(setting: &Setting) -> bool {
    let value = setting.value.as_deref().unwrap_or("true");
    let is_among = |patterns: &str| {
        patterns
            .split_whitespace()
            .any(|pattern| setting.is(pattern))
    };
    is_among(HARMLESS)
        || (is_among(LOCATIONS) && is_plain_location(value))
        || EXACT
            .iter()
            .any(|(key, values)| setting.is(key) && values.contains(&value))
}

fn is_plain_location(value: &str) -> bool {
    let (scheme, rest) = value.split_once("://").unwrap_or(("file", value));
    let names_helper = value
        .split_once("::")
        .is_some_and(|(before, _)| !before.contains(['[', '/']));
    // SSH would take a leading dash for an option.
    let has_option = rest.starts_with('-') || rest.contains("@-") || rest.starts_with("[-");
    SCHEMES.contains(&scheme) && !names_helper && !has_option && !value.contains(char::is_control)
}

/// A relative entry of `PATH` or a repository must have no say, so it starts at the root.
fn git_config(git: &Path) -> Command {
    let mut command = Command::new(git);
    command
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    command
}

fn parse_listing(listed: &[u8]) -> Vec<Setting> {
    // Bytes that are not UTF-8 must stay apart, or a change to them would pass for none.
    let text = |bytes: &[u8]| {
        str::from_utf8(bytes).map_or_else(|_| format!("{}\0", bytes.escape_ascii()), String::from)
    };
    let setting = |entry: &[u8]| {
        let mut parts = entry.splitn(2, |byte| *byte == b'\n');
        Setting {
            key: text(parts.next().unwrap_or_default()),
            value: parts.next().map(text),
        }
    };
    listed
        .split(|byte| *byte == 0)
        .filter(|entry| !entry.is_empty())
        .map(setting)
        .collect()
}

/// The user's git, and what it reads in every repository.
#[derive(Clone, Default)]
pub struct UserGit {
    pub program: Option<PathBuf>,
    /// The global ones, each with its file.
    pub settings: Vec<(PathBuf, Setting)>,
}

impl UserGit {
    /// As they apply in `workspace`.
    pub fn read(workspace: &Path) -> Self {
        let Some(git) = trusted_program("git") else {
            return Self::default();
        };
        let arguments = [
            "config",
            "--list",
            "-z",
            "--includes",
            "--show-scope",
            "--show-origin",
        ];
        let _running = lock(&HELPER);
        let listed = git_config(&git)
            .arg("-C")
            .arg(workspace)
            .args(arguments)
            .output();
        // Each setting follows its scope and its origin. `--global` would read only one of the
        // user's two files.
        let entries = parse_listing(&listed.map(|output| output.stdout).unwrap_or_default());
        let mut settings = Vec::new();
        for [scope, origin, setting] in entries.as_chunks().0 {
            if scope.key == "global" && !setting.spell().contains('\0') {
                settings.push((
                    origin.key.trim_start_matches("file:").into(),
                    setting.clone(),
                ));
            }
        }
        Self {
            program: Some(git),
            settings,
        }
    }
}

pub(crate) fn parse(git: &Path, contents: &[u8]) -> Result<Vec<Setting>> {
    let mut command = git_config(git);
    command
        .env_clear()
        .args(["config", "--file", "-", "--list", "-z", "--no-includes"])
        .stdin(Stdio::piped());
    let _running = lock(&HELPER);
    let mut child = command.spawn()?;
    let mut input = child.stdin.take().context("no pipe")?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(contents));
        child.wait_with_output()
    })?;
    ensure!(output.status.success(), "it is not a valid config file");
    Ok(parse_listing(&output.stdout))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_settings_that_run_no_code_are_harmless() {
        let judge = |line: &str| {
            let (key, value) = line.split_once('=').unwrap();
            is_harmless(&Setting {
                key: key.into(),
                value: Some(value.into()),
            })
        };
        let harmless = [
            "branch.fix/a.b.merge=refs/heads/x",
            "remote.origin.url=git@example.com:a/b.git",
            "remote.origin.url=ssh://[::1]/a",
            "remote.origin.url=../remote.git",
            "filter.lfs.clean=git-lfs clean -- %f",
            "color.diff.meta=red",
        ];
        let risky = [
            "remote.origin.url=ext::sh -c id",
            "remote.origin.url=helper://x",
            "remote.origin.url=ssh://-oProxyCommand=id/a",
            "remote.origin.uploadpack=id",
            "branch.main.remote=ext::id",
            "branch.main.mergeoptions=-s ./x",
            "filter.lfs.clean=id",
            "submodule.a.update=!id",
            "core.fsmonitor=id",
            "core.x.autocrlf=id",
            "include.path=x",
            "alias.st=!id",
        ];
        assert_eq!(harmless.iter().find(|line| !judge(line)), None);
        assert_eq!(risky.iter().find(|line| judge(line)), None);
    }
}
