//! The options and commands that are about sessions.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Args, Clone, Default, PartialEq)]
pub struct SessionArgs {
    /// Work in a copy of the project, which `session merge` brings back
    #[arg(long)]
    pub worktree: bool,
    /// Make that copy even if it takes over 2 GiB
    #[arg(long, requires = "worktree")]
    pub yes: bool,
    /// Name the session. The name does wherever its id does
    #[arg(long)]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct AttachArgs {
    /// A session's id or name [default: the one that is running in this project]
    pub id: Option<String>,
    /// Without a terminal: read lines as `run --inputs` does, such as the answer to a question
    #[arg(long, value_name = "FILE|-")]
    pub inputs: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum SessionCommand {
    /// List this project's sessions, the latest first
    List {
        /// Only those that have all of these in their name, messages or replies
        words: Vec<String>,
        /// Those of every project
        #[arg(long, short)]
        all: bool,
    },
    /// Send a message to a session. One that has ended goes on, detached
    Send {
        id: String,
        /// The message, or - to read it from stdin
        text: String,
    },
    /// Stop a running session and its calls. It can be resumed
    Stop { id: String },
    /// Name a session
    Rename { id: String, name: String },
    /// Bring a session's worktree into the project, and delete it
    Merge {
        id: String,
        /// Hand any conflict to the session's model, and merge what it makes of that
        #[arg(long)]
        resolve: bool,
    },
    /// Delete a session's worktree
    Discard {
        id: String,
        /// Also if it holds unmerged work
        #[arg(long)]
        force: bool,
    },
    /// List this project's worktrees, with their sizes and their unmerged work
    Worktrees {
        /// Those of every project
        #[arg(long, short)]
        all: bool,
    },
    /// Open a session's worktree in $VISUAL or $EDITOR
    Open {
        id: String,
        /// Print its path instead
        #[arg(long)]
        print: bool,
    },
    /// Show a session's conversation
    Show { id: String },
    /// Show tokens, cache hits and cost for each turn, and how calls overlapped
    Stats { id: String },
    /// Show what a session's work has changed, as a patch
    Diff {
        id: String,
        /// Only the work on this message and later ones
        #[arg(long, value_name = "N", default_value_t = 1)]
        from: usize,
    },
    /// Take the files and the conversation back to before the last message, or take a merge back
    Undo {
        id: String,
        /// To before this message, as `session show` numbers them
        #[arg(long, value_name = "N")]
        to: Option<usize>,
        /// Also change files that others have changed since, or may have. A copy is kept
        #[arg(long)]
        force: bool,
    },
    /// Take the last undo back
    Redo {
        id: String,
        /// Also change files that others have changed since, or may have. A copy is kept
        #[arg(long)]
        force: bool,
    },
    /// Copy a session, and print the copy's id
    Fork { id: String },
    /// Write a session's trajectory
    Export {
        id: String,
        #[arg(long, default_value = "atif", value_parser = ["atif"])]
        format: String,
        /// Write to this file, with any images in a folder beside it
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// The process of a session
    #[command(hide = true)]
    Serve,
}
