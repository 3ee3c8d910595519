//! Chooses the tier, and works out the profile of each command.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use tidecell_core::event::text::one_line;
use tidecell_core::sync::lock;
use tidecell_policy::autorun::AutorunScope;
use tidecell_policy::{GrantedPath, Policy};

use super::child::Child;
use super::command::{Command, FileRules, Launch, Update};
use super::confinement::{Confinement, Obstacle};
use super::git_guard::GitGuard;
use super::home::{HomeFolder, HomeSettings, PYENV_HOOKS, mise_files};
#[cfg(target_os = "linux")]
use super::linux as platform;
#[cfg(not(target_os = "linux"))]
use super::macos as platform;
use super::secrets;
use super::toolchains::Toolchains;
use super::view::View;
use crate::capability::files::make_folder;

const NO_LFS_HOOK: &str = "Git LFS cannot install its hook in the sandbox, so `git push` uploads \
                           no large file. Also run `git lfs push --all REMOTE`, or once `git lfs \
                           install` with `outside`";

/// What the commands of one plugin share for a run: a home, a `/tmp` and, under bubblewrap, a
/// network.
pub(super) struct Confiner {
    tier: platform::Tier,
    toolchains: Toolchains,
    settings: HomeSettings,
    /// Opened for the first command, and again if it has been deleted.
    home: Mutex<Option<HomeFolder>>,
}

/// What the host keeps of one confined command.
pub(super) struct Confined {
    pub view: Arc<View>,
    pub network: Option<platform::Network>,
    /// Holds the network that the command is in.
    _confiner: Arc<Confiner>,
    guard: GitGuard,
    may_push: bool,
    /// The private home's real path, and what it held at the start.
    home: (PathBuf, BTreeSet<OsString>),
}

impl Confiner {
    pub async fn new(policy: &Arc<Policy>) -> Result<Self, Obstacle> {
        let discovery = tokio::task::spawn_blocking({
            let policy = policy.clone();
            move || (Toolchains::find(&policy), HomeSettings::read(&policy.base))
        });
        let tier = platform::Tier::best(policy).await?;
        let failed = |error| Obstacle {
            why: format!("{error}"),
            remedy: "Please report it".into(),
        };
        let (toolchains, settings) = discovery.await.map_err(failed)?;
        let mut confiner = Self {
            tier,
            toolchains,
            settings,
            home: Mutex::new(None),
        };
        while !confiner.tier.is_proven() {
            match confiner.run_trial(policy).await {
                Ok(()) => confiner.tier.remember(policy).await,
                Err(error) => confiner.tier = confiner.tier.fall_back(&error, policy)?,
            }
        }
        Ok(confiner)
    }

    /// Only running a command shows whether a tier works.
    async fn run_trial(&self, policy: &Policy) -> Result<()> {
        let trial = platform::Trial::new()?;
        let args = vec!["-c".into(), trial.script.clone()];
        let probe = Command {
            program: trial.shell.into(),
            args,
            merge_stderr: true,
            ..Command::default()
        };
        let mut launch = Launch::new(&probe, policy);
        let view = View::new(policy, &self.toolchains, &GitGuard::default(), Vec::new());
        let mut home = HomeFolder::temporary()?;
        let (profile, _network) = self.profile(&mut launch, policy, &view, &mut home)?;
        let (mut child, mut supervisor) = Child::spawn(&probe, false, None)?;
        supervisor.instruct(&launch, Some(profile), None)?;
        tokio::spawn(async move {
            supervisor.begin().await;
            supervisor.skip_reports().await;
            let status = supervisor.wait().await;
            supervisor.exit.send(status)
        });
        let mut output = Vec::new();
        loop {
            match child.next().await {
                Update::Stdout(bytes) | Update::Stderr(bytes) => output.extend(bytes),
                Update::Exit(status) => {
                    ensure!(
                        status == 0,
                        one_line(&String::from_utf8_lossy(&output), 200)
                    );
                    return Ok(());
                }
            }
        }
    }

    pub fn confinement(&self) -> Confinement {
        self.tier.confinement()
    }

    /// Gives the command's profile, and adjusts `launch` to what the command will see. It blocks.
    pub fn confine(
        self: Arc<Self>,
        launch: &mut Launch,
        policy: &Policy,
    ) -> Result<(platform::Profile, Confined)> {
        let mut kept = lock(&self.home);
        let home = match kept.take().filter(|home| home.suits(policy)) {
            Some(home) => kept.insert(home),
            None => kept.insert(
                HomeFolder::open(policy, &self.settings).context("cannot make the private home")?,
            ),
        };
        make_missing_folders(policy);
        let guard = GitGuard::new(policy);
        let view = View::new(policy, &self.toolchains, &guard, home.share_caches(policy))
            .hiding(policy)?;
        ensure_utf8_paths(&view)?;
        let mut judged_reads = Vec::new();
        if policy.is_kept_from_tokens() {
            judged_reads.extend(policy.host_paths().map(|granted| granted.path.clone()));
        }
        launch.file_rules = FileRules {
            scope: AutorunScope::for_command(policy, view.writable_of_user(policy)),
            autorun: policy.autorun.clone(),
            is_third_party: !policy.is_builtin,
            judged_reads,
            ..FileRules::default()
        };
        let may_push = launch.args.iter().any(|argument| argument.contains("push"));
        let (profile, network) = self.profile(launch, policy, &view, home)?;
        let home = (home.path(), names_in(&home.path()));
        drop(kept);
        Ok((
            profile,
            Confined {
                view: Arc::new(view),
                network,
                _confiner: self,
                guard,
                may_push,
                home,
            },
        ))
    }

    fn profile(
        &self,
        launch: &mut Launch,
        policy: &Policy,
        view: &View,
        home: &mut HomeFolder,
    ) -> Result<(platform::Profile, Option<platform::Network>)> {
        const NO_TMP: &str =
            "cannot make the command's private /tmp; point TMPDIR at a folder that you can write";

        policy.tmp.ensure().context(NO_TMP)?;
        let (seen_home, seen_tmp) = self.tier.places(policy, home);
        let is_folder_granted = policy
            .paths
            .iter()
            .any(|granted| launch.folder.starts_with(&granted.path));
        // A server that was told to start among its own files finds those there, and no others.
        let holds_own_code = launch.folder != policy.base.workspace
            && policy
                .code_folders
                .iter()
                .any(|code| code.starts_with(&launch.folder) || launch.folder.starts_with(code));
        if !is_folder_granted && !holds_own_code {
            launch.folder = seen_home.clone();
        }
        for download in &self.toolchains.downloads {
            if seen_home.join(&download.in_home) != download.path {
                home.link(download);
            }
        }
        // pnpm would put a store into the project, which the user's own pnpm then refuses.
        if uses_pnpm(policy) {
            let store = seen_home.join(".local/share/pnpm/store").into_os_string();
            let names = ["npm_config_store_dir", "pnpm_config_store_dir"];
            launch.inherit(names.map(|name| (name.into(), store.clone())));
        }
        // Java takes its home folder from the user database.
        let mut for_maven = OsString::from("-Duser.home=");
        for_maven.push(&seen_home);
        if !seen_home.to_string_lossy().contains(' ') {
            launch.inherit([("MAVEN_OPTS".into(), for_maven)]);
        }
        // uv warns that it cannot link files from its cache, which is another mount.
        launch.inherit([("UV_LINK_MODE".into(), "copy".into())]);
        launch.inherit([("GRADLE_USER_HOME".into(), seen_home.join(".gradle").into())]);
        launch.inherit([("PYENV_HOOK_PATH".into(), seen_home.join(PYENV_HOOKS).into())]);
        // Landlock shows that they exist, and mise fails on a file that it cannot read.
        let mut merged = mise_files(&policy.base);
        merged.retain(|file| !file.starts_with(&seen_home) && file.is_file());
        if let Ok(list) = std::env::join_paths(&merged)
            && !list.is_empty()
        {
            launch.inherit([("MISE_IGNORED_CONFIG_PATHS".into(), list)]);
        }
        launch.inherit(secrets::variables(policy, &seen_tmp)?);
        launch.inherit([
            ("HOME".into(), seen_home.into()),
            ("TMPDIR".into(), seen_tmp.into()),
        ]);
        let registries = policy.base.registries.variables.iter();
        launch.inherit(registries.map(|(name, value)| (name.into(), value.into())));
        launch.inherit(self.toolchains.variables.clone());
        self.tier.profile(launch, policy, view, home)
    }
}

impl Confined {
    /// What the model should know of the command's work. It blocks.
    pub fn inspect(self) -> Vec<String> {
        let (home, before) = &self.home;
        let mut notes = Vec::new();
        for name in names_in(home)
            .difference(before)
            .filter(|name| self.view.is_stray_in_home(name))
            .take(5)
        {
            let name = name.display();
            let home = home.display();
            notes.push(format!(
                "~/{name} is in the commands' private home, {home}, and not in the user's"
            ));
        }
        if self.may_push && self.guard.lacks_lfs_hook() {
            notes.push(NO_LFS_HOOK.into());
        }
        notes
    }
}

/// A sandbox can only be given a folder that exists. One that cannot be made stays out of sight.
fn make_missing_folders(policy: &Policy) {
    let is_missing = |granted: &&GrantedPath| {
        granted.writable && granted.is_folder && !policy.base.read_only && !granted.path.exists()
    };
    for GrantedPath { path, .. } in policy.host_paths().filter(is_missing) {
        let _ = make_folder(path);
    }
}

/// npm warns of a setting that it does not know, so other projects do not get pnpm's.
fn uses_pnpm(policy: &Policy) -> bool {
    let base = &policy.base;
    let folders = [&*base.workspace, base.project()];
    let has = |name: &str| folders.iter().any(|folder| folder.join(name).exists());
    has("pnpm-lock.yaml") || has("pnpm-workspace.yaml")
}

fn ensure_utf8_paths(view: &View) -> Result<()> {
    let granted = view.granted.iter().map(|(path, _)| path);
    for path in granted.chain(&view.masked) {
        ensure!(
            path.to_str().is_some(),
            "the sandbox cannot guard {}, whose name is not UTF-8. Rename it",
            path.display()
        );
    }
    Ok(())
}

fn names_in(folder: &Path) -> BTreeSet<OsString> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name())
        .collect()
}
