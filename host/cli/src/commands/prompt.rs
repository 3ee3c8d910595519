//! A headless run's first message: its prompt, what is piped in, and its images.

use std::io::stdin;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::FileType;
use tidecell_runtime::{Content, Input, InputKind, Toolbox, UsageError};

use super::lines;
use crate::args::RunArgs;
use crate::formatting::fenced;
use crate::setup::{Setup, TOUR, TOUR_PROMPT};
use crate::{attachments, output};

/// Many programs start others with a pipe that they never write to or close.
const PIPE_PATIENCE: Duration = Duration::from_secs(3);

pub struct Prompt {
    text: String,
    piped: Option<String>,
    images: Vec<Content>,
}

impl Prompt {
    /// `None` if the run needs none.
    pub async fn read(setup: &Setup, args: &RunArgs, model: &str) -> Result<Option<Self>> {
        let Some(text) = text_of(args, model)? else {
            return Ok(None);
        };
        ensure!(
            !text.trim().is_empty(),
            UsageError::new(
                r#"there is no prompt. Give the task, as in: tidecell run "fix the failing test""#
            )
        );
        let mut piped = None;
        if args.prompt.as_ref() == Some(&text) && !reads_inputs(args) {
            piped = read_pipe(args.wait_for_pipe.is_some())?;
        }
        Ok(Some(Self {
            text,
            piped,
            images: attachments::load(setup, &args.image).await?,
        }))
    }

    /// What is piped in is no argument of a named prompt, and follows it.
    pub fn into_input(self, toolbox: &Toolbox) -> Result<Input> {
        let message = InputKind::message_with_images(self.text, self.images);
        let mut input = toolbox.expand(message.into())?;
        if let Some(piped) = self.piped {
            let addition = format!("\n\n{}", fenced(&toolbox.scrub(&piped)));
            if let InputKind::Message { text, .. } = &mut input.kind {
                *text += &addition;
            }
            if let Some(task) = &mut input.delegated {
                *task += &addition;
            }
        }
        Ok(input)
    }
}

fn reads_inputs(args: &RunArgs) -> bool {
    args.inputs.as_deref() == Some(Path::new("-"))
}

fn text_of(args: &RunArgs, model: &str) -> Result<Option<String>> {
    let names_stdin = args.prompt.as_deref() == Some("-") || args.wait_for_pipe.is_some();
    if names_stdin && reads_inputs(args) {
        bail!(UsageError::new(
            "standard input can hold the prompt or --inputs, not both"
        ));
    }
    Ok(match &args.prompt {
        Some(prompt) => Some(lines::text_or_stdin(prompt.clone())?),
        None if args.inputs.is_some() => None,
        // A supervisor may resume a run with a pipe that it never closes, so that is not waited
        // for.
        None if args.agent.resume.is_some() && !args.detach => {
            if is_piped() {
                output::warning(
                    "the session goes on with no new prompt. To read one from standard input, add \
                     -",
                );
            }
            None
        }
        None if model == TOUR => Some(TOUR_PROMPT.into()),
        None if model.starts_with("script/") => Some("Play the script.".into()),
        None => Some(read_pipe(false)?.unwrap_or_default()),
    })
}

/// Whether standard input is neither a terminal nor `/dev/null`.
fn is_piped() -> bool {
    rustix::fs::fstat(stdin())
        .is_ok_and(|stat| !FileType::from_raw_mode(stat.st_mode).is_char_device())
}

/// `None` if it holds nothing.
fn read_pipe(waits: bool) -> Result<Option<String>> {
    if !waits && !is_piped() {
        return Ok(None);
    }
    let stdin = stdin();
    let mut polled = [PollFd::new(&stdin, PollFlags::IN)];
    if !waits && poll(&mut polled, Some(&PIPE_PATIENCE.try_into()?))? == 0 {
        output::warning(&format!(
            "nothing came on standard input within {} s, so it is left out. To wait for it, end \
             the command with -. To skip this wait, add </dev/null",
            PIPE_PATIENCE.as_secs()
        ));
        return Ok(None);
    }
    let text = lines::text_or_stdin("-".into())?;
    ensure!(
        !text.contains('\0'),
        UsageError::new("standard input is not text. Give an image with --image, or name the file")
    );
    Ok(Some(text).filter(|text| !text.trim().is_empty()))
}
