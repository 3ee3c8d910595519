//! A command, as a call asks for it and as its supervisor starts it.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tidecell_core::limit::{Limit, Limits};
use tidecell_core::worktree::WorktreePaths;
use tidecell_policy::Policy;
use tidecell_policy::autorun::AutorunScope;

/// Variables that tell programs that nobody is at the terminal. `NO_COLOR` is not among them, as it
/// fails the tests of programs that obey it.
const UNATTENDED: [(&str, &str); 12] = [
    ("TERM", "dumb"),
    // Vitest, for one, then does not start to watch.
    ("AI_AGENT", "tidecell"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // These turn off checks for updates, which would need the network.
    ("npm_config_update_notifier", "false"),
    ("NO_UPDATE_NOTIFIER", "1"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("DENO_NO_UPDATE_CHECK", "1"),
    ("CHECKPOINT_DISABLE", "1"),
];

pub(super) const COMMAND_LIMITS: [Limit; 3] = [
    Limit::CommandMemoryMb,
    Limit::CommandProcesses,
    Limit::CommandWriteMb,
];

#[derive(Default)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Where it starts, in place of the workspace.
    pub folder: Option<PathBuf>,
    /// Whether its standard input is a pipe, rather than empty.
    pub has_input: bool,
    /// Whether standard error comes as [`Update::Stdout`], in the order written.
    pub merge_stderr: bool,
}

pub enum Update {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// Always last.
    Exit(i32),
}

/// What the supervisor needs to start a command, beside the profile that confines it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub program: String,
    pub args: Vec<String>,
    /// From the host, the grants and the plugin's settings.
    pub environment: Vec<(OsString, OsString)>,
    /// From the guest. These win.
    pub guest_environment: Vec<(String, String)>,
    pub folder: PathBuf,
    pub file_rules: FileRules,
    /// In bytes, or as counts.
    pub limits: Vec<(Limit, u64)>,
    /// Whether what the command has started goes on after it.
    pub leaves_running: bool,
}

/// What a confined command's use of the user's files is checked against. Its paths are real.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct FileRules {
    pub scope: AutorunScope,
    /// Where it may change the files that run unasked.
    pub autorun: Vec<PathBuf>,
    /// What its tier makes read-only inside the folders that it can write.
    pub frozen: Vec<PathBuf>,
    /// Set if its tier shows a worktree at the project's path.
    pub worktree: Option<WorktreePaths>,
    /// Each change is announced to the host if this or `is_third_party` is set.
    pub is_recorded: bool,
    pub is_third_party: bool,
    /// The folders in which the host judges each read, as a third party may not have their tokens.
    pub judged_reads: Vec<PathBuf>,
}

impl FileRules {
    pub fn is_needed(&self) -> bool {
        !self.scope.writable.is_empty() || !self.judged_reads.is_empty()
    }
}

impl Launch {
    pub fn new(command: &Command, policy: &Policy) -> Self {
        let unattended = UNATTENDED
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        let granted = policy
            .variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        Self {
            program: command.program.clone(),
            args: command.args.clone(),
            environment: unattended.chain(granted).collect(),
            guest_environment: command.env.clone(),
            folder: command
                .folder
                .as_ref()
                .unwrap_or(&policy.base.workspace)
                .clone(),
            file_rules: FileRules::default(),
            limits: Vec::new(),
            leaves_running: policy.unconfined && policy.base.leaves_running,
        }
    }

    /// An unconfined command has only the limits that the user has set.
    pub fn set_limits(&mut self, limits: &Limits, is_confined: bool) {
        let applies = |limit: &Limit| is_confined || limits.iter().any(|(set, _)| set == *limit);
        self.limits = COMMAND_LIMITS
            .into_iter()
            .filter(applies)
            .map(|limit| (limit, limits.amount(limit)))
            .collect();
    }

    pub fn limit(&self, wanted: Limit) -> Option<u64> {
        self.limits
            .iter()
            .find(|(limit, _)| *limit == wanted)
            .map(|(_, amount)| *amount)
    }

    /// Adds variables that those already set override.
    pub fn inherit(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) {
        self.environment.splice(..0, variables);
    }

    /// Makes the variables that lead into the project, as an active Python environment's do, lead
    /// into its copy.
    pub fn point_at(&mut self, worktree: &WorktreePaths) {
        for (_, value) in &mut self.environment {
            let paths: Vec<_> = std::env::split_paths(value).collect();
            if paths.iter().any(|path| path.starts_with(&worktree.project))
                && let Ok(moved) =
                    std::env::join_paths(paths.iter().map(|path| worktree.in_copy(path)))
            {
                *value = moved;
            }
        }
    }

    /// Starts the command itself, under whatever restrictions this thread has.
    pub fn start(&self, stdin: Stdio) -> Result<std::process::Child> {
        let mut command = std::process::Command::new(&self.program);
        command
            .args(&self.args)
            .current_dir(&self.folder)
            .stdin(stdin);
        command
            .envs(self.environment.clone())
            .envs(self.guest_environment.clone());
        start_in_own_group(&mut command)
    }
}

pub(super) fn start_in_own_group(
    command: &mut std::process::Command,
) -> Result<std::process::Child> {
    let started = command.process_group(0).spawn();
    started.with_context(|| format!("cannot run {}", command.get_program().display()))
}
