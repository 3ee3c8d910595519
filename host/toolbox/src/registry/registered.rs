//! A source together with its policy, and a tool together with its source.

use std::sync::{Arc, Mutex, Once, OnceLock};

use anyhow::Result;
use tidecell_core::event::{Effect, OfferedWith, Tool};
use tidecell_core::grant::Grant;
use tidecell_core::sync::lock;
use tidecell_plugin::Plugin;
use tidecell_policy::{Policy, Scope};

use crate::pipeline::arguments::ArgumentChecker;
use crate::sources::source::Source;

pub(crate) struct RegisteredSource {
    pub runner: Arc<dyn Source>,
    policy: Mutex<Arc<Policy>>,
    has_warned: Once,
}

impl RegisteredSource {
    pub fn new(runner: Arc<dyn Source>, policy: Arc<Policy>) -> Arc<Self> {
        Arc::new(Self {
            runner,
            policy: Mutex::new(policy),
            has_warned: Once::new(),
        })
    }

    pub fn policy(&self) -> Arc<Policy> {
        lock(&self.policy).clone()
    }

    pub fn plugin(&self) -> Option<&Plugin> {
        self.runner.plugin()
    }

    /// Adds a grant to its policy, also for the calls that are running.
    pub fn allow(&self, grant: &Grant) -> Result<()> {
        let mut policy = lock(&self.policy);
        *policy = policy.extended(grant)?;
        Ok(())
    }

    /// Reports the stored grants that could not be applied, the first time only.
    pub fn warn_once(&self, warn: impl Fn(&str)) {
        self.has_warned.call_once(|| {
            self.policy()
                .troubles
                .iter()
                .for_each(|trouble| warn(trouble))
        });
    }
}

pub(crate) struct RegisteredTool {
    /// It may lack its schema, which [`whole`](Self::whole) reads.
    pub tool: Tool,
    pub source: Arc<RegisteredSource>,
    /// One that could only fail is not offered. Calling it anyway says what it lacks.
    pub is_offered: bool,
    /// Whether a model must find it first.
    pub is_deferred: bool,
    pub checker: ArgumentChecker,
    with_schema: OnceLock<Option<Box<Tool>>>,
}

impl RegisteredTool {
    pub fn new(tool: Tool, source: Arc<RegisteredSource>, is_offered: bool) -> Self {
        Self {
            tool,
            source,
            is_offered,
            is_deferred: false,
            checker: ArgumentChecker::default(),
            with_schema: OnceLock::new(),
        }
    }

    pub fn name(&self) -> &str {
        &self.tool.name
    }

    pub fn whole(&self) -> &Tool {
        let with_schema = self.with_schema.get_or_init(|| {
            let input_schema = self.source.runner.omitted_schema(self.name())?;
            let mut tool = self.tool.clone();
            tool.input_schema = input_schema;
            Some(Box::new(tool))
        });
        with_schema.as_deref().unwrap_or(&self.tool)
    }

    pub fn is_third_party(&self) -> bool {
        self.source.runner.is_third_party()
    }

    /// Whether it is the tool of Tidecell's own that has this name.
    pub fn is_own(&self, name: &str) -> bool {
        self.name() == name && !self.is_third_party()
    }

    pub fn is_offered_with(&self, condition: OfferedWith) -> bool {
        self.tool.traits.offered_with == Some(condition)
    }

    /// The full name of the tool that it stands in for. A plugin can name only its own.
    pub fn replaces(&self) -> Option<String> {
        let name = self.tool.traits.replaces.as_ref()?;
        Some(match self.source.plugin() {
            Some(plugin) if self.is_third_party() => format!("{}_{name}", plugin.name()),
            _ => name.clone(),
        })
    }

    /// The effect by which its calls are ordered. Nothing waits for one that uses no files.
    pub fn ordering(&self, policy: &Policy) -> Effect {
        if self.tool.traits.files {
            self.source.runner.ordering(&self.tool, policy)
        } else {
            Effect::Acts
        }
    }

    pub fn scope(&self, policy: &Policy) -> Scope {
        Scope {
            effect: self.tool.effect,
            uses_files: self.tool.traits.files,
            is_awaited: self.ordering(policy) == Effect::Edits,
            limits: self.source.runner.limits(&self.tool, policy),
        }
    }
}
