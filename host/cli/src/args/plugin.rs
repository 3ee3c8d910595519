//! The options of `tidecell plugin`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use tidecell_runtime::{Grant, Language};

#[derive(Args, Clone, Default)]
pub struct ConsentArgs {
    /// Refuse the file unless it has this digest, now and in updates
    #[arg(long, value_name = "HEX")]
    pub sha256: Option<String>,
    /// Refuse it unless this minisign public key has signed it, now and in updates
    #[arg(long, value_name = "KEY|FILE")]
    pub key: Option<String>,
    /// Refuse this one of the grants that it asks for
    #[arg(long, value_name = "GRANT")]
    pub without: Vec<Grant>,
    /// Accept what it needs without asking
    #[arg(long, short)]
    pub yes: bool,
    /// The only projects in which it is offered.
    #[arg(skip)]
    pub projects: Vec<PathBuf>,
    /// Whether standard input is a program's, so that nobody can sign in.
    #[arg(skip)]
    pub is_unattended: bool,
}

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Install a plugin or an MCP server
    Install {
        /// A .wasm or .js file, a project's folder, an https:// or oci:// address, npm:PACKAGE,
        /// pypi:PACKAGE, or a name in the index
        source: String,
        /// Install it under this name
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        consent: ConsentArgs,
        /// The MCP server's arguments
        #[arg(last = true)]
        args: Vec<String>,
    },
    /// Add an MCP server: a command, which runs confined, or a URL
    Add(AddArgs),
    /// Add the MCP servers of another agent's settings
    Import {
        /// JSON with `mcpServers`, or Codex's config.toml
        file: PathBuf,
        /// Ask nothing
        #[arg(long, short)]
        yes: bool,
    },
    /// Install the plugins that this project pins, for this project alone
    Sync,
    /// Search the index of plugins
    Search { words: Vec<String> },
    /// List the installed plugins
    List,
    /// Show a plugin's tools, needs and grants
    Show {
        /// An installed plugin's name, or any source
        plugin: String,
    },
    /// Show which servers, files and secrets a plugin's calls have used
    Log { name: String },
    /// Fetch a plugin, or all, from their sources again
    Update {
        name: Option<String>,
        #[command(flatten)]
        consent: ConsentArgs,
    },
    /// Remove a plugin, its grants and its data
    Remove { name: String },
    /// Give a plugin grants, for good
    Grant {
        name: String,
        #[arg(required = true)]
        grants: Vec<Grant>,
    },
    /// Take grants from a plugin
    Revoke {
        name: String,
        #[arg(required = true)]
        grants: Vec<Grant>,
    },
    /// Write a new plugin project
    New {
        /// The plugin's name, and the folder to create
        name: PathBuf,
        /// rust, python, js, go or c
        #[arg(long, default_value = "rust")]
        lang: Language,
    },
    /// Build a plugin project, and print the component's path
    Build { folder: Option<PathBuf> },
    /// Publish a plugin to an OCI registry
    Push {
        /// A file, or an installed plugin's name
        plugin: String,
        /// As in oci://ghcr.io/OWNER/NAME:TAG
        reference: String,
        /// Sign it with this minisign secret key. Its password is asked for, or read from
        /// TIDECELL_KEY_PASSWORD
        #[arg(long, value_name = "FILE")]
        sign: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct AddArgs {
    /// The plugin's name, with which its tools' names start
    pub name: String,
    /// A remote server, on streamable HTTP
    #[arg(long, conflicts_with = "command", required_unless_present = "command")]
    pub url: Option<String>,
    /// Send this to it. ${NAME} in the value stands for that variable
    #[arg(long, value_name = "NAME: VALUE", requires = "url")]
    pub header: Vec<String>,
    #[command(flatten)]
    pub sign_in: SignInArgs,
    /// Accept changed tools without asking
    #[arg(long, short)]
    pub yes: bool,
    /// The server's command
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Args, Default)]
pub struct SignInArgs {
    /// Only print the sign-in's address
    #[arg(long)]
    pub no_browser: bool,
    /// For an MCP server, a client that you have registered. Its secret is read from
    /// TIDECELL_CLIENT_SECRET
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
    /// The port of that client's redirect, http://127.0.0.1:PORT/auth/callback
    #[arg(long, value_name = "PORT")]
    pub callback_port: Option<u16>,
}
