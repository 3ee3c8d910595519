//! Turns a plugin's grants into open folders, rules and values on this machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::files::{Place, resolve};
use super::process::LazyEnclosure;
use super::{Limits, Scrubber, Secret};
use crate::Home;
use crate::event::Effect;
use crate::grant::{Grant, NetRule, Origin, Permission, Reach};

/// What is the same for every plugin of a run.
pub(crate) struct Ground {
    /// Absolute, and free of symbolic links, like the other paths here.
    pub workspace: PathBuf,
    pub user_home: Option<PathBuf>,
    pub(super) state: Vec<PathBuf>,
    #[cfg(target_os = "linux")]
    pub(super) cache: PathBuf,
    /// Where the workspace's `.git` and its hooks really are, in case either is a link.
    git: Vec<PathBuf>,
    pub read_only: bool,
    pub scrubber: Scrubber,
    /// Variables that even an unconfined command must not see.
    pub hidden_variables: Vec<String>,
}

impl Ground {
    pub fn new(workspace: &Path, home: &Home) -> Result<Self> {
        let real = workspace.canonicalize().ok().filter(|path| path.is_dir());
        let real_path = |path: &Path| resolve(&std::path::absolute(path)?, true);
        Ok(Self {
            workspace: real
                .with_context(|| format!("{} is not a folder. Give -C the folder to work in", workspace.display()))?,
            user_home: std::env::home_dir().and_then(|path| real_path(&path).ok()),
            state: home.folders().into_iter().map(real_path).collect::<Result<_, _>>()?,
            git: [".git", ".git/hooks"].iter().filter_map(|path| real_path(&workspace.join(path)).ok()).collect(),
            #[cfg(target_os = "linux")]
            cache: home.cache().into(),
            read_only: false,
            scrubber: Scrubber::default(),
            hidden_variables: Vec::new(),
        })
    }

    pub(super) fn is_git(&self, real: &Path) -> bool {
        real.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            || self.git.iter().any(|folder| real.starts_with(folder))
    }

    /// Refuses a real path that no grant may name.
    pub(super) fn check_grantable(&self, path: &Path) -> Result<()> {
        ensure!(path.parent().is_some(), "it is the whole file system");
        ensure!(!self.user_home.as_ref().is_some_and(|home| home.starts_with(path)), "it holds your whole home folder");
        if let Some(state) = self.state.iter().find(|state| state.starts_with(path) || path.starts_with(state)) {
            bail!("it reaches Tidecell's own state, in {}", state.display());
        }
        let is_kernel =
            ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root)) && !path.starts_with("/dev/shm");
        ensure!(!is_kernel, "it shows other processes or devices");
        Ok(())
    }

    /// Refuses a grant that would be refused in every workspace.
    pub fn check_anywhere(&self, grant: &Grant) -> Result<()> {
        match &grant.0 {
            Permission::Files { path, .. } if path.is_absolute() || path.starts_with("~") => self
                .check_grantable(&resolve(&self.spell_out(path), true)?)
                .with_context(|| format!("{grant} cannot be granted")),
            _ => Ok(()),
        }
    }

    fn spell_out(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), &self.user_home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.workspace.join(path),
        }
    }

    /// The real path that a grant's path names.
    fn locate(&self, path: &Path) -> Result<PathBuf> {
        let spelled = self.spell_out(path);
        let real = spelled.canonicalize().with_context(|| format!("cannot open {}", spelled.display()))?;
        let looks_inside = spelled.starts_with(&self.workspace) && spelled.iter().all(|part| part != "..");
        // Whoever wrote the workspace chose where its links lead.
        ensure!(
            !looks_inside || real.starts_with(&self.workspace),
            "a link leads it out of the workspace, to {}",
            real.display()
        );
        self.check_grantable(&real)?;
        Ok(real)
    }
}

/// What one plugin may reach.
#[derive(Clone)]
pub(crate) struct Access {
    pub plugin: String,
    /// `--allow` names no plugin for a built-in one.
    pub is_builtin: bool,
    pub ground: Arc<Ground>,
    pub limits: Limits,
    pub variables: Vec<(String, String)>,
    pub(super) places: Vec<Place>,
    pub(super) net: Vec<NetRule>,
    pub(super) secrets: Vec<Secret>,
    pub(super) process: bool,
    pub(super) unconfined: bool,
    pub(super) enclosure: Arc<LazyEnclosure>,
}

impl Access {
    /// Nothing at all.
    pub fn new(plugin: &str, ground: Arc<Ground>, limits: Limits) -> Self {
        Self {
            plugin: plugin.into(),
            is_builtin: false,
            ground,
            limits,
            variables: Vec::new(),
            places: Vec::new(),
            net: Vec::new(),
            secrets: Vec::new(),
            process: false,
            unconfined: false,
            enclosure: Arc::default(),
        }
    }

    pub fn allow(&mut self, grant: &Grant) -> Result<()> {
        match &grant.0 {
            Permission::Files { .. } if self.unconfined => {}
            Permission::Files { path, writable } => {
                let place = self.ground.locate(path).and_then(|real| Ok(Place::open(real, *writable)?));
                self.places.push(place.with_context(|| format!("{grant} cannot be granted"))?);
            }
            Permission::Net(rule) => self.net.push(rule.clone()),
            Permission::Env(name) => {
                // A value that is some plugin's secret stays one.
                let value = std::env::var(name).map(|value| self.ground.scrubber.scrub(&value).into_owned());
                self.variables.extend(value.map(|value| (name.clone(), value)));
            }
            Permission::Secret { name, .. } => {
                let secret =
                    Secret::of(grant).with_context(|| format!("{grant} cannot be granted: set {name} first"))?;
                self.variables.push((name.clone(), secret.stand_in.clone()));
                self.secrets.push(secret);
            }
            Permission::Process => self.process = true,
        }
        Ok(())
    }

    /// The whole machine.
    pub fn unconfine(&mut self) -> Result<()> {
        self.unconfined = true;
        self.places = vec![Place::open("/".into(), true)?];
        Ok(())
    }

    /// Commands then share their network and private folders with those that `older` started.
    pub fn take_over_from(&mut self, older: &Self) {
        self.enclosure = older.enclosure.clone();
    }

    /// An `edits` call holds others up, so it counts as one only if it can write.
    pub fn ordering(&self, effect: Effect) -> Effect {
        if effect == Effect::Edits && !self.may_write() { Effect::Acts } else { effect }
    }

    fn may_write(&self) -> bool {
        !self.ground.read_only && self.places.iter().any(|place| place.writable)
    }

    pub(super) fn reach(&self, origin: &Origin) -> Option<Reach> {
        if self.unconfined { Some(Reach::Any) } else { self.net.iter().filter_map(|rule| rule.reach(origin)).max() }
    }
}
