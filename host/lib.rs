//! An async-first agent harness, and a sandboxed host for WebAssembly tool plugins.
//!
//! A [`Toolbox`] runs tools, each call in a fresh sandboxed instance. An [`Agent`] lets a model use
//! one, and keeps working while calls run. Both report what happens as [`Event`]s.
//! Call [`init`] first in `main`.
//!
//! Most types here gain fields and variants over time. Make them with their constructors, and match
//! them with `..` and a `_` arm.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli`, the default | the `tidecell` command, and all of the following |
//! | `authoring` | making plugin projects, and building them |
//! | `mcp` | MCP servers as plugins |
//! | `oci` | `oci://` sources, and signing and pushing plugins |
//! | `workers` | running calls on other machines, through NATS |
//!
//! # The tool host alone
//!
//! ```
//! use serde_json::json;
//! use tidecell::{Config, Home, Plugins, Status, Toolbox};
//!
//! #[tokio::main]
//! async fn main() -> tidecell::Result<()> {
//! #   let (state, workspace) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! #   let (state, workspace, source) = (state.path(), workspace.path(), "tests/guests/dist/probe.wasm");
//!     let home = Home::at(state);
//!     let config = Config::default();
//!     let mut plugin = Plugins::new(&home, &config).fetch(source, None, |_, _| {}).await?;
//!     plugin.grant("read:.".parse()?);
//!     let builder = Toolbox::builder(&home, &config, workspace).builtins(false).installed(false);
//!     let toolbox = builder.plugin(plugin).build()?;
//!
//!     let outcome = toolbox.call("probe_echo", json!({ "text": "hello" })).await;
//!     assert_eq!(outcome.text(), "hello");
//!
//!     let outcome = toolbox.call("probe_fs", json!({ "steps": [["write", "a.txt", "hello"]] })).await;
//!     assert_eq!(outcome.status, Status::Denied);
//!     assert_eq!(outcome.denials[0].grant.as_deref(), Some("write:."));
//!     Ok(())
//! }
//! ```
//!
//! # Your own tool source
//!
//! ```
//! use serde_json::json;
//! use tidecell::*;
//!
//! struct Lines;
//!
//! #[tidecell::async_trait]
//! impl ToolSource for Lines {
//!     fn tools(&self) -> Vec<Tool> {
//!         let schema = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
//!         vec![Tool::new("count_lines", "Count a file's lines.", schema, Effect::Reads)]
//!     }
//!
//!     async fn run(&self, call: &ResolvedCall, context: &CallContext) -> Result<Outcome> {
//!         let read = context.call("read", json!({ "path": call.arguments["path"] })).await;
//!         if read.status != Status::Ok {
//!             return Ok(read);
//!         }
//!         Ok(Outcome::json(read.text().lines().count().into()))
//!     }
//! }
//! ```
//!
//! # An agent with your own provider
//!
//! ```standalone_crate
//! use std::sync::Arc;
//! use tidecell::*;
//!
//! /// Reads a file, and then repeats it.
//! struct Parrot;
//!
//! #[tidecell::async_trait]
//! impl Provider for Parrot {
//!     fn model(&self) -> Model {
//!         Model::new("example/parrot")
//!     }
//!
//!     async fn respond(&self, request: &Request, _: &TextStream) -> Result<Response, ProviderError> {
//!         let part = match request.messages().next_back() {
//!             Some(Message::User(blocks)) if let [Block::Result { content, .. }] = &blocks[..] => {
//!                 Part::text(Content::join(content))
//!             }
//!             _ => Part::Call(Call::new("first", "read", r#"{"path": "note.txt"}"#)),
//!         };
//!         Ok(Response::new(vec![part]))
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     tidecell::init();
//! #   let (state, workspace) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! #   let (state, workspace) = (state.path(), workspace.path());
//!     std::fs::write(workspace.join("note.txt"), "High tide at noon.")?;
//!     let toolbox = Toolbox::builder(&Home::at(state), &Config::default(), workspace).build()?;
//!     let (agent, mut events) = Agent::builder(&toolbox, Arc::new(Parrot)).prompt("What does it say?").start()?;
//!     agent.close();
//!
//!     let mut said = None;
//!     while let Some(event) = events.next().await {
//!         if let EventKind::SessionFinished { answer, .. } = event.kind {
//!             said = answer;
//!         }
//!     }
//!     assert_eq!(said.as_deref(), Some("High tide at noon."));
//!     Ok(())
//! }
//! ```

pub use tidecell_runtime::*;
