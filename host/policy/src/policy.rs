//! What one plugin may reach: its grants, as paths, rules and values on this machine.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use tidecell_core::grant::{Grant, NetRule, Permission, TcpServer};
use tidecell_core::limit::Limits;
use tidecell_core::programs;
use tidecell_core::temp::LazyTempFolder;

use super::base::BasePolicy;
use super::paths::{GrantedPath, resolve};
use super::secrets::Secret;

#[derive(Clone)]
pub struct Policy {
    pub plugin: String,
    /// `--allow` names no plugin for a built-in one.
    pub is_builtin: bool,
    pub base: Arc<BasePolicy>,
    /// What the rest was made from.
    pub grants: Vec<Grant>,
    pub variables: Vec<(String, String)>,
    pub paths: Vec<GrantedPath>,
    /// Where it may make a change that cannot be undone.
    pub irreversible: Vec<PathBuf>,
    /// Where it may change the files that the user's programs run unasked.
    pub autorun: Vec<PathBuf>,
    pub net: Vec<NetRule>,
    pub tcp: Vec<TcpServer>,
    pub secrets: Vec<Secret>,
    /// The values that Tidecell stores for its `secret:` grants, by name.
    pub kept_secrets: BTreeMap<String, String>,
    /// What its commands see of Tidecell's own state, such as its package, with whether each is
    /// writable.
    pub own_paths: Vec<(PathBuf, bool)>,
    /// Those that it sees only for their code. The `.env` files in them are hidden.
    pub code_folders: Vec<PathBuf>,
    /// Whether it is only being installed, so that its commands' home need not last.
    pub is_on_trial: bool,
    /// The program, if it is an MCP server.
    pub server: Option<PathBuf>,
    /// Its private, lasting folder.
    pub data: Option<PathBuf>,
    /// Whether its manifest says that it relies on that.
    pub keeps_state: bool,
    /// Why some of its stored grants do not apply here.
    pub troubles: Vec<String>,
    pub process: bool,
    pub unconfined: bool,
    /// The defaults that a grant has raised.
    raised_limits: Limits,
    /// What the user set, which wins over all else.
    pub user_limits: Limits,
    /// Whether the config file can set those.
    pub is_configurable: bool,
    /// Its commands' `/tmp`. The built-in plugins share one.
    pub tmp: Arc<LazyTempFolder>,
    /// What has replaced this, so that a running call gets what the user has just allowed.
    successor: Arc<OnceLock<Arc<Policy>>>,
}

impl Policy {
    /// A policy that allows nothing.
    pub fn new(
        plugin: &str,
        base: Arc<BasePolicy>,
        user_limits: Limits,
        tmp: Arc<LazyTempFolder>,
    ) -> Self {
        Self {
            plugin: plugin.into(),
            is_builtin: false,
            base,
            grants: Vec::new(),
            variables: Vec::new(),
            paths: Vec::new(),
            irreversible: Vec::new(),
            autorun: Vec::new(),
            net: Vec::new(),
            tcp: Vec::new(),
            secrets: Vec::new(),
            kept_secrets: BTreeMap::new(),
            own_paths: Vec::new(),
            code_folders: Vec::new(),
            is_on_trial: false,
            server: None,
            data: None,
            keeps_state: false,
            troubles: Vec::new(),
            process: false,
            unconfined: false,
            raised_limits: Limits::default(),
            user_limits,
            is_configurable: true,
            tmp,
            successor: Arc::default(),
        }
    }

    /// The policy that replaces this one, with one more grant.
    pub fn extended(&self, grant: &Grant) -> Result<Arc<Self>> {
        let mut next = self.frozen();
        next.allow(grant)?;
        let next = Arc::new(next);
        let _ = self.successor.set(next.clone());
        Ok(next)
    }

    /// A copy that no later grant reaches.
    pub fn frozen(&self) -> Self {
        Self {
            successor: Arc::default(),
            ..self.clone()
        }
    }

    pub fn keeps_home(&self) -> bool {
        !self.base.read_only && !self.is_on_trial
    }

    pub fn latest(self: &Arc<Self>) -> &Arc<Self> {
        let mut policy = self;
        while let Some(next) = policy.successor.get() {
            policy = next;
        }
        policy
    }

    /// What the built-in tools have without a grant: their `/tmp`, and sight of programs' outputs
    /// and the whole repository.
    pub fn add_builtin_paths(&mut self) {
        let tmp = GrantedPath {
            path: self.tmp.path().into(),
            writable: true,
            is_folder: true,
            is_private: true,
        };
        let outputs = GrantedPath {
            path: self.base.outputs.clone(),
            writable: false,
            ..tmp.clone()
        };
        self.own_paths.push((outputs.path.clone(), false));
        self.paths.extend([tmp, outputs]);
        if let Some(root) = &self.base.repository {
            self.paths.push(GrantedPath::new(root.clone(), false));
        }
    }

    /// The granted paths that exist for the user too.
    pub fn host_paths(&self) -> impl Iterator<Item = &GrantedPath> {
        self.paths.iter().filter(|granted| !granted.is_private)
    }

    /// The granted paths as the user named them, perhaps through links.
    pub fn spelled_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.base.spelled_workspace.clone()];
        for grant in &self.grants {
            if let Permission::Files { path, .. } = &grant.0 {
                paths.push(self.base.spell_out(path));
            }
        }
        paths
    }

    /// Whether a tool of this or another plugin is likely to have written there.
    pub fn is_untrusted(&self, real: &Path) -> bool {
        real.starts_with(&self.base.workspace)
            || self.base.is_in_original(real)
            || self
                .paths
                .iter()
                .any(|granted| granted.writable && real.starts_with(&granted.path))
    }

    pub fn has(&self, wanted: &Grant) -> bool {
        self.grants.iter().any(|grant| grant.covers(wanted))
    }

    pub fn allow(&mut self, grant: &Grant) -> Result<()> {
        self.base.check_spelling(grant)?;
        match &grant.0 {
            Permission::Files { .. } if self.unconfined => {}
            Permission::Files { path, writable } => {
                let granted = self.locate(path, *writable);
                self.add_path(granted.with_context(|| format!("{grant} cannot be granted"))?);
            }
            Permission::Irreversible(path) => {
                let real = resolve(&self.base.spell_out(path), true)?;
                self.irreversible.push(real);
            }
            Permission::Autorun(path) => {
                let real = resolve(&self.base.spell_out(path), false)?;
                self.autorun.push(real);
            }
            Permission::Net(rule) => self.net.push(rule.clone()),
            Permission::Tcp(server) => self.tcp.push(server.clone()),
            Permission::Listen(_) | Permission::Wasm(_) => {}
            Permission::Env(name) => {
                if let Ok(value) = std::env::var(name) {
                    // A value that is some plugin's secret stays one.
                    let value = self.base.secrets.granted().scrub(&value).into_owned();
                    self.variables.push((name.clone(), value));
                }
            }
            Permission::Secret { name, .. } => {
                let secret = Secret::of(grant, &self.kept_secrets);
                let secret = secret
                    .with_context(|| format!("{grant} cannot be granted: set {name} first"))?;
                self.variables.push((name.clone(), secret.stand_in.clone()));
                self.secrets.push(secret);
            }
            Permission::Process => self.process = true,
            &Permission::Limit { limit, value } => {
                let highest = self.raised_limits.get(limit).max(value as f64);
                self.raised_limits = self.raised_limits.clone().with(limit, highest);
            }
        }
        self.grants.push(grant.clone());
        Ok(())
    }

    /// A path to write need not exist yet. One with an extension is then taken for a file, unless it
    /// ends in a slash.
    fn locate(&self, path: &Path, writable: bool) -> Result<GrantedPath> {
        let base = &self.base;
        let granted = if writable && base.spell_out(path).symlink_metadata().is_err() {
            let has_slash = path.as_os_str().as_encoded_bytes().ends_with(b"/");
            // Any command would make a folder of `~/.zshrc`. A plugin knows what it has asked for.
            let is_dotfile = self.is_builtin
                && path
                    .file_name()
                    .is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            GrantedPath {
                is_folder: has_slash || (path.extension().is_none() && !is_dotfile),
                ..GrantedPath::new(base.locate_missing(path)?, true)
            }
        } else {
            GrantedPath::new(base.locate(path)?, writable)
        };
        if writable {
            base.check_writable(&granted.path)?;
        }
        Ok(granted)
    }

    fn add_path(&mut self, granted: GrantedPath) {
        if granted.writable {
            programs::distrust(&granted.path);
        }
        self.paths.push(granted);
    }

    /// Gives it the whole machine.
    pub fn unconfine(&mut self) {
        self.unconfined = true;
        self.paths = vec![GrantedPath::new("/".into(), true)];
    }

    /// The limits of a tool that asks for `wanted`. It gets no more than a default, or than a grant
    /// has raised that to.
    pub fn limits_for(&self, wanted: &Limits) -> Limits {
        let mut limits = self.raised_limits.clone();
        for (limit, value) in wanted.iter() {
            limits = limits.with(limit, value.min(self.raised_limits.get(limit)));
        }
        limits.overridden_by(&self.user_limits)
    }

    pub fn may_read(&self) -> bool {
        self.is_builtin || self.keeps_state || self.host_paths().next().is_some()
    }

    pub fn may_write(&self) -> bool {
        !self.base.read_only
            && (self.keeps_state || self.host_paths().any(|granted| granted.writable))
    }

    pub fn runs_confined_commands(&self) -> bool {
        self.process && !self.unconfined
    }
}
