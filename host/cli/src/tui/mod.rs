//! The terminal UI. What is finished goes into the terminal's own scrollback; only a few live lines
//! are redrawn.

mod answering;
mod app;
mod calls;
mod composer;
mod conversation;
mod diff;
mod editor;
mod keys;
mod markdown;
mod overlay;
mod pager;
mod picker;
mod question;
mod screen;
mod scrollback;
mod sending;
mod sessions;
mod slash;
#[cfg(test)]
mod tests;
mod view;

use std::time::Duration;

use anyhow::Result;
use app::{App, Ending};
use crossterm::event::EventStream;
use futures_util::StreamExt;
use screen::Screen;
pub use sessions::Opening;
use tidecell_runtime::Time;
use tokio::signal::unix::SignalKind;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::exit::Exit;
use super::live::Request;
use super::output::{self, DIM};
use super::setup::Setup;
use super::{signals, verbose};

/// The shortest time between two draws, however fast events come.
const FRAME: Duration = Duration::from_millis(16);
/// How often clocks and spinners move.
const TICK: Duration = Duration::from_millis(100);

pub async fn run(setup: Setup, opening: Opening, prompt: Option<String>) -> Result<Exit> {
    if setup.args.verbose {
        output::note(
            DIM,
            "Tracing to ",
            &verbose::to_file(&setup.home)?.to_string_lossy(),
        );
    }
    let mut app = App::new(setup);
    sessions::open_first(&mut app, opening).await?;
    let (tell, signalled) = oneshot::channel();
    signals::on_first(move |signal| _ = tell.send(signal), screen::restore)?;
    let mut screen = Screen::open()?;
    set_title(&app, &mut screen)?;
    if let Some(prompt) = prompt {
        sending::submit_first(&mut app, &prompt).await;
    }
    let ending = tokio::select! {
        Ok(signal) = signalled => Ok(match signal {
            _ if signal == SignalKind::hangup() => Ending::TerminalLost,
            _ if app.has_joined => Ending::Detach,
            _ => Ending::Quit(Exit::Interrupted),
        }),
        ending = interact(&mut app, &mut screen) => ending,
    };
    // The session finds its connection closed, and goes on.
    let (request, exit) = match ending? {
        Ending::TerminalLost => return Ok(Exit::Interrupted),
        Ending::Detach => (Request::Detach, Exit::Success),
        Ending::Quit(exit) => (Request::Quit, exit),
    };
    let left = app.leave(request).await;
    let drawn = screen.draw(&app.conversation.take_finished(screen.size().0), &[]);
    drop(screen);
    if let Some(left) = left {
        let id = left.session;
        let hint = if left.goes_on {
            format!("The session goes on. Return with: tidecell attach {id}")
        } else {
            format!("Go on with: tidecell --resume {id}")
        };
        output::note(DIM, &hint, "");
    }
    drawn.map(|()| exit)
}

async fn interact(app: &mut App, screen: &mut Screen) -> Result<Ending> {
    let mut terminal_events = EventStream::new();
    let mut drawn = Instant::now() - FRAME;
    let mut is_stale = true;
    loop {
        if let Some(ending) = app.ending {
            return Ok(ending);
        }
        if std::mem::take(&mut app.wants_editor) {
            // Its thread would take the editor's keys.
            drop(terminal_events);
            edit_message(app, screen).await?;
            terminal_events = EventStream::new();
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
        let is_moving = is_stale || app.is_busy() || app.pending_key().is_some();
        tokio::select! {
            biased;
            event = terminal_events.next() => match event {
                Some(event) => keys::take_terminal_event(app, event?).await,
                None => return Ok(Ending::TerminalLost),
            },
            () = redraw, if is_moving => {}
            event = app.next_event() => app.take_event(event),
        }
        is_stale = true;
    }
}

fn set_title(app: &App, screen: &mut Screen) -> Result<()> {
    let folder = app.settings.workspace.file_name().unwrap_or_default();
    screen.set_title(&folder.to_string_lossy())
}

async fn edit_message(app: &mut App, screen: &mut Screen) -> Result<()> {
    screen.draw(&[], &[])?;
    screen::restore();
    match editor::edit(&app.composer.message(), app.setup.home.state()).await {
        Ok(text) => app.composer.restore(&text),
        Err(error) => app.conversation.complain(format!("{error:#}")),
    }
    screen.take_terminal()?;
    set_title(app, screen)
}
