//! Runs git's plumbing, with no hook and no upkeep.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use tidecell_core::event::text::one_line;
use tidecell_core::programs::{trusted_path, trusted_program};

const SETTINGS: [&str; 5] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.file.allow=always",
];
/// Git's other variables could send it to another repository, as they do inside a hook.
const KEPT_VARIABLES: [&str; 4] = [
    "GIT_CONFIG_",
    "GIT_AUTHOR_",
    "GIT_COMMITTER_",
    "GIT_EXEC_PATH",
];
/// Keeps a command line short enough for any system.
const PATHS_AT_ONCE: usize = 200;

/// Commits by the names of their refs.
pub(super) type Refs = BTreeMap<String, String>;

#[derive(Clone)]
pub(super) struct Git<'a> {
    folder: &'a Path,
    variables: Vec<(&'static str, OsString)>,
    input: Vec<u8>,
}

impl<'a> Git<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            variables: Vec::new(),
            input: Vec::new(),
        }
    }

    /// For the files in `folder`, with the repository and the settings of the tree `trusted`.
    pub fn on_files(folder: &'a Path, trusted: &Path) -> Result<Self> {
        let git = Git::new(trusted).folder("--git-dir")?;
        Ok(Self::new(folder)
            .variable("GIT_DIR", git)
            .variable("GIT_WORK_TREE", folder))
    }

    /// The real path that `rev-parse` gives for an option such as `--git-dir`.
    pub fn folder(&self, option: &str) -> Result<PathBuf> {
        let path = self.text(&["rev-parse", option])?;
        Ok(self.folder.join(path).canonicalize()?)
    }

    pub fn variable(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub fn input(self, input: impl Into<Vec<u8>>) -> Self {
        Self {
            input: input.into(),
            ..self
        }
    }

    /// It fails only if git cannot be run.
    pub fn attempt<S: AsRef<OsStr>>(&self, args: &[S]) -> Result<Output> {
        let git = trusted_program("git").context("this needs git. Install it")?;
        let mut command = Command::new(git);
        for (name, _) in std::env::vars_os() {
            let starts = |start: &&str| name.as_bytes().starts_with(start.as_bytes());
            if starts(&"GIT_") && !KEPT_VARIABLES.iter().any(starts) {
                command.env_remove(name);
            }
        }
        let mut input = tempfile::tempfile()?;
        input.write_all(&self.input)?;
        input.rewind()?;
        command
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .arg("--literal-pathspecs")
            .args(args)
            .current_dir(self.folder)
            .env("PATH", trusted_path())
            .envs(self.variables.clone())
            .stdin(input)
            // If it were killed along with this process, it would leave its locks behind.
            .process_group(0)
            .output()
            .context("cannot run git")
    }

    pub fn bytes<S: AsRef<OsStr>>(&self, args: &[S]) -> Result<Vec<u8>> {
        let output = self.attempt(args)?;
        ensure!(
            output.status.success(),
            "git {} failed in {}: {}",
            args.first().map_or("".as_ref(), S::as_ref).display(),
            self.folder.display(),
            one_line(&String::from_utf8_lossy(&output.stderr), 400)
        );
        Ok(output.stdout)
    }

    pub fn text<S: AsRef<OsStr>>(&self, args: &[S]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(args)?).trim().into())
    }

    /// What it prints, unless it says no.
    pub fn ask(&self, args: &[&str]) -> Result<Option<String>> {
        let Output { status, stdout, .. } = self.attempt(args)?;
        let answer = String::from_utf8_lossy(&stdout).trim().into();
        Ok(status.success().then_some(answer))
    }

    /// `None` before the first commit.
    pub fn head(&self) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--quiet", "--verify", "HEAD^{commit}"])
    }

    /// Whether `commit` is `tip` or comes before it.
    pub fn contains(&self, tip: &str, commit: &str) -> Result<bool> {
        let answer = self.ask(&["merge-base", "--is-ancestor", commit, tip])?;
        Ok(answer.is_some())
    }

    /// The `HEAD`, branches, tags and stash of another repository. It is read as a remote is, so
    /// that none of its settings can run code.
    pub fn refs_of(&self, repository: &Path) -> Result<Refs> {
        let listed = self.text(&["ls-remote".as_ref(), repository.as_os_str()])?;
        let is_work = |name: &str| {
            ["HEAD", "refs/heads/", "refs/tags/", "refs/stash"]
                .iter()
                .any(|start| name.starts_with(start))
        };
        let lines = listed.lines().filter_map(|line| line.split_once('\t'));
        Ok(lines
            .filter(|(_, name)| is_work(name) && !name.ends_with("^{}"))
            .map(|(commit, name)| (name.into(), commit.into()))
            .collect())
    }

    /// The branch that another repository is on.
    pub fn branch_of(&self, repository: &Path) -> Result<Option<String>> {
        let list = [
            "ls-remote".as_ref(),
            "--symref".as_ref(),
            repository.as_os_str(),
            "HEAD".as_ref(),
        ];
        let listed = self.text(&list)?;
        let branch = listed
            .lines()
            .find_map(|line| line.strip_prefix("ref: ")?.strip_suffix("\tHEAD"));
        Ok(branch.map(String::from))
    }

    /// Those of these existing files that git ignores. Outside a repository there are none.
    pub fn ignored<'p>(
        &self,
        paths: impl Iterator<Item = &'p PathBuf>,
    ) -> Result<BTreeSet<PathBuf>> {
        if !self.folder.join(".git").exists() {
            return Ok(BTreeSet::new());
        }
        let listed = self.for_paths(
            &["ls-files", "-z", "-oi", "--exclude-standard", "--"],
            paths,
        )?;
        Ok(fields(&listed).map(path_of).collect())
    }

    /// All that a command prints for these paths. With none, it does not run.
    pub fn for_paths<'p>(
        &self,
        args: &[&str],
        paths: impl Iterator<Item = &'p PathBuf>,
    ) -> Result<Vec<u8>> {
        let args: Vec<_> = args.iter().map(OsStr::new).collect();
        let paths: Vec<_> = paths.map(|path| path.as_os_str()).collect();
        let mut printed = Vec::new();
        for some in paths.chunks(PATHS_AT_ONCE) {
            printed.extend(self.bytes(&[&args, some].concat())?);
        }
        Ok(printed)
    }
}

/// The parts of what git prints under `-z`.
pub(super) fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .take_while(|field| !field.is_empty())
}

pub(super) fn path_of(field: &[u8]) -> PathBuf {
    OsStr::from_bytes(field).into()
}
