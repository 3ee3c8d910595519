//! The command line's grammar and help.

mod plugin;
mod session;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use serde::{Deserialize, Serialize};
use tidecell_runtime::{Effort, Grant, GrantError};

pub use self::plugin::{AddArgs, ConsentArgs, PluginCommand, SignInArgs};
pub use self::session::{AttachArgs, SessionArgs, SessionCommand};

const EXAMPLES: &str = r#"Examples:
  tidecell run --model script/tour              a tour that needs no key
  tidecell                                      the terminal UI
  tidecell "explain this project"               the same, with a first message
  tidecell run "fix the failing test"           one task, headless
  tidecell call search '{"pattern": "TODO"}'    one call, with no model
  tidecell plugin new hello --lang python       start a plugin"#;
const RUN_EXAMPLES: &str = r#"Examples:
  tidecell run --model anthropic/claude-sonnet-5-6 "fix the failing test"
  tidecell run --allow net:@packages "install the dependencies"
  git diff | tidecell run --read-only "review this"
  tidecell run --worktree --detach "upgrade the parser"
  tidecell run --continue "now add a test""#;
const CALL_EXAMPLES: &str = r#"Examples:
  tidecell call read '{"path": "README.md", "limit": 5}'
  echo '{"id": "a", "tool": "shell", "arguments": {"command": "ls"}}' | tidecell call --batch - --json"#;

/// An async-first coding agent, and a sandboxed host for WebAssembly tool plugins.
///
/// With no command, it opens the terminal UI.
#[derive(Parser)]
#[command(name = "tidecell", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// The first message
    pub prompt: Option<String>,
    /// Taken only to say what is wrong with them.
    #[arg(hide = true)]
    more_words: Vec<String>,
    #[command(flatten)]
    pub agent: AgentArgs,
    #[command(flatten)]
    pub session: SessionArgs,
    #[command(flatten)]
    pub global: GlobalArgs,
}

impl Cli {
    /// Every command has its own copy of the flags that repeat. Were they global, clap would drop
    /// those before a command for those after it.
    pub fn grammar() -> clap::Command {
        fn share(command: clap::Command, lists: &[Arg]) -> clap::Command {
            command.mut_subcommands(|inner| share(inner.args(lists), lists))
        }
        let root = Self::command();
        let lists = root
            .get_arguments()
            .filter(|arg| matches!(arg.get_action(), ArgAction::Append) && !arg.is_positional());
        let lists: Vec<_> = lists.cloned().collect();
        share(root, &lists)
    }

    /// A mistyped command must not reach a model as a prompt.
    fn mistake(&self) -> Option<clap::Error> {
        let word = self.prompt.as_ref()?;
        let mut grammar = Self::command();
        let likeness = |name: &&str| strsim::jaro(name, &word.to_lowercase());
        let names = grammar.get_subcommands().map(clap::Command::get_name);
        let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
        let is_word = word.chars().all(|c| c.is_ascii_alphabetic());
        let message = if is_word && likeness(&nearest) > 0.8 {
            format!(
                "there is no command `{word}`. Did you mean `{nearest}`? As a prompt, write it \
                 with a full stop"
            )
        } else if ["resume", "continue", "version"].contains(&&**word) {
            format!("there is no command `{word}`. Did you mean `--{word}`?")
        } else if !self.more_words.is_empty() {
            format!("there is no command `{word}`. Put a prompt in quotes")
        } else if self.command.is_some() {
            "a prompt goes after `run`, in quotes".to_owned()
        } else {
            return None;
        };
        Some(grammar.error(ErrorKind::InvalidSubcommand, message))
    }

    /// Exits on wrong usage.
    pub fn from_env() -> Self {
        let root = Self::grammar().get_matches();
        let mut cli = Self::from_arg_matches(&root).unwrap_or_else(|error| error.exit());
        if let Some(error) = cli.mistake() {
            error.exit();
        }
        for (_, inner) in std::iter::successors(root.subcommand(), |(_, outer)| outer.subcommand())
        {
            cli.global
                .allow
                .extend(inner.get_many("allow").into_iter().flatten().cloned());
            cli.global
                .hide
                .extend(inner.get_many("hide").into_iter().flatten().cloned());
            cli.global.disable_tool.extend(
                inner
                    .get_many("disable_tool")
                    .into_iter()
                    .flatten()
                    .cloned(),
            );
        }
        cli
    }
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Workspace and sandbox")]
#[serde(default)]
pub struct GlobalArgs {
    /// Work in this folder
    #[arg(
        short = 'C',
        value_name = "DIR",
        global = true,
        default_value = ".",
        hide_default_value = true
    )]
    #[serde(with = "tidecell_core::raw_path")]
    pub workspace: PathBuf,
    /// Print JSON, for programs
    #[arg(long, global = true)]
    pub json: bool,
    /// Trace runs, requests and calls: on standard error, or under the terminal UI in a file
    #[arg(long, short, global = true)]
    pub verbose: bool,
    /// Add a grant: read:PATH, write:PATH, net:HOST, net:@packages, net:tcp://HOST:PORT,
    /// listen:PORT, irreversible:PATH, autorun:PATH, env:NAME, secret:NAME@HOST, limit:NAME=NUMBER, wasm:FEATURE or process
    #[arg(long, value_name = "[PLUGIN=]GRANT")]
    pub allow: Vec<Allow>,
    /// Make the matching files unreadable to every tool and command
    #[arg(long, value_name = "GLOB")]
    pub hide: Vec<String>,
    /// Let no tool change any file
    #[arg(long, global = true)]
    pub read_only: bool,
    /// Give the built-in tools the whole machine; for disposable containers
    #[arg(long, global = true)]
    pub unconfined: bool,
    /// With --unconfined: let background commands and daemons outlive the run
    #[arg(long, global = true)]
    pub leave_running: bool,
    /// Limit each call, not counting its time in the queue
    #[arg(long, value_name = "SECONDS", global = true, value_parser = positive)]
    pub timeout: Option<f64>,
    /// Leave a tool out
    #[arg(long, value_name = "TOOL")]
    pub disable_tool: Vec<String>,
    /// Send the calls of plugins that need no local folder to the workers of this NATS server
    #[arg(long, value_name = "URL", global = true)]
    pub workers: Option<String>,
}

impl GlobalArgs {
    /// Takes in the options of a later command, but for its folder.
    pub fn add(&mut self, later: &Self) {
        fn extend<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
            list.retain(|item| !more.contains(item));
            list.extend_from_slice(more);
        }
        extend(&mut self.allow, &later.allow);
        extend(&mut self.hide, &later.hide);
        extend(&mut self.disable_tool, &later.disable_tool);
        self.json = later.json;
        self.verbose = later.verbose;
        self.read_only |= later.read_only;
        self.unconfined |= later.unconfined;
        self.leave_running |= later.leave_running;
        self.timeout = later.timeout.or(self.timeout);
        self.workers = later.workers.clone().or(self.workers.take());
    }
}

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentArgs {
    /// A model of anthropic, openai, openrouter, ollama or another provider; or script/FILE
    #[arg(long, short, value_name = "PROVIDER/NAME")]
    pub model: Option<String>,
    /// The server's URL with its version, as in http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    pub base_url: Option<String>,
    /// How hard the model thinks: low, medium, high, xhigh or max
    #[arg(long)]
    pub effort: Option<Effort>,
    /// Go on with a stored session. With no ID, the terminal UI lists them
    #[arg(long, value_name = "ID", num_args = 0..=1, default_missing_value = "")]
    pub resume: Option<String>,
    /// Go on with this workspace's latest session
    #[arg(long = "continue", short = 'c', conflicts_with = "resume")]
    pub continue_latest: bool,
    /// Stop after this many responses
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_turns: Option<u32>,
    /// Stop once this much is spent
    #[arg(long, value_name = "USD", value_parser = positive)]
    pub max_cost: Option<f64>,
    /// Wait for all calls of a turn, as other harnesses do
    #[arg(long)]
    pub blocking: bool,
    /// Never clear old results from the conversation
    #[arg(long)]
    pub keep_results: bool,
    /// Add to the system prompt
    #[arg(long, value_name = "TEXT")]
    pub append_system_prompt: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a task: the answer goes to stdout, and progress to stderr
    #[command(after_help = RUN_EXAMPLES)]
    Run(RunArgs),
    /// Join a session that is running, or open one that has ended
    Attach(AttachArgs),
    /// Call a tool, with no model
    #[command(after_help = CALL_EXAMPLES)]
    Call(CallArgs),
    /// List the tools
    Tools,
    /// Review and agree to what this project's .tidecell/config.toml asks for
    Trust {
        /// Agree without being asked
        #[arg(long, short)]
        yes: bool,
        /// Take your consent back
        #[arg(long, conflicts_with = "yes")]
        revoke: bool,
    },
    /// Install, manage and write plugins
    #[command(subcommand)]
    Plugin(PluginCommand),
    /// List and steer sessions, and merge or undo their work
    #[command(subcommand)]
    Session(SessionCommand),
    /// Show and remove the private homes of confined commands
    #[command(subcommand)]
    Home(HomeCommand),
    /// Work in an editor, by the Agent Client Protocol on stdio
    Acp {
        #[command(flatten)]
        agent: AgentArgs,
        /// Run `tidecell login` instead, as an editor does to connect a model
        #[arg(long)]
        login: bool,
    },
    /// Serve the Python and TypeScript libraries, with lines of JSON on stdio
    Rpc,
    /// Serve the installed plugins over MCP
    Mcp(McpArgs),
    /// Run plugins' calls for other machines. --allow and --timeout give the most that any call
    /// gets
    Worker(WorkerArgs),
    /// Store a provider's key, or sign in with ChatGPT or to an MCP server
    Login {
        /// As in anthropic, openai or chatgpt, or a plugin. A key is asked for, or read from stdin
        provider: Option<String>,
        /// Sign in to another ChatGPT account than before
        #[arg(long)]
        new_account: bool,
        #[command(flatten)]
        sign_in: SignInArgs,
    },
    /// Delete a stored key or sign-in
    Logout { provider: String },
    /// Check confinement, paths, keys and toolchains
    Doctor,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a folder
    Man { folder: PathBuf },
}

#[derive(Args, Default)]
pub struct RunArgs {
    /// The task, or - to read it from stdin. Piped input is added to a task
    pub prompt: Option<String>,
    /// After a task: wait for piped input however long it takes
    #[arg(value_name = "-", value_parser = ["-"], hide_possible_values = true)]
    pub wait_for_pipe: Option<String>,
    /// Read lines of {"id","type",…} while it runs: message, note, cancel, interrupt, halt,
    /// compact, stop
    #[arg(long, value_name = "FILE|-")]
    pub inputs: Option<PathBuf>,
    /// Send this image with the prompt
    #[arg(long, value_name = "FILE", requires = "prompt")]
    pub image: Vec<PathBuf>,
    /// Make the answer JSON that fits this JSON Schema, and print nothing else on stdout
    #[arg(long, value_name = "FILE", conflicts_with = "detach")]
    pub output_schema: Option<PathBuf>,
    /// Print the session's id and return, while the work goes on
    #[arg(long, conflicts_with = "inputs")]
    pub detach: bool,
    #[command(flatten)]
    pub session: SessionArgs,
    #[command(flatten)]
    pub agent: AgentArgs,
}

#[derive(Args)]
pub struct CallArgs {
    /// A name from `tidecell tools`
    #[arg(required_unless_present = "batch")]
    pub tool: Option<String>,
    /// Its arguments, or - to read them from stdin
    #[arg(value_name = "JSON")]
    pub arguments: Option<String>,
    /// Run lines of {"id","tool","arguments"} as the calls of one response
    #[arg(long, value_name = "FILE|-", conflicts_with = "tool")]
    pub batch: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum HomeCommand {
    /// List them, with their sizes
    List,
    /// Remove this workspace's, with all that commands have downloaded there
    Remove {
        /// Another workspace, which need not exist any more
        folder: Option<PathBuf>,
        /// Those of every workspace
        #[arg(long, conflicts_with = "folder")]
        all: bool,
        /// Only this plugin's
        #[arg(long, value_name = "NAME")]
        plugin: Option<String>,
    },
}

#[derive(Args)]
pub struct McpArgs {
    /// Serve streamable HTTP at /mcp instead of stdio. A port alone means loopback
    #[arg(long, value_name = "ADDR", num_args = 0..=1, default_missing_value = "8848")]
    pub http: Option<String>,
    /// Accept browser requests from this origin
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    pub allow_origin: Vec<String>,
    /// Serve the built-in tools too
    #[arg(long)]
    pub builtin: bool,
    /// Append calls and denials here, instead of to mcp-audit.jsonl in the state folder
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,
}

#[derive(Args)]
pub struct WorkerArgs {
    /// A NATS server with JetStream, as in nats://127.0.0.1:4222. Several have commas between them
    #[arg(long, value_name = "URL", env = "NATS_URL", hide_env_values = true)]
    pub nats: String,
    /// Run at most this many calls at once [default: 64]
    #[arg(long, value_name = "N")]
    pub concurrency: Option<NonZeroU32>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Allow {
    pub plugin: Option<String>,
    pub grant: Grant,
}

impl Allow {
    /// Where one plugin is being installed, a grant that names none is for that one.
    pub fn is_for(&self, plugin: &str) -> bool {
        self.plugin.as_deref().is_none_or(|named| named == plugin)
    }
}

impl FromStr for Allow {
    type Err = GrantError;

    fn from_str(text: &str) -> Result<Self, GrantError> {
        // A path may hold `=` too, but only after its colon.
        Ok(
            match text
                .split_once('=')
                .filter(|(plugin, _)| !plugin.contains(':'))
            {
                Some((plugin, grant)) => Self {
                    plugin: Some(plugin.into()),
                    grant: grant.parse()?,
                },
                None => Self {
                    plugin: None,
                    grant: text.parse()?,
                },
            },
        )
    }
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| *number > 0.0)
        .ok_or("give a number above 0")
}
