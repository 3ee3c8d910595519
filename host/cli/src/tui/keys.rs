//! What each key does.

use anyhow::Result;
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use tidecell_runtime::{Answer, InputKind, Time};

use super::app::{App, Overlay};
use super::calls::CallView;
use super::question::OpenQuestion;
use crate::exit::Exit;

pub fn is_control(key: KeyEvent, letter: char) -> bool {
    key.code == KeyCode::Char(letter) && key.modifiers == KeyModifiers::CONTROL
}

impl App {
    pub async fn take_terminal_event(&mut self, event: Event) {
        let done = match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => self.take_key(key).await,
            Event::Paste(text) if self.overlay.is_some() => {
                self.paste_into_overlay(&text);
                Ok(())
            }
            Event::Paste(text) => {
                self.composer.paste(&text);
                Ok(())
            }
            _ => Ok(()),
        };
        if let Err(error) = done {
            self.conversation.complain(format!("{error:#}"));
        }
    }

    async fn take_key(&mut self, key: KeyEvent) -> Result<()> {
        let was_quitting = std::mem::take(&mut self.is_quitting);
        if let Some(overlay) = self.overlay.take() {
            return self.take_overlay_key(overlay, key).await;
        }
        // While a message is being typed, keys go to it and answer nothing.
        let is_asked = self.composer.is_empty() && self.has_read_question();
        match key.code {
            _ if is_control(key, 'c') && !self.composer.is_empty() => self.composer.set(""),
            _ if is_control(key, 'c') && self.is_busy() && !was_quitting => self.is_quitting = true,
            _ if is_control(key, 'c') => self.exit = Some(Exit::Interrupted),
            _ if is_control(key, 'd') && self.composer.is_empty() => self.exit = Some(Exit::Success),
            _ if is_control(key, 'o') => {
                let asks = |call: &&CallView| call.seems_to_ask(Time::now());
                let asking = self.conversation.running().find(asks).map(|call| call.id.clone());
                match asking {
                    Some(call) => self.overlay = Some(Overlay::Call(call)),
                    None => self.command("/jobs", "").await?,
                }
            }
            _ if is_control(key, 'g') => match self.conversation.latest_edits.clone() {
                edits if edits.is_empty() => self.show_diff(None).await?,
                edits => self.conversation.show_whole(edits),
            },
            KeyCode::BackTab => self.next_mode()?,
            KeyCode::Up if is_asked && let Some(shown) = &mut self.shown_question => shown.picker.step(-1),
            KeyCode::Down if is_asked && let Some(shown) = &mut self.shown_question => shown.picker.step(1),
            KeyCode::Enter if is_asked => self.answer_by_key(None),
            KeyCode::Char(digit @ '1'..='3') if is_asked => self.answer_by_key(Some(digit)),
            KeyCode::Esc if self.composer.is_empty() && !self.conversation.questions.is_empty() => {
                // Or else the next call of the same work would ask at once.
                if self.conversation.questions.front().is_some_and(|open| open.question.grant().is_none()) {
                    self.tell_agent(InputKind::Halt);
                }
                self.answer(Answer::No)
            }
            KeyCode::Esc if self.composer.dismiss() => {}
            KeyCode::Esc => {
                self.own_commands.cancel_all();
                self.tell_agent(InputKind::Halt);
            }
            KeyCode::Enter if self.provider.is_none() && self.run.is_none() && self.composer.is_empty() => {
                self.list_providers()
            }
            _ => {
                if let Some(text) = self.composer.take_key(key) {
                    self.submit(&text).await?;
                }
            }
        }
        Ok(())
    }

    async fn submit(&mut self, text: &str) -> Result<()> {
        if let Some(command) = text.strip_prefix('!').map(str::trim).filter(|command| !command.is_empty()) {
            return self.own_commands.start(&self.toolbox, command);
        }
        let (word, argument) = text.split_once(' ').unwrap_or((text, ""));
        // A message may well start with a path.
        match word.strip_prefix('/').filter(|name| name.chars().all(char::is_alphabetic)) {
            Some(_) => self.command(word, argument.trim()).await,
            None => self.send(text).await.inspect_err(|_| self.composer.restore(text)),
        }
    }

    fn has_read_question(&self) -> bool {
        let first = self.conversation.questions.front();
        self.shown_question.as_ref().is_some_and(|shown| Some(&shown.open) == first && shown.has_been_read())
    }

    fn answer_by_key(&mut self, key: Option<char>) {
        if let Some(answer) = self.shown_question.as_ref().and_then(|shown| shown.answer(key)) {
            self.answer(answer);
        }
    }

    fn answer(&mut self, answer: Answer) {
        self.shown_question = None;
        match self.conversation.questions.pop_front() {
            Some(OpenQuestion { call, .. }) if self.own_commands.has(&call) => {
                self.own_commands.calls.answer(&call, answer)
            }
            Some(OpenQuestion { call, .. }) => self.tell_agent(InputKind::answer(call, answer)),
            None => {}
        }
    }
}
