//! The part of the policy that is the same for every plugin of a toolbox.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use tidecell_core::access_log::AccessLog;
use tidecell_core::grant::{Grant, Permission, private_file};
use tidecell_core::home::Home;
use tidecell_core::programs;
use tidecell_core::worktree::WorktreePaths;

use super::dotenv::EnvSecrets;
use super::git::{UserGit, work_tree_of};
use super::hidden::Hidden;
use super::paths::{read_real, resolve, resolve_from};
use super::registries::Registries;
use super::secrets::Scrubber;

pub struct BasePolicy {
    /// Absolute, and free of symbolic links, like the other paths here.
    pub workspace: PathBuf,
    /// The workspace as the user named it, perhaps through links.
    pub spelled_workspace: PathBuf,
    /// The root of the repository, if the workspace is a subfolder of it.
    pub repository: Option<PathBuf>,
    /// Set if the workspace is in a copy of the project.
    pub worktree: Option<WorktreePaths>,
    pub user_home: Option<PathBuf>,
    pub state: Vec<PathBuf>,
    pub home: Home,
    /// Where programs' binary output is kept, for this workspace.
    pub outputs: PathBuf,
    /// Where the workspace's `.git` really is, in case that is a link.
    git_folder: Option<PathBuf>,
    user_git: OnceLock<UserGit>,
    pub read_only: bool,
    /// Whether an unconfined command may outlive the run.
    pub leaves_running: bool,
    pub hidden: Hidden,
    pub secrets: EnvSecrets,
    pub registries: Registries,
    pub access_log: AccessLog,
    /// Variables that even an unconfined command must not see.
    pub hidden_variables: Vec<String>,
}

impl BasePolicy {
    pub fn new(workspace: &Path, home: &Home) -> Result<Self> {
        let real = workspace.canonicalize().ok().filter(|path| path.is_dir());
        let real_path = |path: &Path| resolve(&std::path::absolute(path)?, true);
        let mut base = Self {
            spelled_workspace: std::path::absolute(workspace).unwrap_or_default(),
            repository: None,
            worktree: None,
            workspace: real.with_context(|| {
                format!(
                    "{} is not a folder. Give -C the folder to work in",
                    workspace.display()
                )
            })?,
            user_home: std::env::home_dir().and_then(|path| real_path(&path).ok()),
            state: home
                .folders()
                .into_iter()
                .map(real_path)
                .collect::<Result<_, _>>()?,
            git_folder: real_path(&workspace.join(".git")).ok(),
            user_git: OnceLock::new(),
            home: home.clone(),
            outputs: real_path(&home.state().join("outputs"))?,
            read_only: false,
            leaves_running: false,
            hidden: Hidden::default(),
            secrets: EnvSecrets::default(),
            registries: Registries::default(),
            access_log: AccessLog::new(home),
            hidden_variables: Vec::new(),
        };
        let digest = Sha256::digest(base.workspace.as_os_str().as_encoded_bytes());
        base.outputs.push(&format!("{digest:x}")[..12]);
        base.worktree = WorktreePaths::around(home, &base.workspace);
        base.repository = base.find_repository();
        programs::distrust_project(&base.workspace);
        if let Some(worktree) = &base.worktree {
            programs::distrust_project(&worktree.project);
        }
        base.registries = Registries::read(base.user_home.as_deref(), base.project());
        Ok(base)
    }

    /// Like git, it takes no repository of another user's: anyone can make a `/tmp/.git`.
    fn find_repository(&self) -> Option<PathBuf> {
        let root = work_tree_of(&self.workspace)?;
        let git_owner = root.join(".git").metadata().ok()?.uid();
        let workspace_owner = self.workspace.metadata().ok()?.uid();
        let is_own = git_owner == workspace_owner;
        let is_shared = root == Path::new("/tmp");
        (root != self.workspace && is_own && !is_shared && self.check_grantable(root).is_ok())
            .then(|| root.into())
    }

    /// The repository's root, or else the workspace.
    pub fn project(&self) -> &Path {
        self.repository.as_ref().unwrap_or(&self.workspace)
    }

    /// The first use runs git, and so blocks.
    pub fn user_git(&self) -> &UserGit {
        self.user_git.get_or_init(|| UserGit::read(&self.workspace))
    }

    /// For all that reaches an event, the log or the model.
    pub fn scrubber(&self) -> Arc<Scrubber> {
        self.secrets.scrubber()
    }

    /// A file that the host itself puts before the model, such as `AGENTS.md`.
    ///
    /// The user's own may be links to anywhere. A tool may have made one in the project, so that
    /// must stay inside it.
    pub fn read_for_model(&self, path: &Path) -> Result<Vec<u8>> {
        let real = path.canonicalize()?;
        ensure!(
            self.is_personal(path) || real.starts_with(self.project()),
            "a link leads it out of the workspace"
        );
        ensure!(
            !self.hidden.covers_any_name(path)?,
            "the user has hidden it"
        );
        ensure!(
            private_file(&real).is_none(),
            "a link leads it to {}, a place for tokens",
            real.display()
        );
        Ok(read_real(&real)?)
    }

    /// Whether it is spelled as one of the user's own skills, prompts or agents.
    pub fn is_personal(&self, path: &Path) -> bool {
        let in_home = self
            .user_home
            .as_ref()
            .and_then(|home| path.strip_prefix(home).ok());
        let folders = [".agents", ".claude/commands", ".claude/skills"];
        in_home.is_some_and(|path| folders.iter().any(|folder| path.starts_with(folder)))
    }

    pub(super) fn is_git(&self, real: &Path) -> bool {
        real.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            || self
                .git_folder
                .iter()
                .any(|folder| real.starts_with(folder))
    }

    /// Whether a real path is among Tidecell's own files. A worktree is, except to its own tools.
    pub fn is_state(&self, real: &Path) -> bool {
        !self.is_in_worktree(real) && self.state.iter().any(|state| real.starts_with(state))
    }

    fn is_in_worktree(&self, real: &Path) -> bool {
        self.worktree
            .as_ref()
            .is_some_and(|worktree| real.starts_with(&worktree.root))
    }

    /// Whether a real path is in the project of which the workspace is a copy.
    pub fn is_in_original(&self, real: &Path) -> bool {
        self.worktree
            .as_ref()
            .is_some_and(|worktree| real.starts_with(&worktree.project))
    }

    /// Refuses a real path through which a worktree's tools could change the project itself.
    pub(super) fn check_writable(&self, real: &Path) -> Result<()> {
        if let Some(WorktreePaths { project, .. }) = &self.worktree {
            ensure!(
                !project.starts_with(real),
                "it holds {}, which a worktree leaves alone. Grant a folder beside that",
                project.display()
            );
        }
        Ok(())
    }

    /// Refuses a real path that no grant may name.
    pub fn check_grantable(&self, path: &Path) -> Result<()> {
        if self.is_in_worktree(path) {
            return Ok(());
        }
        ensure!(
            !self.is_in_original(path),
            "it is in the project itself, and this session works in a copy"
        );
        ensure!(path.parent().is_some(), "it is the whole file system");
        ensure!(
            !self
                .user_home
                .as_ref()
                .is_some_and(|home| home.starts_with(path)),
            "it holds your whole home folder"
        );
        if let Some(state) = self
            .state
            .iter()
            .find(|state| state.starts_with(path) || path.starts_with(state))
        {
            bail!("it reaches Tidecell's own state, in {}", state.display());
        }
        let is_kernel = ["/proc", "/sys", "/dev"]
            .iter()
            .any(|root| path.starts_with(root))
            && !path.starts_with("/dev/shm");
        ensure!(!is_kernel, "it shows other processes or devices");
        Ok(())
    }

    /// Refuses a grant that would be refused in every workspace.
    pub fn check_anywhere(&self, grant: &Grant) -> Result<()> {
        self.check_spelling(grant)?;
        match &grant.0 {
            Permission::Files { path, .. } if path.is_absolute() || path.starts_with("~") => self
                .check_grantable(&resolve(&self.spell_out(path), true)?)
                .with_context(|| format!("{grant} cannot be granted")),
            _ => Ok(()),
        }
    }

    /// Refuses a path that is meant as a pattern, unless a file really has that name.
    pub(super) fn check_spelling(&self, grant: &Grant) -> Result<()> {
        match grant.path().zip(grant.flaw()) {
            Some((path, flaw)) if !self.spell_out(path).exists() => {
                bail!("{grant} cannot work, as {flaw}")
            }
            _ => Ok(()),
        }
    }

    pub fn spell_out(&self, path: &Path) -> PathBuf {
        self.meant_by(match (path.strip_prefix("~"), &self.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.workspace.join(path),
        })
    }

    /// In a worktree, a path in the project stands for the copy's file.
    pub fn meant_by(&self, absolute: PathBuf) -> PathBuf {
        match &self.worktree {
            Some(worktree) => worktree.meant_by(&absolute),
            None => absolute,
        }
    }

    /// As [`resolve`], with a worktree in its project's place, as commands see it. So a link that
    /// leads into the project, or out of it, means what it does there.
    pub fn resolve(&self, path: &Path, follow_last: bool) -> std::io::Result<PathBuf> {
        let Some(worktree) = &self.worktree else {
            return resolve(path, follow_last);
        };
        let read_link = |shown: &Path| {
            let target = worktree.in_copy(shown).read_link().ok()?;
            Some(worktree.in_project(&target))
        };
        let shown = resolve_from(
            "/".into(),
            &worktree.in_project(path),
            follow_last,
            &read_link,
        )?;
        Ok(worktree.in_copy(&shown))
    }

    /// The real path that a grant's path names.
    pub(super) fn locate(&self, path: &Path) -> Result<PathBuf> {
        let spelled = self.spell_out(path);
        let real = if path == Path::new(".") {
            Ok(self.workspace.clone())
        } else {
            spelled.canonicalize()
        };
        let real = real.with_context(|| format!("cannot open {}", spelled.display()))?;
        self.check_located(&spelled, real)
    }

    /// As [`locate`](Self::locate), for one that is yet to be made.
    pub(super) fn locate_missing(&self, path: &Path) -> Result<PathBuf> {
        let spelled = self.spell_out(path);
        let real = self.check_located(&spelled, resolve(&spelled, true)?)?;
        ensure!(!self.is_git(&real), "no plugin writes inside .git");
        Ok(real)
    }

    fn check_located(&self, spelled: &Path, real: PathBuf) -> Result<PathBuf> {
        let looks_inside =
            spelled.starts_with(self.project()) && spelled.iter().all(|part| part != "..");
        let is_kept_in = |folder: &Path| !spelled.starts_with(folder) || real.starts_with(folder);
        // Whoever wrote the project chose where its links lead.
        ensure!(
            !looks_inside || (is_kept_in(&self.workspace) && is_kept_in(self.project())),
            "a link leads it out of the workspace, to {}. Grant that path itself",
            real.display()
        );
        self.check_grantable(&real)?;
        Ok(real)
    }
}
