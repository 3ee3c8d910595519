//! What takes the composer's place: a list, an opened call, or a secret that is being typed.

use anyhow::Result;
use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::Stylize;
use ratatui::text::Line;
use tidecell_runtime::InputKind;
use tokio::sync::oneshot;

use super::app::App;
use super::calls::LONG_LINE_BYTES;
use super::keys::{end_input, is_control};
use super::pager::Pager;
use super::picker::Picker;
use super::screen::{Lines, indented};
use super::slash::{SlashCommand, login};
use crate::live::Request;

pub enum Overlay {
    /// Its choice is given to `command` as the argument.
    Choose {
        command: SlashCommand,
        title: &'static str,
        picker: Picker,
    },
    /// Follows one call's output, and types into it.
    Call(String),
    Pager(Pager),
    /// A provider's key, or with `paste` the address at which its sign-in has ended.
    Secret {
        provider: String,
        typed: String,
        paste: Option<oneshot::Sender<String>>,
    },
}

pub fn lines(app: &mut App, width: usize, height: usize) -> Option<Lines> {
    let mut lines = Lines::new();
    match app.overlay.as_mut()? {
        Overlay::Choose { title, picker, .. } => {
            lines.push(Line::from(vec![
                title.bold(),
                format!("  {}", picker.query).cyan(),
            ]));
            lines.extend(picker.lines());
        }
        Overlay::Call(id) => {
            let call = app.conversation.call(id)?;
            lines.push(Line::from(call.label()).bold());
            let tail = call.tail(height / 2, LONG_LINE_BYTES);
            let mut rows: Lines = tail.iter().flat_map(|line| indented(line, width)).collect();
            lines.extend(rows.drain(rows.len().saturating_sub(height / 2)..));
            let keys = "keys go to it · ctrl+d ends its input · esc closes · ctrl+x cancels";
            lines.push(Line::from(keys).dim());
            lines.push(Line::from("pgup scrolls · ctrl+f searches").dim());
        }
        // A gap and the status take the rest.
        Overlay::Pager(pager) => lines = pager.lines(width, height.saturating_sub(2)),
        Overlay::Secret {
            provider,
            typed,
            paste,
        } => {
            let title = match paste {
                Some(_) => "Waiting for the browser. If it is on another machine, paste the \
                            address that it ends at"
                    .into(),
                None => format!("Your {provider} key"),
            };
            lines.push(Line::from(title).bold());
            lines.push(Line::from(vec![
                "› ".cyan().bold(),
                "•".repeat(typed.chars().count().min(40)).into(),
            ]));
            lines.push(Line::from("enter goes on · esc goes back").dim());
        }
    }
    Some(lines)
}

pub async fn paste(app: &mut App, text: &str) {
    match &mut app.overlay {
        Some(Overlay::Choose { picker, .. }) => {
            picker.search(&format!("{}{}", picker.query, text.trim()))
        }
        Some(Overlay::Pager(pager)) => pager.paste(text),
        Some(Overlay::Secret { typed, .. }) => *typed += text.trim(),
        Some(Overlay::Call(call)) => {
            let call = call.clone();
            let text = text.into();
            app.tell(Request::Type { call, text }).await;
        }
        None => {}
    }
}

pub async fn take_key(app: &mut App, mut overlay: Overlay, key: KeyEvent) -> Result<()> {
    let call = match &overlay {
        Overlay::Call(call) => Some(&**call),
        Overlay::Choose {
            command: SlashCommand::Jobs,
            picker,
            ..
        } => picker.chosen(),
        _ => None,
    };
    if let Some(call) = call.filter(|_| is_control(key, 'x')) {
        app.tell_agent(InputKind::cancel(call)).await;
        return Ok(());
    }
    match (&mut overlay, key.code) {
        (Overlay::Pager(pager), _) => {
            if pager.take_key(key) {
                app.overlay = Some(overlay);
            }
        }
        (Overlay::Call(id), code) if code == KeyCode::PageUp || is_control(key, 'f') => {
            if let Some(call) = app.conversation.call(id) {
                let mut pager = Pager::new(call.label(), call.output());
                pager.go_to_end();
                pager.take_key(key);
                app.overlay = Some(Overlay::Pager(pager));
            }
        }
        (_, code) if code == KeyCode::Esc || is_control(key, 'c') || is_control(key, 'o') => {
            app.signing_in = None
        }
        (Overlay::Call(call), _) => {
            let request = Request::Type {
                call: call.clone(),
                text: as_typed(key),
            };
            app.tell(request).await;
            app.overlay = Some(overlay);
        }
        _ if is_control(key, 'd') => end_input(app),
        (
            Overlay::Secret {
                provider,
                typed,
                paste,
            },
            KeyCode::Enter,
        ) if !typed.is_empty() => match paste.take() {
            Some(paste) => drop(paste.send(std::mem::take(typed))),
            None => login::save_key(app, provider, typed)?,
        },
        (
            Overlay::Choose {
                command, picker, ..
            },
            KeyCode::Enter,
        ) => match picker.chosen() {
            Some(choice) => command.run(app, choice).await?,
            None => app.overlay = Some(overlay),
        },
        _ => {
            match key.code {
                // As in a shell, it goes on to an older match.
                _ if is_control(key, 'r') => edit(&mut overlay, KeyCode::Down),
                code => edit(&mut overlay, code),
            }
            app.overlay = Some(overlay);
        }
    }
    Ok(())
}

fn edit(overlay: &mut Overlay, key: KeyCode) {
    let apply = |text: &mut String| match key {
        KeyCode::Char(letter) => text.push(letter),
        KeyCode::Backspace => {
            text.pop();
        }
        _ => {}
    };
    match overlay {
        Overlay::Choose { picker, .. } if key == KeyCode::Up => picker.step(-1),
        Overlay::Choose { picker, .. } if key == KeyCode::Down => picker.step(1),
        Overlay::Choose { picker, .. } => {
            let mut query = picker.query.clone();
            apply(&mut query);
            picker.search(&query);
        }
        Overlay::Secret { typed, .. } => apply(typed),
        Overlay::Call(_) | Overlay::Pager(_) => {}
    }
}

/// What a terminal would send for a key.
fn as_typed(key: KeyEvent) -> String {
    match key.code {
        KeyCode::Char(letter @ 'a'..='z') if key.modifiers == KeyModifiers::CONTROL => {
            char::from(letter as u8 & 0x1f).into()
        }
        KeyCode::Char(letter) => letter.into(),
        KeyCode::Enter => "\r".into(),
        KeyCode::Tab => "\t".into(),
        KeyCode::Backspace => "\x7f".into(),
        KeyCode::Up => "\x1b[A".into(),
        KeyCode::Down => "\x1b[B".into(),
        KeyCode::Right => "\x1b[C".into(),
        KeyCode::Left => "\x1b[D".into(),
        _ => String::new(),
    }
}
