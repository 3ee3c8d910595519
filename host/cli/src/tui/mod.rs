//! The terminal UI. What is finished goes into the terminal's own scrollback; only a few live lines
//! are redrawn.

mod app;
mod calls;
mod composer;
mod conversation;
mod diff;
mod keys;
mod markdown;
mod overlay;
mod own_commands;
mod picker;
mod question;
mod screen;
mod scrollback;
mod slash;
#[cfg(test)]
mod tests;
mod view;

use std::time::Duration;

use anyhow::Result;
use app::App;
use crossterm::event::EventStream;
use futures_util::StreamExt;
use screen::Screen;
use tidecell_runtime::Time;
use tokio::time::{Instant, sleep_until};

use super::args::AgentArgs;
use super::exit::Exit;
use super::output::{self, DIM};
use super::setup::Setup;
use super::{signals, verbose};

/// The shortest time between two draws, however fast events come.
const FRAME: Duration = Duration::from_millis(16);
/// How often clocks and spinners move.
const TICK: Duration = Duration::from_millis(100);

pub async fn run(setup: Setup, args: AgentArgs) -> Result<Exit> {
    if setup.args.verbose {
        output::note(
            DIM,
            "Tracing to ",
            &verbose::to_file(&setup.home)?.to_string_lossy(),
        );
    }
    let mut app = App::new(setup, args).await?;
    let signalled = signals::watch(screen::restore)?;
    let mut screen = Screen::open()?;
    screen.set_title(
        &app.toolbox
            .workspace()
            .file_name()
            .unwrap_or_default()
            .to_string_lossy(),
    )?;
    let ended = signalled
        .run_until_cancelled(interact(&mut app, &mut screen))
        .await;
    let session = app.leave().await;
    let drawn = screen.draw(&app.conversation.take_finished(screen.size().0), &[]);
    drop(screen);
    if let Some(session) = session {
        output::note(DIM, &format!("Go on with: tidecell --resume {session}"), "");
    }
    ended.map_or(Ok(Exit::Interrupted), |ended| drawn.and(ended))
}

async fn interact(app: &mut App, screen: &mut Screen) -> Result<Exit> {
    let mut terminal_events = EventStream::new();
    let mut drawn = Instant::now() - FRAME;
    let mut is_stale = true;
    loop {
        if let Some(exit) = app.exit {
            return Ok(exit);
        }
        if is_stale && drawn.elapsed() >= FRAME {
            let (width, height) = screen.size();
            screen.draw(
                &app.conversation.take_finished(width),
                &view::live(app, width, height, Time::now()),
            )?;
            if app.conversation.take_bell(Time::now()) && app.setup.config.bell() {
                screen.ring()?;
            }
            drawn = Instant::now();
            is_stale = false;
        }
        let redraw = sleep_until(drawn + if is_stale { FRAME } else { TICK });
        let is_moving = is_stale || app.is_busy();
        tokio::select! {
            biased;
            event = terminal_events.next() => match event {
                Some(event) => keys::take_terminal_event(app, event?).await,
                None => return Ok(Exit::Interrupted),
            },
            () = redraw, if is_moving => {}
            event = app.next_event() => app.take_event(event).await,
        }
        is_stale = true;
    }
}
