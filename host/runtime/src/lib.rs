//! Joins the agent, its session, a provider and the toolbox into a run.
//!
//! What this crate exports is the public API of `tidecell`, and all that a front end can see.

#![warn(missing_docs)]

mod agent;
mod builder;
mod checkpoints;
mod driver;
mod environment;
mod family;
mod instructions;
mod plan;
mod project_notes;
mod session;
mod start;
mod subagent;
mod subagent_events;
mod subagent_worktree;

pub use agent::Agent;
pub use anyhow::{Error, Result};
pub use async_trait::async_trait;
pub use builder::AgentBuilder;
pub use session::{
    CallStats, ClearingStats, Rewound, Session, SessionSummary, Sessions, Stats, SubagentStats,
    TokenShare, TurnStats,
};
pub use tidecell_checkpoint::worktree::{MergeConflict, Merged, NewWorktree, Worktree, Worktrees};
pub use tidecell_checkpoint::{NeedsForce, Restored};
pub use tidecell_core::VERSION;
pub use tidecell_core::access_log::LoggedAccess;
pub use tidecell_core::error::UsageError;
pub use tidecell_core::event::{
    Access, AccessKind, Ancestry, Answer, Block, Call, ChangeKind, Content, Denial, Effect, Effort,
    Event, EventKind, Events, FileChange, Hunk, Input, InputKind, Message, Mistake, Mode, Model,
    OfferedWith, Outcome, Part, Prices, ProviderError, Question, QuestionKind, Request, Response,
    Show, Status, StopReason, Time, Tool, Traits, Usage, text,
};
pub use tidecell_core::grant::{Grant, GrantError};
pub use tidecell_core::home::Home;
pub use tidecell_core::limit::{Limit, Limits};
pub use tidecell_core::private_homes::{PrivateHome, PrivateHomes};
pub use tidecell_core::programs::{trusted_path, trusted_program};
#[cfg(feature = "authoring")]
pub use tidecell_plugin::Language;
#[cfg(feature = "oci")]
pub use tidecell_plugin::SigningKey;
pub use tidecell_plugin::{
    FetchOptions, IndexEntry, McpServer, NamedPrompt, PinnedPlugin, Plugin, Plugins, Project,
    TrustRequest,
};
#[cfg(feature = "mcp")]
pub use tidecell_plugin::{ListedServer, NeedsSignIn, SignInOptions};
pub use tidecell_provider::{ChatGpt, Credentials, Provider, SignIn, TextStream, Vendor};
pub use tidecell_sandbox::capability::process::{CommandLimit, Confinement};
pub use tidecell_sandbox::init;
pub use tidecell_toolbox::{
    CallContext, CallOptions, Calls, Config, GivenGrant, GrantScope, OutputSchema, ResolvedCall,
    ToolSource, Toolbox, ToolboxBuilder,
};
#[cfg(feature = "workers")]
pub use tidecell_workers::{Worker, WorkerBuilder, Workers};

#[cfg(test)]
#[path = "../../../tests/fuzz/harness.rs"]
mod fuzz;
