//! The most that a worker gives any call, and what is left of a call's own grants and limits under
//! that.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tidecell_core::error::UsageError;
use tidecell_core::grant::{Grant, Permission};
use tidecell_core::home::Home;
use tidecell_core::limit::Limits;
use tidecell_core::temp::{LazyTempFolder, TempFolder};
use tidecell_plugin::same_name;
use tidecell_policy::{BasePolicy, EnvSecrets, Policy, Scrubber, Secret};

use super::protocol::{Order, PluginOutline};

pub struct Allowance {
    /// With the name of the only plugin that gets it, if there is one.
    grants: Vec<(Option<String>, Grant)>,
    limits: Limits,
    base: Arc<BasePolicy>,
    tmp: Arc<LazyTempFolder>,
    /// It stays empty. A guest's relative paths start there, so that a denial names the same grant
    /// as on its client.
    _workspace: TempFolder,
}

impl Allowance {
    pub fn new(
        home: &Home,
        mut grants: Vec<(Option<String>, Grant)>,
        limits: Limits,
    ) -> Result<Self> {
        grants.retain(|(_, grant)| !grant.is_local());
        let workspace = TempFolder::new()?;
        let mut base = BasePolicy::new(workspace.path(), home)?;
        let secrets: Vec<_> = grants
            .iter()
            .filter_map(|(_, grant)| Secret::of(grant, &BTreeMap::new()))
            .collect();
        base.secrets = EnvSecrets::new(Scrubber::new(&secrets)?);
        let tmp = Arc::new(LazyTempFolder::default());
        let allowance = Self {
            grants,
            limits,
            base: Arc::new(base),
            tmp,
            _workspace: workspace,
        };
        // Trying every grant now reports a secret that is not set before any call needs it.
        let all = allowance.grants.iter().map(|(_, grant)| grant);
        allowance
            .policy_with("", all)
            .map_err(|error| UsageError::new(format!("{error:#}")))?;
        Ok(allowance)
    }

    pub fn workspace(&self) -> &Path {
        &self.base.workspace
    }

    pub fn scrubber(&self) -> Arc<Scrubber> {
        self.base.scrubber()
    }

    fn grants_of(&self, plugin: &str) -> impl Iterator<Item = &Grant> {
        let applies =
            move |name: &Option<String>| name.as_ref().is_none_or(|name| same_name(name, plugin));
        self.grants
            .iter()
            .filter(move |(name, _)| applies(name))
            .map(|(_, grant)| grant)
    }

    pub fn covers(&self, plugin: &str, grant: &Grant) -> bool {
        self.grants_of(plugin).any(|allowed| allowed.covers(grant))
    }

    /// Those of a plugin's grants that it would not get in full.
    pub fn withheld(&self, plugin: &PluginOutline) -> Vec<Grant> {
        let is_withheld = |grant: &&Grant| match grant.0 {
            Permission::Limit { limit, value } => {
                self.ceiling(&plugin.name).get(limit) < value as f64
            }
            _ => !self.covers(&plugin.name, grant),
        };
        plugin.grants.iter().filter(is_withheld).cloned().collect()
    }

    /// What both the worker and `wanted` allow.
    pub fn shared(&self, plugin: &str, wanted: &[Grant]) -> Vec<Grant> {
        let mut shared = Vec::new();
        for grant in wanted {
            for allowed in self.grants_of(plugin) {
                if let Some(common) = allowed.shared_with(grant)
                    && !shared.contains(&common)
                {
                    shared.push(common);
                }
            }
        }
        shared
    }

    pub fn policy(&self, order: &Order) -> Result<Policy> {
        let plugin = &order.call.plugin;
        let mut policy = Policy::new(
            plugin,
            self.base.clone(),
            Limits::default(),
            self.tmp.clone(),
        );
        policy.add_settings(&order.settings);
        for grant in &self.shared(plugin, &order.call.grants) {
            policy.allow(grant)?;
        }
        Ok(policy)
    }

    pub fn limits(&self, order: &Order) -> Limits {
        order
            .call
            .limits
            .capped_by(&self.ceiling(&order.call.plugin))
    }

    fn ceiling(&self, plugin: &str) -> Limits {
        let raises = self
            .grants_of(plugin)
            .filter(|grant| matches!(grant.0, Permission::Limit { .. }));
        self.policy_with(plugin, raises)
            .map_or(self.limits.clone(), |policy| {
                policy.limits_for(&Limits::default())
            })
    }

    fn policy_with<'a>(
        &self,
        plugin: &str,
        grants: impl Iterator<Item = &'a Grant>,
    ) -> Result<Policy> {
        let mut policy = Policy::new(
            plugin,
            self.base.clone(),
            self.limits.clone(),
            self.tmp.clone(),
        );
        for grant in grants {
            policy.allow(grant)?;
        }
        Ok(policy)
    }
}
