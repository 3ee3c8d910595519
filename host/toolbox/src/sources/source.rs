//! What a source of tools must do, and what it answers about itself.

use anyhow::Result;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecell_core::event::{Effect, Outcome, Tool};
use tidecell_core::grant::Grant;
use tidecell_core::limit::Limits;
use tidecell_plugin::Plugin;
use tidecell_policy::Policy;
use tidecell_sandbox::capability::process::LazyConfiner;

use crate::pipeline::context::CallContext;

/// Lists tools, and runs their calls. Add one with
/// [`ToolboxBuilder::source`](crate::ToolboxBuilder::source).
///
/// The pipeline checks the arguments, orders the call, keeps its deadline, and scrubs and cuts its
/// result. A source is host code: no sandbox surrounds it, so keeping to a tool's effect is its own
/// duty. The crate's front page has an example.
#[async_trait]
pub trait ToolSource: Send + Sync + 'static {
    /// Its tools, under the names that they are called by. It is asked when the toolbox is built.
    fn tools(&self) -> Vec<Tool>;

    /// Runs one call. The future is dropped if the call is cancelled or out of time, and it must
    /// not block its thread. If the outcome has no content, what the call streamed is its result.
    async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome>;

    /// Whether calls wait for room inside [`run`](Self::run), which then says when that is over
    /// with [`CallContext::start`]. The wait does not count towards a call's time.
    fn queues(&self) -> bool {
        false
    }
}

/// What the toolbox and the pipeline ask a source besides its tools. The defaults suit Tidecell's
/// own host code.
///
/// `registry/assemble.rs` makes the sources that are host code, and `registry/plugin_sources.rs`
/// those of plugins. An embedder's [`ToolSource`] is wrapped in one that claims nothing.
#[async_trait]
pub(crate) trait Source: ToolSource {
    /// The plugin whose tools these are.
    fn plugin(&self) -> Option<&Plugin> {
        None
    }

    /// Whether its tools are not Tidecell's own.
    fn is_third_party(&self) -> bool {
        self.plugin().is_some_and(|plugin| !plugin.is_builtin())
    }

    /// Whether a tool that claims only to read is kept to that. Only such a call runs again after a
    /// crash.
    fn enforces_effects(&self) -> bool {
        false
    }

    /// Whether a call starts a subagent. The deepest subagents are not given such a tool.
    fn starts_subagents(&self) -> bool {
        false
    }

    /// What a model should know about all of its tools.
    fn instructions(&self) -> Option<String> {
        None
    }

    /// Its tools, without any schema that is slow to read.
    fn outlines(&self) -> Vec<Tool> {
        self.tools()
    }

    /// The schema that a tool's outline leaves out.
    fn omitted_schema(&self, _tool: &str) -> Option<Value> {
        None
    }

    /// Whether its tools can work at all. If not, a model is not offered them.
    fn is_usable(&self, _policy: &Policy) -> bool {
        true
    }

    /// Refuses a call before hooks see it and the user is asked about it.
    fn check(&self, _tool: &Tool, _policy: &Policy) -> Result<()> {
        Ok(())
    }

    /// The effect by which a tool's calls are ordered.
    fn ordering(&self, tool: &Tool, _policy: &Policy) -> Effect {
        tool.effect
    }

    /// The limits on a tool's calls.
    fn limits(&self, tool: &Tool, policy: &Policy) -> Limits {
        tool.traits
            .limits
            .clone()
            .overridden_by(&policy.user_limits)
    }

    /// Whether its calls go to another machine, which may withhold a grant that the user has given.
    fn runs_on_workers(&self, _policy: &Policy) -> bool {
        false
    }

    /// What confines its commands, if its calls can run any.
    fn confiner(&self) -> Option<&LazyConfiner> {
        None
    }

    /// Does ahead of time what its first call would have to wait for. That call reports any
    /// failure.
    async fn warm(&self) {}

    /// As [`warm`](Self::warm), for a call that may never come, so that no other work is slowed.
    async fn warm_in_spare_time(&self) {}
}

/// All that running a call takes, as plain data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResolvedCall {
    /// Names the call in events.
    pub id: String,
    /// The tool's name, as its source spells it.
    pub tool: String,
    /// An object that matches the tool's schema.
    pub arguments: Value,
    /// The name of the plugin, or of the source.
    pub plugin: String,
    /// The digest of the plugin's file, in hex.
    pub sha256: Option<String>,
    /// What the user has granted to that name.
    pub grants: Vec<Grant>,
    /// The limits in force.
    pub limits: Limits,
    /// Whether the user forbids changing any file.
    pub read_only: bool,
}
